"""The leases that this process holds, and the thread that keeps them alive."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable

from toolturn.core.errors import StoreError


@dataclasses.dataclass(eq=False)
class Lease:
    run_id: str
    fence: int
    length: int
    status: str
    given_up: bool = False
    """Its holder will write no more, and could not release it."""
    extended: float = dataclasses.field(default_factory=time.monotonic)


class Leases:
    """Renews on its own thread, so that a blocked event loop does not lose its runs."""

    def __init__(self, seconds: float, extend: Callable[[list[tuple[Lease, float]]], None]) -> None:
        self._seconds, self._extend = seconds, extend
        self._pid = os.getpid()
        self._held: dict[tuple[str, int], Lease] = {}
        self._renewing = threading.Lock()

    def keep(self, lease: Lease) -> Lease:
        if self._pid != os.getpid():  # a forked child holds none of its parent's leases
            self._pid, self._held, self._renewing = os.getpid(), {}, threading.Lock()
        self._held[lease.run_id, lease.fence] = lease
        if self._renewing.acquire(blocking=False):
            threading.Thread(target=self._renew, name="toolturn-leases", daemon=True).start()
        return lease

    def forget(self, lease: Lease) -> None:
        self._held.pop((lease.run_id, lease.fence), None)

    def given_up(self, run_id: str, fence: int) -> bool:
        lease = self._held.get((run_id, fence))
        return bool(lease and lease.given_up)

    def _renew(self) -> None:
        while True:
            time.sleep(self._seconds / 8)
            if self._held:
                with contextlib.suppress(StoreError):  # fencing covers a missed renewal
                    self._renew_those_due()
                continue
            self._renewing.release()
            if not (self._held and self._renewing.acquire(blocking=False)):
                return

    def _renew_those_due(self) -> None:
        recently = time.monotonic() - self._seconds / 4  # every write extends its lease too
        # Sorted, so that two workers lock their rows in the same order.
        plan = [
            (lease, -1 if lease.given_up else self._seconds)
            for _, lease in sorted(self._held.copy().items())
            if lease.given_up or lease.extended < recently
        ]
        if plan:
            self._extend(plan)
        for lease, seconds in plan:
            lease.extended = time.monotonic()
            if seconds < 0:
                self.forget(lease)
