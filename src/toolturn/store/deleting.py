"""Deleting and pruning, in SQL. `now` is the SQL for the database's clock."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from toolturn.core.transcript import own_part, start_of
from toolturn.errors import RunBusy, StoreError, UsageError
from toolturn.store import journals
from toolturn.store.erasing import check_settled, without_run
from toolturn.store.leases import busy, is_held
from toolturn.store.listing import LATEST_TURN, TOP_LEVEL
from toolturn.store.parts import Place
from toolturn.store.tables import UNSETTLED, Execute, batches, check_id, marks, run_row

# In one transaction, so that running agents never wait long for the database.
_RUNS_PER_PRUNE = 200
_CONVERSATIONS_PER_PRUNE = 10


def check_is_run(execute: Execute, run_id: str) -> None:
    check_id("run", run_id)
    try:
        run_row(execute, run_id, "id")
    except UsageError:
        if journals.run_ids_of(execute, run_id):
            raise UsageError(f"{run_id!r} is a conversation. Use delete_conversation.") from None
        raise


def delete_run(execute: Execute, now: str, run_id: str, force: bool) -> None:
    query = "SELECT conversation, turn FROM toolturn_runs WHERE id = ? AND status <> 'deleted'"
    if (row := execute(query, (run_id,)).fetchone()) is None:  # this is a retry
        return
    conversation, turn = row
    if conversation is None:
        ids = [run_id]
        _lock(execute, now, ids)
    else:
        ids = _lock_turns(execute, now, conversation, run_id)
    position = ids.index(run_id)
    later = list(journals.read_own(execute, ids[position + 1 :]))
    if not force:
        with contextlib.suppress(StoreError):  # a damaged run can be deleted too
            check_settled(own_part(journals.read(execute, run_id)), journals.read(execute, ids[-1]))
    deleted = journals.read(execute, run_id) if later else []
    earlier = journals.read(execute, ids[position - 1]) if later and position else []
    _erase(execute, now, [run_id])
    if conversation is None:
        return
    query = "DELETE FROM toolturn_parts WHERE conversation = ? AND number >= ?"
    execute(query, Place.first(conversation, turn))
    for entries in without_run(earlier, deleted, later) if later else ():
        journals.rewrite(execute, start_of(entries), entries[1:])
    if len(ids) == 1:
        execute("DELETE FROM toolturn_conversations WHERE id = ?", (conversation,))


def delete_conversation(execute: Execute, now: str, conversation: str) -> int:
    ids = _lock_turns(execute, now, conversation, None)
    _erase(execute, now, ids)
    execute("DELETE FROM toolturn_parts WHERE conversation = ?", (conversation,))
    execute("DELETE FROM toolturn_conversations WHERE id = ?", (conversation,))
    return len(ids)


def prune(transact: Callable[..., Any], now: str, seconds: float, conversations: bool) -> int:
    old = f"updated < {now} - ? AND {TOP_LEVEL}"
    finished = (
        "conversation IS NULL AND status IN ('completed', 'abandoned') "
        f"AND (model = '' OR NOT {UNSETTLED}) AND {old}"
    )
    idle = (
        "conversation IS NOT NULL AND status NOT IN ('running', 'paused') "
        f"AND NOT {UNSETTLED} AND {LATEST_TURN} AND {old}"
    )

    def erase(ids: Sequence[str], condition: str, execute: Execute) -> int:
        _lock(execute, now, ids)
        query = f"SELECT id, conversation FROM toolturn_runs AS runs WHERE id IN {marks(ids)} AND "
        still_old = execute(query + condition, (*ids, seconds)).fetchall()
        alone = [run_id for run_id, conversation in still_old if conversation is None]
        _erase(execute, now, alone)
        return len(alone) + sum(delete_conversation(execute, now, c) for _, c in still_old if c)

    def attempt(ids: Sequence[str], condition: str) -> int:
        try:
            return int(transact(functools.partial(erase, ids, condition), write=True))
        except RunBusy:  # only the run that is in use is left for the next time
            return sum(attempt([run_id], condition) for run_id in ids) if len(ids) > 1 else 0

    def select(condition: str, after: int, size: int, execute: Execute) -> Any:
        query = f"SELECT number, id FROM toolturn_runs AS runs WHERE number > ? AND {condition} "
        return execute(query + "ORDER BY number LIMIT ?", (after, seconds, size)).fetchall()

    count = 0
    kinds = [(finished, _RUNS_PER_PRUNE)]
    if conversations:
        kinds.append((idle, _CONVERSATIONS_PER_PRUNE))
    for condition, size in kinds:
        after = 0
        while rows := transact(functools.partial(select, condition, after, size), write=False):
            count += attempt([run_id for _, run_id in rows], condition)
            after = rows[-1][0]
    return count


def _lock(execute: Execute, now: str, ids: Sequence[str]) -> None:
    """Keep every other writer off these runs until the commit. Raises `RunBusy` if one is held."""
    for batch in batches(ids):
        among = f"WHERE id IN {marks(batch)}"
        execute(f"UPDATE toolturn_runs SET fencing = fencing + 1 {among}", batch)
        rows = execute(f"SELECT id, holder, expires > {now} FROM toolturn_runs {among}", batch)
        for run_id, holder, unexpired in rows.fetchall():
            if is_held(holder, unexpired):
                raise busy(run_id)


def _lock_turns(execute: Execute, now: str, conversation: str, first: str | None) -> list[str]:
    """Lock a conversation's runs from `first` on, and give the ids of all of its runs."""
    ids = journals.run_ids_of(execute, conversation)
    _lock(execute, now, ids[ids.index(first) :] if first in ids else ids)
    if journals.run_ids_of(execute, conversation) != ids or (first and first not in ids):
        raise RunBusy(f"Conversation {conversation!r} has just changed. Try again.")
    return ids


def _erase(execute: Execute, now: str, ids: Sequence[str]) -> None:
    """Erase locked runs, and their inner runs. Each keeps a row, with its id and no text."""
    for batch in batches(ids):
        among = marks(batch)
        query = f"SELECT id, metadata FROM toolturn_runs WHERE id IN {among} AND metadata <> ''"
        for run_id, metadata in execute(query, batch).fetchall():
            for label in journals.labels(msgspec.json.decode(metadata)):
                execute("DELETE FROM toolturn_labels WHERE label = ? AND run = ?", (label, run_id))
        execute(
            "UPDATE toolturn_runs SET status = 'deleted', prompt = '', conversation = NULL, "
            "length = 0, holder = NULL, parent = NULL, metadata = NULL, failed_calls = 0, "
            f"unsettled = 0, writing = 0, charges = '[]', history = NULL WHERE id IN {among}",
            batch,
        )
        execute(f"DELETE FROM toolturn_entries WHERE run IN {among}", batch)
        rows = execute(f"SELECT id FROM toolturn_runs WHERE parent IN {among}", batch)
        inner = [run_id for (run_id,) in rows]
        _lock(execute, now, inner)
        _erase(execute, now, inner)
