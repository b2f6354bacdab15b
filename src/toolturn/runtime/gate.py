"""The gate that every call passes: validate, authorise, approve, and recover after a crash."""

import difflib
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, assert_never

from msgspec import Struct
from msgspec.structs import replace

from toolturn._util.concurrency import caller, invoke, is_async
from toolturn._util.log import log
from toolturn._util.masking import MARKER
from toolturn._util.text import describe, encode, truncate
from toolturn.core import steps
from toolturn.core.events import CallDecided, CallHeld, Pending
from toolturn.core.failures import UNKNOWN_HINT
from toolturn.core.state import REPEATABLE, Approval, Call
from toolturn.errors import OutcomeUnknown, ToolError
from toolturn.runtime.arguments import changed_to, same_arguments, values_for
from toolturn.runtime.config import Approver, CallView, RequireApproval, RunConfig
from toolturn.runtime.invoke import Allow, call_back, reconcile
from toolturn.runtime.journal import Journal
from toolturn.runtime.results import Resolved
from toolturn.tools.callbacks import Callback, copied
from toolturn.tools.context import Context, Suspended
from toolturn.tools.registry import DeclaredTools
from toolturn.tools.serialization import Rendered, as_json, render, to_jsonable
from toolturn.tools.tool import Tool
from toolturn.tools.validation import cut_off

_MAX_TIMES_ASKED = 3


class Pause(Struct, frozen=True):
    """The call waits for a decision."""


Verdict = Allow | Resolved | Pause


class Gate:
    def __init__(
        self,
        journal: Journal,
        config: RunConfig,
        tools: DeclaredTools,
        context_for: Callable[[Call], Context],
    ) -> None:
        self._journal, self._state = journal, journal.state
        self._config, self._tools, self._context_for = config, tools, context_for
        self._asked: dict[str, Allow] = {}
        """By call, the very values that a person was shown in this process."""

    async def admit(self, call: Call, *, ask: bool = True) -> Verdict:
        """With `ask`, the approver decides what would otherwise pause."""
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
                supplied = Rendered(decision.text, decision.media)
                return Resolved(supplied, wrote=True, error=decision.error)
            case steps.Expire(ids=ids):
                for key in ids:
                    self._journal.record(CallDecided(time.time(), key, "deny", steps.EXPIRED))
                return await self._act(call)
            case _:
                assert_never(action)

    async def _check(self, call: Call) -> Verdict:
        """Raises the `ToolError` that refuses the call."""
        tool = self._authorised(call)
        context = self._context_for(call)
        python_args = tool.validator.validate(call.argument_text)
        json_args = as_written = to_jsonable(python_args)
        required = None
        if self._config.hooks:
            python_args, required = await self._before_call(call, tool, python_args, context)
            json_args = to_jsonable(python_args)
        allowed = Allow(tool, python_args, json_args, context)
        if tool.effect == "idempotent" and (repeats := self._repeated(call, allowed)):
            context.repeats = repeats[0]
            allowed = replace(allowed, repeats=repeats)
        if tool.effect != "read":
            self._refuse_risky(call, allowed)
        if call.approval:
            approved = self._as_approved(call, call.approval, allowed, as_written)
            if approved is None:
                return await self._pause(call, allowed, "approval", required)
            allowed = replace(approved, approved=True)
        elif required or (self.may_pause(tool) and await self._needs_approval(allowed)):
            return await self._pause(call, allowed, "approval", required)
        if tool.external:
            return await self._pause(call, allowed, "external")
        return allowed

    def _authorised(self, call: Call) -> Tool:
        name, choice, tools = call.name, self._state.choice(), self._tools
        tool = tools.get(name)
        if tool is None:
            if name in tools.scoped.withheld:
                raise ToolError(f"This run is not permitted to use {name}.", kind="permission")
            raise _unknown_tool(name, [*tools.scoped.tools, *tools.extra])
        answers_early = name in tools.extra and choice.mode == "required"
        if answers_early or not choice.allows(name):
            hint = steps.instruction_for(choice)
            raise ToolError(f"{name} is not allowed at this step.", kind="permission", hint=hint)
        if call.request.cut_off:
            raise cut_off()
        return tool

    async def _before_call(
        self, call: Call, tool: Tool, python_args: dict[str, Any], context: Context
    ) -> tuple[dict[str, Any], RequireApproval | None]:
        required = None
        for hook in self._config.hooks_for("before_call"):
            view = CallView(call.id, tool.name, copied(python_args), context)
            try:
                answer = await self._config.call_hook(hook, view)
            except Exception as error:
                raise self._refusal("A check", tool, error) from None
            if answer is False:
                raise ToolError("A check refused the call.", kind="permission")
            if isinstance(answer, RequireApproval):
                required = RequireApproval(_lines(required and required.reason, answer.reason))
            elif isinstance(answer, Mapping):
                python_args = changed_to(to_jsonable(answer), python_args, call.argument_text, tool)
            elif answer is not None and answer is not True:
                raise self._refusal("A check", tool, TypeError("a hook returns a dict or None"))
        return python_args, required

    def _refusal(self, check: str, tool: Tool, error: Exception) -> ToolError:
        """What the model is told when a check before a call raises."""
        if isinstance(error, ToolError):
            return error
        message = f"{check} before {tool.name!r} raised, so the call is refused."
        self._config.log_exception(message, error)
        return ToolError(f"{check} refused the call: {describe(error)}", kind="permission")

    def _refuse_risky(self, call: Call, allowed: Allow) -> None:
        tool = allowed.tool
        if MARKER in encode(allowed.json_args).decode():
            hint = "You do not know the real value. Leave that part alone, or tell the user."
            details = (
                f"The arguments hold {MARKER}, which stands for a secret and would overwrite it."
            )
            raise ToolError(details, kind="permission", hint=hint)
        if tool.effect is None and not call.approval and self._repeated(call, allowed):
            log.warning("A repeat of %r was refused. Declare the tool's effect.", tool.name)
            details = "Not run: the same call was made before, and its outcome is unknown."
            raise ToolError(details, kind="permission", hint=UNKNOWN_HINT)

    def _repeated(self, call: Call, allowed: Allow) -> tuple[str, ...]:
        """The calls of unknown outcome that this one makes again."""
        tool = allowed.tool
        return tuple(
            earlier.id
            for earlier in self._state.unsettled.values()
            if earlier.name == tool.name and same_arguments(earlier, call, tool, allowed.json_args)
        )

    def _unknown_writes(self) -> tuple[str, ...]:
        def harmless(tool: Tool | None) -> bool:
            return bool(tool and tool.effect in REPEATABLE and not tool.approval)

        unsettled = self._state.unsettled.values()
        return tuple(call.id for call in unsettled if not harmless(self._tools.get(call.name)))

    def may_pause(self, tool: Tool) -> bool:
        """Whether some call of this tool could need approval now, hooks apart."""
        return bool(tool.approval or (tool.effect == "write" and self._state.unsettled))

    async def _needs_approval(self, allowed: Allow) -> bool:
        tool = allowed.tool
        if tool.approval is True or (tool.effect == "write" and self._unknown_writes()):
            return True
        if not isinstance(tool.approval, Callback):
            return False
        return bool(await self._call_back("The approval check", tool.approval, allowed))

    async def _call_back(self, role: str, callback: Callback, allowed: Allow) -> Any:
        tool = allowed.tool
        try:
            return await call_back(
                self._config, tool, callback, allowed.python_args, allowed.context
            )
        except Exception as error:
            raise self._refusal(role, tool, error) from None

    def _as_approved(
        self, call: Call, approval: Approval, allowed: Allow, as_written: dict[str, Any]
    ) -> Allow | None:
        """The call with the values that were approved, or None if a person must see it again.

        A default or a hook may give other values each time.
        """
        if approval.arguments is None:  # an edit, which a hook may have changed since
            if allowed.json_args == as_written:
                return allowed
        elif allowed.json_args == approval.arguments:
            return allowed
        elif (asked := self._asked.get(call.id)) and asked.json_args == approval.arguments:
            return asked
        elif (python_args := values_for(approval.arguments, call, allowed.tool)) is not None:
            return Allow(allowed.tool, python_args, approval.arguments, allowed.context)
        if call.times_asked >= _MAX_TIMES_ASKED:
            details = "The call was not run: its values change each time that it is approved."
            raise ToolError(details, kind="permission")
        return None

    async def _pause(
        self,
        call: Call,
        allowed: Allow,
        reason: Literal["approval", "external"],
        required: RequireApproval | None = None,
    ) -> Pause:
        tool, preview, expires = allowed.tool, None, None
        if reason == "approval":
            preview = await self._preview(allowed, required)
            expires = self._expiry()
        self._asked[call.id] = allowed
        # Each question has its own id, so an answer that is sent twice cannot settle the next.
        question_id = call.id + "a" * call.times_asked
        unsettled = self._unknown_writes()
        pending = Pending(
            question_id, tool.name, allowed.json_args, reason, preview, expires, unsettled
        )
        self._journal.record(CallHeld(time.time(), call.id, (pending,)))
        return Pause()

    async def _preview(self, allowed: Allow, required: RequireApproval | None) -> str | None:
        own = None
        if preview := allowed.tool.preview:
            own = render(await self._call_back("The preview", preview, allowed), hints=False).text
        text = _lines(required.reason, own) if required else own
        return None if text is None else self._config.masker.values(text)

    def suspend(self, call: Call, suspended: Suspended) -> None:
        """Pause a call whose tool has questions of its own."""
        expires = self._expiry()
        pending = tuple(
            replace(p, expires=p.expires or expires) if p.reason == "approval" else p
            for p in suspended.pending
        )
        self._journal.record(CallHeld(time.time(), call.id, pending, suspended.state))

    def _expiry(self) -> float | None:
        lifetime = self._config.approval_ttl
        return None if lifetime is None else time.time() + lifetime

    async def _ask(self, call: Call, approver: Approver) -> bool:
        """Put the call's open approvals to the approver, and say whether there were any."""
        questions = [pending for pending in call.pending if pending.reason == "approval"]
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
        if tool := self._tools.get(call.name):
            python_args = values_for(json_args, call, tool) or json_args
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
        return CallDecided(time.time(), pending.id, "edit", as_json(answer))
    reason = render(answer).text if isinstance(answer, str) else ""
    return CallDecided(time.time(), pending.id, "deny", reason)


def _lines(*texts: object) -> str:
    return "\n".join(str(text) for text in texts if text)
