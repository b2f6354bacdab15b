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

from toolturn.cli.common import (
    BaseUrlOption,
    JsonOption,
    McpOption,
    ModelOption,
    StoreOption,
    ToolsOption,
    existing_store,
    is_file,
    load_object,
    load_tools,
    make_model,
    print_json,
    stdout_to_stderr,
    store_location,
)
from toolturn.cli.show import Screen, result_json, show_run
from toolturn.cli.terminal import one_line, safe
from toolturn.core.errors import ProviderError, ToolturnError, UsageError
from toolturn.core.state import RunState
from toolturn.runtime.agent import Agent
from toolturn.runtime.result import Result
from toolturn.runtime.verbs import Verbs

run_app = typer.Typer(add_completion=False)
chat_app = typer.Typer(add_completion=False)
resume_app = typer.Typer(add_completion=False)

InstructionsOption = Annotated[str, typer.Option(help="The system prompt.")]
ScopesOption = Annotated[list[str] | None, typer.Option("--scope", help="A scope to grant.")]
RoundsOption = Annotated[int, typer.Option(min=1, help="The most requests in one run.")]
QuirksOption = Annotated[str | None, typer.Option(metavar="FILE", help="A profile from `probe`.")]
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
    prompt: str,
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
        report(_ask_until_done(agent, show_run(stream)))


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
    conversation: Annotated[str | None, typer.Option(help="A stored chat to go on with.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Chat with a model that has your tools. Ctrl-C stops an answer; Ctrl-D or /exit leaves."""
    recipe, results, failed = (
        Recipe(model, base_url, tools or [], mcp or [], max_rounds, quirks),
        [],
        False,
    )
    with (
        stdout_to_stderr() if as_json else contextlib.nullcontext(),
        recipe.agent(None if no_store else store_location(store), instructions) as agent,
    ):
        talk = agent.conversation(conversation)
        Screen().line(f"Conversation {safe(talk.id)}. Ctrl-D or /exit leaves.", "dim")
        while (prompt := _read("> ")) not in (None, "/exit", "/quit"):
            if not prompt:
                continue
            try:
                stream = talk.stream(prompt, scopes=scopes, metadata=recipe.metadata())
                results.append(result_json(_ask_until_done(talk, show_run(stream))))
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
    raise typer.Exit(failed and not sys.stdin.isatty())


@resume_app.command()
def resume(
    run_id: Annotated[str, typer.Argument(metavar="RUN")],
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
    model: Annotated[str | None, typer.Option("--model", "-m", metavar="SPEC")] = None,
    base_url: BaseUrlOption = None,
    mcp: McpOption = None,
    max_rounds: Annotated[int | None, typer.Option(min=1)] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go on with a run. One that `run` or `chat` began remembers its model and tools."""
    if wrong := [item for item in results or () if "=" not in item]:
        raise UsageError(f"Write --result ID=TEXT, not {wrong[0]!r}.")
    supplied = dict(item.split("=", 1) for item in results or ())
    with _reporting(as_json, store, False) as report:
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
            }
            agent = _agent_for(run_id, existing_store(store), {k: v for k, v in given.items() if v})
        with agent:
            finished = agent.store and RunState.replay(agent.store.read(run_id)).final
            result = show_run(agent.stream_resume(run_id, results=supplied, rerun=rerun or ()))
            if finished:
                Screen().line(safe(result.text))
            report(_ask_until_done(agent, result))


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


def _read(prompt: str) -> str | None:
    print(prompt, end="", flush=True, file=sys.stderr)
    line = sys.stdin.readline() if sys.stdin else ""
    if not (line and sys.stdin.isatty()):
        print(file=sys.stderr)
    return line.removeprefix("\ufeff").strip() if line else None


def _ask_until_done(verbs: Verbs[Any], result: Result[Any]) -> Result[Any]:
    """Put approvals to the person. The run stays paused if nobody answers."""
    screen, answering = Screen(), True
    while result.pending and answering:
        approve, deny = [], {}
        for pending in result.pending:
            screen.pending(pending)
            if answering and pending.reason == "approval":
                answer = _read("  Approve? [y/N, or a reason to deny] ")
                if answer is None:
                    answering = False
                elif answer.lower() in ("y", "yes"):
                    approve.append(pending.id)
                else:
                    deny[pending.id] = "" if answer.lower() in ("n", "no") else answer
        if not (approve or deny):
            break
        result = show_run(verbs.stream_resume(result, approve=approve, deny=deny))
    return result


@contextlib.contextmanager
def _reporting(
    as_json: bool, store: str | None, no_store: bool
) -> Iterator[Callable[[Result[Any]], None]]:
    results: list[Result[Any]] = []
    try:
        with stdout_to_stderr() if as_json else contextlib.nullcontext():
            yield results.append
    except ToolturnError as error:
        if as_json and error.result:
            print_json({**result_json(error.result), "error": str(error)})
        raise
    (result,) = results
    if as_json:
        print_json(result_json(result))
    elif result.pending and not no_store:
        named = safe(shlex.quote(result.id)) + (" --store ..." if store else "")
        approvals = all(pending.reason == "approval" for pending in result.pending)
        first = f"toolturn approve {named} (or deny), then " if approvals else ""
        last = "" if approvals else " --result ID=TEXT (or --rerun ID)"
        Screen().line(f"Paused. To go on: {first}toolturn resume {named}{last}", "yellow")
