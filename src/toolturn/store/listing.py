"""Pages of runs and of conversations, in SQL. `now` is the SQL for the database's clock."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from toolturn.errors import UsageError
from toolturn.store import journals
from toolturn.store.base import STATUSES, Charge, ConversationSummary, RunSummary
from toolturn.store.leases import is_held
from toolturn.store.sieve import may_mention
from toolturn.store.summaries import mentions, status_and_unsettled
from toolturn.store.tables import STOPPED, UNSETTLED, Execute, batches, check_id, marks, run_row

TOP_LEVEL = (
    "(parent IS NULL OR NOT EXISTS (SELECT 1 FROM toolturn_runs AS caller "
    "WHERE caller.id = runs.parent AND caller.status <> 'deleted'))"
)
LATEST_TURN = (
    "NOT EXISTS (SELECT 1 FROM toolturn_runs AS later "
    "WHERE later.conversation = runs.conversation AND later.turn > runs.turn)"
)
"""Conditions on `toolturn_runs AS runs`."""

_BATCH = 200
_LAST_CHARACTER = "\U0010ffff"  # it is not printable, so no id has it
_NO_LIMIT = 2**62
_decode_charges = msgspec.json.Decoder(tuple[Charge, ...]).decode


def _columns(now: str) -> str:
    return (
        "id, conversation, created, updated, status, model, prompt, length, turn, revision, "
        f"parent, metadata, failed_calls, unsettled, writing, charges, holder, expires > {now}"
    )


def _summarised(row: Any) -> RunSummary:
    *fields, metadata, failed_calls, unsettled, writing, charges, holder, unexpired = row
    stored = RunSummary(*fields)
    held = stored.status == "running" and is_held(holder, unexpired)
    status, unsettled = status_and_unsettled(stored.status, unsettled, writing, held=held)
    return msgspec.structs.replace(
        stored,
        status=status,
        metadata=metadata and msgspec.json.decode(metadata),
        failed_calls=failed_calls,
        unsettled=unsettled,
        charges=_decode_charges(charges),
    )


def summary(execute: Execute, now: str, run_id: str) -> RunSummary:
    return _summarised(run_row(execute, run_id, _columns(now)))


def _summaries(execute: Execute, now: str, run_ids: Sequence[str]) -> dict[str, RunSummary]:
    found: dict[str, RunSummary] = {}
    for ids in batches(run_ids):
        rows = execute(f"SELECT {_columns(now)} FROM toolturn_runs WHERE id IN {marks(ids)}", ids)
        found.update((row[0], _summarised(row)) for row in rows)
    return found


@dataclasses.dataclass
class Search:
    """The filters of `Store.runs`."""

    status: str | None
    conversation: str | None
    metadata: Mapping[str, Any] | None
    parent: str | None
    text: str | None
    unsettled: bool

    def __post_init__(self) -> None:
        if self.status not in (None, *STATUSES):
            known = ", ".join(STATUSES)
            raise UsageError(f"There is no status {self.status!r}. Use one of: {known}.")
        for kind, value in ("conversation", self.conversation), ("run", self.parent):
            if value is not None:
                check_id(kind, value)
        if not isinstance(self.text, str | None):
            raise UsageError(f"text is a string to look for, not {type(self.text).__name__}.")
        if not isinstance(self.metadata, Mapping | None):
            raise UsageError("metadata is a dict of the keys and values to look for.")

    def batch(
        self, now: str, before: str | None, wanted: int, execute: Execute
    ) -> tuple[list[RunSummary], str | None]:
        """The matches among the next few runs, and the id to continue from if there may be more."""
        order = "turn" if self.conversation else "number"
        conditions = self._conditions()
        if before is not None:
            conditions.append((f"{order} < ?", _position(execute, "run", order, before)))
        filtered_here = self.text or self.unsettled or self.status in ("running", "interrupted")
        size = _BATCH if filtered_here else int(min(wanted, _BATCH))
        source = (
            f"FROM toolturn_runs AS runs WHERE {' AND '.join(sql for sql, _ in conditions)} "
            f"ORDER BY {order} DESC LIMIT ?"
        )
        values = *(value for _, value in conditions if value is not None), size
        if self.text:
            ids, likely = may_mention(execute, source, values, self.text)
            read = zip(likely, journals.read_own(execute, likely), strict=True)
            found = [run_id for run_id, entries in read if mentions(entries, self.text)]
            summaries = _summaries(execute, now, found)
            runs = [summaries[run_id] for run_id in found]
        else:
            rows = execute(f"SELECT {_columns(now)} {source}", values).fetchall()
            ids, runs = [row[0] for row in rows], list(map(_summarised, rows))
        last_id = ids[-1] if ids and len(ids) == size else None
        return list(filter(self._matches, runs)), last_id

    def _conditions(self) -> list[tuple[str, Any]]:
        """Each with its one parameter, or None."""
        conditions: list[tuple[str, Any]] = [("status <> 'deleted'", None)]
        stored = "running" if self.status == "interrupted" else self.status
        if stored in ("running", "completed"):
            conditions.append(("status = ?", stored))
        elif stored:
            conditions.append((f"{STOPPED} AND status = ?", stored))
        if self.conversation:
            conditions.append(("conversation = ?", self.conversation))
        if self.parent:
            conditions.append(("parent = ?", self.parent))
        if self.unsettled:
            can_settle = f"model <> '' AND {TOP_LEVEL} AND {LATEST_TURN}"
            conditions.append((f"{UNSETTLED} AND {can_settle}", None))
        try:
            labels = journals.labels(self.metadata) if self.metadata else []
        except TypeError as error:
            raise UsageError(f"metadata is JSON data: {error}.") from None
        labelled = "id IN (SELECT run FROM toolturn_labels WHERE label = ?)"
        return conditions + [(labelled, label) for label in labels]

    def _matches(self, run: RunSummary) -> bool:
        """What the database cannot tell, since it depends on whether the holder is alive."""
        if self.unsettled and not run.unsettled:
            return False
        return self.status in (None, run.status)


def _position(execute: Execute, kind: str, column: str, before: str) -> int:
    check_id(kind, before)
    row = execute(f"SELECT {column} FROM toolturn_{kind}s WHERE id = ?", (before,)).fetchone()
    if row is None:
        raise UsageError(f"before names the {kind} {before!r}, which is not in the store.")
    return int(row[0])


def conversations(
    execute: Execute, now: str, prefix: str, limit: int, before: str | None
) -> list[ConversationSummary]:
    conditions = ["1 = 1"]
    values: list[Any] = []
    if prefix != "":
        check_id("conversation", prefix)
        conditions.append("id >= ? AND id < ?")
        values += prefix, prefix + _LAST_CHARACTER
    if before is not None:
        conditions.append("number < ?")
        values.append(_position(execute, "conversation", "number", before))
    its_runs = "FROM toolturn_runs AS runs WHERE runs.conversation = chats.id ORDER BY turn"
    page = execute(
        f"SELECT id, created, (SELECT prompt {its_runs} LIMIT 1), "
        f"(SELECT runs.id {its_runs} DESC LIMIT 1) FROM (SELECT * FROM toolturn_conversations "
        f"WHERE {' AND '.join(conditions)} ORDER BY number DESC LIMIT ?) AS chats "
        "ORDER BY number DESC",
        (*values, int(min(limit, _NO_LIMIT))),
    ).fetchall()
    latest = _summaries(execute, now, [run_id for *_, run_id in page])
    return [
        ConversationSummary(name, began, prompt, latest[run]) for name, began, prompt, run in page
    ]
