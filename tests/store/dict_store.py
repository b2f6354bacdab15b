"""A store in a dict, as a user would write it: from the protocol, with public names only."""

import dataclasses
import threading
import time

from toolturn import RunBusy, UsageError
from toolturn.events import RunEnded, RunResumed
from toolturn.messages import User
from toolturn.store import Lease, RunSummary


@dataclasses.dataclass
class Run:
    entries: list
    lease: Lease
    created: float
    updated: float
    status: str = "running"
    released: bool = False

    @property
    def held(self):
        return not (self.released or self.lease.given_up)

    def summary(self):
        start = self.entries[0]
        prompts = [message.text for message in start.messages if isinstance(message, User)]
        return RunSummary(
            id=start.id,
            conversation=start.conversation,
            created=self.created,
            updated=self.updated,
            status="interrupted" if self.status == "running" and not self.held else self.status,
            model=start.model,
            prompt=prompts[-1][:200] if prompts else "",
            length=len(self.entries),
        )


class DictStore:
    """It lives in one process, so its leases need not expire."""

    connections = 4

    def __init__(self):
        self._runs = {}
        self._used_ids = set()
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
        starts = ((run.entries[0], run) for run in self._runs.values())
        return {start.turn: run for start, run in starts if start.conversation == conversation}

    def create(self, start):
        with self._lock:
            if start.id in self._used_ids:
                return None
            if start.conversation is not None and start.turn in self._turns(start.conversation):
                raise RunBusy("This turn is taken.")
            lease, now = Lease(start.id, fence=1), time.time()
            self._runs[start.id] = Run([start], lease, now, now)
            self._used_ids.add(start.id)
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
                if isinstance(entry, RunEnded):
                    run.status = entry.status
                elif isinstance(entry, RunResumed):
                    run.status = "running"
            run.released = release

    def read(self, run_id, start=0):
        with self._lock:
            return self._run(run_id).entries[start:]

    def summary(self, run_id):
        with self._lock:
            return self._run(run_id).summary()

    def runs(self, *, status=None, conversation=None, limit=100):
        with self._lock:
            if conversation is None:
                oldest_first = list(self._runs.values())
            else:
                oldest_first = [run for _, run in sorted(self._turns(conversation).items())]
            summaries = [run.summary() for run in reversed(oldest_first)]
        return [summary for summary in summaries if status in (None, summary.status)][:limit]

    def delete(self, run_id):
        with self._lock:
            self._free_run(run_id)
            del self._runs[run_id]

    def prune(self, seconds):
        with self._lock:
            old = [
                run_id
                for run_id, run in self._runs.items()
                if run.status in ("completed", "abandoned") and run.updated < time.time() - seconds
            ]
            for run_id in old:
                del self._runs[run_id]
            return len(old)

    def close(self):
        pass
