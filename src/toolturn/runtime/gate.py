"""The gate that every call passes: validate, authorise, approve."""

import difflib
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from toolturn.core.errors import OutcomeUnknown, ToolError
from toolturn.core.events import CallDecided, CallHeld, Pending
from toolturn.core.failures import UNKNOWN_HINT
from toolturn.core.jsontext import clip, encode
from toolturn.core.masking import MARKER
from toolturn.core.state import REPEATABLE, Call
from toolturn.core.steps import instruction_for
from toolturn.runtime.bridge import caller
from toolturn.runtime.faults import describe
from toolturn.runtime.invoke import invoke
from toolturn.runtime.journal import Journal
from toolturn.runtime.policy import CallView, Policy, log
from toolturn.runtime.shown import changed_to, same_arguments, values_for
from toolturn.runtime.threads import unwrap
from toolturn.tools.callbacks import Callback, copied, is_async
from toolturn.tools.catalog import Shelf
from toolturn.tools.context import Context, Suspended
from toolturn.tools.results import Rendered, as_json, plain, render
from toolturn.tools.tool import Tool
from toolturn.tools.validation import cut_off

_EXPIRED = "the request for approval expired"


class Cleared(Struct, frozen=True):
    """A call that may run, with exactly these values."""

    tool: Tool
    values: dict[str, Any]
    shown: dict[str, Any]
    context: Context


class Settled(Struct, frozen=True):
    """A call that has its outcome without running."""

    outcome: Rendered | ToolError
    wrote: bool = False
    error: str | None = None


class Gate:
    def __init__(self, journal: Journal, policy: Policy, shelf: Shelf, deps: Any) -> None:
        self.journal, self.state, self.policy = journal, journal.state, policy
        self.shelf, self._deps = shelf, deps
        self.extra: dict[str, Tool] = {}
        self._held: dict[str, Cleared] = {}
        self._report = journal.reporter()

    def tool(self, name: str) -> Tool | None:
        return self.extra.get(name) or self.shelf.get(name)

    def context(self, call: Call) -> Context:
        state, held = self.state, call.held
        resumed = (
            (held.inner, tuple(call.decisions.values()))
            if held and held.inner is not None
            else None
        )
        return Context(
            self._deps,
            *(state.start.id, call.id, call.name, state.scopes, state.full_results),
            *(resumed, self._report),
        )

    async def admit(self, call: Call, *, ask: bool = True) -> Cleared | Settled | None:
        """None means that the call is held. With `ask`, the approver gets to decide."""
        try:
            while (verdict := await self._check(call)) is None:
                if not (
                    ask and self.policy.approver and await self._ask(call, self.policy.approver)
                ):
                    break
        except ToolError as refusal:
            # A refusal now does not undo an earlier attempt.
            unknown = call.in_doubt
            return Settled(
                OutcomeUnknown(refusal.details, kind=refusal.kind) if unknown else refusal
            )
        return verdict

    async def _check(self, call: Call) -> Cleared | Settled | None:
        held = call.held
        if held and held.inner is not None:
            for pending in filter(_expired, held.pending):
                self.journal.record(CallDecided(time.time(), pending.id, "deny", _EXPIRED))
            if not call.decisions:
                return None
        elif held or call.in_doubt:
            verdict = await self._after_hold(call)
            if verdict is not True:
                return verdict

        tool = self._authorised(call)
        context = self.context(call)
        values = tool.validator.validate(call.edited or call.request.arguments)
        shown = plain(values)
        approved = shown if call.approved is True else call.approved
        if self.policy.hooks:
            shown = plain(values := await self._rewritten(call, tool, values, context))
        cleared = Cleared(tool, values, shown, context)
        if tool.effect != "read":
            self._refuse_risky(call, cleared)
        if approved is not None:
            if cleared.shown != approved:
                cleared = self._as_approved(call, cleared, approved)
            if cleared.shown != approved:
                return await self._hold(call, cleared, "approval")
        elif (tool.approval or self.state.unsettled) and await self._needs_approval(cleared):
            return await self._hold(call, cleared, "approval")
        return await self._hold(call, cleared, "external") if tool.external else cleared

    async def _after_hold(self, call: Call) -> Settled | Literal[True] | None:
        """True if the call may go on through the gate."""
        pending = call.held.pending[0] if call.held else None
        decision = call.decisions.get(pending.id) if pending else None
        match decision:
            case CallDecided(verdict="deny", text=reason):
                raise ToolError(
                    f"The call was denied: {reason or 'no reason given'}", kind="permission"
                )
            case CallDecided(verdict="result"):
                return Settled(Rendered(decision.text, decision.media), True, decision.error)
        if pending and _expired(pending):
            raise ToolError(f"The call was not run: {_EXPIRED}.", kind="permission")
        if decision:
            return True
        if call.in_doubt and (not pending or pending.reason == "outcome_unknown"):
            return await self._recover(call)
        return None

    async def _recover(self, call: Call) -> Settled | Literal[True] | None:
        from toolturn.store.liveness import is_dead

        tool = self.tool(call.name)
        shown = call.arguments or {}
        found = (
            await self.reconcile(call, tool, values_for(shown, call, tool) or shown)
            if tool
            else None
        )
        if found is False:
            if call.attempt and is_dead(call.attempt.worker):
                return True
        elif found is not None:
            return Settled(render(found), wrote=True)
        if not call.held:
            pending = Pending(f"{call.id}.{call.attempts}", call.name, shown, "outcome_unknown")
            self.journal.record(CallHeld(time.time(), call.id, (pending,)))
        return None

    async def reconcile(self, call: Call, tool: Tool, values: dict[str, Any]) -> Any:
        """Whether the effect happened: its result, False, or None for not known."""
        if tool.reconcile is None:
            return None
        try:
            found = await self._call(tool, tool.reconcile, values, self.context(call), call.id)
        except Exception as error:
            self.policy.log_exception(f"The reconcile function of {tool.name!r} failed.", error)
            return None
        if found is True:
            return "The call took effect."
        return found if found or found is False else None  # an empty answer proves nothing

    def _authorised(self, call: Call) -> Tool:
        name, choice = call.name, self.state.choice()
        tool = self.tool(name)
        if tool is None:
            if name in self.shelf.withheld:
                raise ToolError(f"This run is not permitted to use {name}.", kind="permission")
            names = [*self.shelf.tools, *self.extra]
            close = difflib.get_close_matches(name[:200], names, 3, 0.5) or names[:10]
            offer = f"The closest: {', '.join(close)}." if close else "There are no tools."
            raise ToolError(
                f"There is no tool named {clip(name, 200)!r}. {offer}", kind="unknown_tool"
            )
        if not choice.allows(name) or (name in self.extra and choice.mode == "required"):
            hint = instruction_for(choice)
            raise ToolError(f"{name} is not allowed at this step.", kind="permission", hint=hint)
        if call.request.cut_off:
            raise cut_off()
        return tool

    async def _rewritten(self, call: Call, tool: Tool, values: Any, context: Context) -> Any:
        for hook in self.policy.hooks_for("before_call"):
            view = CallView(call.id, tool.name, copied(values), context)
            try:
                new = await self.policy.call_hook(hook, view)
            except Exception as error:
                raise self._refusal("A check", tool, error) from None
            if new is False:
                raise ToolError("A check refused the call.", kind="permission")
            if isinstance(new, Mapping):
                values = changed_to(plain(new), values, call.edited or call.request.arguments, tool)
            elif new is not None and new is not True:
                raise self._refusal("A check", tool, TypeError("a hook returns a dict or None"))
        return values

    def _refusal(self, what: str, tool: Tool, error: Exception) -> ToolError:
        if isinstance(error, ToolError):
            return error
        self.policy.log_exception(
            f"{what} before {tool.name!r} raised, so the call is refused.", error
        )
        return ToolError(f"{what} refused the call: {describe(error)}", kind="permission")

    def _refuse_risky(self, call: Call, cleared: Cleared) -> None:
        tool = cleared.tool
        if MARKER in encode(cleared.shown).decode():
            hint = "You do not know the real value. Leave that part alone, or tell the user."
            details = (
                f"The arguments hold {MARKER}, which stands for a secret and would overwrite it."
            )
            raise ToolError(details, kind="permission", hint=hint)
        if tool.effect is None and call.approved is None:
            for doubt in self.state.unsettled.values():
                if doubt.name == tool.name and same_arguments(doubt, call, tool, cleared.shown):
                    log.warning("A repeat of %r was refused. Declare the tool's effect.", tool.name)
                    details = "Not run: the same call was made before, and its outcome is unknown."
                    raise ToolError(details, kind="permission", hint=UNKNOWN_HINT)

    def _as_approved(self, call: Call, cleared: Cleared, approved: dict[str, Any]) -> Cleared:
        """A default or a hook may give other values each time. What was approved is what runs."""
        held = self._held.get(call.id)
        if held and held.shown == approved:
            return held
        if (values := values_for(approved, call, cleared.tool)) is not None:
            return Cleared(cleared.tool, values, approved, cleared.context)
        if f"{call.id}aa" in self.state.decided:
            details = "The call was not run: its values change each time that it is approved."
            raise ToolError(details, kind="permission")
        return cleared

    def _doubts(self) -> tuple[str, ...]:
        tools = {key: self.tool(doubt.name) for key, doubt in self.state.unsettled.items()}
        return tuple(
            key
            for key, tool in tools.items()
            if not (tool and tool.effect in REPEATABLE and not tool.approval)
        )

    async def _needs_approval(self, cleared: Cleared) -> bool:
        tool = cleared.tool
        if tool.approval is True or (tool.effect == "write" and self._doubts()):
            return True
        if not isinstance(tool.approval, Callback):
            return False
        try:
            return bool(await self._call(tool, tool.approval, cleared.values, cleared.context))
        except Exception as error:
            raise self._refusal("The approval check", tool, error) from None

    async def _hold(self, call: Call, cleared: Cleared, reason: Any) -> Cleared | None:
        tool, preview, expires = cleared.tool, None, None
        if reason == "approval":
            if tool.preview:
                try:
                    shown = await self._call(tool, tool.preview, cleared.values, cleared.context)
                except Exception as error:
                    raise self._refusal("The preview", tool, error) from None
                preview = self.policy.masker.values(render(shown, hints=False).text)
            expires = self._expiry()
        self._held[call.id] = cleared
        # Each question has its own id, so an answer that is sent twice cannot settle the next.
        pending_id = call.id
        while pending_id in self.state.decided:
            pending_id += "a"
        pending = Pending(
            pending_id, tool.name, cleared.shown, reason, preview, expires, self._doubts()
        )
        self.journal.record(CallHeld(time.time(), call.id, (pending,)))
        return None

    def hold_inner(self, call: Call, suspended: Suspended) -> None:
        """Hold a call whose tool has questions of its own."""
        expires = self._expiry()
        pending = tuple(
            replace(p, expires=p.expires or expires) if p.reason == "approval" else p
            for p in suspended.pending
        )
        self.journal.record(CallHeld(time.time(), call.id, pending, suspended.state))

    def _expiry(self) -> float | None:
        return None if self.policy.approval_ttl is None else time.time() + self.policy.approval_ttl

    async def _ask(self, call: Call, approver: Callable[[Pending], Any]) -> bool:
        """Put the call's open approvals to the approver, and say whether there were any."""
        asked = [pending for pending in call.waiting if pending.reason == "approval"]
        await self.journal.flush()
        for pending in asked:
            held = self._held.get(call.id) if call.held and call.held.inner is None else None
            values = held and copied(held.values)
            question = replace(pending, arguments=values or plain(pending.arguments))
            in_person = caller.get() is not None  # on the blocked thread, Ctrl-C reaches a prompt
            bound = functools.partial(approver, question)
            answer, error = await invoke(bound, is_async=is_async(approver), inline=in_person)
            if error:
                self.policy.log_exception("The approver raised, so the call is denied.", error)
                answer = "the approval failed"
            verdict: Any = (
                "approve" if answer is True else "edit" if isinstance(answer, dict) else "deny"
            )
            text = (
                as_json(answer) if verdict == "edit" else answer if isinstance(answer, str) else ""
            )
            self.journal.record(CallDecided(time.time(), pending.id, verdict, render(text).text))
        return bool(asked)

    async def _call(
        self,
        tool: Tool,
        callback: Callback,
        values: dict[str, Any],
        context: Context,
        *leading: Any,
    ) -> Any:
        bound = callback.bind(values, context, *leading)
        timeout = tool.timeout or self.policy.tool_timeout
        value, error = await invoke(
            bound, is_async=callback.is_async, inline=tool.inline, timeout=timeout
        )
        if error and not isinstance(error, Exception):
            raise RuntimeError(describe(error)) from error
        return unwrap((value, error))


def _expired(pending: Pending) -> bool:
    return pending.expires is not None and time.time() > pending.expires
