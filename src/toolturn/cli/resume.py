"""`toolturn resume`."""

from typing import Annotated, Any

import typer

from toolturn import Agent, Result
from toolturn.cli.agent_spec import rebuild_agent
from toolturn.cli.ask import ask_until_done
from toolturn.cli.loading import load_agent, load_deps
from toolturn.cli.options import (
    BaseUrlOption,
    JsonOption,
    McpOption,
    QuirksOption,
    RunArgument,
    StoreOption,
    ToolsOption,
    existing_store,
)
from toolturn.cli.outcome import report
from toolturn.cli.show import Screen, show_run
from toolturn.cli.terminal import safe
from toolturn.errors import UsageError
from toolturn.events import RunState

app = typer.Typer(add_completion=False)


@app.command()
def resume(
    run_id: RunArgument,
    results: Annotated[
        list[str] | None,
        typer.Option("--result", metavar="ID=TEXT", help="Supply a call's result. Repeatable."),
    ] = None,
    rerun: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Run again a call of unknown outcome. Repeatable."),
    ] = None,
    own_agent: Annotated[
        str | None,
        typer.Option(
            "--agent", metavar="FILE_OR_MODULE:NAME", help="The agent that began the run."
        ),
    ] = None,
    deps: Annotated[
        str | None,
        typer.Option(
            metavar="JSON|FILE_OR_MODULE:NAME",
            help="The run's deps, or a function that makes them. null resumes without.",
        ),
    ] = None,
    tools: ToolsOption = None,
    mcp: McpOption = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="SPEC", help="In place of the run's.")
    ] = None,
    base_url: BaseUrlOption = None,
    quirks: QuirksOption = None,
    max_rounds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="In place of the run's.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Resume a run. One that `run` or `chat` began remembers its model and tools."""
    if wrong := [item for item in results or () if "=" not in item]:
        raise UsageError(f"Write --result ID=TEXT, not {wrong[0]!r}.")
    supplied = dict(item.split("=", 1) for item in results or ())
    options = {
        "tools": tools,
        "mcp": mcp,
        "model": model,
        "base_url": base_url,
        "quirks": quirks,
        "max_rounds": max_rounds,
    }
    changes = {name: value for name, value in options.items() if value}

    def resume_run() -> Result[Any]:
        # First, since rebuilding the agent moves to the run's folder.
        given: dict[str, Any] = {} if deps is None else {"deps": load_deps(deps)}
        with _agent(run_id, store, own_agent, changes) as agent:
            before = agent.get(run_id)
            state = before.journal.state
            if state.start.has_deps and not state.final and not given:
                raise UsageError(
                    "This run began with deps, which are not stored. Give --deps JSON or --deps "
                    "FILE_OR_MODULE:NAME, or --deps null if its tools need none. "
                    "Nothing was recorded."
                )
            stream = agent.stream_resume(run_id, results=supplied, rerun=rerun or (), **given)
            result = show_run(stream, agent, run_id)
            if before.status == "completed":  # so its text was not streamed
                Screen().line(safe(result.text))
            return ask_until_done(agent, result, **given)

    report(resume_run, as_json, store, own_agent)


def _agent(
    run_id: str, location: str | None, own_agent: str | None, changes: dict[str, Any]
) -> Agent[Any]:
    if not own_agent:
        store = existing_store(location)
        return rebuild_agent(RunState.replay(store.read(run_id)).start, store, changes)
    if changes:
        option = next(iter(changes)).replace("_", "-")
        raise UsageError(f"--agent brings its own settings. Leave out --{option}.")
    agent = load_agent(own_agent)
    if location or not agent.store:
        agent.store = existing_store(location)
    return agent
