"""`toolturn resume`."""

import dataclasses
from typing import Annotated, Any

import typer

from toolturn import Agent, Result
from toolturn.cli.advice import is_served_call, next_step
from toolturn.cli.agent_spec import SpecOptions, deps_option, rebuild_agent, refuse_beside_agent
from toolturn.cli.ask import ask_until_done, os_user
from toolturn.cli.loading import load_agent
from toolturn.cli.options import (
    AgentOption,
    DepsOption,
    JsonOption,
    RunArgument,
    StoreOption,
    existing_store,
)
from toolturn.cli.outcome import report
from toolturn.cli.show import show_run
from toolturn.errors import UsageError
from toolturn.events import RunState

app = typer.Typer(add_completion=False)


@app.command()
@dataclasses.dataclass(kw_only=True)
class Resume(SpecOptions):
    """Resume a run. One that `run` or `chat` began remembers its model and tools."""

    run_id: RunArgument
    results: Annotated[
        list[str] | None,
        typer.Option("--result", metavar="ID=TEXT", help="Supply a call's result. Repeatable."),
    ] = None
    rerun: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Run again a call of unknown outcome. Repeatable."),
    ] = None
    agent: AgentOption = None
    deps: DepsOption = None
    store: StoreOption = None
    as_json: JsonOption = False

    def __post_init__(self) -> None:
        if wrong := [item for item in self.results or () if "=" not in item]:
            raise UsageError(f"Write --result ID=TEXT, not {wrong[0]!r}.")
        report(self._resume, self.as_json, self.store, self.agent)

    def _resume(self) -> Result[Any]:
        deps = deps_option(self.deps)  # first, since rebuilding the agent moves to the run's folder
        with self._make_agent() as agent:
            before = agent.get(self.run_id)
            state = before.journal.state
            self._refuse_served_call(state)
            if state.start.has_deps and not state.final and not deps:
                raise UsageError(
                    "This run began with deps, which are not stored. Give --deps JSON or --deps "
                    "FILE_OR_MODULE:NAME, or --deps null if its tools need none. "
                    "Nothing was recorded."
                )
            supplied = dict(item.split("=", 1) for item in self.results or ())
            stream = agent.stream_resume(
                self.run_id, results=supplied, rerun=self.rerun or (), by=os_user(), **deps
            )
            return ask_until_done(agent, show_run(stream, agent, before.id, before.calls), **deps)

    def _make_agent(self) -> Agent[Any]:
        if not self.agent:
            store = existing_store(self.store)
            state = RunState.replay(store.read(self.run_id))
            self._refuse_served_call(state)
            return rebuild_agent(state.start, store, self.given())
        refuse_beside_agent(self.given())
        agent = load_agent(self.agent)
        if self.store or not agent.store:
            agent.store = existing_store(self.store)
        return agent

    def _refuse_served_call(self, state: RunState) -> None:
        settling = state.final and self.results
        if is_served_call(state.start) and not settling:
            step = next_step(state, self.store) or "It is not paused."
            raise UsageError(
                f"This is an MCP client's call, so only that client resumes it. {step}"
            )
