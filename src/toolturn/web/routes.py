"""The routes: who is asking, what they may do, and the limits on what they send."""

import asyncio
import dataclasses
import functools
import inspect
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive

from toolturn._util.calling import is_async
from toolturn.errors import UsageError
from toolturn.web import ag_ui, vercel
from toolturn.web.chats import Chats
from toolturn.web.errors import HttpError, for_client
from toolturn.web.inbox import GetDeps, Inbox
from toolturn.web.inputs import Decision, DecisionBody, decode
from toolturn.web.responses import RunResponse, detached, error_response, json_response
from toolturn.web.stored_runs import StoredRun

Handler = Callable[[Request, str], Awaitable[Response]]

_READERS = {"vercel": vercel.read_request, "ag-ui": ag_ui.read_request}
_MAX_PAGE = 1000


@dataclasses.dataclass
class Routes:
    chats: Chats
    user: Callable[[Request], Any]
    deps: Callable[[Request, str], Any] | None
    supervisor: Callable[[Request], Any] | None
    max_body_bytes: int

    def __post_init__(self) -> None:
        optional = [given for given in (self.deps, self.supervisor) if given is not None]
        if not all(map(callable, [self.user, *optional])):
            raise UsageError("user, deps and supervisor are functions that take the request.")
        self._inbox = Inbox(self.chats)

    def app(self) -> Starlette:
        table: list[tuple[str, str, Handler]] = [
            ("POST", "/chat", functools.partial(self._chat, "vercel")),
            ("POST", "/ag-ui", functools.partial(self._chat, "ag-ui")),
            ("GET", "/conversations", self._conversations),
            ("GET", "/conversations/{id:path}", self._conversation),
            ("GET", "/approvals", self._approvals),
            ("POST", "/approvals/{id:path}", self._decide),
        ]
        routes = [
            Route(path, self._endpoint(handler), methods=[method])
            for method, path, handler in table
        ]
        handlers = {HTTPException: lambda _, error: error_response(error)}  # no such route
        return Starlette(routes=routes, exception_handlers=handlers)

    def _endpoint(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(unlimited: Request) -> Response:
            request = Request(unlimited.scope, _limited(unlimited.receive, self.max_body_bytes))
            try:
                user = await self._user_of(request)
                if request.method == "POST":
                    _check_headers(request, self.max_body_bytes)
                return await handler(request, user)
            except ClientDisconnect:
                return error_response(HttpError(400, "The body is incomplete."))
            except Exception as error:
                return error_response(error)

        return endpoint

    async def _user_of(self, request: Request) -> str:
        user = await _call(self.user, request)
        if user is None or user is False or user == "":
            raise HttpError(401, "Sign in first.")
        if isinstance(user, bool) or not isinstance(user, str | int | uuid.UUID):
            raise UsageError(f"user must give an id as text, not a {type(user).__name__}.")
        if not str(user).isprintable():
            raise HttpError(400, "A user's id is printable text.")
        return str(user)

    async def _is_supervisor(self, request: Request) -> bool:
        answer = self.supervisor and await _call(self.supervisor, request)
        if answer and answer != 1:  # the role "customer" would count as true
            raise UsageError(f"supervisor must give True or False, not a {type(answer).__name__}.")
        return bool(answer)

    async def _may_decide_own(self, request: Request) -> bool:
        return self.supervisor is None or await self._is_supervisor(request)

    async def _deps_of(self, request: Request, owner: str) -> Any:
        return await _call(self.deps, request, owner) if self.deps else None

    async def _chat(self, protocol: str, request: Request, user: str) -> Response:
        asked, stream = _READERS[protocol](await request.body())
        deps = functools.partial(self._deps_of, request, user)
        if asked.prompt is None:
            may_decide = await self._may_decide_own(request)
            events = self._inbox.continue_chat(user, asked, deps, may_decide=may_decide)
        else:
            events = self.chats.answer(user, asked, protocol, await deps())
        return RunResponse(events, stream)

    async def _conversations(self, request: Request, user: str) -> Response:
        limit = _number(request, "limit", 100, _MAX_PAGE)
        before = request.query_params.get("before")
        return json_response(await self.chats.page(user, limit, before))

    async def _conversation(self, request: Request, user: str) -> Response:
        chat = request.path_params["id"]
        conversation = self.chats.stored_id(user, chat)
        summary = await asyncio.to_thread(self.chats.latest, conversation)
        if summary is None:
            raise HttpError(404, "There is no such conversation.")
        run = await asyncio.to_thread(StoredRun, self.chats, summary)
        items = await self.chats.transcript(conversation)
        page = {
            "id": chat,
            "run": run.id,
            "status": summary.status,
            "pending": self._inbox.items(run),
            "may_decide": await self._may_decide_own(request),
        }
        last_used = (summary.metadata or {}).get("protocol", "vercel")
        match request.query_params.get("protocol", last_used):
            case "vercel":
                page["messages"] = vercel.vercel_messages(items)
            case "ag-ui":
                page["messages"] = ag_ui.ag_ui_messages(items)
                page["interrupts"] = [ag_ui.interrupt(p) for p in run.pending.values()]
            case _:
                raise HttpError(400, "protocol is vercel or ag-ui.")
        return json_response(page)

    async def _approvals(self, request: Request, user: str) -> Response:
        if not await self._may_decide_own(request):
            return json_response([])
        offset = _number(request, "offset", 0, 1_000_000)
        limit = _number(request, "limit", _MAX_PAGE, _MAX_PAGE)
        owner = None if self.supervisor else user
        return json_response(await self._inbox.page(owner, offset, limit))

    async def _decide(self, request: Request, user: str) -> Response:
        if not await self._may_decide_own(request):
            raise HttpError(403, "Only a supervisor may decide a call.")
        decision = decode(await request.body(), DecisionBody).decision()
        pending_id = request.path_params["id"]
        run = await self._inbox.find(pending_id, None if self.supervisor else user)
        if run.has_expired(pending_id) and decision.verdict != "deny":
            raise HttpError(409, "The request for approval has expired.")
        if pending_id in run.stalled and self._inbox.repeats(run, pending_id, decision):
            decision = Decision("resume")  # whoever decided first may never come back
        deps = functools.partial(self._deps_of, request, run.owner)
        return await detached(self._resume(run.id, pending_id, decision, user, deps))

    async def _resume(
        self, run_id: str, pending_id: str, decision: Decision, user: str, deps: GetDeps
    ) -> Response:
        """Decide, and answer by what the journal then says, since another may have been first."""
        failure = None
        try:
            async for _ in self._inbox.decide(run_id, {pending_id: decision}, user, deps):
                pass
        except HTTPException:
            raise
        except Exception as error:
            failure = for_client(error)
        run = await self._inbox.read(run_id)
        recorded = run.state.decided.get(pending_id)
        if recorded is None:
            raise failure or HttpError(409, "The call no longer waits for a decision.")
        if not self._inbox.is_recorded(run, pending_id, decision, user):
            earlier = {"verdict": recorded.verdict, "by": recorded.by}
            return json_response({"error": "The call has already been decided.", **earlier}, 409)
        outcome = {
            "id": pending_id,
            "verdict": recorded.verdict,
            "by": recorded.by,
            "run": run.id,
            "status": run.summary.status,
            "text": (await self.chats.agent.aget(run_id)).text,
            "pending": self._inbox.items(run),
        }
        return json_response({**outcome, "error": str(failure)} if failure else outcome)


async def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    if is_async(function):
        return await function(*arguments)
    value = await run_in_threadpool(function, *arguments)
    return await value if inspect.isawaitable(value) else value  # a coroutine would count as true


def _too_long(limit: int) -> HttpError:
    return HttpError(413, f"The body is longer than {limit} bytes.")


def _check_headers(request: Request, limit: int) -> None:
    # Another site's page cannot send this type unless the server agrees to it first.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise HttpError(415, "A POST needs Content-Type: application/json.")
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > limit:
        raise _too_long(limit)


def _limited(receive: Receive, limit: int) -> Receive:
    received = 0

    async def receive_within_limit() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise _too_long(limit)
        return message

    return receive_within_limit


def _number(request: Request, name: str, default: int, maximum: int) -> int:
    text = request.query_params.get(name, str(default))
    minimum = min(default, 1)
    if not (text.isdecimal() and len(text) < 10 and minimum <= int(text) <= maximum):
        raise HttpError(400, f"{name} is a whole number from {minimum} to {maximum}.")
    return int(text)
