"""Loading what a command names: models, and the user's modules, agents and tools."""

import functools
import importlib
import importlib.util
import inspect
import json
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from toolturn.cli.terminal import stdout_to_stderr
from toolturn.errors import ToolturnError, UsageError

if TYPE_CHECKING:
    from toolturn import Agent, Model

_NOT_SETTINGS = {
    "api_key": "the service's environment variable, or TOOLTURN_API_KEY",
    "base_url": "--base-url",
    "quirks": "--quirks",
    **dict.fromkeys(("spec", "model", "backend", "self"), "--model"),
}


def make_model(spec: str, base_url: str | None = None, **options: Any) -> "Model":
    """TOOLTURN_API_KEY is the key for a service that has no variable of its own."""
    from toolturn import Model
    from toolturn.providers.services import find_service

    service = find_service(spec.partition(":")[0])
    if service and not service.key_variables and not service.prepare:
        options.setdefault("api_key", os.environ.get("TOOLTURN_API_KEY"))
    return Model(spec, base_url=base_url, **options)


def read_settings(items: Sequence[str] | None) -> dict[str, Any]:
    """The values of `--set`. Each is JSON, or else text."""
    settings = {}
    for item in items or ():
        name, equals, text = item.partition("=")
        if not (name and equals):  # not quoted, since it may be a key
            raise UsageError("Write --set NAME=VALUE, such as --set temperature=0.")
        if instead := _NOT_SETTINGS.get(name):
            raise UsageError(f"--set does not take {name}. Use {instead}.")
        try:
            settings[name] = json.loads(text)
        except (ValueError, RecursionError) as error:
            if text.startswith(("{", "[")):
                raise UsageError(f"--set {name} is not valid JSON: {error}.") from None
            settings[name] = text
    return settings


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
                return _load_file(Path(os.path.expanduser(target)).resolve())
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


def load_agent(target: str) -> "Agent[Any]":
    from toolturn import Agent

    if not isinstance(agent := load_object(target), Agent):
        raise UsageError(f"{target} is not an Agent.")
    return agent


def load_deps(text: str) -> Any:
    """The value of `--deps`: JSON, or an object, or a function or class that makes one."""
    from toolturn._util.blocking import block
    from toolturn._util.calling import is_async
    from toolturn._util.text import describe

    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        names_object = text.rpartition(":")[2].isidentifier() and ":" in text
        if text.lstrip().startswith(("{", "[", '"')) or not names_object:
            # The text is not quoted, since deps often contain credentials.
            raise UsageError(
                f"--deps is neither FILE_OR_MODULE:NAME nor valid JSON: {error}."
            ) from None
    found = load_object(text)
    if not (inspect.isroutine(found) or isinstance(found, type | functools.partial)):
        return found
    try:
        with stdout_to_stderr():
            # On the loop that runs the tools, since what it makes may be bound to its loop.
            return block(found) if is_async(found) else found()
    except Exception as error:
        raise UsageError(f"--deps {text} failed: {describe(error)}") from None


def load_tools(
    targets: Sequence[str] | None, mcp: Sequence[str] | None = None, **mcp_options: Any
) -> list[Any]:
    """The tools of each file or module, and the servers of each `mcpServers` file."""
    found: dict[int, Any] = {}
    for target in targets or ():
        found.update((id(value), value) for value in _tools_in(target))
    tools = list(found.values())
    for path in mcp or ():
        from toolturn.mcp import load

        tools += load(path, **mcp_options)
    return tools


def _tools_in(target: str) -> list[Any]:
    """What is marked as a tool, so that helpers stay helpers. Failing that, the plain functions."""
    from toolturn import Group, Tool, Toolset, tools_of
    from toolturn.tools.adapters import is_langchain_tool

    module = load_module(target)
    values = list(vars(module).values())
    values += [item for value in values if isinstance(value, list | tuple) for item in value]
    toolsets = [value for value in values if issubclass(type(value), Toolset)]
    marked = [
        value
        for value in values
        if isinstance(value, Tool | Group)
        or is_langchain_tool(value)
        # A Toolbox, which has a catalog, would bring the same tools again.
        or (issubclass(type(value), Toolset) and not hasattr(value, "catalog"))
    ]
    if marked or toolsets:
        return marked or toolsets
    functions = [made for made in tools_of(module) if made.name != "main"]
    if not functions:
        raise UsageError(f"{target} has no tools, and no public function but main.")
    return functions
