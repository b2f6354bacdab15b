"""A process that advances whichever of an agent's runs Temporal gives it."""

import asyncio
import time
from datetime import timedelta
from typing import Any

import temporalio.worker
from msgspec.structs import replace

from toolturn import Agent, Hooks
from toolturn._util.options import check_number
from toolturn.errors import UsageError
from toolturn.runtime.config import RunConfig
from toolturn.temporal.activities import (
    BEATS_PER_TIMEOUT,
    MIN_HEARTBEAT_SECONDS,
    Activities,
    DepsFactory,
)
from toolturn.temporal.connection import (
    TASK_QUEUE,
    Connection,
    Temporal,
    checked_queue,
    journals_of,
    reporting,
)
from toolturn.temporal.workflow import RunWorkflow

_MAX_RUNS = 100
_MIN_BEAT_INTERVAL = timedelta(seconds=MIN_HEARTBEAT_SECONDS / BEATS_PER_TIMEOUT)


class Worker:
    """Advances the runs that Temporal gives it.

    Args:
        agent: It needs a store that the clients and the other workers share.
        temporal: `host:port` or a connected client. By default, Temporal's own configuration.
        task_queue: One for each agent.
        deps: Given a run's `RunStarted`, returns its `deps`. It may be async, and must not block.
        max_runs: The most that this worker advances at once: 100, or fewer at a low request rate.
        requests_per_second: The most model requests that this worker begins.
        drain_seconds: How long `stop` lets runs continue before it hands them to other workers.
    """

    def __init__(
        self,
        agent: Agent[Any],
        temporal: Temporal = None,
        *,
        namespace: str | None = None,
        task_queue: str = TASK_QUEUE,
        deps: DepsFactory | None = None,
        max_runs: int | None = None,
        requests_per_second: float | None = None,
        drain_seconds: float = 20,
    ) -> None:
        self._journals = journals_of(agent)
        config = agent.config
        check_number("drain_seconds", drain_seconds, 0)
        if max_runs is not None:
            check_number("max_runs", max_runs, 1)
        if not (deps is None or callable(deps)):
            raise UsageError("A worker's deps is a function from a run's RunStarted to its deps.")
        if requests_per_second is not None:
            check_number("requests_per_second", requests_per_second, 0.001)
            max_runs = _runs_at(requests_per_second, max_runs, config.tool_timeout)
            config = _paced(config, requests_per_second)
        self.task_queue = checked_queue(task_queue)
        self.max_runs = int(max_runs or _MAX_RUNS)
        self._activities = Activities(config, deps)
        self._drain_seconds = drain_seconds
        self._connection = Connection(temporal, namespace)
        self.ready = asyncio.Event()
        """Set once the store and Temporal have answered."""
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        """Work until `stop` is called and the last run has been finished or handed over."""
        await self._journals.run(lambda store: store.runs(limit=0))
        client = await self._connection.get()
        with reporting("The worker cannot continue"):
            async with temporalio.worker.Worker(
                client,
                task_queue=self.task_queue,
                workflows=[RunWorkflow],
                activities=[self._activities.advance, self._activities.cancel],
                max_concurrent_activities=self.max_runs,
                graceful_shutdown_timeout=timedelta(seconds=self._drain_seconds),
                max_heartbeat_throttle_interval=_MIN_BEAT_INTERVAL,  # the activities set the pace
                # How long a signal waits for the worker that last had the run, which may be dead.
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            ):
                self.ready.set()
                await self._stopping.wait()

    def stop(self) -> None:
        """Take no more runs. A write that has started is always left to finish."""
        self._stopping.set()


def _runs_at(rate: float, wanted: int | None, hook_timeout: float | None) -> int | None:
    """Every run may be waiting for its turn, and a hook that waits too long fails its run."""
    if hook_timeout is None:
        return wanted
    most = int(rate * hook_timeout / 2)
    if most < (wanted or 1):
        raise UsageError(
            f"At {rate:g} requests a second, runs could wait for their turn longer than the "
            f"agent's tool_timeout of {hook_timeout:g} s allows. Raise either, or lower max_runs."
        )
    return wanted or min(most, _MAX_RUNS)


def _paced(config: RunConfig, rate: float) -> RunConfig:
    queue = asyncio.Lock()
    next_turn = 0.0

    async def take_turn(request: object) -> None:
        nonlocal next_turn
        async with queue:
            await asyncio.sleep(next_turn - time.monotonic())
            next_turn = time.monotonic() + 1 / rate

    hooks = [*config.hooks, Hooks(before_request=take_turn)]
    return replace(config, hooks=hooks)
