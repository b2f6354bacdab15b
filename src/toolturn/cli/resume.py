"""`toolturn resume`."""

from typing import Annotated, Any

import typer

from toolturn import Agent, Result
from toolturn.cli import options as common
from toolturn.cli.ask import ask_until_done
from toolturn.cli.loading import load_agent
from toolturn.cli.outcome import report
from toolturn.cli.recipe import agent_again
from toolturn.cli.show import Screen, show_run
from toolturn.cli.terminal import safe
from toolturn.errors import UsageError
from toolturn.events import RunState

app = typer.Typer(add_completion=False)


@app.command()
def resume(
    run_id: common.RunArgument,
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
    tools: common.ToolsOption = None,
    mcp: common.McpOption = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="SPEC", help="In place of the run's.")
    ] = None,
    base_url: common.BaseUrlOption = None,
    quirks: common.QuirksOption = None,
    max_rounds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="In place of the run's.")
    ] = None,
    store: common.StoreOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Go on with a run. One that `run` or `chat` began remembers its model and tools."""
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

    def go_on() -> Result[Any]:
        with _agent(run_id, store, own_agent, changes) as agent:
            before = agent.get(run_id)
            stream = agent.stream_resume(run_id, results=supplied, rerun=rerun or ())
            result = show_run(stream, agent, run_id)
            if before.status == "completed":  # so its text was not streamed
                Screen().line(safe(result.text))
            return ask_until_done(agent, result)

    report(go_on, as_json, store, own_agent)


def _agent(
    run_id: str, location: str | None, own_agent: str | None, changes: dict[str, Any]
) -> Agent[Any]:
    if not own_agent:
        store = common.existing_store(location)
        return agent_again(RunState.replay(store.read(run_id)).start, store, changes)
    if changes:
        option = next(iter(changes)).replace("_", "-")
        raise UsageError(f"--agent brings its own settings. Leave out --{option}.")
    agent = load_agent(own_agent)
    if location or not agent.store:
        agent.store = common.existing_store(location)
    return agent
