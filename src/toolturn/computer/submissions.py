"""Holding back whatever would submit a form, until it is approved.

Nothing is predicted. guard.js stops forms inside the page, and requests are stopped outside it.
"""

import asyncio
import base64
import contextlib
import json
import re
import uuid
from collections.abc import AsyncIterator, Callable
from importlib.resources import files
from typing import Any, Literal

import msgspec
from playwright.async_api import BrowserContext, CDPSession, Error, Frame

from toolturn.computer.origins import AllowList, origin_of
from toolturn.computer.secrets import Secrets, spellings
from toolturn.core.errors import ToolError
from toolturn.core.jsontext import clip

Approval = Literal["forms", "requests", False]

_READING = ("GET", "HEAD", "OPTIONS")
_SENT_BY_SCRIPTS = ("XHR", "Fetch", "Ping")
_TELLING_PART = 40
_MOST_HELD = 20


class _Form(msgspec.Struct):
    method: str
    url: str
    fields: list[tuple[str, str, bool]]
    """Each field's name and value, and whether it is a password."""


class Submissions:
    def __init__(
        self, approval: Approval, allowed: AllowList, secrets: Secrets, note: Callable[[str], None]
    ) -> None:
        self._approval, self._allowed, self._secrets, self._note = approval, allowed, secrets, note
        self._binding, self._key = f"_{uuid.uuid4().hex}", uuid.uuid4().hex
        self._form: tuple[Frame, str, _Form] | None = None
        self._requests: dict[str, str] = {}
        self._typed: set[str] = set()
        self._asked: tuple[str, tuple[Frame, str, _Form] | None, list[str]] | None = None
        self.releasing = False

    async def install(self, context: BrowserContext, network: CDPSession) -> None:
        self._network = network
        await context.expose_binding(self._binding, self._on_form)
        guard = files(__package__).joinpath("guard.js").read_text("utf-8")
        settings = {
            "name": self._binding,
            "key": self._key,
            "holdForms": bool(self._approval),
            "blockClipboard": bool(self._secrets),
        }
        await context.add_init_script(f"({guard})({json.dumps(settings)})")
        network.on("Fetch.requestPaused", self._on_request)
        kinds = ("Document", *(_SENT_BY_SCRIPTS if self._approval else ()))
        await network.send("Fetch.enable", {"patterns": [{"resourceType": k} for k in kinds]})

    @property
    def waiting(self) -> bool:
        return bool(self._form or self._requests)

    def typed(self, text: str) -> None:
        """A script that sends this text is submitting a form, with or without a <form>."""
        if pattern := spellings(text.strip()[:_TELLING_PART]):
            self._typed.add(pattern if len(text) > 3 else rf"(?<!\w){pattern}(?!\w)")

    def left(self, frame: Frame) -> None:
        """The frame has a new document, or is gone."""
        if self._form and self._form[0] is frame:
            self._form = None

    def _on_form(self, source: dict[str, Any], shown: str) -> None:
        self._form = source["frame"], shown, msgspec.json.decode(shown, type=_Form)

    async def _on_request(self, event: dict[str, Any]) -> None:
        request, identity = event["request"], event["requestId"]
        origin, is_page = origin_of(request["url"]), event["resourceType"] == "Document"
        if origin not in self._allowed:
            # The proxy would refuse it too, but an error page would then replace the current one.
            self._note(f"Blocked, since it is not allowed: {origin or 'a URL that is not http'}")
            return await self._answer(identity, proceed=False)
        cleared = self.releasing or "redirectedRequestId" in event or not self._approval
        if cleared or request["method"] in _READING:
            return await self._answer(identity, proceed=True)
        if is_page:  # It got past the guard. It cannot wait, as its tab would answer nothing.
            self._note(f"A form for {origin} was stopped, and cannot be put up for approval.")
            return await self._answer(identity, proceed=False)
        body = _body(request)
        if self._approval == "forms" and not self._carries_typed(request["url"], body):
            return await self._answer(identity, proceed=True)
        if len(self._requests) >= _MOST_HELD:
            return await self._answer(identity, proceed=False)
        shown = self._shown("(a body that cannot be shown)" if body is None else body)
        self._requests[identity] = f"{request['method']} {self._shown(request['url'])}\n  {shown}"

    def _carries_typed(self, url: str, body: str | None) -> bool:
        text = f"{url.partition('?')[2]} {body}"
        return any(body is None or re.search(typed, text, re.I) for typed in self._typed)

    async def _answer(self, identity: str, *, proceed: bool) -> None:
        with contextlib.suppress(Error):  # the page has given up on it
            if proceed:
                await self._network.send("Fetch.continueRequest", {"requestId": identity})
            else:
                failure = {"requestId": identity, "errorReason": "Aborted"}
                await self._network.send("Fetch.failRequest", failure)

    def _shown(self, text: str) -> str:
        """On one line, so that a page cannot forge the rest of the preview."""
        text = clip(self._secrets.mask(text), 2000)
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)

    def ask(self) -> tuple[str, str]:
        """A ticket for exactly what is waiting now, and a preview of it."""
        lines = []
        if self._form:
            form = self._form[2]
            lines.append(self._shown(f"Submit a form: {form.method} {form.url}"))
            for name, value, is_password in form.fields:
                hidden = is_password and value and not self._secrets.occur_in(value)
                lines.append(self._shown(f"  {name}: {'(a password)' if hidden else value}"))
        lines += [f"Send a request: {shown}" for shown in self._requests.values()]
        self._asked = uuid.uuid4().hex, self._form, list(self._requests)
        return self._asked[0], "\n".join(lines)

    async def discard(self) -> None:
        requests, self._requests, self._form, self._asked = self._requests, {}, None, None
        for identity in requests:
            await self._answer(identity, proceed=False)

    async def start_over(self) -> None:
        self._typed.clear()
        await self.discard()

    @contextlib.asynccontextmanager
    async def released(self, ticket: str) -> AsyncIterator[None]:
        """Send what the ticket stands for. Within the block, its handlers may send more."""
        changed = ToolError(
            "The page changed while approval was awaited, so this call submitted nothing.",
            hint="Take a snapshot, and submit again if that is still wanted.",
        )
        if not self._asked or self._asked[0] != ticket:
            raise changed
        (_, form, requests), self._asked = self._asked, None
        if form and form != self._form:
            raise changed
        release = f"([key, shown]) => window.{self._binding}_release(key, shown)"
        self.releasing = True
        try:
            if form:
                self._form = None
                if not await form[0].evaluate(release, [self._key, form[1]]):
                    raise changed
            for identity in requests:
                self._requests.pop(identity, None)
                await self._answer(identity, proceed=True)
            yield
        finally:
            self.releasing = False
            if form:  # the approval was for this once
                with contextlib.suppress(Error, TimeoutError):  # the form went with its page
                    await asyncio.wait_for(form[0].evaluate(release, [self._key, None]), 2)


def _body(request: dict[str, Any]) -> str | None:
    """None for a stream or a blob, which Chromium does not hand over."""
    entries = request.get("postDataEntries") or [{}] * request.get("hasPostData", False)
    if any("bytes" not in entry for entry in entries):
        return None
    return b"".join(base64.b64decode(entry["bytes"]) for entry in entries).decode(errors="replace")
