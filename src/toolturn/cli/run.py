"""`toolturn run`, `chat` and `resume`."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
import typer

from toolturn.cli.ask import ask_until_done, at_terminal, read_line
from toolturn.cli.common import (
    BaseUrlOption,
    InstructionsOption,
    JsonOption,
    McpOption,
    ModelOption,
    QuirksOption,
    RunArgument,
    ScopesOption,
    StoreOption,
    ToolsOption,
    existing_store,
    is_file,
    load_object,
    load_tools,
    make_model,
    print_json,
    run_words,
    stdout_to_stderr,
    store_location,
)
from toolturn.cli.show import Screen, show_run
from toolturn.cli.terminal import one_line, safe
from toolturn.core.errors import ProviderError, ToolturnError, UsageError
from toolturn.core.state import RunState
from toolturn.runtime.agent import Agent
from toolturn.runtime.result import Result

run_app = typer.Typer(add_completion=False)
chat_app = typer.Typer(add_completion=False)
resume_app = typer.Typer(add_completion=False)

RoundsOption = Annotated[
    int, typer.Option(min=1, metavar="N", help="The most requests in one run.")
]
NoStoreOption = Annotated[bool, typer.Option("--no-store", help="Write no file.")]

_RECIPE = "toolturn_command"


class Recipe(msgspec.Struct):
    """How the command line made its agent. It is kept with the run, for `resume`."""

    model: str
    base_url: str | None = None
    tools: list[str] = []
    mcp: list[str] = []
    max_rounds: int = 20
    quirks: str | None = None
    folder: str | None = None

    def agent(self, store: Any, instructions: str = "") -> Agent[Any]:
        model, tools = (
            make_model(self.model, self.base_url, quirks=self.quirks),
            load_tools(self.tools, self.mcp),
        )
        return Agent(
            model, tools=tools, instructions=instructions, store=store, max_rounds=self.max_rounds
        )

    def metadata(self) -> dict[str, Any]:
        parts = urlsplit(self.base_url or "")
        secret = "@" in parts.netloc or parts.query
        kept = msgspec.structs.replace(
            self, base_url="" if secret else self.base_url, folder=os.getcwd()
        )
        return {_RECIPE: msgspec.to_builtins(kept)}


@run_app.command()
def run(
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask, in quotes.")],
    tools: ToolsOption = None,
    model: ModelOption = "local:",
    base_url: BaseUrlOption = None,
    mcp: McpOption = None,
    instructions: InstructionsOption = "",
    scopes: ScopesOption = None,
    max_rounds: RoundsOption = 20,
    store: StoreOption = None,
    no_store: NoStoreOption = False,
    quirks: QuirksOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer one prompt with your tools."""
    recipe = Recipe(model, base_url, tools or [], mcp or [], max_rounds, quirks)
    with (
        _reporting(as_json, store, no_store) as report,
        recipe.agent(None if no_store else store_location(store), instructions) as agent,
    ):
        stream = agent.stream(prompt, scopes=scopes, metadata=recipe.metadata())
        report(ask_until_done(agent, show_run(stream, agent)))


@chat_app.command()
def chat(
    tools: ToolsOption = None,
    model: ModelOption = "local:",
    base_url: BaseUrlOption = None,
    mcp: McpOption = None,
    instructions: InstructionsOption = "",
    scopes: ScopesOption = None,
    max_rounds: RoundsOption = 20,
    store: StoreOption = None,
    no_store: NoStoreOption = False,
    quirks: QuirksOption = None,
    conversation: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A stored chat to go on with, or a new one's id."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Chat with a model that has your tools. Ctrl-C stops an answer; Ctrl-D or /exit leaves."""
    if conversation and no_store:
        raise UsageError("--conversation needs a store. Leave out --no-store.")
    recipe = Recipe(model, base_url, tools or [], mcp or [], max_rounds, quirks)
    results, failed = [], False
    with (
        stdout_to_stderr() if as_json else contextlib.nullcontext(),
        recipe.agent(None if no_store else store_location(store), instructions) as agent,
    ):
        talk = agent.conversation(conversation)
        earlier = f"{len(talk.messages)} earlier messages" if talk.messages else "new"
        Screen().line(f"Conversation {safe(talk.id)} ({earlier}). Ctrl-D or /exit leaves.", "dim")
        for pending in talk.pending:
            Screen().pending(pending)
        if talk.pending:
            Screen().line(
                "A new prompt denies that. See `toolturn runs --status paused`.", "yellow"
            )
        while (prompt := _next_prompt()) is not None:
            try:
                stream = talk.stream(prompt, scopes=scopes, metadata=recipe.metadata())
                results.append(ask_until_done(agent, show_run(stream, agent), talk).to_dict())
            except KeyboardInterrupt:
                Screen().line("(stopped)", "yellow")
            except ToolturnError as error:
                if isinstance(error, UsageError) or (
                    isinstance(error, ProviderError) and error.kind == "auth"
                ):
                    raise
                failed = True
                print(f"toolturn: {one_line(error)}", file=sys.stderr)
    if as_json:
        print_json(results)
    raise typer.Exit(failed and not at_terminal())


@resume_app.command()
def resume(
    run_id: RunArgument,
    results: Annotated[
        list[str] | None,
        typer.Option("--result", metavar="ID=TEXT", help="Supply a call's result."),
    ] = None,
    rerun: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Run again a call of unknown outcome.")
    ] = None,
    own_agent: Annotated[
        str | None,
        typer.Option(
            "--agent", metavar="FILE_OR_MODULE:NAME", help="The agent that began the run."
        ),
    ] = None,
    tools: ToolsOption = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="SPEC", help="In place of the run's.")
    ] = None,
    base_url: BaseUrlOption = None,
    mcp: McpOption = None,
    max_rounds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="In place of the run's.")
    ] = None,
    quirks: QuirksOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go on with a run. One that `run` or `chat` began remembers its model and tools."""
    if wrong := [item for item in results or () if "=" not in item]:
        raise UsageError(f"Write --result ID=TEXT, not {wrong[0]!r}.")
    supplied = dict(item.split("=", 1) for item in results or ())
    with _reporting(as_json, store, False, own_agent) as report:
        if own_agent:
            agent = load_object(own_agent)
            if not isinstance(agent, Agent):
                raise UsageError(f"{own_agent} is not an Agent.")
            agent.store = agent.store if agent.store and not store else existing_store(store)
        else:
            given = {
                "tools": tools,
                "model": model,
                "base_url": base_url,
                "mcp": mcp,
                "max_rounds": max_rounds,
                "quirks": quirks and os.path.abspath(quirks),
            }
            agent = _agent_for(run_id, existing_store(store), {k: v for k, v in given.items() if v})
        with agent:
            finished = agent.store and RunState.replay(agent.store.read(run_id)).final
            stream = agent.stream_resume(run_id, results=supplied, rerun=rerun or ())
            result = show_run(stream, agent, run_id)
            if finished:
                Screen().line(safe(result.text))
            report(ask_until_done(agent, result))


def _agent_for(run_id: str, store: Any, given: dict[str, Any]) -> Agent[Any]:
    start = store.read(run_id)[0]
    remembered = (start.metadata or {}).get(_RECIPE)
    if not remembered and not (given.keys() & {"tools", "mcp"} and "model" in given):
        raise UsageError(
            "The command line did not begin this run. Give --agent, or --tools and --model."
        )
    for key in given.keys() & {"tools", "mcp"}:
        given[key] = [os.path.abspath(item) if is_file(item) else item for item in given[key]]
    if "model" in given:  # another service's key must not go to the old address
        given.setdefault("base_url", None)
    recipe = msgspec.convert({**(remembered or {}), **given}, Recipe)
    if recipe.base_url == "":
        raise UsageError(
            "The run's address may have held a secret, so it was not kept. Give --base-url."
        )
    if recipe.folder:  # tools and their files are named from where the run began
        try:
            os.chdir(recipe.folder)
        except OSError as error:
            raise UsageError(
                f"The run began in {recipe.folder}: {error.strerror}. Give --agent."
            ) from None
    return recipe.agent(store)


def _next_prompt() -> str | None:
    """None once the person leaves. Ctrl-C only drops the line, as in a shell."""
    while True:
        try:
            prompt = read_line("> ")
        except KeyboardInterrupt:
            if not at_terminal():
                raise
            print("\n(Ctrl-D or /exit leaves)", file=sys.stderr)
            continue
        if prompt != "":
            return None if prompt in ("/exit", "/quit") else prompt


@contextlib.contextmanager
def _reporting(
    as_json: bool, store: str | None, no_store: bool, own_agent: str | None = None
) -> Iterator[Callable[[Result[Any]], None]]:
    def report(result: Result[Any]) -> None:
        if as_json:
            print_json(result.to_dict())
        elif result.status != "completed" and not no_store:
            steps = _steps_to_go_on(result, store, own_agent)
            Screen().line(f"{result.status.capitalize()}. To go on: {steps}", "yellow")

    results: list[Result[Any]] = []
    try:
        with stdout_to_stderr() if as_json else contextlib.nullcontext():
            yield results.append
    except ToolturnError as error:
        if as_json and error.result:
            print_json({**error.result.to_dict(), "error": str(error)})
        raise
    except KeyboardInterrupt as interrupt:
        if stopped := getattr(interrupt, "result", None):
            report(stopped)
        raise
    report(results[0])


def _steps_to_go_on(result: Result[Any], store: str | None, own_agent: str | None) -> str:
    run = run_words(result.id, store)
    resume = f"toolturn resume {run}" + (f" --agent {shlex.quote(own_agent)}" if own_agent else "")
    if any(pending.reason != "approval" for pending in result.pending):
        return f"{resume} --result ID=TEXT (or --rerun ID)"
    if result.pending and not own_agent:  # whose store `approve` would not find
        which = " --all" if len(result.pending) > 1 else ""
        return f"toolturn approve {run}{which} (or deny), then {resume}"
    return resume
