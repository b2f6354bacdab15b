"""A run's tokens and cost, with those of its inner runs."""

import asyncio
import contextlib
import time
import weakref
from contextvars import ContextVar

from toolturn.core.events import InnerUsage
from toolturn.core.messages import Reply
from toolturn.errors import LimitExceeded
from toolturn.providers.prices import cost
from toolturn.runtime.config import RunConfig
from toolturn.runtime.journal import Journal

_paying_call: ContextVar[tuple["weakref.ref[Budget]", str] | None] = ContextVar(
    "toolturn_paying_call", default=None
)
"""The call whose tool is running. Weak, since a task that the tool starts may outlive the run."""


class Budget:
    """A run that a tool starts is also charged to the budget of that tool's run."""

    def __init__(self, journal: Journal, config: RunConfig) -> None:
        self._journal, self._state = journal, journal.state
        self._max_tokens, self._max_dollars = config.limits.tokens, config.cost_budget
        self._loop = asyncio.get_running_loop()
        outer, self._parent = _payer()
        self._outer = outer
        self.limited: list[Budget] = outer.limited if outer and outer._loop is self._loop else []
        """Those of this budget and the ones around it, on this loop, that have a limit."""
        if self._max_tokens is not None or self._max_dollars is not None:
            self.limited = [*self.limited, self]
        self._counted = 0
        self._dollars = self._max_reply_dollars = 0.0
        self._max_reply_tokens = 0
        self._in_flight: set[asyncio.Future[None]] = set()
        """The requests of this run and its inner runs."""

    async def begin_request(self) -> asyncio.Future[None]:
        """Raises `LimitExceeded`. Give the future to `end_request` afterwards.

        Inner runs take turns near a limit, so that together they overshoot by about one request.
        """
        while waiting := self._requests_to_wait_for():
            await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        request: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        for budget in self.limited:
            budget._in_flight.add(request)
        return request

    def end_request(self, request: asyncio.Future[None]) -> None:
        for budget in self.limited:
            budget._in_flight.discard(request)
        if not request.get_loop().is_closed():
            request.set_result(None)

    def _requests_to_wait_for(self) -> list[asyncio.Future[None]]:
        near_limit = [budget for budget in self.limited if budget._may_run_out()]
        return [request for budget in near_limit for request in budget._in_flight]

    def _may_run_out(self) -> bool:
        """Whether the requests in flight may use up the rest. Raises if nothing is left."""
        self._count()
        tokens, in_flight = self._state.tokens, len(self._in_flight)
        may_run_out = False
        if (limit := self._max_tokens) is not None:
            if tokens >= limit:
                raise LimitExceeded(f"{tokens} tokens used; the budget is {limit}.")
            may_run_out = tokens + in_flight * self._max_reply_tokens >= limit
        if (dollars := self._max_dollars) is not None:
            if self._dollars >= dollars:
                raise LimitExceeded(f"${self._dollars:.4f} spent; the cost budget is ${dollars:g}.")
            may_run_out |= self._dollars + in_flight * self._max_reply_dollars >= dollars
        return may_run_out

    def _count(self) -> None:
        for model, usage, when in self._state.charges[self._counted :]:
            dollars = (cost(model, usage, when) or 0) if self._max_dollars is not None else 0
            self._dollars += dollars
            self._max_reply_dollars = max(self._max_reply_dollars, dollars)
            self._max_reply_tokens = max(self._max_reply_tokens, usage.total_tokens)
        self._counted = len(self._state.charges)

    def pay_for(self, call_id: str) -> None:
        """Take on the cost of the runs that the current task starts."""
        _paying_call.set((weakref.ref(self), call_id))

    def charge_outer_runs(self, reply: Reply) -> None:
        if (outer := self._outer) is None:
            return
        if outer._loop is self._loop:
            outer._charge(self._parent, reply)
        else:
            with contextlib.suppress(RuntimeError):  # that loop has closed
                outer._loop.call_soon_threadsafe(outer._charge, self._parent, reply)

    def _charge(self, call_id: str, reply: Reply) -> None:
        if self._state.status == "running":
            self._journal.record(InnerUsage(time.time(), call_id, reply.model, reply.usage))
            self.charge_outer_runs(reply)


def _payer() -> tuple[Budget | None, str]:
    if paying := _paying_call.get():
        budget, call_id = paying[0](), paying[1]
        if budget and budget._state.status == "running":
            return budget, call_id
    return None, ""
