"""The options that commands share, and the store that they name."""

import os
import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolturn.cli.terminal import safe
from toolturn.errors import UsageError

if TYPE_CHECKING:
    from toolturn.store import Store


AGENT_SPEC_KEY = "toolturn_command"
"""In the metadata of a run that the command line began."""
MODEL_VARIABLE = "TOOLTURN_MODEL"
STORE_VARIABLE = "TOOLTURN_STORE"


def model_option(variable: str | None = None) -> Any:
    told = "Such as openai:gpt-6.1-sol, or local:."
    return typer.Option("--model", "-m", metavar="SPEC", envvar=variable, help=told)


def store_option(meaning: str, variable: str | None = None) -> Any:
    """`--store`. A server takes no default from a variable that was set for other commands."""
    told = f"A SQLite file or a postgresql:// URL. {meaning}"
    return typer.Option("--store", metavar="PATH_OR_URL", envvar=variable, help=told)


ToolsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--tools", "-t", metavar="FILE_OR_MODULE", help="Use its module-level tools. Repeatable."
    ),
]
McpOption = Annotated[
    list[str] | None,
    typer.Option("--mcp", metavar="FILE", help="A JSON file of mcpServers. Repeatable."),
]
ModelOption = Annotated[str, model_option(MODEL_VARIABLE)]
BaseUrlOption = Annotated[
    str | None, typer.Option("--base-url", metavar="URL", help="The service's address.")
]
StoreOption = Annotated[
    str | None, store_option("By default, a file in your data folder.", STORE_VARIABLE)
]
InstructionsOption = Annotated[
    str, typer.Option("--instructions", metavar="TEXT", help="The system prompt.")
]
ScopesOption = Annotated[
    list[str] | None, typer.Option("--scope", metavar="NAME", help="A scope to grant. Repeatable.")
]
QuirksOption = Annotated[
    str | None, typer.Option("--quirks", metavar="FILE", help="A profile from `toolturn probe`.")
]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE", help="A model setting, such as temperature=0. Repeatable."
    ),
]
AgentOption = Annotated[
    str | None,
    typer.Option(
        "--agent", metavar="FILE_OR_MODULE:NAME", help="Your own Agent, with its model and tools."
    ),
]
DepsOption = Annotated[
    str | None,
    typer.Option(
        "--deps",
        metavar="JSON|FILE_OR_MODULE:NAME",
        help="The deps, or a function that makes them.",
    ),
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="An id from `toolturn runs`.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def store_location(location: str | None) -> str:
    import platformdirs

    return location or str(platformdirs.user_data_path("toolturn", appauthor=False) / "runs.db")


def existing_store(location: str | None) -> "Store":
    from toolturn.store import open_store

    where = store_location(location)
    if "://" not in where and not os.path.exists(os.path.expanduser(where)):
        raise UsageError(f"There is no store at {where}. Name another with --store.")
    return open_store(where)


def run_words(run_id: str, store: str | None) -> str:
    """How to name a run in a command that we suggest. A URL may hold a password."""
    words = [run_id]
    if store and store != os.environ.get(STORE_VARIABLE):
        words += ["--store", "URL" if "://" in store else store]
    return safe(shlex.join(words))
