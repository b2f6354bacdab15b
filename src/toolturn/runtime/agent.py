"""`Agent`: a model, its tools and its rules. It holds no run state."""

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from typing_extensions import TypeForm

from toolturn._util.concurrency import Closing, block
from toolturn._util.options import as_list, check_each, check_limit, check_number
from toolturn.core.history import Prompt
from toolturn.core.masking import Masker
from toolturn.core.messages import Usage
from toolturn.core.steps import Limits
from toolturn.errors import UsageError, missing_extra
from toolturn.providers.prices import cost, price_library
from toolturn.runtime.config import Approver, Hooks, Policy, checked_approver
from toolturn.runtime.journal import Journal, Listener, in_store, store_at
from toolturn.runtime.loop.choices import Choice, read_choice
from toolturn.runtime.loop.plan import Plan, result_of
from toolturn.runtime.loop.runner import Runner
from toolturn.runtime.model import Model
from toolturn.runtime.result import Out, Result
from toolturn.runtime.telemetry import Spans, read_listeners
from toolturn.runtime.verbs import Batches, Resumable, ResumeOptions, RunOptions, Verbs
from toolturn.tools.output import Output
from toolturn.tools.registry import ToolRegistry, Tools
from toolturn.tools.tool import Tool, scope_set

if TYPE_CHECKING:
    from toolturn.runtime.conversation import Conversation
    from toolturn.store import StoreLocation
    from toolturn.store.sql import Store


class Agent(Verbs[Out], Closing):
    """Runs the tool loop. One agent can serve any number of runs at once.

    docs/reference.md describes each option.
    """

    def __init__(
        self,
        model: str | Model | Sequence[str | Model],
        *,
        tools: Tools = (),
        instructions: str = "",
        output: TypeForm[Out] = str,  # type: ignore[assignment]
        tool_choice: Choice = None,
        parallel: bool = True,
        tool_search: bool | None = None,
        scopes: Iterable[str] = (),
        approver: Approver | None = None,
        approval_ttl: float | None = None,
        store: "StoreLocation | None" = None,
        hooks: Hooks | Sequence[Hooks] = (),
        listeners: Listener | Spans | Sequence[Listener | Spans] = (),
        secrets: Iterable[str] = (),
        max_rounds: int = 20,
        max_corrections: int = 3,
        max_concurrency: int = 64,
        max_result_bytes: int | None = 5 * 1024,
        tool_timeout: float | None = 120,
        token_budget: int | None = None,
        time_budget: float | None = None,
        cost_budget: float | None = None,
        compact: bool = True,
    ) -> None:
        models = [m if isinstance(m, Model) else Model(m) for m in as_list(model)]
        if not models:
            raise UsageError(
                "An agent needs a model, such as 'local:' or 'anthropic:claude-sonnet-5-6'."
            )
        check_number("max_rounds", max_rounds, 1, whole=True)
        check_number("max_corrections", max_corrections, 0, whole=True)
        for name, budget in ("token", token_budget), ("time", time_budget), ("cost", cost_budget):
            check_limit(f"{name}_budget", budget, 0)
        check_each("instructions", [instructions], str | None, "text")
        if cost_budget is not None:
            _require_prices(models)
        plan = Plan(
            models=models,
            instructions=instructions or "",
            choices=read_choice(tool_choice),
            parallel=bool(parallel),
            limits=Limits(max_rounds, max_corrections, token_budget),
            output=None if output in (None, str) else Output(output),
            tool_search=tool_search,
            compact=compact,
            time_budget=time_budget,
            cost_budget=cost_budget,
        )
        policy = Policy(
            masker=Masker(secrets, [m.masker for m in models]),
            approver=checked_approver(approver),
            approval_ttl=approval_ttl,
            hooks=as_list(hooks),
            tool_timeout=tool_timeout,
            max_result_bytes=max_result_bytes,
            max_concurrency=max_concurrency,
        )
        self.runner = Runner(
            plan=plan,
            policy=policy,
            catalog=ToolRegistry(tools or ()).unguarded(),
            scopes=scope_set(scopes),
            listeners=read_listeners(listeners),
            store=store_at(store),
        )
        """For toolturn's own parts. It is not public API."""

    @property
    def store(self) -> "Store | None":
        return self.runner.store

    @store.setter
    def store(self, location: "StoreLocation | None") -> None:
        self.runner.store = store_at(location)

    @property
    def listeners(self) -> list[Listener | Spans]:
        return self.runner.listeners

    def conversation(
        self, id: str | None = None, *, saved: str | bytes | None = None
    ) -> "Conversation[Out]":
        """A chat that keeps its history: a new one, one in the store, or one from `to_json`."""
        from toolturn.runtime.conversation import Conversation

        return Conversation(self, id, saved)

    def get(self, run_id: str) -> Result[Out]:
        """A stored run as it stands. Nothing is run."""
        return block(lambda: self.aget(run_id))

    async def aget(self, run_id: str) -> Result[Out]:
        if self.store is None:
            raise UsageError("Only an agent with a store can look a run up by its id.")
        return result_of(await Journal.read(self.store, run_id), self.runner.plan)

    def as_tool(
        self, name: str = "ask_agent", description: str | None = None, **options: Any
    ) -> Tool:
        """This agent as another's tool. Its approvals surface in the outer run."""
        from toolturn.runtime.subagent import agent_tool

        return agent_tool(self.runner, name, description, options)

    async def aclose(self) -> None:
        """Release connections and servers. The agent stays usable."""
        try:
            await self.runner.catalog.aclose()
        finally:
            for model in self.runner.plan.models:
                await model.aclose()
            if self.store:
                await in_store(self.store, self.store.close)

    def _run(self, prompt: Prompt | None, options: RunOptions) -> Batches:
        return self.runner.drive(lambda: self.runner.begin(prompt, options))

    def _resume(self, run: Resumable, options: ResumeOptions) -> Batches:
        return self.runner.drive(lambda: self.runner.reopen(run, options))

    def __repr__(self) -> str:
        return f"Agent({self.runner.plan.models[0].spec!r})"


def _require_prices(models: Sequence[Model]) -> None:
    if price_library() is None:
        raise missing_extra("prices", "A cost budget")
    for model in models:
        if cost(model.spec, Usage(1, 1), time.time()) is None:
            raise UsageError(f"No price is known for {model.spec}, so a cost budget cannot hold.")
