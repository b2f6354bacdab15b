"""Keeping to a rate limit, together with every other request that counts against it.

Until a service refuses a request, nothing waits. A refusal pauses the whole account. After the
pause, requests leave one queue at just under the rate that the service was seen to accept, and
that pace creeps up until the next refusal.
"""

import asyncio
import concurrent.futures
import dataclasses
import math
import random
import threading
import weakref
from collections import Counter, deque
from collections.abc import Hashable
from time import monotonic, sleep

from toolturn._util.fork import after_fork
from toolturn.errors import ProviderError

MAX_PAUSE = 60.0
"""Seconds. A service that asks for more is not waited for."""
MAX_QUEUED = 600.0
"""Seconds that one request may spend on a rate limit, over all its attempts."""
_FORGET_AFTER = 120.0  # seconds without a refusal
_TICK = 0.02  # seconds, the precision with which requests are timed
_MARGIN = 0.96  # of the rate that was accepted
_CUT = 0.75  # of a pace that was refused almost at once
_ENOUGH_TO_JUDGE = 30  # accepted requests
_SEARCH_FROM = 10.0  # requests a second


@dataclasses.dataclass(slots=True)
class _Tick:
    began: float
    accepted: int = 0
    """Requests sent in it, less those that were refused."""


@dataclasses.dataclass(slots=True)
class _Pause:
    """One run of refusals."""

    first_sent: float
    period: float = 1.0
    """The best guess at the seconds over which the service counts."""
    errors: dict[str, str] = dataclasses.field(default_factory=dict)
    """The latest message for each model that was refused."""


@dataclasses.dataclass(frozen=True, slots=True)
class _Pace:
    since: float
    start: float
    period: float
    searching: bool
    """Too little was seen to tell where the limit is."""

    def rate(self, now: float) -> float:
        """Requests a second. It lingers near a known limit, since each refusal costs a pause."""
        age = max(now - self.since, 0)
        if self.searching:
            return self.start * math.pow(4, min(age, 10))
        return self.start * (1 + (age / (30 * self.period)) ** 3)


@dataclasses.dataclass(slots=True)
class Ticket:
    """One request, over all its attempts."""

    model: str
    retries: int
    deadline: float = math.inf
    pauses_before: int = 0
    sent: float = 0.0
    tick: _Tick | None = None


class Pacer:
    """The back-off of one account. It is shared between threads and event loops."""

    def __init__(self) -> None:
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._ticks: deque[_Tick] = deque(maxlen=int(MAX_PAUSE / _TICK))
        self._queue: deque[tuple[Ticket, concurrent.futures.Future[None]]] = deque()
        self._dispatching = False
        self._pause: _Pause | None = None
        self._pace: _Pace | None = None
        self._pauses = 0
        self._next_send = self._last_refusal = self._reopened = -math.inf
        self._accepted: Counter[str] = Counter()
        """For each model, since the last pause."""
        self._stalls: Counter[str] = Counter()
        """For each model, the pauses in a row before which none of its requests was accepted."""

    async def admit(self, ticket: Ticket) -> bool:
        """Wait for the request's turn, and say whether its model's requests are getting through.

        Raises:
            ProviderError: The service refuses everything, or the wait is too long.
        """
        with self._lock:
            now = monotonic()
            if ticket.deadline == math.inf:
                ticket.deadline, ticket.pauses_before = now + MAX_QUEUED, self._pauses
            if not ticket.retries or not self._is_limited(now):
                self._record(ticket, now)
                return False
            turn: concurrent.futures.Future[None] = concurrent.futures.Future()
            self._queue.append((ticket, turn))
            if not self._dispatching:
                # A thread, since any one event loop may stop or block while others wait.
                threading.Thread(target=self._dispatch, name="toolturn-pacer", daemon=True).start()
                self._dispatching = True
        try:
            async with asyncio.timeout(ticket.deadline - now):
                await asyncio.wrap_future(turn)
        except TimeoutError:
            raise _gave_up(f"it waited {MAX_QUEUED:g} s for its turn.") from None
        return not self._stalls[ticket.model]

    def refused(self, ticket: Ticket, error: ProviderError) -> None:
        """Pause the account, for as long as the service asks or else for a growing time."""
        with self._lock:
            now = self._last_refusal = monotonic()
            wait = error.retry_after
            if wait is None:
                wait = 2 ** min(self._stalls[ticket.model], 3)
            # The jitter keeps processes apart. Within one, the pace does.
            self._next_send = max(self._next_send, now + wait * random.uniform(1, 1.05))
            if ticket.tick:
                ticket.tick.accepted -= 1
            if ticket.sent >= self._reopened:  # otherwise it says nothing of the present pace
                self._accepted[ticket.model] -= 1
                if self._pause is None:
                    self._pause = _Pause(ticket.sent)
                    self._pauses += 1
                self._pause.period = max(self._pause.period, error.retry_after or 0)
                self._pause.errors[ticket.model] = str(error)
        _keep(self, now)

    def _is_limited(self, now: float) -> bool:
        if self._queue or now < self._last_refusal + _FORGET_AFTER:
            return True
        self._pause = self._pace = None
        if self._stalls:
            self._stalls.clear()
        return False

    def _record(self, ticket: Ticket, now: float) -> None:
        if not self._ticks or now >= self._ticks[-1].began + _TICK:
            self._ticks.append(_Tick(now))
        ticket.sent, ticket.tick = now, self._ticks[-1]
        ticket.tick.accepted += 1
        self._accepted[ticket.model] += 1

    def _dispatch(self) -> None:
        """Release the queue's requests, each at its time. Ends when the queue is empty."""
        while True:
            with self._lock:
                while self._queue and self._queue[0][1].cancelled():
                    self._queue.popleft()
                if not self._queue:
                    self._dispatching = False
                    return
                now = monotonic()
                wait = self._next_send - now
                if wait <= 0 and self._pause:
                    self._reopen(self._pause, now)
                elif wait <= 0:
                    self._release(now)
            if wait > 0:
                sleep(min(wait, 1))

    def _release(self, now: float) -> None:
        ticket, turn = self._queue.popleft()
        if turn.set_running_or_notify_cancel():
            self._record(ticket, now)
            if self._pace:  # a little lateness is made up for
                self._next_send = max(self._next_send, now - _TICK) + 1 / self._pace.rate(now)
            turn.set_result(None)

    def _reopen(self, pause: _Pause, now: float) -> None:
        """Judge a pause at its end, when the refusals of requests in flight have come too."""
        start = pause.first_sent - pause.period
        accepted = sum(tick.accepted for tick in self._ticks if tick.began >= start)
        self._pace = _next_pace(self._pace, pause, accepted, now)
        for model in pause.errors:
            got_through = accepted > 0 and self._accepted[model] > 0
            self._stalls[model] = 0 if got_through else self._stalls[model] + 1
        self._accepted.clear()
        self._pause, self._reopened, self._next_send = None, now, now
        self._fail_hopeless(pause)

    def _fail_hopeless(self, pause: _Pause) -> None:
        """A pause that did not help counts as an attempt for each request that sat through it."""
        for _ in range(len(self._queue)):
            ticket, turn = waiter = self._queue.popleft()
            stalls = min(self._stalls[ticket.model], self._pauses - ticket.pauses_before)
            if stalls <= ticket.retries or ticket.model not in pause.errors:
                self._queue.append(waiter)
            elif turn.set_running_or_notify_cancel():
                why = f"the requests before it were all refused. {pause.errors[ticket.model]}"
                turn.set_exception(_gave_up(why))


def _next_pace(last: _Pace | None, pause: _Pause, accepted: int, now: float) -> _Pace:
    seen = accepted / pause.period
    if not accepted or (last is None and accepted < _ENOUGH_TO_JUDGE):
        return _Pace(now, max(seen, _SEARCH_FROM), pause.period, searching=True)
    rate = _MARGIN * seen
    if last is not None:
        refused_at_once = pause.first_sent - last.since < 1.5 * pause.period
        rate = min(rate, last.rate(pause.first_sent) * (_CUT if refused_at_once else _MARGIN))
    return _Pace(now, max(rate, _MARGIN / pause.period), pause.period, searching=False)


def _gave_up(why: str) -> ProviderError:
    return ProviderError(f"Rate limited, and not sent: {why}", kind="rate_limit", status=429)


_all: weakref.WeakSet[Pacer] = weakref.WeakSet()
_by_account: weakref.WeakValueDictionary[Hashable, Pacer] = weakref.WeakValueDictionary()
_kept: dict[Pacer, float] = {}
"""Pacers that met a limit, oldest first. They outlive a `Model` that is made for one request."""
_lock = threading.Lock()


def pacer_for(account: Hashable | None) -> Pacer:
    """The account's pacer. With no account, one that is not shared."""
    if account is None:
        return Pacer()
    with _lock:
        return _by_account.get(account) or _by_account.setdefault(account, Pacer())


def _keep(pacer: Pacer, now: float) -> None:
    with _lock:
        _kept.pop(pacer, None)
        _kept[pacer] = now
        while _kept[oldest := next(iter(_kept))] < now - _FORGET_AFTER:
            del _kept[oldest]


def _reset_in_child() -> None:
    """The child has neither the parent's threads nor its waiting requests."""
    global _lock
    _lock = threading.Lock()
    for pacer in _all:
        pacer._reset()


after_fork(_reset_in_child)
