"""A store in a dict, as a user would write it: from the protocol, with public names only."""

import dataclasses
import threading
import time

from toolturn import RunBusy, UsageError
from toolturn.store import (
    ConversationSummary,
    Lease,
    check_settled,
    mentions,
    own_part,
    summarise,
    without_run,
)


@dataclasses.dataclass
class Run:
    entries: list
    lease: Lease
    created: float
    updated: float
    released: bool = False

    @property
    def held(self):
        return not (self.released or self.lease.given_up)

    @property
    def start(self):
        return self.entries[0]

    def summary(self):
        return summarise(self.entries, created=self.created, updated=self.updated, held=self.held)


class DictStore:
    """It lives in one process, so its leases need not expire."""

    connections = 4

    def __init__(self):
        self._runs = {}
        self._places = {}  # for each id ever used, its number and its turn
        self._records = {}
        self._lock = threading.Lock()

    def _run(self, run_id):
        if run_id not in self._runs:
            raise UsageError(f"Run {run_id!r} is unknown or deleted.")
        return self._runs[run_id]

    def _free_run(self, run_id):
        if (run := self._run(run_id)).held:
            raise RunBusy(f"Run {run_id!r} is held.")
        return run

    def _turns(self, conversation):
        runs = [run for run in self._runs.values() if run.start.conversation == conversation]
        return sorted(runs, key=lambda run: run.start.turn)

    def _chats(self):
        names = dict.fromkeys(run.start.conversation for run in self._runs.values())
        return [name for name in names if name is not None]

    def _is_outermost_and_latest(self, run):
        chat = run.start.conversation
        is_latest = chat is None or self._turns(chat)[-1] is run
        return is_latest and run.start.parent not in self._runs

    def _erase(self, runs):
        doomed = list(runs)
        for run in doomed:
            self._free_run(run.start.id)
            doomed += [inner for inner in self._runs.values() if inner.start.parent == run.start.id]
        for run in doomed:
            del self._runs[run.start.id]
        return len(runs)

    def create(self, start):
        with self._lock:
            if start.id in self._places:
                return None
            turns = [] if start.conversation is None else self._turns(start.conversation)
            if any(run.start.turn == start.turn for run in turns):
                raise RunBusy("This turn is taken.")
            revisions = {run.start.id: run.start.revision for run in turns}
            if start.follows and revisions.get(start.follows) != start.revision:
                raise RunBusy("A turn has been deleted.")
            lease, now = Lease(start.id, fence=1), time.time()
            self._runs[start.id] = Run([start], lease, now, now)
            self._places[start.id] = {"number": len(self._places), "turn": start.turn}
            return lease

    def acquire(self, run_id):
        with self._lock:
            run = self._free_run(run_id)
            run.lease, run.released = Lease(run_id, run.lease.fence + 1), False
            return run.lease, list(run.entries)

    def append(self, lease, entries, *, release=False):
        with self._lock:
            run = self._runs.get(lease.run_id)
            if run is None or run.lease.fence != lease.fence:
                lease.given_up = True
                raise RunBusy(f"Run {lease.run_id!r} has been taken over.")
            for entry in entries:
                run.entries.append(entry)
                run.updated = time.time()
            run.released = release

    def read(self, run_id, start=0):
        with self._lock:
            return self._run(run_id).entries[start:]

    def summary(self, run_id):
        with self._lock:
            return self._run(run_id).summary()

    def runs(
        self,
        *,
        status=None,
        conversation=None,
        metadata=None,
        parent=None,
        text=None,
        unsettled=False,
        limit=100,
        before=None,
    ):
        def place(run_id):
            return self._places[run_id]["turn" if conversation else "number"]

        def matches(run, summary):
            can_settle = summary.unsettled and summary.model and self._is_outermost_and_latest(run)
            return (
                status in (None, summary.status)
                and conversation in (None, summary.conversation)
                and parent in (None, summary.parent)
                and (metadata or {}).items() <= (summary.metadata or {}).items()
                and (not text or mentions(run.entries, text))
                and (not unsettled or can_settle)
                and (before is None or place(summary.id) < place(before))
            )

        with self._lock:
            found = [run.summary() for run in self._runs.values() if matches(run, run.summary())]
            return sorted(found, key=lambda summary: place(summary.id), reverse=True)[:limit]

    def conversations(self, *, prefix="", limit=100, before=None):
        def described(name):
            turns = [run.summary() for run in self._turns(name)]
            return ConversationSummary(name, turns[0].created, turns[0].prompt, turns[-1])

        with self._lock:
            names = self._chats()
            older = names if before is None else names[: names.index(before)]
            return [described(name) for name in reversed(older) if name.startswith(prefix)][:limit]

    def turns(self, conversation):
        with self._lock:
            journals = [list(run.entries) for run in self._turns(conversation)]
            return journals[:1] + [own_part(entries) for entries in journals[1:]]

    def delete(self, run_id, *, force=False):
        with self._lock:
            run = self._free_run(run_id)
            turns = self._turns(run.start.conversation) if run.start.conversation else [run]
            position = turns.index(run)
            later = [self._free_run(other.start.id) for other in turns[position + 1 :]]
            if not force:
                check_settled(own_part(run.entries), turns[-1].entries)
            self._erase([run])
            earlier = turns[position - 1].entries if position else []
            for entries in without_run(earlier, run.entries, [other.entries for other in later]):
                self._runs[entries[0].id].entries = entries

    def delete_conversation(self, conversation):
        with self._lock:
            count = self._erase(self._turns(conversation))
            self._records.pop(f"toolbox:{conversation}", None)
            return count

    def prune(self, seconds, *, conversations=False):
        with self._lock:
            count = 0
            for run in list(filter(self._is_outermost_and_latest, self._runs.values())):
                summary = run.summary()
                unknown = summary.unsettled and summary.model
                if run.held or unknown or run.updated >= time.time() - seconds:
                    continue
                if summary.conversation is None:
                    if summary.status in ("completed", "abandoned"):
                        count += self._erase([run])
                elif conversations and summary.status not in ("interrupted", "paused"):
                    count += self._erase(self._turns(summary.conversation))
            return count

    def records(self, space):
        with self._lock:
            return dict(self._records.get(space, {}))

    def update_records(self, space, changes):
        with self._lock:
            merged = {**self._records.pop(space, {}), **changes}
            if kept := {key: value for key, value in merged.items() if value is not None}:
                self._records[space] = kept

    def record_spaces(self, prefix):
        with self._lock:
            return sorted(space for space in self._records if space.startswith(prefix))

    def close(self):
        pass
