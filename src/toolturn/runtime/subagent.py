"""An agent as another agent's tool."""

from typing import Any

import msgspec
from msgspec.structs import replace

from toolturn._util.text import encode
from toolturn.core.events import Entry
from toolturn.core.masking import Masker
from toolturn.errors import OutcomeUnknown, ToolError, ToolturnError, UsageError
from toolturn.runtime.config import Hooks, Policy
from toolturn.runtime.journal import Journal, in_store
from toolturn.runtime.loop.decisions import Decisions
from toolturn.runtime.loop.runner import Runner
from toolturn.runtime.result import Result
from toolturn.runtime.verbs import drain
from toolturn.tools.context import Context, Suspended
from toolturn.tools.tool import Tool, tool

_LONGEST_RUN = 3600


def agent_tool(runner: Runner, name: str, description: str | None, options: Any) -> Tool:
    tools = runner.catalog.every()
    only_reads = not runner.catalog.dynamic and all(
        t.effect == "read" and not t.runs_alone for t in tools
    )
    defaults = {
        "effect": "read" if only_reads else "write",
        "retries": 0,
        "timeout": _LONGEST_RUN,
        "cancellable": True,  # the inner run lets its own started writes finish
        # A read may start early and be voided, so one that can pause must not.
        "exclusive": any(t.external for t in tools),
    }
    options = defaults | options
    instructions = runner.plan.instructions[:500]
    text = description or f"Hand a task to another agent. Its instructions: {instructions}"
    inner = _InnerAgent(runner, writes=options["effect"] != "read")
    made: Tool = tool(inner, name=name, description=text, **options)
    return made


class _InnerAgent:
    def __init__(self, runner: Runner, *, writes: bool) -> None:
        self._runner, self._writes = runner, writes

    async def __call__(self, ctx: Context, task: str) -> Any:
        """
        Args:
            task: The whole task. The agent sees nothing else of this conversation.
        """
        try:
            result = await self._advance(ctx, task)
        except ToolturnError as error:
            wrote = error.result and any(
                c.attempt and c.attempt.effect != "read" for c in error.result.calls
            )
            raise (OutcomeUnknown if wrote else ToolError)(f"The agent failed: {error}") from error
        if result.status == "paused":
            saved = result.id if self._runner.store else encode(result.journal.entries).decode()
            raise Suspended(tuple(result.pending), saved)
        if result.unsettled:
            raise OutcomeUnknown(
                f"A call by the agent may or may not have taken effect. It says: {result.text}"
            )
        return result.output

    async def abandon(self, saved: str) -> None:
        """The outer run has ended, so nobody may approve what this one waits for."""
        if self._runner.store:
            await self._runner.abandon(saved)

    async def _advance(self, ctx: Context, task: str) -> Result[Any]:
        """The inner run gets the outer one's deps and guards, and no more than its scopes."""
        runner = self._runner
        if ctx.policy:
            runner = replace(runner, policy=_within(ctx.policy, runner.policy))
        scopes = runner.scopes & ctx.scopes if runner.scopes else ctx.scopes
        options: Any = {"deps": ctx.deps, "scopes": scopes}
        saved, made = ctx.resumed or (None, ())
        if saved is None and runner.store and self._writes and ctx.call_id:
            # Named after the call, so that a rerun goes on with it and repeats no write.
            run_id = f"run-{ctx.call_id}"
            if await self._is_stored(run_id):
                saved = run_id
            else:
                options["run_id"] = run_id
        if saved is None:
            return await drain(runner.drive(lambda: runner.begin(task, options)))
        run = saved if runner.store else Journal(msgspec.json.decode(saved, type=list[Entry]))
        return await drain(runner.drive(lambda: runner.reopen(run, options, Decisions(made=made))))

    async def _is_stored(self, run_id: str) -> bool:
        store = self._runner.store
        try:
            return bool(store and await in_store(store, lambda: store.summary(run_id)))
        except UsageError:
            return False


def _within(outer: Policy, inner: Policy) -> Policy:
    """The inner policy, with the outer one's secrets and its hooks on calls."""
    on_calls = [
        Hooks(before_call=hooks.before_call, after_call=hooks.after_call)
        for hooks in outer.hooks
        if hooks not in inner.hooks
    ]
    masker = Masker(including=[inner.masker, outer.masker])
    return replace(inner, masker=masker, hooks=[*inner.hooks, *on_calls])
