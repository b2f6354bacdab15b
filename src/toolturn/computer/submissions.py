"""What a page has tried to send, pending until it is approved or denied.

Nothing is predicted. guard.js stops forms and WebSocket messages inside the page, and traffic.py
stops requests outside it.
"""

import asyncio
import contextlib
import dataclasses
import json
import re
import uuid
from collections.abc import Awaitable, Callable, Iterator
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec
from playwright.async_api import BrowserContext, Error, Frame

from toolturn._util.text import truncate
from toolturn.computer.secrets import Secrets
from toolturn.errors import ToolError

MAX_PENDING = 20
MAX_HIDDEN_LENGTH = 200
MIN_TOKEN_LENGTH = 16
_TOKEN_NAME = re.compile("csrf|xsrf|token|nonce", re.I)
# With no URL, which an approver that matches previews would take for the one in question.
_ANOTHER = "An earlier approval has just sent something. This would be sent as well."
_SCRIPTED = "The page's script handles this form, and may send one other request in its place."


@dataclasses.dataclass(eq=False)
class PendingRequest:
    """A script's request or a WebSocket message that awaits approval."""

    kind: str
    target: str
    body: str
    answer: Callable[[bool], Awaitable[bool]]
    """Sends it or drops it. Returns False if the page has given up on it."""
    frame_id: str = ""
    should_pause: bool = True
    """Whether the present step should pause for it."""

    @property
    def title(self) -> str:
        return f"Send a {self.kind}: {self.target}"

    @property
    def fingerprint(self) -> int:
        return hash((self.target, self.body))


class _Description(msgspec.Struct):
    method: str
    url: str
    fields: list[tuple[str, str, str]]
    """Each field's name, value and type."""
    button: str = ""
    scripted: bool = False
    """Whether handlers of the page have yet to run."""


@dataclasses.dataclass
class _Form:
    frame: Frame
    described: str
    """The description as guard.js wrote it, which it compares before it sends the form."""
    description: _Description
    should_pause: bool = dataclasses.field(default=True, compare=False)

    @property
    def target(self) -> str:
        return f"{self.description.method} {self.description.url}"

    @property
    def title(self) -> str:
        return f"Submit a form: {self.target}"


class _ApprovalRequest(NamedTuple):
    ticket: str
    form: _Form | None
    requests: list[PendingRequest]


class Submissions:
    """The pending form and requests, and the approval that has been asked for them."""

    def __init__(self, secrets: Secrets, note: Callable[[str], None]) -> None:
        self._secrets, self._note = secrets, note
        self._binding = f"_{uuid.uuid4().hex}"
        self._key = uuid.uuid4().hex
        self._form: _Form | None = None
        self._requests: list[PendingRequest] = []
        self._asked: _ApprovalRequest | None = None
        self._approved: _ApprovalRequest | None = None
        """What was approved, while the page reacts to it."""
        self._denied: set[int] = set()
        self.sent: list[str] = []
        """The target of all that has gone out by approval, until the model is told."""

    async def install(self, context: BrowserContext, *, intercept: bool) -> None:
        """Put guard.js into every frame, with the bindings that it reports through."""
        await context.expose_binding(f"{self._binding}_form", self._on_form)
        await context.expose_function(f"{self._binding}_message", self._on_message)
        await context.expose_function(f"{self._binding}_invalid", self._on_invalid)
        guard = files(__package__).joinpath("guard.js").read_text("utf-8")
        settings = {
            "name": self._binding,
            "key": self._key,
            "intercept": intercept,
            "blockClipboard": bool(self._secrets),
        }
        await context.add_init_script(f"({guard})({json.dumps(settings)})")

    def _on_form(self, source: dict[str, Any], described: str) -> None:
        description = msgspec.json.decode(described, type=_Description)
        self._form = _Form(source["frame"], described, description)

    def _on_invalid(self, field: str, why: str) -> None:
        self._note(
            self.line(f"A form cannot be sent until its field {field!r} is valid: {why}", 300)
        )

    async def _on_message(self, url: str, text: str) -> str:
        verdict: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

        async def answer(send: bool) -> bool:
            verdict.set_result(send)
            return True

        request = PendingRequest("WebSocket message", url, str(text), answer)
        await self.add(request)
        if await verdict:
            return "approved"
        return "denied" if self.was_denied(request) else "dropped"

    def was_denied(self, request: PendingRequest) -> bool:
        return request.fingerprint in self._denied

    def approves_page(self, target: str) -> bool:
        """Whether a POST for a new page is the approved form itself."""
        form = self._approved and self._approved.form
        return form is not None and form.target.partition("#")[0] == target

    def approves_script(self, fragment: str | None) -> bool:
        """Whether guard.js has marked a request as started by the approved form's handlers."""
        return self._approved is not None and fragment == f"#{self._approved.ticket}"

    def is_from_unapproved_form(self, fragment: str | None) -> bool:
        """Whether guard.js has marked a request as started by an unapproved form's handlers."""
        return fragment == f"#{self._binding}"

    async def add(self, request: PendingRequest) -> None:
        if self._approved and self.was_denied(request):
            request.should_pause = False  # a retry, and no part of what was approved
        self._requests.append(request)
        # The oldest goes, so that a page's chatter cannot keep out what the model sets off.
        asked = self._asked.requests if self._asked else []
        unasked = [other for other in self._requests if other not in asked]
        await self._drop(unasked[:-MAX_PENDING])

    @property
    def _pending(self) -> list[_Form | PendingRequest]:
        return [self._form, *self._requests] if self._form else [*self._requests]

    @property
    def titles(self) -> list[str]:
        return list(dict.fromkeys(self.line(item.title, 200) for item in self._pending))

    @property
    def pending_targets(self) -> list[str]:
        return [request.target for request in self._requests]

    @property
    def should_pause(self) -> bool:
        return any(item.should_pause for item in self._pending)

    def set_should_pause(self, should_pause: bool) -> None:
        for item in self._pending:
            item.should_pause = should_pause

    def forget_form(self, frame: Frame) -> None:
        if self._form and self._form.frame is frame:
            self._form = None

    async def drop_requests(self, frame_id: str) -> None:
        lost = [request for request in self._requests if request.frame_id == frame_id]
        for request in lost:
            self._note(f"Not done, since the page was left first: {self.line(request.title, 200)}")
        await self._drop(lost)

    async def drop_unanswered(self) -> None:
        """Or a repeated action would put two copies up for one approval."""
        if asked := self._asked:
            self._asked = None
            if self._form == asked.form:
                self._form = None
            await self._drop(asked.requests)

    async def deny(self) -> None:
        """Drop all that is pending, and remember the denied requests so that a retry asks again."""
        if self._asked:
            self._denied.update(request.fingerprint for request in self._asked.requests)
        await self.drop_all()

    async def drop_all(self) -> None:
        self._form = self._asked = None
        await self._drop(self._requests)

    async def _drop(self, chosen: list[PendingRequest]) -> None:
        for request in self._take(chosen):
            await request.answer(False)

    def _take(self, chosen: list[PendingRequest]) -> list[PendingRequest]:
        taken = [request for request in self._requests if request in chosen]
        self._requests = [request for request in self._requests if request not in taken]
        return taken

    def line(self, text: str, length: int = 2000) -> str:
        """On one line, so that a page cannot forge the rest of the preview."""
        text = truncate(self._secrets.mask(text), length)
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)

    def ask(self, remarks: list[str]) -> tuple[str, str]:
        """A ticket for exactly what needs approval now, and a preview of it."""
        form = self._form if self._form and self._form.should_pause else None
        to_ask = [request for request in self._requests if request.should_pause]
        fresh = [request for request in to_ask if not self.was_denied(request)]
        if form or fresh:  # what was denied never shares an approval with something else
            to_ask = fresh
        lines = [form.title, *self._details(form.description)] if form else []
        for request in to_ask:
            lines += [request.title, f"  {request.body}"] if request.body else [request.title]
        if self.sent:
            lines.append(_ANOTHER)
        self._asked = _ApprovalRequest(uuid.uuid4().hex, form, to_ask)
        return self._asked.ticket, "\n".join(map(self.line, [*lines, *remarks]))

    def _details(self, form: _Description) -> Iterator[str]:
        if form.button:
            yield f'  by the button "{self.line(form.button, 200)}"'
        typed = {value for _, value, kind in form.fields if kind == "password" and value}
        passwords = {value for value in typed if not self._secrets.occur_in(value)}
        for name, value, kind in form.fields:
            if kind in ("password", "hidden") and value in passwords:
                value = "(a password)"
            if kind != "hidden":
                yield f"  {name}: {value}"
            elif _TOKEN_NAME.search(name) and len(value) >= MIN_TOKEN_LENGTH:
                yield f"  {name} (hidden): (a token)"
            else:
                yield f"  {name} (hidden): {self.line(value, MAX_HIDDEN_LENGTH)}"
        if form.scripted:
            yield _SCRIPTED

    async def release(self, ticket: str) -> None:
        """Send what the ticket stands for. Call `revoke` once the page has reacted."""
        changed = ToolError(
            "The page changed while approval was awaited, so this call submitted nothing.",
            hint="Take a snapshot, and submit again if that is still wanted.",
        )
        asked = self._asked
        if not asked or asked.ticket != ticket or asked.form not in (None, self._form):
            raise changed
        self._approved = asked
        if asked.form:
            self._form = None
            if not await self._call_guard(asked.form.frame, asked.form.described, ticket):
                raise changed
        self._asked = None
        sent = [request for request in self._take(asked.requests) if await request.answer(True)]
        if not (sent or asked.form):
            raise changed
        for request in asked.requests:
            if request in sent:
                self.sent.append(request.target)
                self._denied.discard(request.fingerprint)
            else:
                self._note(f"Not done, since the page gave up: {self.line(request.title, 200)}")

    async def revoke(self) -> None:
        """End the approval, so that nothing later can use it."""
        approved, self._approved = self._approved, None
        if approved and approved.form:
            with contextlib.suppress(Error, TimeoutError):  # the form went with its page
                await asyncio.wait_for(self._call_guard(approved.form.frame), 2)

    async def _call_guard(self, frame: Frame, *approval: str) -> bool:
        script = f"(given) => window.{self._binding}_release(...given)"
        return bool(await frame.evaluate(script, [self._key, *approval]))
