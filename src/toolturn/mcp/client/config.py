"""`load`: the `mcpServers` JSON that editors and desktop clients keep."""

import json
import os
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from toolturn._util.textfile import bad_line, read_text
from toolturn.errors import UsageError
from toolturn.mcp.base import need_sdk
from toolturn.mcp.client.connection import Connection, connect
from toolturn.mcp.client.editors import Editor, Variables, editor_of

_STRING = r'("(?:[^"\\\n]++|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")
# Values are literal. python-dotenv would read the backslashes of "C:\new" as escapes.
_ENV_LINE = re.compile(r"""(?m)^[ \t]*(?:export +)?(\w+) *= *(?:"([^"]*)"|'([^']*)'|([^\r\n]*))""")
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_TYPES = ("stdio", "local", "http", "streamablehttp", "remote", "sse")
_FOR_COMMANDS = ("env", "cwd")
_FOR_URLS = ("headers", "call_headers", "auth")
_CUMULATIVE = ("deny", "secrets")  # a file may not undo what the caller forbids
_TOOLTURN_KEYS = (
    "prefix",
    "approval",
    "effect",
    "untrusted",
    "targets",
    "screenshots",
    "resources",
    "protocol",
    "start_timeout",
)


class _Object(dict[str, Any]):
    """A JSON object that remembers which of its keys came more than once."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]


def load(path: str | os.PathLike[str], *, prefix: bool = False, **options: Any) -> list[Connection]:
    """A toolset for each enabled server in an `mcpServers` file.

    The file names commands to run, so load only one that you trust.

    Args:
        path: The JSON file. It may have comments and trailing commas.
        prefix: Put each server's name before its tools' names.
        **options: Passed to `connect`. What the file says of a server comes first, except that
            `deny` and `secrets` add to the file's.

    Raises:
        UsageError: The file is invalid. The message gives the line and the cause.
    """
    need_sdk()
    file = Path(path).expanduser()
    text = _strict_json(file)
    key, servers = _servers(_parsed(text, file), file)
    for option in _CUMULATIVE:
        given = options.get(option) or ()
        options[option] = [given] if isinstance(given, str) else list(given)
    editor = editor_of(file, key)
    options["cwd"] = options.get("cwd") or editor.project
    connections = []
    for name, entry in servers.items():
        try:
            if name in servers.repeated:
                raise UsageError("two servers have this name.")
            if not isinstance(entry, dict):
                raise UsageError('expected an object with a "command" or a "url".')
            if _field(entry, "disabled", bool) or _field(entry, "enabled", bool) is False:
                continue
            target, from_file = _Entry(entry, editor).arguments()
            from_caller = options | {"name": name, "prefix": f"{name}_" if prefix else ""}
            connections.append(connect(target, **_merged(target, from_caller, from_file)))
        except UsageError as error:
            line = _line_of(text, key, name)
            raise bad_line(file, line, f"server {name!r}: {error}") from None
    return connections


def lists_servers(file: Path) -> bool:
    """Whether a file is meant for `load`, and is no list of tools or request that holds one."""
    text = _strict_json(file)
    try:
        document = _parsed(text, file)
        _servers(document, file)
    except UsageError:  # `load` is the one to explain a fault in a file of its own
        return bool(re.match(r'\s*\{\s*"(mcpServers|servers)"', text))
    return "tools" not in document


def _strict_json(file: Path) -> str:
    return _without(_TRAILING_COMMA, _without(_COMMENT, read_text(file)))


def _parsed(text: str, file: Path) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_Object)
    except json.JSONDecodeError as error:
        escape = " In a path, write \\\\ or /." if "escape" in error.msg else ""
        why = f"{error.msg.removesuffix(' at')} (column {error.colno}).{escape}"
        raise bad_line(file, error.lineno, f"not valid JSON: {why}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{file} is nested too deeply, or holds too long a number.") from None


def _merged(target: str | list[str], given: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """The caller's options that suit this kind of server, under the file's own."""
    unsuited = _FOR_COMMANDS if isinstance(target, str) else _FOR_URLS
    merged = {option: value for option, value in given.items() if option not in unsuited} | own
    for option in _CUMULATIVE:
        merged[option] = [*given[option], *own.get(option, ())]
    return merged


def _without(pattern: re.Pattern[str], text: str) -> str:
    """Blank what matches outside strings, so that lines and columns stay as they were."""
    return pattern.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)


def _servers(document: Any, file: Path) -> tuple[str, _Object]:
    if isinstance(document, _Object):
        for holder in document, document.get("mcp"):  # VS Code's settings nest them
            for key in "mcpServers", "servers":
                if isinstance(holder, dict) and isinstance(holder.get(key), _Object):
                    return key, holder[key]
        if document and all(
            isinstance(entry, dict) and entry.keys() & {"command", *_URL_KEYS}
            for entry in document.values()
        ):
            return "", document
    raise UsageError(
        f'{file} lists no MCP servers. Expected {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.'
    )


def _line_of(text: str, *keys: str) -> int:
    position = 0
    for key in filter(None, keys):
        spelt = re.escape(json.dumps(key, ensure_ascii=False))
        if found := re.compile(rf"{spelt}\s*:").search(text, position):
            position = found.end()
    return text.count("\n", 0, position) + 1


def _field(entry: dict[str, Any], key: str, kind: type) -> Any:
    value = entry.get(key)
    if value is not None and not isinstance(value, kind):
        names = {bool: "true or false", str: "a string", list: "a list", dict: "an object"}
        raise UsageError(f'"{key}" must be {names[kind]}.')
    return value


class _Entry:
    """What a file says of one server."""

    def __init__(self, entry: dict[str, Any], editor: Editor) -> None:
        self._entry, self._editor = entry, editor
        self._variables = Variables(editor)

    def arguments(self) -> tuple[str | list[str], dict[str, Any]]:
        """What to give `connect`."""
        entry = self._entry
        own = {key: entry[key] for key in _TOOLTURN_KEYS if entry.get(key) is not None}
        for option, keys in (
            ("allow", ("allow", "includeTools")),
            ("deny", ("deny", "excludeTools", "disabledTools")),
        ):
            if lists := [_field(entry, key, list) for key in keys if entry.get(key) is not None]:
                own[option] = [name for names in lists for name in names]
        kind = _field(entry, "type", str) or str(entry.get("transport") or "stdio")
        if re.sub("[-_]", "", kind.lower()) not in _TYPES:
            raise UsageError(f"its type is {kind!r}, not stdio, http or sse.")
        urls = (_field(entry, key, str) for key in _URL_KEYS)
        url = next(filter(None, urls), None)
        if bool(url) == bool(entry.get("command")):
            raise UsageError('give it either a "command" or a "url".')
        target: str | list[str]
        if url:
            target = self._variables.in_setting(url)
            if headers := self._mapping("headers"):
                own["headers"] = headers
            if kind.lower() == "sse":
                own["protocol"] = "sse"
        else:
            target = self._command()
            if env := self._env_file() | self._mapping("env"):
                own["env"] = env
            if cwd := _field(entry, "cwd", str):
                own["cwd"] = self._path(cwd)
        return target, {**own, "secrets": self._variables.secrets}

    def _command(self) -> list[str]:
        command = self._entry["command"]
        args = _field(self._entry, "args", list) or []
        if not isinstance(command, list):
            command = [_field(self._entry, "command", str)]
        words = [self._variables.in_argument(_text(word, "args")) for word in (*command, *args)]
        if len(words) == 1 and not self._is_program(os.path.expanduser(words[0])):
            try:  # a whole command line
                words = shlex.split(str(command[0]), posix=os.name == "posix")
            except ValueError as error:
                raise UsageError(f'"command" cannot be split into words: {error}.') from None
            words = [self._variables.in_argument(word) for word in words]
        return [*map(os.path.expanduser, words[:1]), *words[1:]]

    def _is_program(self, word: str) -> bool:
        return bool(shutil.which(word) or shutil.which(self._editor.workspace / word))

    def _path(self, text: str) -> Path:
        return self._editor.workspace / os.path.expanduser(self._variables.in_setting(text))

    def _env_file(self) -> dict[str, str]:
        name = _field(self._entry, "envFile", str)
        text = read_text(self._path(name)) if name else ""
        return {
            key: double or single or bare.partition(" #")[0].strip()
            for key, double, single, bare in _ENV_LINE.findall(text)
        }

    def _mapping(self, key: str) -> dict[str, str]:
        values = (_field(self._entry, key, dict) or {}).items()
        expand = self._variables.in_setting
        return {name: expand(_text(value, key)) for name, value in values if value is not None}


def _text(value: Any, key: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return json.dumps(value)
    raise UsageError(f'"{key}" may hold only strings, numbers, true and false.')
