"""Deciding which of a page's requests go out, and which wait for approval."""

import base64
import collections
import functools
import re
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec
from playwright.async_api import CDPSession, Error

from toolturn.computer.allowlist import AllowList, origin_of
from toolturn.computer.secrets import encodings_pattern
from toolturn.computer.submissions import PendingRequest, Submissions

Approval = Literal["forms", "requests", False]

_READING = ("GET", "HEAD", "OPTIONS")
_SENT_BY_SCRIPTS = ("XHR", "Fetch", "Ping")
_TYPED_PREFIX_LENGTH = 40
MAX_ROUTINE = 200
_GRAPHQL_QUERY = re.compile(r"\s*+(?:(?:query|fragment)\b[^{]*+)?\{.*\}\s*", re.S)


class Traffic:
    """Intercepts requests, and blocks each, sends it or adds it to `Submissions`."""

    def __init__(
        self,
        approval: Approval,
        allowed: AllowList,
        submissions: Submissions,
        note: Callable[[str], None],
    ) -> None:
        self._approval, self._allowed = approval, allowed
        self._submissions, self._note = submissions, note
        self._typed: set[str] = set()
        self._untouched: set[str] = set()
        """Frames whose document came after the model's last action."""
        self._routine: collections.deque[int] = collections.deque(maxlen=MAX_ROUTINE)
        """Hashes of the requests that pages have sent by themselves."""
        self.going_back = False
        """Chromium then reads the answer to a POST from its cache, and never sends it again."""

    async def install(self, devtools: CDPSession) -> None:
        self._devtools = devtools
        patterns = [{"resourceType": "Document"}]
        if self._approval:
            patterns += [{"resourceType": kind} for kind in _SENT_BY_SCRIPTS]
            patterns += [{"resourceType": "Document", "requestStage": "Response"}]
        devtools.on("Fetch.requestPaused", self._on_paused)
        await devtools.send("Fetch.enable", {"patterns": patterns})

    def acted(self) -> None:
        """Whatever an open page sends from now on, however late, may be the model's doing."""
        self._untouched.clear()

    def typed(self, text: str) -> None:
        """A script that sends this text is submitting a form, even from a later page."""
        if pattern := encodings_pattern(text.strip()[:_TYPED_PREFIX_LENGTH]):
            self._typed.add(pattern if len(text) > 3 else rf"(?<!\w){pattern}(?!\w)")

    def forget_typed(self) -> None:
        self._typed.clear()

    async def _on_paused(self, event: dict[str, Any]) -> None:
        if "responseStatusCode" in event or "responseErrorReason" in event:
            await self._on_document(event)
        else:
            await self._on_request(event)

    async def _on_document(self, event: dict[str, Any]) -> None:
        """The last moment that is sure to precede the new document's first request."""
        if _replaces_the_page(event):
            await self._submissions.drop_requests(event["frameId"])
            self._untouched.add(event["frameId"])
        await self._answer(event["requestId"], True)

    async def _on_request(self, event: dict[str, Any]) -> None:
        request, kind = event["request"], event["resourceType"]
        answer = functools.partial(self._answer, event["requestId"])
        origin = origin_of(request["url"])
        target = f"{request['method']} {request['url']}"
        from_form = self._submissions.is_from_unapproved_form(request.get("urlFragment"))
        reads = request["method"] in _READING and not from_form
        if origin not in self._allowed:
            # The proxy would refuse it too, but an error page would then replace the current one.
            self._note(f"Blocked, since it is not allowed: {origin or 'a URL that is not http'}")
            await answer(False)
        elif reads or "redirectedRequestId" in event or not self._approval:
            await answer(True)
        elif kind != "Document":
            await self._on_write(event, target, answer)
        elif self._submissions.approves_page(target):
            self._submissions.sent.append(target)
            await answer(True)
        else:
            if not self.going_back:
                # It got past the guard. It cannot wait, as its tab would answer nothing.
                self._note(f"A form for {origin} was stopped, and cannot be put up for approval.")
            await answer(self.going_back)

    async def _on_write(
        self, event: dict[str, Any], target: str, answer: Callable[[bool], Awaitable[bool]]
    ) -> None:
        request = event["request"]
        body = _body(request)
        fragment = request.get("urlFragment")
        from_form = self._submissions.is_from_unapproved_form(fragment)
        submits = from_form or self._carries_typed(request["url"], body)
        shown = "(a body that cannot be shown)" if body is None else body
        # A page never waits for a beacon, so the model need not either.
        should_pause = submits or event["resourceType"] != "Ping"
        pending = PendingRequest("request", target, shown, answer, event["frameId"], should_pause)
        if self._submissions.was_denied(pending):
            await self._submissions.add(pending)
        elif self._submissions.approves_script(fragment):
            self._submissions.sent.append(target)
            await answer(True)
        elif self._approval == "forms" and not submits and self._is_routine(pending, body):
            await answer(True)
        else:
            await self._submissions.add(pending)

    def _is_routine(self, pending: PendingRequest, body: str | None) -> bool:
        if body is not None and pending.fingerprint in self._routine:
            return True
        if pending.frame_id in self._untouched:
            self._routine.append(pending.fingerprint)
            return True
        return pending.target.startswith("POST ") and _is_graphql_query(body or "")

    def _carries_typed(self, url: str, body: str | None) -> bool:
        text = f"{url.partition('?')[2]} {body}"
        return any(body is None or re.search(typed, text, re.I) for typed in self._typed)

    async def _answer(self, request_id: str, send: bool) -> bool:
        try:
            if send:
                await self._devtools.send("Fetch.continueRequest", {"requestId": request_id})
            else:
                failure = {"requestId": request_id, "errorReason": "Aborted"}
                await self._devtools.send("Fetch.failRequest", failure)
        except Error:  # the page has given up on it
            return False
        return True


def _replaces_the_page(response: dict[str, Any]) -> bool:
    """After a redirect, an empty reply or a download, the old document is still running."""
    headers = {h["name"].lower(): h["value"].lower() for h in response.get("responseHeaders", ())}
    status = response.get("responseStatusCode")
    return (
        status not in (None, 204, 205, 301, 302, 303, 307, 308)
        and "html" in headers.get("content-type", "html")
        and "attachment" not in headers.get("content-disposition", "")
    )


def _body(request: dict[str, Any]) -> str | None:
    """None for a stream or a blob, which Chromium does not hand over."""
    entries = request.get("postDataEntries", [])
    if (request.get("hasPostData") and not entries) or any("bytes" not in e for e in entries):
        return None
    return b"".join(base64.b64decode(entry["bytes"]) for entry in entries).decode(errors="replace")


class _GraphQL(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    query: str
    variables: Any = None
    operation_name: Any = None
    extensions: Any = None


def _is_graphql_query(body: str) -> bool:
    """GraphQL sends its reads by POST too."""
    try:
        sent: Any = msgspec.json.decode(body, type=_GraphQL | list[_GraphQL])
    except (ValueError, RecursionError):
        return False
    queries = [operation.query for operation in (sent if isinstance(sent, list) else [sent])]
    return bool(queries) and all(
        _GRAPHQL_QUERY.fullmatch(query) and "mutation" not in query for query in queries
    )
