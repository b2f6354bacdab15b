"""The options and the loading that commands share."""

import contextlib
import importlib
import importlib.util
import os
import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from toolturn.cli.terminal import safe
from toolturn.core.errors import ToolturnError, UsageError

if TYPE_CHECKING:
    from toolturn.runtime.model import Model
    from toolturn.store import Store

__all__ = ["safe"]

ToolsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--tools", "-t", metavar="FILE_OR_MODULE", help="Use its module-level tools. Repeatable."
    ),
]
McpOption = Annotated[
    list[str] | None, typer.Option("--mcp", metavar="FILE", help="A JSON file of mcpServers.")
]
ModelOption = Annotated[
    str,
    typer.Option(
        "--model",
        "-m",
        metavar="SPEC",
        envvar="TOOLTURN_MODEL",
        help="Such as openai:gpt-6.1-sol, or local:.",
    ),
]
BaseUrlOption = Annotated[
    str | None, typer.Option("--base-url", metavar="URL", help="The service's address.")
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH_OR_URL",
        envvar="TOOLTURN_STORE",
        help="A SQLite file or a postgresql:// URL. By default, a file in your data folder.",
    ),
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
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="An id from `toolturn runs`.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def make_model(spec: str, base_url: str | None = None, **options: Any) -> "Model":
    """TOOLTURN_API_KEY is the key for a service that has no variable of its own."""
    from toolturn.providers.services import find_service
    from toolturn.runtime.model import Model

    service = find_service(spec.partition(":")[0])
    if service and not service.key_variables and not service.prepare:
        options.setdefault("api_key", os.environ.get("TOOLTURN_API_KEY"))
    return Model(spec, base_url=base_url, **options)


def store_location(location: str | None) -> str:
    import platformdirs

    return location or str(platformdirs.user_data_path("toolturn", appauthor=False) / "runs.db")


def existing_store(location: str | None) -> "Store":
    from toolturn.store import open_store

    where = store_location(location)
    if "://" not in where and not Path(where).expanduser().exists():
        raise UsageError(f"There is no store at {where}. `toolturn run` makes one.")
    return open_store(where)


def run_words(run_id: str, store: str | None) -> str:
    """How to name a run in a command that we suggest. A URL may hold a password."""
    words = [run_id]
    if store and store != os.environ.get("TOOLTURN_STORE"):
        words += ["--store", "URL" if "://" in store else store]
    return safe(shlex.join(words))


def is_file(target: str) -> bool:
    return target.endswith(".py") or os.sep in target or "/" in target or Path(target).is_file()


def load_module(target: str) -> ModuleType:
    """Import a file or a module. What it prints meanwhile goes to standard error."""
    source, _, name = target.rpartition(":")
    if source and name.isidentifier() and not Path(target).exists():
        raise UsageError(f"Give a whole file or module: {source}, not {target}.")
    try:
        with stdout_to_stderr():
            if is_file(target):
                return _load_file(Path(target).expanduser().resolve())
            if os.getcwd() not in sys.path:
                sys.path.insert(0, os.getcwd())
            return importlib.import_module(target)
    except ToolturnError:
        raise
    except (Exception, SystemExit) as error:
        if "source code string cannot contain null bytes" in str(error):  # as UTF-16 does
            raise UsageError(f"Cannot load {target}: it is not UTF-8. Save it as UTF-8.") from None
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f" (line {frames[0].lineno})" if frames else ""
        raise UsageError(f"Cannot load {target}{where}: {type(error).__name__}: {error}") from None


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    name = path.stem
    while (taken := sys.modules.get(name)) or name in sys.stdlib_module_names:
        if taken and getattr(taken, "__file__", None) == str(path):
            return taken
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path} is not a Python file.")
    sys.path.append(str(path.parent))  # last, so that a neighbour cannot shadow a library
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_object(target: str) -> Any:
    source, _, name = target.rpartition(":")
    if not (source and name.isidentifier()):
        raise UsageError(f"Write FILE_OR_MODULE:NAME, such as app.py:agent, not {target!r}.")
    if not hasattr(module := load_module(source), name):
        raise UsageError(f"{source} has nothing named {name!r}.")
    return getattr(module, name)


def load_tools(targets: Sequence[str] | str | None, mcp: Sequence[str] | None = None) -> list[Any]:
    """The module-level tools, lists of tools, groups and toolsets of each target."""
    from toolturn.tools.catalog import Group, Toolset
    from toolturn.tools.tool import Tool

    found: dict[int, Any] = {}
    for target in [targets] if isinstance(targets, str) else targets or ():
        values = list(vars(load_module(target)).values())
        values += [item for value in values if isinstance(value, list | tuple) for item in value]
        own = [
            value
            for value in values
            if isinstance(value, Tool | Group)
            or (issubclass(type(value), Toolset) and not hasattr(value, "catalog"))
        ]
        if not own:
            raise UsageError(f"{target} has no tools. Put @tool on a module-level function.")
        found.update((id(value), value) for value in own)
    servers = [s for path in mcp or () for s in importlib.import_module("toolturn.mcp").load(path)]
    return [*found.values(), *servers]


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """By descriptor too, so that child processes and C code follow."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def print_json(value: Any) -> None:
    """UTF-8, whatever the locale. The escapes that `safe` writes are JSON's own."""
    text = safe(msgspec.json.format(msgspec.json.encode(value)).decode())
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{text}\n".encode())
    sys.stdout.buffer.flush()
