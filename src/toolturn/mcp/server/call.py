"""One served call, whose approvals are put to the client's user by elicitation."""

import asyncio
import contextlib
import json
import re
import unicodedata
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolturn import Pending, Toolbox
from toolturn.errors import UsageError
from toolturn.events import CallProgress, CallStarted
from toolturn.runtime.paused_calls import Pausing
from toolturn.runtime.toolbox_memory import Client
from toolturn.tools.arguments import as_shown

QUESTION = "approval"
_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}
_FORMS = types.ClientCapabilities(
    elicitation=types.ElicitationCapability(form=types.FormElicitationCapability())
)


class ServedCall:
    """In the stateless era it spans several requests, and waits in the executor between them.

    So an approval releases the very values that were shown, and can release them only once.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        request: ServerRequestContext[Any],
        params: types.CallToolRequestParams,
        *,
        deps: Any,
        client: Client,
        approval_ttl: float,
        pausing: Pausing,
    ) -> None:
        self.name, self.arguments = params.name, params.arguments or {}
        self._toolbox, self._request = toolbox, request
        self._approval_ttl = approval_ttl
        self._progress = -1.0
        self.started = False
        loop = asyncio.get_running_loop()
        self._question: asyncio.Future[types.ElicitRequest] = loop.create_future()
        self._answer: asyncio.Future[Any] = loop.create_future()
        nobody_to_ask = not (toolbox.config.approver or self._client_can_ask())
        self.task = loop.create_task(
            toolbox.acall(
                self.name,
                json.dumps(self.arguments),
                deps=deps,
                approver=toolbox.config.approver or self._approve,
                client=client,
                pausing=pausing if nobody_to_ask and toolbox.store else None,
                on_event=self._report,
            )
        )

    async def next_question(self) -> types.ElicitRequest | None:
        """None once the call has ended."""
        either: list[asyncio.Future[Any]] = [self.task, self._question]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.cancel()
            raise
        if self.task.done():
            return None
        asked, self._question = self._question, self._question.get_loop().create_future()
        return asked.result()

    def cancel(self) -> None:
        """Only once, so that the task goes on waiting for a write that has started."""
        if not self.task.cancelling():
            self.task.cancel()

    def resume(self, request: ServerRequestContext[Any], answer: Any) -> None:
        self._request = request
        if not self._answer.done():
            self._answer.set_result(answer)

    def _client_can_ask(self) -> bool:
        return self._request.session.check_client_capability(_FORMS)

    async def _approve(self, pending: Pending) -> bool | str:
        if not self._client_can_ask():
            why = "an earlier write's outcome is unknown, so " if pending.unsettled else ""
            denial = f"{why}it needs a person's approval, and this client has no way to ask for it"
            return f"{denial}. {pending.preview}" if pending.reason == "untrusted" else denial
        question = await self._question_text(pending)
        try:
            answer = await asyncio.wait_for(self._ask(question), self._approval_ttl)
        except TimeoutError:
            return "the request for approval expired"
        except (MCPError, ValueError):
            return "the client could not ask for approval"
        accepted = isinstance(answer, types.ElicitResult) and answer.action == "accept"
        if not accepted or any(value is False for value in (answer.content or {}).values()):
            return "the user did not approve it"
        for call_id in pending.unsettled:  # the person has been told, and chose to continue
            with contextlib.suppress(UsageError):
                await self._toolbox.asettle(call_id)
        return True

    async def _ask(self, message: str) -> Any:
        request = self._request
        if request.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            return await request.session.elicit_form(message, _NO_FIELDS, request.request_id)
        self._answer = asyncio.get_running_loop().create_future()
        form = types.ElicitRequestFormParams(message=message, requested_schema=_NO_FIELDS)
        self._question.set_result(types.ElicitRequest(params=form))
        return await self._answer

    async def _question_text(self, pending: Pending) -> str:
        arguments = json.dumps(as_shown(pending.arguments), indent=2, ensure_ascii=False)
        parts = [f"Run {pending.name} with these arguments?", arguments, pending.preview]
        if pending.unsettled:
            unsettled = await self._toolbox.aunsettled()
            earlier = {c.name for c in unsettled if c.id in pending.unsettled} or {pending.name}
            names = ", ".join(sorted(earlier))
            parts.append(f"An earlier call to {names} may have taken effect. This may repeat it.")
        text = self._toolbox.config.masker.values("\n\n".join(filter(None, parts)))
        return re.sub(r"[^\n -~]", _visible, text)

    async def _report(self, event: Any) -> None:
        self.started |= isinstance(event, CallStarted)
        if not isinstance(event, CallProgress):
            return
        done = int(self._progress) + 1 if event.done is None else event.done
        if done > self._progress:  # the protocol wants it to increase
            self._progress = done
            message = self._toolbox.config.masker.values(event.message) or None
            await self._request.session.report_progress(done, event.total, message)


def _visible(match: re.Match[str]) -> str:
    """Escape what could hide or reorder a part of the question."""
    hidden = unicodedata.category(match[0]) in ("Cc", "Cf", "Zl", "Zp")
    return json.dumps(match[0])[1:-1].replace("\x7f", "\\u007f") if hidden else match[0]
