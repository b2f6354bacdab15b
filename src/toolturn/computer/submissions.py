"""What a page has tried to send, kept waiting until it is approved or denied.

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

_MOST_HELD = 20
_LONGEST_HIDDEN = 200
_SHORTEST_TOKEN = 16
_TOKEN_NAME = re.compile("csrf|xsrf|token|nonce", re.I)
# With no URL, which an approver that matches previews would take for the one in question.
_ANOTHER = "An earlier approval has just sent something. This would be sent as well."
_SCRIPTED = "The page's script handles this form, and may send one other request in its place."


@dataclasses.dataclass(eq=False)
class Held:
    """A script's request, or a WebSocket message."""

    kind: str
    target: str
    body: str
    answer: Callable[[bool], Awaitable[bool]]
    """Sends it or drops it. Returns False if the page has given up on it."""
    frame_id: str = ""
    due: bool = True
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
    due: bool = dataclasses.field(default=True, compare=False)

    @property
    def target(self) -> str:
        return f"{self.description.method} {self.description.url}"

    @property
    def title(self) -> str:
        return f"Submit a form: {self.target}"


class _Question(NamedTuple):
    ticket: str
    form: _Form | None
    held: list[Held]


class Submissions:
    def __init__(self, secrets: Secrets, note: Callable[[str], None]) -> None:
        self._secrets, self._note = secrets, note
        self._binding = f"_{uuid.uuid4().hex}"
        self._key = uuid.uuid4().hex
        self._form: _Form | None = None
        self._held: list[Held] = []
        self._asked: _Question | None = None
        self._released: _Question | None = None
        """What was approved, while the page reacts to it."""
        self._denied: set[int] = set()
        self.sent: list[str] = []
        """The target of all that has gone out by approval, until the model is told."""

    async def install(self, context: BrowserContext, *, hold: bool) -> None:
        await context.expose_binding(f"{self._binding}_form", self._on_form)
        await context.expose_function(f"{self._binding}_message", self._on_message)
        await context.expose_function(f"{self._binding}_invalid", self._on_invalid)
        guard = files(__package__).joinpath("guard.js").read_text("utf-8")
        settings = {
            "name": self._binding,
            "key": self._key,
            "hold": hold,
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

        await self.hold(held := Held("WebSocket message", url, str(text), answer))
        if await verdict:
            return "approved"
        return "denied" if self.was_denied(held) else "dropped"

    def was_denied(self, held: Held) -> bool:
        return held.fingerprint in self._denied

    def clears_page(self, target: str) -> bool:
        """Whether a POST for a new page is the approved form itself."""
        form = self._released and self._released.form
        return form is not None and form.target.partition("#")[0] == target

    def clears_script(self, fragment: str | None) -> bool:
        """Whether guard.js has marked a request as started by the approved form's handlers."""
        return self._released is not None and fragment == f"#{self._released.ticket}"

    def holds_script(self, fragment: str | None) -> bool:
        """Whether guard.js has marked a request as started by an unapproved form's handlers."""
        return fragment == f"#{self._binding}"

    async def hold(self, held: Held) -> None:
        if self._released and self.was_denied(held):
            held.due = False  # a retry, and no part of what was approved
        self._held.append(held)
        # The oldest goes, so that a page's chatter cannot keep out what the model sets off.
        unasked = [h for h in self._held if not (self._asked and h in self._asked.held)]
        await self._drop(unasked[:-_MOST_HELD])

    @property
    def _waiting(self) -> list[_Form | Held]:
        return [self._form, *self._held] if self._form else [*self._held]

    @property
    def titles(self) -> list[str]:
        return list(dict.fromkeys(self.line(item.title, 200) for item in self._waiting))

    @property
    def held_targets(self) -> list[str]:
        return [held.target for held in self._held]

    @property
    def due(self) -> bool:
        return any(item.due for item in self._waiting)

    def set_due(self, due: bool) -> None:
        for item in self._waiting:
            item.due = due

    def forget_form(self, frame: Frame) -> None:
        if self._form and self._form.frame is frame:
            self._form = None

    async def drop_requests(self, frame_id: str) -> None:
        lost = [held for held in self._held if held.frame_id == frame_id]
        for held in lost:
            self._note(f"Not done, since the page was left first: {self.line(held.title, 200)}")
        await self._drop(lost)

    async def drop_unanswered(self) -> None:
        """Or a repeated action would put two copies up for one approval."""
        if asked := self._asked:
            self._asked = None
            if self._form == asked.form:
                self._form = None
            await self._drop(asked.held)

    async def deny(self) -> None:
        if self._asked:
            self._denied.update(held.fingerprint for held in self._asked.held)
        await self.drop_all()

    async def drop_all(self) -> None:
        self._form = self._asked = None
        await self._drop(self._held)

    async def _drop(self, chosen: list[Held]) -> None:
        for held in self._take(chosen):
            await held.answer(False)

    def _take(self, chosen: list[Held]) -> list[Held]:
        taken = [held for held in self._held if held in chosen]
        self._held = [held for held in self._held if held not in taken]
        return taken

    def line(self, text: str, length: int = 2000) -> str:
        """On one line, so that a page cannot forge the rest of the preview."""
        text = truncate(self._secrets.mask(text), length)
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)

    def ask(self, remarks: list[str]) -> tuple[str, str]:
        """A ticket for exactly what is due now, and a preview of it."""
        form = self._form if self._form and self._form.due else None
        due = [held for held in self._held if held.due]
        fresh = [held for held in due if not self.was_denied(held)]
        if form or fresh:  # what was denied never rides along with something else
            due = fresh
        lines = [form.title, *self._details(form.description)] if form else []
        for held in due:
            lines += [held.title, f"  {held.body}"] if held.body else [held.title]
        if self.sent:
            lines.append(_ANOTHER)
        self._asked = _Question(uuid.uuid4().hex, form, due)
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
            elif _TOKEN_NAME.search(name) and len(value) >= _SHORTEST_TOKEN:
                yield f"  {name} (hidden): (a token)"
            else:
                yield f"  {name} (hidden): {self.line(value, _LONGEST_HIDDEN)}"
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
        self._released = asked
        if asked.form:
            self._form = None
            if not await self._tell_guard(asked.form.frame, asked.form.described, ticket):
                raise changed
        self._asked = None
        sent = [held for held in self._take(asked.held) if await held.answer(True)]
        if not (sent or asked.form):
            raise changed
        for held in asked.held:
            if held in sent:
                self.sent.append(held.target)
                self._denied.discard(held.fingerprint)
            else:
                self._note(f"Not done, since the page gave up: {self.line(held.title, 200)}")

    async def revoke(self) -> None:
        released, self._released = self._released, None
        if released and released.form:
            with contextlib.suppress(Error, TimeoutError):  # the form went with its page
                await asyncio.wait_for(self._tell_guard(released.form.frame), 2)

    async def _tell_guard(self, frame: Frame, *approval: str) -> bool:
        script = f"(given) => window.{self._binding}_release(...given)"
        return bool(await frame.evaluate(script, [self._key, *approval]))
