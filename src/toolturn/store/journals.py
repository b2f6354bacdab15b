"""Journals as rows. An entry of a conversation's run refers to parts, and any other is whole."""

import contextlib
import functools
import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from toolturn._util.text import encode
from toolturn.core.events import (
    CallFinished,
    Compacted,
    Entry,
    MessageAdded,
    ModelReplied,
    RunStarted,
)
from toolturn.core.messages import Assistant, Declaration, Note, ToolResult
from toolturn.core.transcript import own_part
from toolturn.errors import UsageError
from toolturn.store.parts import (
    Link,
    Parts,
    PartWriter,
    Place,
    Reference,
    decode_link,
    history_of,
    numbers_in,
)
from toolturn.store.summaries import Tally, short_prompt
from toolturn.store.tables import Execute, batches, damaged, insert_rows, marks, run_row


class _Skeleton(msgspec.Struct, array_like=True):
    """An entry with placeholders for its parts, and the references to those."""

    references: list[Reference]
    entry: Entry
    messages: int = 0
    """For a `RunStarted`, the length of its history."""


class _References(msgspec.Struct, array_like=True):
    """A skeleton's first field alone."""

    references: list[Reference]


_decode_references = msgspec.json.Decoder(_References).decode
_decode_row = msgspec.json.Decoder(Entry).decode
_decode_skeleton = msgspec.json.Decoder(_Skeleton).decode
_decode_tools = msgspec.json.Decoder(tuple[Declaration, ...]).decode
_decode_result = msgspec.json.Decoder(ToolResult).decode


def is_skeleton(row: bytes) -> bool:
    """A skeleton is stored as a JSON array, and a whole entry as an object."""
    return row.startswith(b"[")


def check_readable(start: RunStarted) -> None:
    """Check that the caller's values in a first entry can be read back."""
    try:
        _decode_row(encode(own_part([start])[0] if start.inherited else start))
    except ValueError as error:
        raise UsageError(f"A setting of this run has the wrong type: {error}.") from None


def start_columns(start: RunStarted) -> dict[str, Any]:
    """What a run's row takes from its first entry."""
    return {
        "id": start.id,
        "conversation": start.conversation,
        "turn": start.turn,
        "model": start.model,
        "prompt": short_prompt(start),
        "revision": start.revision,
        "parent": start.parent,
        "metadata": None if start.metadata is None else encode(start.metadata).decode(),
    }


def labels(metadata: Mapping[str, Any]) -> list[str]:
    """A digest of each key with its value, the same for values that are equal as JSON."""
    pairs = json.loads(encode(list(metadata.items())), parse_float=_number)
    texts = (json.dumps(pair, sort_keys=True) for pair in pairs)
    return [hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts]


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def write_labels(execute: Execute, start: RunStarted) -> None:
    """Let the run be found by its metadata."""
    if start.metadata:
        rows = [(label, start.id) for label in labels(start.metadata)]
        insert_rows(execute, "toolturn_labels", rows)


def write_start(execute: Execute, start: RunStarted) -> Place | None:
    """Store the first entry of a run that has its row, and say where its next part goes."""
    write_labels(execute, start)
    if start.conversation is None:
        _insert(execute, start.id, 0, [encode(start)])
        return None
    writer = PartWriter(execute, Place.first(start.conversation, start.turn))
    link = _link_to_turn_before(execute, start, writer)
    link.added = [writer.message(message) for message in start.messages[link.kept :]]
    setup: list[Reference] = [writer.part(start.instructions), writer.part(start.tools)]
    skeleton = replace(start, messages=(), instructions="", tools=())
    _insert(execute, start.id, 0, [encode(_Skeleton(setup, skeleton, len(start.messages)))])
    execute("UPDATE toolturn_runs SET history = ? WHERE id = ?", (encode(link).decode(), start.id))
    if start.follows is None:
        execute(
            "INSERT INTO toolturn_conversations (id, created) "
            "SELECT conversation, created FROM toolturn_runs WHERE id = ? ON CONFLICT DO NOTHING",
            (start.id,),
        )
    return writer.save()


def _link_to_turn_before(execute: Execute, start: RunStarted, writer: PartWriter) -> Link:
    data = row_at(execute, start.follows, 0) if start.follows else None
    skeleton = _decode_skeleton(data) if data and is_skeleton(data) else None
    if skeleton is None or not isinstance(before := skeleton.entry, RunStarted):
        return Link(0, 0, [])
    kept = min(start.unchanged, start.inherited, skeleton.messages)
    rewritten = []
    if kept < skeleton.messages:
        rewritten = history_of(execute, writer.place.conversation, before.turn)[kept:]
    writer.reuse(before.turn, [*skeleton.references, *rewritten])
    return Link(before.turn, kept, [])


def write(
    execute: Execute, run_id: str, position: int, entries: Sequence[Entry], place: Place | None
) -> tuple[list[bytes], Place | None]:
    """Store later entries. Returns their rows, and where the next part goes."""
    if place is None:
        rows = [encode(entry) for entry in entries]
    else:
        writer = PartWriter(execute, place)
        if any(isinstance(entry, Compacted) for entry in entries):
            writer.reuse(place.turn, history_of(execute, place.conversation, place.turn))
        rows = [encode(_without_parts(entry, writer)) for entry in entries]
        place = writer.save()
    _insert(execute, run_id, position, rows)
    return rows, place


def rewrite(execute: Execute, start: RunStarted, rest: Sequence[Entry]) -> None:
    """Store a whole journal in place of the run's entries. Its turn must have no parts."""
    execute("DELETE FROM toolturn_entries WHERE run = ?", (start.id,))
    write(execute, start.id, 1, rest, write_start(execute, start))
    update_row(execute, start, rest)


def update_row(execute: Execute, start: RunStarted, rest: Sequence[Entry]) -> None:
    """Make a run's row agree with its journal."""
    fields = {**start_columns(start), **Tally.of([start, *rest]).columns()}
    changes = ", ".join(f"{name} = ?" for name in fields)
    execute(f"UPDATE toolturn_runs SET {changes} WHERE id = ?", (*fields.values(), start.id))


def _insert(execute: Execute, run_id: str, position: int, rows: Sequence[bytes]) -> None:
    numbered = [(run_id, n, zlib.crc32(data), data) for n, data in enumerate(rows, position)]
    insert_rows(execute, "toolturn_entries", numbered)


def _without_parts(entry: Entry, writer: PartWriter) -> Entry | _Skeleton:
    match entry:
        case ModelReplied(reply=reply):
            skeleton = replace(entry, reply=replace(reply, message=Assistant(())))
            return _Skeleton([writer.part(reply.message)], skeleton)
        case CallFinished(result=result):
            return _Skeleton([writer.part(result)], replace(entry, result=ToolResult("", "", "")))
        case MessageAdded(message=message):
            return _Skeleton([writer.message(message)], replace(entry, message=Note("")))
        case Compacted(messages=messages):
            return _Skeleton([writer.message(m) for m in messages], replace(entry, messages=()))
    return entry


class _Reader:
    """Puts the parts of one conversation back into its entries."""

    def __init__(self, execute: Execute, conversation: str) -> None:
        self.parts = parts = Parts(execute, conversation)
        self._tools = functools.cache(lambda number: _decode_tools(parts.data[number]))

    def entries(self, rows: Sequence[bytes], history: Sequence[Reference]) -> list[Entry]:
        stored = [_decode_skeleton(row) if is_skeleton(row) else _decode_row(row) for row in rows]
        wanted = [r for item in stored if isinstance(item, _Skeleton) for r in item.references]
        self.parts.fetch([*history, *wanted])
        return [self._with_parts(i, history) if isinstance(i, _Skeleton) else i for i in stored]

    def _with_parts(self, skeleton: _Skeleton, history: Sequence[Reference]) -> Entry:
        parts, references = self.parts, skeleton.references
        match entry := skeleton.entry:
            case RunStarted():
                instructions, tools = numbers_in(references)
                return replace(
                    entry,
                    messages=parts.messages(history),
                    instructions=msgspec.json.decode(parts.data[instructions], type=str),
                    tools=self._tools(tools),
                )
            case ModelReplied(reply=reply):
                (message,) = parts.messages(references)
                return replace(entry, reply=replace(reply, message=message))
            case CallFinished():
                return replace(entry, result=_decode_result(parts.data[numbers_in(references)[0]]))
            case MessageAdded():
                return replace(entry, message=parts.messages(references)[0])
        return replace(entry, messages=parts.messages(references))


def row_at(execute: Execute, run_id: str, position: int) -> bytes | None:
    """The encoded entry at a position, if there is one."""
    query = "SELECT data FROM toolturn_entries WHERE run = ? AND position = ?"
    row = execute(query, (run_id, position)).fetchone()
    return row[0] if row else None


@contextlib.contextmanager
def _reading(run_id: str) -> Iterator[None]:
    try:
        yield
    except LookupError:
        raise damaged(run_id, "a message is missing or does not match its checksum") from None
    except (ValueError, TypeError) as error:
        raise damaged(run_id, error) from None


def _checked(rows: Sequence[tuple[int, bytes]], count: int) -> list[bytes]:
    if not rows or len(rows) != count:
        raise ValueError("entries are missing")
    if any(zlib.crc32(data) != checksum for checksum, data in rows):
        raise ValueError("an entry does not match its checksum")
    return [data for _, data in rows]


def read(execute: Execute, run_id: str, start: int = 0) -> list[Entry]:
    """Decode the entries from `start` on. A gap or a bad checksum is an error."""
    length, conversation, turn = run_row(execute, run_id, "length, conversation, turn")
    if start >= length > 0:  # a length of 0 is damage
        return []
    found = execute(
        "SELECT checksum, data FROM toolturn_entries "
        "WHERE run = ? AND position >= ? AND position < ? ORDER BY position",
        (run_id, start, length),
    ).fetchall()
    with _reading(run_id):
        rows = _checked(found, length - start)
        if conversation is None:
            return [_decode_row(row) for row in rows]
        history = []
        if start == 0 and is_skeleton(rows[0]):
            history = history_of(execute, conversation, turn)
            if len(history) != _decode_skeleton(rows[0]).messages:
                raise ValueError("messages are missing from its history")
        return _Reader(execute, conversation).entries(rows, history)


def read_own(execute: Execute, run_ids: Sequence[str]) -> Iterator[list[Entry]]:
    """These runs' journals, each as `own_part` gives it."""
    for batch in batches(run_ids):
        runs = execute(
            "SELECT id, length, conversation, history FROM toolturn_runs "
            f"WHERE id IN {marks(batch)}",
            batch,
        )
        described = {run_id: rest for run_id, *rest in runs}
        found: dict[str, list[tuple[int, bytes]]] = {run_id: [] for run_id in batch}
        for run_id, checksum, data in execute(
            "SELECT run, checksum, data FROM toolturn_entries "
            f"WHERE run IN {marks(batch)} ORDER BY run, position",
            batch,
        ):
            found[run_id].append((checksum, data))
        reader = functools.cache(functools.partial(_Reader, execute))
        for run_id in batch:
            length, conversation, link = described[run_id]
            with _reading(run_id):
                rows = _checked(found.pop(run_id), length)
                entries = _own_entries(reader(conversation), rows, link)
            yield entries


def _own_entries(reader: _Reader, rows: Sequence[bytes], link: str | None) -> list[Entry]:
    if link is None:
        return own_part(reader.entries(rows, ()))
    first, *rest = reader.entries(rows, own_references(rows[0], link))
    return [replace(first, inherited=0, unchanged=0), *rest]


def own_references(row: bytes, link: str | None) -> list[Reference]:
    """A skeleton's messages or result. A first entry's are in `link`, after the inherited ones."""
    if link is None:
        return _decode_references(row).references
    start = _decode_skeleton(row).entry
    if not isinstance(start, RunStarted):
        raise ValueError("it does not begin with run_started")
    history = decode_link(link)
    return history.added[start.inherited - history.kept :]


def run_ids_of(execute: Execute, conversation: str) -> list[str]:
    """A conversation's runs, oldest first."""
    query = "SELECT id FROM toolturn_runs WHERE conversation = ? ORDER BY turn"
    return [run_id for (run_id,) in execute(query, (conversation,))]


def turns(execute: Execute, conversation: str) -> list[list[Entry]]:
    """As `Store.turns`."""
    ids = run_ids_of(execute, conversation)
    return [read(execute, ids[0]), *read_own(execute, ids[1:])] if ids else []
