"""How the command line makes its agent, and makes it again for `resume`."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
import typer

from toolturn import Agent
from toolturn.cli.apis import ApiKeyOption, ApiUrlOption, OpenApiOption, load_apis
from toolturn.cli.ask import answer_server
from toolturn.cli.loading import (
    is_file,
    load_agent,
    load_deps,
    load_tools,
    make_model,
    read_settings,
)
from toolturn.cli.options import (
    AGENT_SPEC_KEY,
    MODEL_VARIABLE,
    AgentOption,
    BaseUrlOption,
    DepsOption,
    InstructionsOption,
    JsonOption,
    McpOption,
    QuirksOption,
    ScopesOption,
    SettingsOption,
    StoreOption,
    ToolsOption,
    model_option,
    store_location,
)
from toolturn.errors import UsageError
from toolturn.events import RunStarted
from toolturn.store import StoreLocation

_OMITTED = "(not kept)"
_OMITTED_BASE_URL = ""
_GOES_WITH = {"model": ("base_url", "quirks", "settings"), "openapi": ("api_url", "api_key")}
"""What is forgotten when an option changes, so that no key goes to another's address."""


class AgentSpec(msgspec.Struct, omit_defaults=True):
    """What is needed to make the agent, by the options' names. It is kept in the run's metadata."""

    model: str = ""
    base_url: str | None = None
    tools: list[str] = []
    mcp: list[str] = []
    openapi: list[str] = []
    api_url: list[str] = []
    api_key: list[str] = []
    """The names of variables, never their values."""
    code: bool = False
    quirks: str | None = None
    settings: list[str] = []
    max_rounds: int = 20
    agent: str | None = None
    """The user's own, in place of all the above."""
    folder: str | None = None

    def make(self, store: StoreLocation | None) -> Agent[Any]:
        settings = read_settings(self.settings)
        model = make_model(self.model, self.base_url, quirks=self.quirks, **settings)
        tools = load_tools(self.tools, self.mcp, elicit=answer_server)
        tools += load_apis(self.openapi, self.api_url, self.api_key)
        if self.code:
            from toolturn.code import code_mode

            tools = [code_mode(tools)]
        return Agent(model, tools=tools, store=store, max_rounds=self.max_rounds)

    def metadata(self) -> dict[str, Any]:
        """Without what may have a secret in it: part of a URL, or a setting that is an object."""
        kept = msgspec.structs.replace(
            self,
            folder=os.getcwd(),
            base_url=_OMITTED_BASE_URL if _may_have_secret(self.base_url) else self.base_url,
            settings=[_OMITTED if "{" in item else item for item in self.settings],
            openapi=[_OMITTED if _may_have_secret(url) else url for url in self.openapi],
            api_url=[_OMITTED if _may_have_secret(url) else url for url in self.api_url],
        )
        return {AGENT_SPEC_KEY: msgspec.to_builtins(kept)}

    def omitted(self) -> list[str]:
        """The fields that `metadata` left out."""
        names = [n for n in ("settings", "openapi", "api_url") if _OMITTED in getattr(self, n)]
        return ["base_url", *names] if self.base_url == _OMITTED_BASE_URL else names


def _may_have_secret(url: str | None) -> bool:
    address = urlsplit(url or "")
    return bool(address.netloc) and ("@" in address.netloc or bool(address.query))


def _option(field: str) -> str:
    return "--set" if field == "settings" else f"--{field.replace('_', '-')}"


def refuse_beside_agent(fields: Iterable[str]) -> None:
    for field in fields:
        raise UsageError(f"--agent brings its own settings. Leave out {_option(field)}.")


@dataclasses.dataclass(kw_only=True)
class SpecOptions:
    """The options that make an `AgentSpec`. Typer reads a dataclass's fields as parameters."""

    tools: ToolsOption = None
    mcp: McpOption = None
    openapi: OpenApiOption = None
    api_url: ApiUrlOption = None
    api_key: ApiKeyOption = None
    code: Annotated[
        bool, typer.Option("--code", help="The model calls the tools from programs that it writes.")
    ] = False
    model: Annotated[str | None, model_option()] = None
    base_url: BaseUrlOption = None
    quirks: QuirksOption = None
    settings: SettingsOption = None
    max_rounds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most model replies in one run.")
    ] = None

    def given(self) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(SpecOptions))
        return {name: value for name in names if (value := getattr(self, name))}


@dataclasses.dataclass(kw_only=True)
class AgentOptions(SpecOptions):
    """The options of `run` and `chat`."""

    agent: AgentOption = None
    deps: DepsOption = None
    instructions: InstructionsOption = ""
    scopes: ScopesOption = None
    attachments: Annotated[
        list[str] | None,
        typer.Option(
            "--attach", "-a", metavar="FILE", help="Send it too; - is standard input. Repeatable."
        ),
    ] = None
    store: StoreOption = None
    no_store: Annotated[bool, typer.Option("--no-store", help="Write no file.")] = False
    as_json: JsonOption = False

    @property
    def spec(self) -> AgentSpec:
        if self.agent:
            refuse_beside_agent(self.given())
            return AgentSpec(agent=self.agent)
        return AgentSpec(**{"model": os.environ.get(MODEL_VARIABLE) or "local:", **self.given()})

    def make_agent(self) -> Agent[Any]:
        store = None if self.no_store else store_location(self.store)
        if not (spec := self.spec).agent:
            return spec.make(store)
        agent = load_agent(spec.agent)
        if self.store or self.no_store or not agent.store:
            agent.store = store
        return agent

    def run_options(self) -> dict[str, Any]:
        """For each prompt, beside `deps_option`."""
        metadata = self.spec.metadata()
        return {"instructions": self.instructions, "scopes": self.scopes, "metadata": metadata}


def deps_option(text: str | None) -> dict[str, Any]:
    """`--deps` as the option of `run` and `resume`, to which None and nothing differ."""
    return {} if text is None else {"deps": load_deps(text)}


def rebuild_agent(start: RunStarted, store: StoreLocation, changes: dict[str, Any]) -> Agent[Any]:
    """The agent that began a run, with some fields changed. It moves to the run's folder."""
    remembered = (start.metadata or {}).get(AGENT_SPEC_KEY, {})
    if not remembered and not ("model" in changes and changes.keys() & {"tools", "mcp", "openapi"}):
        raise UsageError(
            "The command line did not begin this run. Give --agent, or --tools and --model."
        )
    outdated = {field for changed in changes for field in _GOES_WITH.get(changed, ())}
    remembered = {field: value for field, value in remembered.items() if field not in outdated}
    spec = msgspec.convert({**remembered, **_from_here(changes)}, AgentSpec)
    if omitted := ", ".join(map(_option, spec.omitted())):
        raise UsageError(f"What may have contained a secret was not kept. Give {omitted} again.")
    try:
        os.chdir(spec.folder or os.curdir)
    except OSError as error:
        raise UsageError(
            f"The run began in {spec.folder}: {error.strerror}. Give --agent."
        ) from None
    if not spec.agent:
        return spec.make(store)
    refuse_beside_agent(changes)
    agent = load_agent(spec.agent)
    agent.store = store
    return agent


def _from_here(changes: dict[str, Any]) -> dict[str, Any]:
    """The changes, with paths that still work in another folder."""

    def absolute(target: str) -> str:
        is_path = is_file(target) and "://" not in target
        return os.path.abspath(os.path.expanduser(target)) if is_path else target

    changes = dict(changes)
    for key in changes.keys() & {"tools", "mcp", "openapi"}:
        changes[key] = [absolute(target) for target in changes[key]]
    if "quirks" in changes:
        changes["quirks"] = absolute(changes["quirks"])
    return changes
