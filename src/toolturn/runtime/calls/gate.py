"""The gate that every call passes: validate, authorise, approve."""

import difflib
import time
from collections.abc import Mapping
from typing import Any, Literal

from msgspec.structs import replace

from toolturn._util.text import encode, truncate
from toolturn.core.events import CallDecided
from toolturn.core.failures import UNKNOWN_HINT
from toolturn.core.masking import MARKER
from toolturn.core.state import Call
from toolturn.core.steps import instruction_for
from toolturn.errors import OutcomeUnknown, ToolError
from toolturn.runtime.calls.approvals import Approvals, is_expired
from toolturn.runtime.calls.recovery import recover
from toolturn.runtime.calls.run import Cleared, Run, Settled
from toolturn.runtime.calls.shown import changed_to, same_arguments
from toolturn.runtime.config import CallView, log
from toolturn.tools.callbacks import copied
from toolturn.tools.context import Context
from toolturn.tools.serialization import Rendered, to_jsonable
from toolturn.tools.tool import Tool
from toolturn.tools.validation import cut_off

_EXPIRED = "the request for approval expired"


class Gate:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.approvals = Approvals(run)

    async def admit(self, call: Call, *, ask: bool = True) -> Cleared | Settled | None:
        """None means that the call is held. With `ask`, the approver gets to decide."""
        approver = self._run.policy.approver if ask else None
        try:
            while (verdict := await self._check(call)) is None:
                if not (approver and await self.approvals.ask(call, approver)):
                    break
        except ToolError as refusal:
            if call.in_doubt:  # a refusal now does not undo an earlier attempt
                return Settled(OutcomeUnknown(refusal.details, kind=refusal.kind))
            return Settled(refusal)
        return verdict

    async def _check(self, call: Call) -> Cleared | Settled | None:
        held = call.held
        if held and held.inner is not None:
            for pending in filter(is_expired, held.pending):
                self._run.journal.record(CallDecided(time.time(), pending.id, "deny", _EXPIRED))
            if not call.decisions:
                return None
        elif held or call.in_doubt:
            verdict = await self._after_hold(call)
            if verdict is not True:
                return verdict

        tool = self._authorised(call)
        context = self._run.context(call)
        values = tool.validator.validate(call.edited or call.request.arguments)
        shown = to_jsonable(values)
        approved = shown if call.approved is True else call.approved
        if self._run.policy.hooks:
            shown = to_jsonable(values := await self._rewritten(call, tool, values, context))
        cleared = Cleared(tool, values, shown, context)
        if tool.effect == "idempotent" and (repeats := self._repeated(call, cleared)):
            context.repeats, cleared = repeats[0], replace(cleared, repeats=repeats)
        if tool.effect != "read":
            self._refuse_risky(call, cleared)
        if approved is not None:
            cleared = self.approvals.as_approved(call, cleared, approved)
            unapproved = cleared.shown != approved
        else:
            gated = bool(tool.approval or self._run.state.unsettled)
            unapproved = gated and await self.approvals.needed(cleared)
        if unapproved or tool.external:
            await self.approvals.hold(call, cleared, "approval" if unapproved else "external")
            return None
        return cleared

    async def _after_hold(self, call: Call) -> Settled | Literal[True] | None:
        """True if the call may go on through the gate."""
        pending = call.held.pending[0] if call.held else None
        decision = call.decisions.get(pending.id) if pending else None
        match decision:
            case CallDecided(verdict="deny", text=reason):
                raise ToolError(
                    f"The call was denied: {reason or 'no reason given'}", kind="permission"
                )
            case CallDecided(verdict="result", unknown=True):
                return Settled(OutcomeUnknown(decision.text, kind=decision.error))
            case CallDecided(verdict="result"):
                return Settled(Rendered(decision.text, decision.media), True, decision.error)
        if pending and is_expired(pending):
            raise ToolError(f"The call was not run: {_EXPIRED}.", kind="permission")
        if decision:
            return True
        if call.in_doubt and (not pending or pending.reason == "outcome_unknown"):
            return await recover(self._run, call)
        return None

    def _authorised(self, call: Call) -> Tool:
        name, choice = call.name, self._run.state.choice()
        tool = self._run.tool(name)
        if tool is None:
            if name in self._run.shelf.withheld:
                raise ToolError(f"This run is not permitted to use {name}.", kind="permission")
            names = [*self._run.shelf.tools, *self._run.extra]
            close = difflib.get_close_matches(name[:200], names, 3, 0.5) or names[:10]
            offer = f"The closest: {', '.join(close)}." if close else "There are no tools."
            raise ToolError(
                f"There is no tool named {truncate(name, 200)!r}. {offer}", kind="unknown_tool"
            )
        if not choice.allows(name) or (name in self._run.extra and choice.mode == "required"):
            hint = instruction_for(choice)
            raise ToolError(f"{name} is not allowed at this step.", kind="permission", hint=hint)
        if call.request.cut_off:
            raise cut_off()
        return tool

    async def _rewritten(self, call: Call, tool: Tool, values: Any, context: Context) -> Any:
        for hook in self._run.policy.hooks_for("before_call"):
            view = CallView(call.id, tool.name, copied(values), context)
            try:
                new = await self._run.policy.call_hook(hook, view)
            except Exception as error:
                raise self._run.refusal("A check", tool, error) from None
            if new is False:
                raise ToolError("A check refused the call.", kind="permission")
            if isinstance(new, Mapping):
                values = changed_to(
                    to_jsonable(new), values, call.edited or call.request.arguments, tool
                )
            elif new is not None and new is not True:
                raise self._run.refusal("A check", tool, TypeError("a hook returns a dict or None"))
        return values

    def _refuse_risky(self, call: Call, cleared: Cleared) -> None:
        tool = cleared.tool
        if MARKER in encode(cleared.shown).decode():
            hint = "You do not know the real value. Leave that part alone, or tell the user."
            details = (
                f"The arguments hold {MARKER}, which stands for a secret and would overwrite it."
            )
            raise ToolError(details, kind="permission", hint=hint)
        if tool.effect is None and call.approved is None and self._repeated(call, cleared):
            log.warning("A repeat of %r was refused. Declare the tool's effect.", tool.name)
            details = "Not run: the same call was made before, and its outcome is unknown."
            raise ToolError(details, kind="permission", hint=UNKNOWN_HINT)

    def _repeated(self, call: Call, cleared: Cleared) -> tuple[str, ...]:
        """The calls of unknown outcome that this one makes again."""
        tool = cleared.tool
        return tuple(
            doubt.id
            for doubt in self._run.state.unsettled.values()
            if doubt.name == tool.name and same_arguments(doubt, call, tool, cleared.shown)
        )
