"""`search_documents`: retrieval over a folder, as a tool."""

import contextlib
import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from toolturn import Tool, tool
from toolturn._util.log import log
from toolturn.builtin.root import Root, lines
from toolturn.errors import ToolError
from toolturn.search.embeddings import Embeddings, require_extra
from toolturn.search.ranking import Ranker
from toolturn.search.terms import spaced

SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".txt")
_PASSAGE_BYTES = 800
"""Five passages and their sources fit within the default cap on a result."""
_HEADING = re.compile(r"#{1,6} +(\S.*)")
_BREAKS = ("\n\n", "\r\n\r\n", "\n", ". ", "。", " ")


class Passage(NamedTuple):
    source: str
    lines: str
    heading: str
    text: str


def search_documents(
    folder: str | os.PathLike[str],
    *,
    about: str = "",
    name: str = "search_documents",
    suffixes: Iterable[str] = SUFFIXES,
    embeddings: Embeddings = False,
) -> Tool:
    """A tool that finds passages in the text files under `folder`, and says where each is from.

    Args:
        folder: Where the documents are. Hidden files and links are skipped.
        about: What the documents cover, so that the model knows when to search them.
        name: The tool's name. A second folder needs another.
        suffixes: The files to read, as UTF-8.
        embeddings: Also rank by meaning, as in tool search.
    """
    if embeddings:
        require_extra()
    wanted = [suffixes] if isinstance(suffixes, str) else suffixes
    index = _Index(Root(folder), tuple(suffix.lower() for suffix in wanted), embeddings)

    def search(
        query: Annotated[str, Field(min_length=1)], limit: Annotated[int, Field(ge=1, le=20)] = 5
    ) -> list[dict[str, str]]:
        """
        Args:
            query: Words that the passage would contain, such as "refund deadline".
            limit: How many passages to return at most.
        """
        found = index.search(query, limit)
        return [{key: value for key, value in p._asdict().items() if value} for p in found]

    description = (
        f"Search the documents{f' on {about}' if about else ''}. Use it before you answer a "
        "question that they may cover, not for general knowledge. Returns the best passages, each "
        "with its source and lines: cite them. If none answers, try other words, or say so."
    )
    return tool(search, name=name, description=description, effect="read")


class _Index:
    """Built on the first search, and again once a file has changed."""

    def __init__(self, root: Root, suffixes: tuple[str, ...], embeddings: Embeddings) -> None:
        self._root, self._suffixes, self._embeddings = root, suffixes, embeddings
        self._lock = threading.Lock()
        self._versions: dict[Path, tuple[int, int]] = {}
        self._passages: list[Passage] = []
        self._ranker = Ranker([], ())

    def search(self, query: str, limit: int) -> list[Passage]:
        with self._lock:
            if (versions := dict(self._current())) != self._versions:
                passages = [passage for file in versions for passage in self._read(file)]
                fields = [
                    (spaced(p.source.rpartition(".")[0]), p.heading, p.text) for p in passages
                ]
                self._ranker = Ranker(fields, (1, 2, 1), self._embeddings)
                self._passages, self._versions = passages, versions
            if not self._passages:
                kinds = ", ".join(f"*{suffix}" for suffix in self._suffixes)
                raise ToolError(f"There are no documents ({kinds}).", hint="Tell the user so.")
            return [self._passages[position] for position in self._ranker.search(query, limit)]

    def _current(self) -> Iterator[tuple[Path, tuple[int, int]]]:
        for file in self._root.files(self._root.path):
            if file.name.lower().endswith(self._suffixes):
                with contextlib.suppress(FileNotFoundError):
                    found = file.stat()
                    yield file, (found.st_mtime_ns, found.st_size)

    def _read(self, file: Path) -> list[Passage]:
        try:
            return list(_passages(self._root.name(file), self._root.text(file)))
        except ToolError as error:
            log.warning("A document is not searched: %s", error.details)
            return []


def _passages(source: str, text: str) -> Iterator[Passage]:
    for heading, line, section in _sections(text):
        for piece in _pieces(section):
            if kept := piece.strip():
                first = line + piece.count("\n", 0, piece.index(kept))
                last = first + kept.count("\n")
                yield Passage(source, f"{first}-{last}", heading, kept)
            line += piece.count("\n")


def _sections(text: str) -> Iterator[tuple[str, int, str]]:
    """The text under each Markdown heading, with the heading and the number of its first line."""
    heading, first, fenced, has_body = "", 1, False, False
    section: list[str] = []
    for number, line in enumerate(lines(text), 1):
        fenced ^= line.startswith("```")
        if found := not fenced and _HEADING.match(line):
            if has_body:
                yield heading, first, "".join(section)
                first, section, has_body = number, [], False
            heading = found[1].strip()[:80]
        has_body |= bool(not found and line.strip())
        section.append(line)
    yield heading, first, "".join(section)


def _pieces(text: str) -> Iterator[str]:
    """Cut between paragraphs where possible, else between lines, sentences or words."""
    start = 0
    while start < len(text):
        encoded = text[start : start + _PASSAGE_BYTES].encode()
        piece = encoded[:_PASSAGE_BYTES].decode(errors="ignore")
        if start + len(piece) < len(text):
            piece = _up_to_a_break(piece)
        start += len(piece)
        yield piece


def _up_to_a_break(piece: str) -> str:
    for mark in _BREAKS:
        if (at := piece.rfind(mark, len(piece) // 3)) >= 0:
            return piece[: at + len(mark)]
    return piece
