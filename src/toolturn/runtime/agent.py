"""`Agent`: a model, its tools and its rules. It keeps no run state."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace
from typing_extensions import TypeForm

from toolturn._util.blocking import Closing, block
from toolturn._util.masking import Masker
from toolturn._util.options import as_list
from toolturn.core.history import Prompt
from toolturn.core.steps import Limits
from toolturn.errors import UsageError
from toolturn.runtime.config import (
    Approver,
    Hooks,
    Instructions,
    RunConfig,
    read_instructions,
    read_models,
    read_output,
)
from toolturn.runtime.conversation import Conversation
from toolturn.runtime.journal import open_journals
from toolturn.runtime.model import Model
from toolturn.runtime.result import Out, Result
from toolturn.runtime.resume import Resumable, ResumeOptions, resume_run
from toolturn.runtime.run import Run
from toolturn.runtime.run_methods import RunMethods
from toolturn.runtime.start import RunOptions, start_run
from toolturn.telemetry import Listener, Spans, read_listeners
from toolturn.tools.choice import Choice, read_choice
from toolturn.tools.registry import ToolOwner, ToolRegistry, Tools
from toolturn.tools.tool import Tool, scope_set

if TYPE_CHECKING:
    from toolturn.store import Store, StoreLocation


_UNSET: Any = object()
_overrides: contextvars.ContextVar["dict[Agent[Any], RunConfig] | None"] = contextvars.ContextVar(
    "toolturn_overrides", default=None
)


class Agent(RunMethods[Out], ToolOwner, Closing):
    """Runs the tool loop. One agent can serve any number of runs at once.

    Args:
        model: A `service:model` string, a `Model`, or a list of these to fall back along.
        tools: Functions, `Tool`s, `Group`s, toolsets, agents, or a `Toolbox`.
        instructions: The system prompt: text, a function (sync or async) that gives text and may
            take `ctx`, or a list of these. Functions are called once for each prompt.
        output: The type of the answer, or its JSON Schema. By default it is text.
        validate: Gets the final answer, and `ctx` if it names it. Raising `ToolError` sends the
            answer back to the model.
        tool_choice: `"auto"`, `"none"`, `"required"`, a tool to force, a set of tools to allow,
            or a list of these, one for each step.
        parallel: False runs one call at a time, and tells the provider.
        tool_search: Declare only the tools that match the prompt. By default, above 40 tools.
        scopes: What each run is granted. A tool needs all of its scopes.
        approver: Decides approvals at once, so that the run does not pause. Given the `Pending`,
            it returns True, a dict of other arguments, or False or a reason to deny.
        approval_ttl: Seconds after which a request for approval expires.
        store: A SQLite path, a `postgresql://` URL or a `Store`, to keep runs in.
        hooks: `Hooks` that check or change requests, replies, calls and results.
        listeners: A `CallLog`, `Spans`, or functions that get the state and each journal entry.
        secrets: Values to mask in results, errors and logs.
        max_rounds: The most replies in a run.
        max_corrections: The most invalid replies in a row.
        max_concurrency: The most calls at once.
        max_result_bytes: A longer result is truncated, and the model can page through it.
        tool_timeout: Seconds for each call.
        token_budget: Tokens for a run and its inner runs, checked before each request.
        time_budget: Seconds for each `run` or `resume`.
        cost_budget: US dollars for the same, checked before each request.
        compact: Shorten the history when it overflows the model's context.
    """

    def __init__(
        self,
        model: str | Model | Sequence[str | Model],
        *,
        tools: Tools = (),
        instructions: Instructions = None,
        output: TypeForm[Out] = str,  # type: ignore[assignment]
        validate: Callable[..., Any] | None = None,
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
        models = read_models(model)
        self._config = RunConfig(
            registry=ToolRegistry(tools or ()).unguarded(),
            journals=open_journals(store),
            masker=Masker(secrets, [m.masker for m in models]),
            scopes=scope_set(scopes),
            listeners=read_listeners(listeners),
            hooks=as_list(hooks),
            approver=approver,
            parallel=bool(parallel),
            tool_timeout=tool_timeout,
            max_result_bytes=max_result_bytes,
            max_concurrency=max_concurrency,
            approval_ttl=approval_ttl,
            models=models,
            instructions=read_instructions(instructions),
            validate=validate,
            choices=read_choice(tool_choice),
            limits=Limits(max_rounds, max_corrections, token_budget),
            output=read_output(output),
            tool_search=tool_search,
            compact=compact,
            time_budget=time_budget,
            cost_budget=cost_budget,
        ).checked()

    @property
    def config(self) -> RunConfig:
        """The options in force, for toolturn's own parts. It is not public."""
        overrides = _overrides.get()
        return overrides.get(self, self._config) if overrides else self._config

    @contextlib.contextmanager
    def override(
        self,
        *,
        model: str | Model | Sequence[str | Model] | None = None,
        tools: Tools | None = None,
        deps: Any = _UNSET,
    ) -> Iterator[Self]:
        """For tests: replace the model, the tools or the deps, in this thread or task only.

        The model and the deps also take the place of those that `run` and `resume` are given.
        """
        config, forced = self.config, dict(self.config.forced)
        if model is not None:
            config = config.with_models(model)
            forced["model"] = None
        if tools is not None:
            config = replace(config, registry=ToolRegistry(tools).unguarded())
        if deps is not _UNSET:
            forced["deps"] = deps
        token = _overrides.set({**(_overrides.get() or {}), self: replace(config, forced=forced)})
        try:
            yield self
        finally:
            _overrides.reset(token)

    @property
    def model(self) -> Model:
        """The first model. Assigning to it changes the model of later runs."""
        return self.config.models[0]

    @model.setter
    def model(self, model: str | Model | Sequence[str | Model]) -> None:
        self._config = self._config.with_models(model).checked()

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if name in Agent.__init__.__kwdefaults__ and name != "store":
                raise AttributeError(
                    f"An agent's {name} is fixed when it is made. Make another, or see `override`."
                )
            super().__setattr__(name, value)

    @property
    def store(self) -> "Store | None":
        """Where runs are kept, if anywhere. It can be assigned."""
        return self.config.journals.store

    @store.setter
    def store(self, location: "StoreLocation | None") -> None:
        self._config = replace(self._config, journals=open_journals(location))

    @property
    def listeners(self) -> list[Listener | Spans]:
        """The agent's listeners. One that is appended hears of later runs."""
        return self.config.listeners

    def conversation(
        self, id: str | None = None, *, saved: str | bytes | None = None
    ) -> Conversation[Out]:
        """A chat that keeps its history: a new one, one in the store, or one from `to_json`."""
        return Conversation(self, id, saved)

    def get(self, run_id: str) -> Result[Out]:
        """A stored run as it stands. Nothing is run."""
        return block(lambda: self.aget(run_id))

    async def aget(self, run_id: str) -> Result[Out]:
        """The async form of `get`."""
        if self.store is None:
            raise UsageError("Only an agent with a store can look a run up by its id.")
        return Result(await self.config.journals.read(run_id), self.config.output)

    def as_tool(
        self, name: str = "ask_agent", description: str | None = None, **options: Any
    ) -> Tool:
        """This agent as another's tool, with `tool`'s options. Its approvals pause both."""
        from toolturn.runtime.subagent import agent_tool

        return agent_tool(self, name, description, options)

    def as_tool_source(self) -> Tool:
        """In another's list of tools, an agent stands for its `as_tool()`."""
        return self.as_tool()

    async def aclose(self) -> None:
        """Release connections and servers. The agent stays usable."""
        try:
            await self.config.registry.aclose()
        finally:
            for model in self.config.models:
                await model.aclose()
            await self.config.journals.aclose()

    async def _start(self, prompt: Prompt | None, options: RunOptions) -> Run:
        return await start_run(self.config, prompt, options)

    async def _resume(self, run: Resumable, options: ResumeOptions) -> Run:
        return await resume_run(self.config, run, options)

    def __repr__(self) -> str:
        return f"Agent({self.config.models[0].spec!r})"
