"""An agent as another agent's tool."""

from typing import Any

import msgspec
from msgspec.structs import replace

from toolturn._util.masking import Masker
from toolturn._util.text import encode
from toolturn.core.events import Entry
from toolturn.errors import NoEffect, OutcomeUnknown, ToolturnError, UsageError
from toolturn.runtime.agent import Agent
from toolturn.runtime.config import Hooks, RunConfig
from toolturn.runtime.decisions import Decisions
from toolturn.runtime.journal import Journal, MemoryJournal
from toolturn.runtime.resume import abandon, resume_run
from toolturn.runtime.run import Run
from toolturn.runtime.start import start_run
from toolturn.tools.context import Context, Suspended
from toolturn.tools.tool import Tool, tool

_MAX_RUN_SECONDS = 3600


def agent_tool(agent: Agent[Any], name: str, description: str | None, options: Any) -> Tool:
    registry = agent.config.registry
    tools = registry.all()
    only_reads = not registry.dynamic and all(
        t.effect == "read" and not t.runs_alone for t in tools
    )
    defaults = {
        "effect": "read" if only_reads else "write",
        "retries": 0,
        "exempt": True,  # untrusted text is judged at its inner calls
        "untrusted": None,
        "timeout": _MAX_RUN_SECONDS,
        "cancellable": True,  # the inner run lets its own started writes finish
        # A read may start early and be discarded, so one that can pause must not.
        "exclusive": any(t.external or t.untrusted or t.targets for t in tools),
    }
    options = defaults | options
    instructions = " ".join(i for i in agent.config.instructions if isinstance(i, str))[:500]
    text = description or f"Hand a task to another agent. Its instructions: {instructions}"
    inner = _InnerAgent(agent, writes=options["effect"] != "read")
    made: Tool = tool(inner, name=name, description=text, abandon=inner.abandon, **options)
    return made


class _InnerAgent:
    def __init__(self, agent: Agent[Any], *, writes: bool) -> None:
        self._agent, self._writes = agent, writes

    async def __call__(self, ctx: Context, task: str) -> Any:
        """
        Args:
            task: The whole task. The agent sees nothing else of this conversation.
        """
        try:
            run = await self._open(ctx, task)
            try:
                result = await run.finish()
            finally:
                _pass_on_trust(run, ctx)
        except ToolturnError as error:
            wrote = error.result and any(
                c.attempt and c.attempt.effect != "read" for c in error.result.calls
            )
            raise (OutcomeUnknown if wrote else NoEffect)(f"The agent failed: {error}") from error
        if result.status == "paused":
            saved = result.id if self._agent.store else encode(result.journal.entries).decode()
            raise Suspended(tuple(result.pending), saved)
        if result.unsettled:
            raise OutcomeUnknown(
                f"A call by the agent may or may not have taken effect. It says: {result.text}"
            )
        return result.output

    async def abandon(self, saved: str) -> None:
        """The outer run has ended, so nobody may approve what this one waits for."""
        if self._agent.store:
            await abandon(self._agent.config, saved)

    async def _open(self, ctx: Context, task: str) -> Run:
        """The inner run gets the outer one's deps and guards, and no more than its scopes."""
        config = self._agent.config
        outer = ctx if ctx.run else None
        if outer:
            config = _within(outer.run.config, config)
        scopes = config.scopes & ctx.scopes if config.scopes else ctx.scopes
        options: Any = {"deps": ctx.deps, "scopes": scopes}
        if ctx.resumed:
            saved, decided = ctx.resumed
            return await resume_run(
                config, self._saved(saved), options, Decisions(made=decided), outer
            )
        if self._agent.store and self._writes and ctx.call_id:
            # Named after the call, so that a rerun resumes it and repeats no write.
            run_id = f"run-{ctx.call_id}"
            if await self._is_stored(run_id):
                return await resume_run(config, run_id, options, outer=outer)
            options["run_id"] = run_id
        return await start_run(config, task, options, outer=outer)

    def _saved(self, saved: str) -> Journal | str:
        if self._agent.store:
            return saved
        return MemoryJournal(msgspec.json.decode(saved, type=list[Entry]))

    async def _is_stored(self, run_id: str) -> bool:
        try:
            await self._agent.config.journals.read(run_id)
        except UsageError:
            return False
        return True


def _pass_on_trust(run: Run, ctx: Context) -> None:
    """What the inner run read, wrote and had approved counts in the outer one too."""
    results = [call.result for call in run.state.finished if call.result]
    if ctx.run and (facts := [fact for result in results for fact in result.facts]):
        ctx.run.trust.inherited[ctx.call_id] = facts


def _within(outer: RunConfig, inner: RunConfig) -> RunConfig:
    """The inner config, with the outer one's secrets and its hooks on calls."""
    on_calls = [
        Hooks(before_call=hooks.before_call, after_call=hooks.after_call)
        for hooks in outer.hooks
        if hooks not in inner.hooks
    ]
    masker = Masker(including=[inner.masker, outer.masker])
    return replace(inner, masker=masker, hooks=[*inner.hooks, *on_calls])
