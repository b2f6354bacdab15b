"""The gate that every call passes: validate, authorise, approve, and recover after a crash."""

import contextlib
import difflib
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, assert_never

from msgspec import Struct
from msgspec.structs import replace

from toolturn._util.calling import invoke, is_async
from toolturn._util.log import log
from toolturn._util.loops import caller
from toolturn._util.masking import MARKER
from toolturn._util.text import describe, encode, parse_arguments, truncate
from toolturn.core import steps
from toolturn.core.calls import Approval, Call
from toolturn.core.events import CallDecided, CallHeld, Pending
from toolturn.core.failures import UNKNOWN_HINT
from toolturn.errors import OutcomeUnknown, ToolError
from toolturn.runtime.config import Approver, CallView, RequireApproval, RunConfig
from toolturn.runtime.invoke import Allow, call_back, reconcile
from toolturn.runtime.journal import Journal
from toolturn.runtime.results import Resolved
from toolturn.runtime.stops import Stopped, Stops
from toolturn.runtime.trust import Trust
from toolturn.runtime.unfinished_write import finishing_only
from toolturn.tools.arguments import as_shown, restore, revise
from toolturn.tools.callbacks import Callback, Preview, copied
from toolturn.tools.context import Context, Suspended
from toolturn.tools.registry import DeclaredTools
from toolturn.tools.serialization import Rendered, as_json, render, to_jsonable
from toolturn.tools.tool import Tool
from toolturn.tools.validation import cut_off

_MAX_TIMES_ASKED = 3
_NOT_STOPPED = Stopped()


class Pause(Struct, frozen=True):
    """The call waits for a decision."""


Reason = Literal["approval", "untrusted", "external"]
Verdict = Allow | Resolved | Pause


class Gate:
    def __init__(
        self,
        journal: Journal,
        config: RunConfig,
        tools: DeclaredTools,
        trust: Trust,
        context_for: Callable[[Call], Context],
    ) -> None:
        self._journal, self._state = journal, journal.state
        self._config, self._tools, self._context_for = config, tools, context_for
        self._trust = trust
        self._stops = Stops(journal.state, tools)
        self._asked: dict[str, Allow] = {}
        """By call, the very values that a person was shown in this process."""

    async def admit(self, call: Call, *, ask: bool = True) -> Verdict:
        """With `ask`, the approver decides what would otherwise pause.

        A call may be admitted more than once, and need not run after `Allow`.
        """
        approver = self._config.approver if ask else None
        try:
            while True:
                verdict = await self._act(call)
                if not (approver and isinstance(verdict, Pause)):
                    return verdict
                if not await self._ask(call, approver):
                    return verdict
        except ToolError as refusal:
            if call.outcome_unknown:  # a refusal now does not undo an earlier attempt
                return Resolved(OutcomeUnknown(refusal.details, kind=refusal.kind))
            return Resolved(refusal)

    async def _act(self, call: Call) -> Verdict:
        action = steps.next_action(call, time.time())
        match action:
            case steps.Check():
                return await self._check(call)
            case steps.Wait():
                return Pause()
            case steps.Recover():
                return await self._recover(call)
            case steps.Deny(details=details):
                raise ToolError(details, kind="permission")
            case steps.UseResult(decision=decision):
                if decision.unknown:
                    return Resolved(OutcomeUnknown(decision.text, kind=decision.error))
                supplied = Rendered(decision.text, decision.media, is_json=decision.is_json)
                return Resolved(supplied, wrote=True, error=decision.error)
            case steps.Reuse(result=result):
                earlier = Rendered(result.text, result.media, is_json=result.is_json)
                return Resolved(earlier, wrote=True)
            case steps.Expire(ids=ids):
                for key in ids:
                    self._journal.record(CallDecided(time.time(), key, "deny", steps.EXPIRED))
                return await self._act(call)
            case _:
                assert_never(action)

    async def _check(self, call: Call) -> Verdict:
        """Raises the `ToolError` that refuses the call."""
        tool = self._authorised(call)
        if call.children and call.suspended and not call.questions and tool.effect == "write":
            return Allow(
                finishing_only(tool), {}, call.arguments or {}, "{}", self._context_for(call)
            )
        allowed = as_written = self._validated(call, tool)
        required = None
        if self._config.hooks:
            allowed, required = await self._before_call(call, allowed)
        if tool.effect != "read":
            _refuse_masked(allowed)
        stopped = _NOT_STOPPED
        if self._state.stops:
            stopped = self._stops.check(tool, allowed.text, allowed.json_args)
        if stopped.action == "refuse" and not (call.approval or call.children):
            raise _repeat_refused(tool)
        if stopped.repeats:
            allowed.context.repeats = stopped.repeats[0]
            allowed = replace(allowed, repeats=stopped.repeats)
        objection = self._trust.objection(tool, allowed.json_args)
        if call.approval:
            approved = await self._as_approved(call, call.approval, allowed, as_written)
            needs_approval = approved is None
            allowed = replace(approved, approved=True) if approved else allowed
        elif call.children:  # it passed before, and only waited for its inner calls
            needs_approval = False
        elif objection or required or stopped.action == "ask" or tool.approval is True:
            needs_approval = True
        else:
            needs_approval = isinstance(tool.approval, Callback) and bool(
                await self._call_back("The approval check", tool.approval, allowed)
            )
        if needs_approval:
            why = _lines(objection, required and required.reason)
            reason: Reason = "untrusted" if objection else "approval"
            return await self._pause(call, allowed, reason, stopped, why)
        if tool.external:
            return await self._pause(call, allowed, "external", stopped)
        return allowed

    def _validated(self, call: Call, tool: Tool) -> Allow:
        text, edit = call.request.arguments, call.approval.edit if call.approval else None
        if edit:
            text, python_args = revise(tool.validator, text, edit.shown, parse_arguments(edit.text))
        else:
            python_args = tool.validator.validate(text)
        return Allow(tool, python_args, as_shown(python_args), text, self._context_for(call))

    def _authorised(self, call: Call) -> Tool:
        name, choice, tools = call.name, self._state.choice(), self._tools
        tool = tools.for_call(call)
        if tool is None:
            if name in tools.scoped.withheld:
                raise ToolError(f"This run is not permitted to use {name}.", kind="permission")
            others = tools.scoped.inner if call.parent else tools.extra
            raise _unknown_tool(name, [*tools.scoped.tools, *others])
        if call.parent:  # the tool choice is for the model
            return tool
        answers_early = name in tools.extra and choice.mode == "required"
        if answers_early or not choice.allows(name):
            hint = steps.instruction_for(choice)
            raise ToolError(f"{name} is not allowed at this step.", kind="permission", hint=hint)
        if call.request.cut_off:
            raise cut_off()
        return tool

    async def _before_call(
        self, call: Call, allowed: Allow
    ) -> tuple[Allow, RequireApproval | None]:
        tool, required = allowed.tool, None
        for hook in self._config.hooks_for("before_call"):
            view = CallView(call.id, tool.name, copied(allowed.python_args), allowed.context)
            try:
                answer = await self._config.call_hook(hook, allowed.context, view)
            except Exception as error:
                raise self._refusal("A check", tool, error) from None
            if answer is False:
                raise ToolError("A check refused the call.", kind="permission")
            if isinstance(answer, RequireApproval):
                required = RequireApproval(_lines(required and required.reason, answer.reason))
            elif isinstance(answer, Mapping):
                wanted = as_shown(dict(answer))
                text, python_args = revise(tool.validator, allowed.text, allowed.json_args, wanted)
                allowed = Allow(tool, python_args, as_shown(python_args), text, allowed.context)
            elif answer is not None and answer is not True:
                raise self._refusal("A check", tool, TypeError("a hook returns a dict or None"))
        return allowed, required

    def _refusal(self, check: str, tool: Tool, error: Exception) -> ToolError:
        """What the model is told when a check before a call raises."""
        if isinstance(error, ToolError):
            return error
        message = f"{check} before {tool.name!r} raised, so the call is refused."
        self._config.log_exception(message, error)
        return ToolError(f"{check} refused the call: {describe(error)}", kind="permission")

    def may_pause(self, tool: Tool) -> bool:
        """Whether some call of this tool could need approval now, hooks apart."""
        if tool.approval or (tool.effect == "write" and self._state.stops):
            return True
        return not tool.exempt and self._trust.applies

    async def _call_back(self, role: str, callback: Callback, allowed: Allow) -> Any:
        tool = allowed.tool
        try:
            return await call_back(
                self._config, tool, callback, allowed.python_args, allowed.context
            )
        except Exception as error:
            raise self._refusal(role, tool, error) from None

    async def _as_approved(
        self, call: Call, approval: Approval, allowed: Allow, as_written: Allow
    ) -> Allow | None:
        """The call with the values that were approved, or None if a person must see it again."""
        approved = self._with_approved_values(call, approval, allowed, as_written)
        if approved and approval.version is not None:
            _, version = await self._preview(approved)
            if version != approval.version:
                approved = None
        if approved is None and call.times_asked >= _MAX_TIMES_ASKED:
            details = "The call was not run: its values change each time that it is approved."
            raise ToolError(details, kind="permission")
        return approved

    def _with_approved_values(
        self, call: Call, approval: Approval, allowed: Allow, as_written: Allow
    ) -> Allow | None:
        """A default or a hook may give other values each time."""
        shown = approval.arguments
        if shown is None:  # an edit, which a hook may have changed since
            return allowed if allowed.json_args == as_written.json_args else None
        if allowed.json_args == shown:
            return allowed
        asked = self._asked.get(call.id)
        if asked and asked.json_args == shown:
            return replace(asked, context=allowed.context)
        python_args = allowed.tool.validator.validate(allowed.text)
        if restore(python_args, shown):
            return replace(allowed, python_args=python_args, json_args=shown)
        return None

    async def _pause(
        self,
        call: Call,
        allowed: Allow,
        reason: Reason,
        stopped: Stopped,
        why: str = "",
    ) -> Pause:
        preview = version = expires = None
        if reason != "external":
            preview, version = await self._preview(allowed)
            if why:
                preview = _lines(why, preview)
            preview = preview and self._config.masker.values(preview)
            expires = self._expiry()
        self._asked[call.id] = allowed
        # Each question has its own id, so an answer that is sent twice cannot settle the next.
        question_id = call.id + "a" * call.times_asked
        pending = Pending(
            question_id, call.name, allowed.json_args, reason, preview, expires, stopped.unsettled
        )
        self._journal.record(CallHeld(time.time(), call.id, (pending,), version=version))
        return Pause()

    async def _preview(self, allowed: Allow) -> tuple[str | None, str | None]:
        """The tool's own preview, and the version of what it saw."""
        if allowed.tool.preview is None:
            return None, None
        shown = await self._call_back("The preview", allowed.tool.preview, allowed)
        if isinstance(shown, Preview):
            return render(shown.text, hints=False).text, str(shown.version)
        return render(shown, hints=False).text, None

    def suspend(self, call: Call, suspended: Suspended) -> None:
        """Pause a call whose tool has questions of its own."""
        expires = self._expiry()
        pending = tuple(
            replace(p, expires=p.expires or expires) if p.is_approval else p
            for p in suspended.pending
        )
        self._journal.record(CallHeld(time.time(), call.id, pending, suspended.state))

    def wait_for_inner_calls(self, call: Call) -> None:
        self._journal.record(CallHeld(time.time(), call.id, (), inner="calls"))

    def _expiry(self) -> float | None:
        lifetime = self._config.approval_ttl
        return None if lifetime is None else time.time() + lifetime

    async def _ask(self, call: Call, approver: Approver) -> bool:
        """Put the call's open approvals to the approver, and say whether there were any."""
        questions = [pending for pending in call.pending_within if pending.is_approval]
        await self._journal.commit()
        asked = None if call.suspended else self._asked.get(call.id)
        for pending in questions:
            arguments = copied(asked.python_args) if asked else to_jsonable(pending.arguments)
            question = functools.partial(approver, replace(pending, arguments=arguments))
            in_person = caller.get() is not None  # on the blocked thread, Ctrl-C reaches a prompt
            answer, error = await invoke(question, is_async=is_async(approver), inline=in_person)
            if error:
                self._config.log_exception("The approver raised, so the call is denied.", error)
                answer = "the approval failed"
            self._journal.record(_decision(pending, answer))
        return bool(questions)

    async def _recover(self, call: Call) -> Verdict:
        """A call started and never finished. Ask its tool what happened, or else a person."""
        from toolturn.store.liveness import is_dead

        json_args, found = call.arguments or {}, None
        if tool := self._tools.for_call(call):
            python_args = json_args
            with contextlib.suppress(ToolError):
                fresh = self._validated(call, tool).python_args
                python_args = fresh if restore(fresh, json_args) else json_args
            found = await reconcile(self._config, tool, python_args, self._context_for(call))
        if found is False:
            if call.attempt and is_dead(call.attempt.worker):  # a frozen worker may yet finish
                return await self._check(call)
        elif found is not None:
            return Resolved(render(found), wrote=True)
        if call.status != "pending":
            pending = Pending(f"{call.id}.{call.attempts}", call.name, json_args, "outcome_unknown")
            self._journal.record(CallHeld(time.time(), call.id, (pending,)))
        return Pause()


def _refuse_masked(allowed: Allow) -> None:
    if MARKER in encode(allowed.json_args).decode():
        hint = "You do not know the real value. Leave that part alone, or tell the user."
        details = f"The arguments hold {MARKER}, which stands for a secret and would overwrite it."
        raise ToolError(details, kind="permission", hint=hint)


def _repeat_refused(tool: Tool) -> ToolError:
    log.warning("A repeat of %r was refused. Declare the tool's effect.", tool.name)
    details = "Not run: this may repeat an earlier call, whose outcome is unknown."
    return ToolError(details, kind="permission", hint=UNKNOWN_HINT)


def _unknown_tool(name: str, names: list[str]) -> ToolError:
    closest = difflib.get_close_matches(name[:200], names, 3, 0.5) or names[:10]
    advice = f"The closest: {', '.join(closest)}." if closest else "There are no tools."
    details = f"There is no tool named {truncate(name, 200)!r}. {advice}"
    return ToolError(details, kind="unknown_tool")


def _decision(pending: Pending, answer: object) -> CallDecided:
    """Only True and a dict let the call run."""
    if answer is True:
        return CallDecided(time.time(), pending.id, "approve")
    if isinstance(answer, dict):
        return CallDecided(time.time(), pending.id, "edit", as_json(as_shown(answer)))
    reason = render(answer).text if isinstance(answer, str) else ""
    return CallDecided(time.time(), pending.id, "deny", reason)


def _lines(*texts: object) -> str:
    return "\n".join(str(text) for text in texts if text)
