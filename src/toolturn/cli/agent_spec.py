"""How the command line makes its agent, and makes it again for `resume`."""

import dataclasses
import os
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
import typer

from toolturn import Agent
from toolturn.cli.ask import answer_server
from toolturn.cli.loading import is_file, load_tools, make_model
from toolturn.cli.options import (
    AGENT_SPEC_KEY,
    BaseUrlOption,
    InstructionsOption,
    JsonOption,
    McpOption,
    ModelOption,
    QuirksOption,
    ScopesOption,
    StoreOption,
    ToolsOption,
    store_location,
)
from toolturn.errors import UsageError
from toolturn.events import RunStarted
from toolturn.store import StoreLocation

_OMITTED = ""


class AgentSpec(msgspec.Struct):
    """What is needed to make the agent. It is kept in the run's metadata."""

    model: str
    base_url: str | None = None
    tools: list[str] = []
    mcp: list[str] = []
    max_rounds: int = 20
    quirks: str | None = None
    folder: str | None = None

    def agent(self, store: StoreLocation | None, instructions: str = "") -> Agent[Any]:
        return Agent(
            make_model(self.model, self.base_url, quirks=self.quirks),
            tools=load_tools(self.tools, self.mcp, elicit=answer_server),
            instructions=instructions,
            store=store,
            max_rounds=self.max_rounds,
        )

    def metadata(self) -> dict[str, Any]:
        kept = msgspec.structs.replace(self, folder=os.getcwd())
        address = urlsplit(self.base_url or "")
        if "@" in address.netloc or address.query:
            kept.base_url = _OMITTED
        return {AGENT_SPEC_KEY: msgspec.to_builtins(kept)}


@dataclasses.dataclass(kw_only=True)
class AgentOptions:
    """The options of `run` and `chat`. Typer reads a dataclass's fields as it reads parameters."""

    tools: ToolsOption = None
    mcp: McpOption = None
    model: ModelOption = "local:"
    base_url: BaseUrlOption = None
    quirks: QuirksOption = None
    instructions: InstructionsOption = ""
    scopes: ScopesOption = None
    max_rounds: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most model replies in one run.")
    ] = 20
    store: StoreOption = None
    no_store: Annotated[bool, typer.Option("--no-store", help="Write no file.")] = False
    as_json: JsonOption = False

    @property
    def spec(self) -> AgentSpec:
        tools, mcp = self.tools or [], self.mcp or []
        return AgentSpec(self.model, self.base_url, tools, mcp, self.max_rounds, self.quirks)

    def agent(self) -> Agent[Any]:
        store = None if self.no_store else store_location(self.store)
        return self.spec.agent(store, self.instructions)


def rebuild_agent(start: RunStarted, store: StoreLocation, changes: dict[str, Any]) -> Agent[Any]:
    """The agent that began a run, with some fields changed. It moves to the run's folder."""
    remembered = (start.metadata or {}).get(AGENT_SPEC_KEY, {})
    if not remembered and not ("model" in changes and changes.keys() & {"tools", "mcp"}):
        raise UsageError(
            "The command line did not begin this run. Give --agent, or --tools and --model."
        )
    if "model" in changes:  # another service's key must not go to the old address
        remembered = {**remembered, "base_url": None, "quirks": None}
    spec = msgspec.convert({**remembered, **_from_here(changes)}, AgentSpec)
    if spec.base_url == _OMITTED:
        raise UsageError(
            "The run's address may have contained a secret, so it was not kept. Give --base-url."
        )
    try:
        os.chdir(spec.folder or os.curdir)
    except OSError as error:
        raise UsageError(
            f"The run began in {spec.folder}: {error.strerror}. Give --agent."
        ) from None
    return spec.agent(store)


def _from_here(changes: dict[str, Any]) -> dict[str, Any]:
    """The changes, with paths that still work in another folder."""

    def absolute(target: str) -> str:
        return os.path.abspath(os.path.expanduser(target)) if is_file(target) else target

    changes = dict(changes)
    for key in changes.keys() & {"tools", "mcp"}:
        changes[key] = [absolute(target) for target in changes[key]]
    if "quirks" in changes:
        changes["quirks"] = absolute(changes["quirks"])
    return changes
