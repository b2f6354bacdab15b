"""`file_tools`: list, read, search, write and edit the files under one root."""

import bisect
import difflib
import hashlib
import itertools
import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from toolturn import Preview, Tool, tool
from toolturn._util.text import preview, truncate
from toolturn.builtin.root import MAX_FILE_BYTES, Root, as_tool_errors, lines
from toolturn.errors import ToolError

MAX_ENTRIES = 1000
MAX_HITS = 50
MAX_SKIPPED = 10
MAX_DIFF_LINES = 2000
"""Past this, a diff shows both texts whole, since comparing takes quadratic time."""


def file_tools(
    root: str | os.PathLike[str], *, read_only: bool = False, hidden: bool = False
) -> list[Tool]:
    """Tools for the files under `root`. Each write needs approval, and shows a diff.

    They are `list_files`, `read_file`, `search_files`, `write_file` and `edit_file`.

    Args:
        root: The folder. A path that leads out of it, even by a link, is refused.
        read_only: Leave out the two tools that write.
        hidden: Allow files and folders whose names begin with a dot, such as `.env` and `.git`.
    """
    files = _Files(Root(root, hidden=hidden))
    tools: list[Tool] = [
        tool(function, effect="read")
        for function in (files.list_files, files.read_file, files.search_files)
    ]
    if not read_only:
        tools.append(tool(files.write_file, approval=True, preview=files.preview_write))
        tools.append(tool(files.edit_file, approval=True, preview=files.preview_edit))
    return tools


class _Files:
    def __init__(self, root: Root) -> None:
        self._root = root

    def list_files(self, path: str = ".") -> list[str]:
        """List what is directly in a folder. Use it to find a file's path, not to read one.

        Returns at most 1000 paths. Those of folders end in "/".

        Args:
            path: The folder, relative to the top, such as "notes/2026".
        """
        folder = self._root.locate(path)
        with as_tool_errors(path), os.scandir(folder) as entries:
            listed = sorted(
                self._root.name(Path(entry.path)) + "/" * entry.is_dir(follow_symlinks=False)
                for entry in entries
                if self._root.shows(entry.name)
            )
        return _at_most(MAX_ENTRIES, listed, "[There are more. Use search_files.]")

    def read_file(
        self,
        path: str,
        first_line: Annotated[int, Field(ge=1)] = 1,
        line_count: Annotated[int | None, Field(ge=1)] = None,
    ) -> str:
        """Read a text file, or some of its lines. Use it when you know the path, not to search.

        Returns the text as it is in the file.

        Args:
            path: The file, relative to the top, such as "notes/plan.md".
            first_line: The line to start at. The first is 1.
            line_count: How many lines to read. Leave it out to read to the end.
        """
        every = lines(self._root.text(self._root.locate(path)))
        if first_line > max(len(every), 1):
            raise ToolError(f"{preview(path)} ends at line {len(every)}.", kind="validation")
        return "".join(every[first_line - 1 :][:line_count])

    def search_files(self, text: Annotated[str, Field(min_length=1)], path: str = ".") -> list[str]:
        """Find the lines that contain a text, in any case. Use it to learn which file to read.

        Does not search files' names. Returns at most 50, as "path:line number: text",
        and then names any file that could not be searched.

        Args:
            text: The exact characters to look for, such as "invoice 42". Not a pattern.
            path: The folder or file to search, relative to the top, such as "notes".
        """
        start = self._root.locate(path)
        with as_tool_errors(path):
            start.stat()
        skipped: list[str] = []
        files = self._root.files(start, skipped) if start.is_dir() else [start]
        hits = self._hits(files, _folded(text), skipped)
        found = _at_most(MAX_HITS, hits, "[There are more. Narrow the text or the path.]")
        notices = [f"[Not searched: {why}]" for why in skipped]
        more = f"[Not searched: {len(skipped) - MAX_SKIPPED} more.]"
        return found + _at_most(MAX_SKIPPED, notices, more)

    def _hits(self, files: Iterable[Path], wanted: str, skipped: list[str]) -> Iterator[str]:
        for file in files:
            name = self._root.name(file)
            try:
                text = self._root.text(file)
            except ToolError as error:  # not text, too large or gone
                skipped.append(error.details)
                continue
            if "\0" in text:  # UTF-16 with no byte order mark can pass for UTF-8
                skipped.append(f"{preview(name)} is not UTF-8 text.")
                continue
            for number, line in enumerate(lines(text), 1):
                if (at := _folded(line).find(wanted)) >= 0:
                    yield f"{name}:{number}: {_excerpt(line, at)}"

    def write_file(self, path: str, content: str) -> str:
        """Create a text file, or replace all of one. Do not use it to change a part: use edit_file.

        Folders are created as needed. Returns what was written.

        Args:
            path: The file, relative to the top, such as "notes/plan.md".
            content: The whole text of the file.
        """
        return self._save(self._root.locate(path), content)

    def preview_write(self, path: str, content: str) -> Preview:
        file = self._root.locate(path)
        name = self._root.name(file)
        if not os.path.lexists(file):
            return Preview(_diff(name, None, content), f"{name} absent")
        before = self._root.read(file)
        version = f"{name} {hashlib.sha256(before).hexdigest()}"
        return Preview(_diff(name, before.decode(errors="replace"), content), version)

    def edit_file(self, path: str, old: Annotated[str, Field(min_length=1)], new: str) -> str:
        """Replace one passage of a text file. Use it after reading the file, not to create one.

        Returns what was written.

        Args:
            path: The file, relative to the top, such as "notes/plan.md".
            old: The passage exactly as it is now. It must occur only once in the file.
            new: What to put in its place.
        """
        file = self._root.locate(path)
        return self._save(file, self._edit(file, old, new)[1])

    def preview_edit(self, path: str, old: str, new: str) -> str:
        file = self._root.locate(path)
        return _diff(self._root.name(file), *self._edit(file, old, new))

    def _edit(self, file: Path, old: str, new: str) -> tuple[str, str]:
        before = self._root.text(file, "utf-8")  # so that a byte order mark is written back
        only_crlf = before.count("\r\n") == before.count("\n") > 0
        if (only_crlf or old not in before) and "\r" not in old + new:
            # Models write bare line feeds.
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        if old not in before:
            hint = "Read the file, and copy the passage exactly."
            raise ToolError("That passage is not in the file.", kind="validation", hint=hint)
        if before.find(old) != before.rfind(old):
            hint = "Include more of the text around it."
            raise ToolError("That passage occurs more than once.", kind="validation", hint=hint)
        return before, before.replace(old, new)

    def _save(self, file: Path, content: str) -> str:
        """By renaming: a failure leaves the old file whole, and a hard link's twin is untouched."""
        name, data = self._root.name(file), content.encode(errors="replace")
        if len(data) > MAX_FILE_BYTES:
            raise ToolError(f"The text is over {MAX_FILE_BYTES >> 20} MB.", kind="validation")
        with as_tool_errors(name):
            existed = os.path.lexists(file)
            if existed and not file.is_file():
                raise ToolError(f"{preview(name)} is not a file.", kind="validation")
            if existed and _is_read_only(file):
                raise ToolError(f"{preview(name)} is read-only.", kind="permission")
            file.parent.mkdir(parents=True, exist_ok=True)
            temporary = file.with_name(f".toolturn-{os.urandom(8).hex()}")
            try:
                with temporary.open("xb") as stream:
                    if existed:
                        _copy_access(file, temporary)
                    stream.write(data)
                temporary.replace(file)
            finally:
                temporary.unlink(missing_ok=True)
        return f"Wrote {len(data)} bytes to {name}."


def _is_read_only(file: Path) -> bool:
    """Renaming asks only the folder, and root may write to anything, so both would replace it."""
    effective = os.access in os.supports_effective_ids
    has_write_bit = file.stat().st_mode & 0o222
    return not (has_write_bit and os.access(file, os.W_OK, effective_ids=effective))


def _copy_access(file: Path, temporary: Path) -> None:
    """Raises `PermissionError` where the file would otherwise change hands."""
    old, new = file.stat(), temporary.stat()
    if sys.platform != "win32" and (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        try:
            os.chown(temporary, old.st_uid, old.st_gid)
        except PermissionError as error:
            raise PermissionError(error.errno, "Its owner and group cannot be kept") from None
    shutil.copymode(file, temporary)  # afterwards, since a change of owner clears some bits


def _folded(text: str) -> str:
    """The same for texts that differ only in case, or in how accents and spaces are encoded."""
    if not text.isascii():
        visible = re.sub("[\u00ad\u200b\u2060\ufeff]", "", text)
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", visible).casefold())
    return re.sub(r"[ \t]{2,}|\t", " ", text.casefold())


def _excerpt(line: str, folded_at: int) -> str:
    """Around a position in the folded line, which may be the longer: ß becomes ss."""
    at = bisect.bisect_left(range(len(line)), folded_at, key=lambda n: len(_folded(line[:n])))
    return truncate(line[max(at - 100, 0) :].strip(), 200)


def _at_most(limit: int, items: Iterable[str], notice: str) -> list[str]:
    kept = list(itertools.islice(items, limit + 1))
    return kept if len(kept) <= limit else [*kept[:limit], notice]


def _diff(name: str, before: str | None, after: str) -> str:
    """Whole, since whatever it left out would be approved unseen."""
    old, new = lines(before or ""), lines(after)
    head = max(_common_prefix(old, new) - 3, 0)
    tail = max(_common_prefix(old[head:][::-1], new[head:][::-1]) - 3, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) + len(new) > MAX_DIFF_LINES:
        changes = [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    else:
        hunks = list(difflib.unified_diff(old, new))[2:]
        changes = ["...\n" if line.startswith("@@") else line for line in hunks][1:]
    title = f"Create {name}" if before is None else f"Change {name}, from line {head + 1}"
    return "\n".join([title, *(line.rstrip("\r\n") for line in changes)])


def _common_prefix(old: list[str], new: list[str]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, old, new)))
