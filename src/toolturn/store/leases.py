"""The leases that this process holds, and the thread that keeps them alive."""

import contextlib
import dataclasses
import os
import threading
import time
import weakref
from collections.abc import Callable

from toolturn.errors import RunBusy, StoreError
from toolturn.store.base import Lease
from toolturn.store.liveness import is_dead, this_worker
from toolturn.store.parts import Place
from toolturn.store.summaries import Tally

_EXPIRE_NOW = -1


@dataclasses.dataclass(eq=False, kw_only=True)
class SQLLease(Lease):
    """A lease, with what its holder last wrote to the run's row."""

    holder: str
    tally: Tally
    place: Place | None
    renewed: float = dataclasses.field(default_factory=time.monotonic)


Extend = Callable[[list[tuple[SQLLease, float]]], None]
"""Makes each lease expire that many seconds from now."""


# Shared by all store objects, since two of them may use the same database.
_in_this_process: "weakref.WeakValueDictionary[str, Lease]" = weakref.WeakValueDictionary()


def new_holder() -> str:
    """A name for one lease, which also says whose process it is in."""
    return f"{os.urandom(6).hex()} {this_worker()}"


def is_held(holder: str | None, unexpired: bool) -> bool:
    """Whether a run's lease is unexpired, not given up, and not that of a dead process."""
    if not (holder and unexpired):
        return False
    ours = _in_this_process.get(holder)
    if ours and ours.given_up:
        return False
    worker = holder.partition(" ")[2]
    return not is_dead(worker)


def busy(run_id: str) -> RunBusy:
    """The error for a run that is held."""
    return RunBusy(f"Run {run_id!r} is held by another worker. Try again once it is done.")


class LeaseRenewer:
    """Renews leases on its own thread, so that a blocked event loop does not lose its runs."""

    def __init__(self, seconds: float, extend: Extend) -> None:
        self._seconds = seconds
        self._extend = extend
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._held: dict[str, SQLLease] = {}
        self._renewing = threading.Lock()

    def add(self, lease: SQLLease) -> SQLLease:
        """Renew this lease until it is removed or given up."""
        if self._pid != os.getpid():  # a forked child holds none of its parent's leases
            self._reset()
        self._held[lease.holder] = _in_this_process[lease.holder] = lease
        if self._renewing.acquire(blocking=False):
            threading.Thread(target=self._renew, name="toolturn-leases", daemon=True).start()
        return lease

    def remove(self, lease: SQLLease) -> None:
        """Stop renewing this lease."""
        self._held.pop(lease.holder, None)

    def _renew(self) -> None:
        while True:
            time.sleep(self._seconds / 8)
            if self._held:
                with contextlib.suppress(StoreError):  # fencing covers a missed renewal
                    self._renew_those_due()
                continue
            self._renewing.release()
            # A lease that was added just now saw this thread still running, and started none.
            if not (self._held and self._renewing.acquire(blocking=False)):
                return

    def _renew_those_due(self) -> None:
        recently = time.monotonic() - self._seconds / 4  # every write extends its lease too
        # Sorted, so that two workers lock their rows in the same order.
        renewals = [
            (lease, _EXPIRE_NOW if lease.given_up else self._seconds)
            for lease in sorted(self._held.copy().values(), key=lambda lease: lease.run_id)
            if lease.given_up or lease.renewed < recently
        ]
        if renewals:
            self._extend(renewals)
        for lease, seconds in renewals:
            lease.renewed = time.monotonic()
            if seconds == _EXPIRE_NOW:
                self.remove(lease)
