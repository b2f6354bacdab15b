"""The leases that this process holds, and the thread that keeps them alive."""

import contextlib
import dataclasses
import os
import threading
import time
import weakref
from collections.abc import Callable

from toolturn.errors import StoreError
from toolturn.store.liveness import is_dead, this_worker


@dataclasses.dataclass(eq=False)
class Lease:
    run_id: str
    holder: str
    fence: int
    length: int
    status: str
    given_up: bool = False
    """Its holder will write no more, and could not release it."""
    extended: float = dataclasses.field(default_factory=time.monotonic)


# Of every store object, since two of them may be on the same database.
_in_this_process: "weakref.WeakValueDictionary[str, Lease]" = weakref.WeakValueDictionary()


def new_holder() -> str:
    """A name for one lease, which also says whose process it is in."""
    return f"{os.urandom(6).hex()} {this_worker()}"


def is_held(holder: str | None, unexpired: bool) -> bool:
    if not (holder and unexpired):
        return False
    ours = _in_this_process.get(holder)
    return not ((ours and ours.given_up) or is_dead(holder.partition(" ")[2]))


class Leases:
    """Renews on its own thread, so that a blocked event loop does not lose its runs."""

    def __init__(self, seconds: float, extend: Callable[[list[tuple[Lease, float]]], None]) -> None:
        self._seconds = seconds
        self._extend = extend
        self._hold_nothing()

    def _hold_nothing(self) -> None:
        self._pid = os.getpid()
        self._held: dict[str, Lease] = {}
        self._renewing = threading.Lock()

    def keep(self, lease: Lease) -> Lease:
        if self._pid != os.getpid():  # a forked child holds none of its parent's leases
            self._hold_nothing()
        self._held[lease.holder] = _in_this_process[lease.holder] = lease
        if self._renewing.acquire(blocking=False):
            threading.Thread(target=self._renew, name="toolturn-leases", daemon=True).start()
        return lease

    def forget(self, lease: Lease) -> None:
        self._held.pop(lease.holder, None)

    def _renew(self) -> None:
        while True:
            time.sleep(self._seconds / 8)
            if self._held:
                with contextlib.suppress(StoreError):  # fencing covers a missed renewal
                    self._renew_those_due()
                continue
            self._renewing.release()
            # A lease that was kept just now saw this thread still running, and started none.
            if not (self._held and self._renewing.acquire(blocking=False)):
                return

    def _renew_those_due(self) -> None:
        recently = time.monotonic() - self._seconds / 4  # every write extends its lease too
        # Sorted, so that two workers lock their rows in the same order.
        plan = [
            (lease, -1 if lease.given_up else self._seconds)
            for lease in sorted(self._held.copy().values(), key=lambda lease: lease.run_id)
            if lease.given_up or lease.extended < recently
        ]
        if plan:
            self._extend(plan)
        for lease, seconds in plan:
            lease.extended = time.monotonic()
            if seconds < 0:
                self.forget(lease)
