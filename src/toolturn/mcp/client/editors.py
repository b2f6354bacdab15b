"""Whose `mcpServers` file it is, and what that editor makes of its paths and variables."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path

from toolturn._toolsets.headers import secrets_in
from toolturn._util.text import truncate
from toolturn.errors import UsageError
from toolturn.mcp.base import log

_REFERENCE = re.compile(r"\$\{(?P<braced>[^}]*+)(?P<closed>\})?|\$(?P<bare>[A-Za-z_]\w*)", re.ASCII)
_VARIABLE = re.compile(r"(?:(env|input):)?([\w.()-]+)(?::-((?:(?!\$\{).)*))?", re.S)
_HOME = re.compile(r"~(?=$|[/\\])")


@dataclasses.dataclass(frozen=True)
class Editor:
    """How one file is read."""

    workspace: Path
    """What the file's relative paths start from."""
    project: Path | None = None
    """Where its servers start. None for a file that belongs to no project."""
    expands_bare_names: bool = False
    """`$NAME` is a variable."""
    expands_home_in_args: bool = False
    own_places: Mapping[str, Path] = dataclasses.field(default_factory=dict)

    def places(self) -> dict[str, str]:
        """The variables that do not come from the environment."""
        workspace = self.workspace
        places = {
            "workspaceFolder": workspace,
            f"workspaceFolder:{workspace.name}": workspace,
            "workspaceRoot": workspace,
            "workspaceFolderBasename": workspace.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
            **self.own_places,
        }
        return {name: str(place) for name, place in places.items()}


def editor_of(file: Path, servers_key: str) -> Editor:
    """Told by where the file is, and by the key that its servers are under."""
    folder = Path(os.path.abspath(file)).parent
    if folder.name == ".vscode":
        return Editor(folder.parent, folder.parent, expands_home_in_args=True)
    if folder.name in (".cursor", ".gemini"):
        # The one in the home folder is for whichever project is open.
        for_every_project = folder.parent.resolve() == Path(os.path.expanduser("~")).resolve()
        project = None if for_every_project else folder.parent
        return Editor(
            project or Path.cwd(),
            project,
            expands_bare_names=folder.name == ".gemini",
            expands_home_in_args=folder.name == ".cursor",
        )
    if file.name == "gemini-extension.json":
        places = {"extensionPath": folder, "workspacePath": Path.cwd()}
        return Editor(folder, expands_bare_names=True, own_places=places)
    if file.name == ".mcp.json":  # Claude Code's, in a project or a plugin
        places = {"CLAUDE_PROJECT_DIR": folder, "CLAUDE_PLUGIN_ROOT": folder}
        return Editor(folder, folder, own_places=places)
    return Editor(folder, expands_home_in_args=servers_key == "servers")  # only VS Code's key


class Variables:
    """Expands the text of one server's entry."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._places = editor, editor.places()
        self.secrets: list[str] = []
        """What came from the environment and may be a credential."""

    def in_setting(self, text: str) -> str:
        """A URL, a path, or the value of a header or of an environment variable."""
        return _REFERENCE.sub(lambda found: self._resolved(found, may_be_script=False), text)

    def in_argument(self, text: str) -> str:
        """A word of the command, where an unset `$NAME` may be a shell script's own."""
        text = _REFERENCE.sub(lambda found: self._resolved(found, may_be_script=True), text)
        if self._editor.expands_home_in_args and _HOME.match(text):
            return os.path.expanduser("~") + text[1:]
        return text

    def _resolved(self, reference: re.Match[str], *, may_be_script: bool) -> str:
        written = reference[0]
        if name := reference["bare"]:
            if self._editor.expands_bare_names and (name in os.environ or not may_be_script):
                return self._from_environment(name, None, written)
            if written == reference.string and name in os.environ:
                log.warning("%s is passed on as it is. For its value, write ${%s}.", written, name)
            return written
        if not reference["closed"]:
            return written
        if reference["braced"] in self._places:
            return self._places[reference["braced"]]
        variable = _VARIABLE.fullmatch(reference["braced"])
        if variable is None:
            raise UsageError(
                f"it uses {truncate(written, 80)}, which is unknown outside an editor. "
                "Write the value, or ${NAME} for an environment variable."
            )
        source, name, default = variable.groups()
        if not source and name in self._places:
            return self._places[name]
        if source == "input":  # an editor would ask for it
            name = re.sub(r"\W", "_", name).upper()
        return self._from_environment(name, default, written)

    def _from_environment(self, name: str, default: str | None, written: str) -> str:
        value = os.environ.get(name)
        if not value and default is not None:
            return default
        if value is None:
            raise UsageError(f"it uses {written}. Set the environment variable {name}.")
        self.secrets += secrets_in({name: value})
        return value
