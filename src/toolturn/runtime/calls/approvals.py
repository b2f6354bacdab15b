"""Which calls need a decision, holding them for one, and asking the approver."""

import functools
import time
from typing import Any, Literal

from msgspec.structs import replace

from toolturn._util.concurrency import caller
from toolturn.core.events import CallDecided, CallHeld, Pending
from toolturn.core.state import REPEATABLE, Call
from toolturn.errors import ToolError
from toolturn.runtime.calls.run import Cleared, Run
from toolturn.runtime.calls.shown import values_for
from toolturn.runtime.config import Approver
from toolturn.runtime.invoke import invoke
from toolturn.tools.callbacks import Callback, copied, is_async
from toolturn.tools.context import Suspended
from toolturn.tools.serialization import as_json, render, to_jsonable


class Approvals:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._held: dict[str, Cleared] = {}

    def as_approved(self, call: Call, cleared: Cleared, approved: dict[str, Any]) -> Cleared:
        """A default or a hook may give other values each time. What was approved is what runs."""
        if cleared.shown == approved:
            return cleared
        if call.approved is not True:  # an edit that a hook has changed is asked about again
            held = self._held.get(call.id)
            if held and held.shown == approved:
                return held
            if (values := values_for(approved, call, cleared.tool)) is not None:
                return Cleared(cleared.tool, values, approved, cleared.context)
        if f"{call.id}aa" in self._run.state.decided:
            details = "The call was not run: its values change each time that it is approved."
            raise ToolError(details, kind="permission")
        return cleared

    def _doubts(self) -> tuple[str, ...]:
        tools = {
            key: self._run.tool(doubt.name) for key, doubt in self._run.state.unsettled.items()
        }
        return tuple(
            key
            for key, tool in tools.items()
            if not (tool and tool.effect in REPEATABLE and not tool.approval)
        )

    async def needed(self, cleared: Cleared) -> bool:
        tool = cleared.tool
        if tool.approval is True or (tool.effect == "write" and self._doubts()):
            return True
        if not isinstance(tool.approval, Callback):
            return False
        try:
            return bool(
                await self._run.call_back(tool, tool.approval, cleared.values, cleared.context)
            )
        except Exception as error:
            raise self._run.refusal("The approval check", tool, error) from None

    async def hold(
        self, call: Call, cleared: Cleared, reason: Literal["approval", "external"]
    ) -> None:
        tool, preview, expires = cleared.tool, None, None
        if reason == "approval":
            if tool.preview:
                try:
                    shown = await self._run.call_back(
                        tool, tool.preview, cleared.values, cleared.context
                    )
                except Exception as error:
                    raise self._run.refusal("The preview", tool, error) from None
                preview = self._run.policy.masker.values(render(shown, hints=False).text)
            expires = self._expiry()
        self._held[call.id] = cleared
        # Each question has its own id, so an answer that is sent twice cannot settle the next.
        pending_id = call.id
        while pending_id in self._run.state.decided:
            pending_id += "a"
        pending = Pending(
            pending_id, tool.name, cleared.shown, reason, preview, expires, self._doubts()
        )
        self._run.journal.record(CallHeld(time.time(), call.id, (pending,)))

    def hold_inner(self, call: Call, suspended: Suspended) -> None:
        """Hold a call whose tool has questions of its own."""
        expires = self._expiry()
        pending = tuple(
            replace(p, expires=p.expires or expires) if p.reason == "approval" else p
            for p in suspended.pending
        )
        self._run.journal.record(CallHeld(time.time(), call.id, pending, suspended.state))

    def _expiry(self) -> float | None:
        lifetime = self._run.policy.approval_ttl
        return None if lifetime is None else time.time() + lifetime

    async def ask(self, call: Call, approver: Approver) -> bool:
        """Put the call's open approvals to the approver, and say whether there were any."""
        asked = [pending for pending in call.waiting if pending.reason == "approval"]
        await self._run.journal.flush()
        for pending in asked:
            held = self._held.get(call.id) if call.held and call.held.inner is None else None
            values = held and copied(held.values)
            question = replace(pending, arguments=values or to_jsonable(pending.arguments))
            in_person = caller.get() is not None  # on the blocked thread, Ctrl-C reaches a prompt
            bound = functools.partial(approver, question)
            answer, error = await invoke(bound, is_async=is_async(approver), inline=in_person)
            if error:
                self._run.policy.log_exception("The approver raised, so the call is denied.", error)
                answer = "the approval failed"
            self._run.journal.record(_decision(pending, answer))
        return bool(asked)


def is_expired(pending: Pending) -> bool:
    return pending.expires is not None and time.time() > pending.expires


def _decision(pending: Pending, answer: object) -> CallDecided:
    """Only True and a dict let the call run."""
    if answer is True:
        return CallDecided(time.time(), pending.id, "approve")
    if isinstance(answer, dict):
        return CallDecided(time.time(), pending.id, "edit", as_json(answer))
    reason = render(answer).text if isinstance(answer, str) else ""
    return CallDecided(time.time(), pending.id, "deny", reason)
