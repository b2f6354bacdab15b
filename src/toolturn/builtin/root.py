"""A folder that paths from a model cannot leave."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from toolturn._util.text import preview
from toolturn.errors import ToolError, UsageError

MAX_FILE_BYTES = 10 << 20


class Root:
    """Resolves, lists and reads paths. It refuses hidden ones, and any that leave its folder."""

    def __init__(self, folder: str | os.PathLike[str], *, hidden: bool = False) -> None:
        self._allows_hidden = hidden
        self.path = Path(folder).expanduser().resolve()
        if not self.path.is_dir():
            raise UsageError(f"There is no folder {self.path}. Create it, or name another.")

    def locate(self, path: str) -> Path:
        """Where a path really leads, with every link followed."""
        with as_tool_errors(path):
            real = Path(os.path.realpath(self.path / path))
            # At a loop of links, realpath stops following and only tidies the rest.
            if not real.is_relative_to(self.path) or os.path.realpath(real) != str(real):
                raise ToolError(
                    f"{preview(path)} is outside the folder that may be used.",
                    kind="permission",
                    hint="Give a path within it, relative to its top.",
                )
        if self._is_hidden(real) or self._is_hidden(Path(os.path.normpath(self.path / path))):
            raise ToolError(
                f"{preview(path)} is hidden, and hidden files and folders may not be used.",
                kind="permission",
            )
        return real

    def shows(self, name: str) -> bool:
        """Whether a file or folder of this name may be seen."""
        return self._allows_hidden or not name.startswith(".")

    def _is_hidden(self, path: Path) -> bool:
        """The root's own path does not count, since the user chose it."""
        below = path.relative_to(self.path).parts if path.is_relative_to(self.path) else ()
        return not all(map(self.shows, below))

    def name(self, path: Path) -> str:
        """As the model is shown it: nothing of where the root is."""
        return os.fsencode(path.relative_to(self.path).as_posix()).decode(errors="replace")

    def files(self, folder: Path, skipped: list[str] | None = None) -> Iterator[Path]:
        """The regular files below a folder, in order. Links are skipped.

        `skipped` gets a sentence for each folder that cannot be listed.
        """

        def note(error: OSError) -> None:
            if skipped is not None:
                skipped.append(f"{preview(self.name(Path(error.filename)))}: {error.strerror}.")

        for parent, folders, names in os.walk(folder, onerror=note):
            folders[:] = sorted(filter(self.shows, folders))
            for name in sorted(filter(self.shows, names)):
                path = Path(parent, name)
                if not os.path.islink(path) and os.path.isfile(path):
                    yield path

    def read(self, path: Path) -> bytes:
        name = self.name(path)
        with as_tool_errors(name):
            found = path.stat()
            if not stat.S_ISREG(found.st_mode):  # reading a pipe would never return
                hint = "List it to see its files." if stat.S_ISDIR(found.st_mode) else None
                raise ToolError(f"{preview(name)} is not a file.", kind="validation", hint=hint)
            if found.st_size > MAX_FILE_BYTES:
                raise ToolError(f"{preview(name)} is over {MAX_FILE_BYTES >> 20} MB.")
            return path.read_bytes()

    def text(self, path: Path, encoding: str = "utf-8-sig") -> str:
        try:
            return self.read(path).decode(encoding)
        except UnicodeDecodeError:
            raise ToolError(f"{preview(self.name(path))} is not UTF-8 text.") from None


@contextlib.contextmanager
def as_tool_errors(path: str) -> Iterator[None]:
    """The system's errors as a `ToolError`, without the absolute path that they quote."""
    try:
        yield
    except FileNotFoundError:
        hint = "List the files to see what there is."
        raise ToolError(f"There is no {preview(path)}.", kind="not_found", hint=hint) from None
    except OSError as error:
        kind = "permission" if isinstance(error, PermissionError) else "failed"
        raise ToolError(f"{preview(path)}: {error.strerror}.", kind=kind) from None
    except ValueError:  # a NUL, or half of a surrogate pair
        raise ToolError(f"{preview(path)} is not a valid path.", kind="validation") from None


def lines(text: str) -> list[str]:
    """With their endings, and numbered as an editor would: `splitlines` breaks at more."""
    *ended, last = text.split("\n")
    return [line + "\n" for line in ended] + ([last] if last else [])
