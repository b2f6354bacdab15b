"""What a client and a worker both need: the agent's store, and the way to Temporal."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec
import temporalio.client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from toolturn import Agent
from toolturn.errors import ToolturnError, UsageError
from toolturn.events import TEMPORAL_ROUTE, RunStarted
from toolturn.runtime.journal import StoredJournals
from toolturn.temporal.workflow import RunWorkflow, workflow_id

Temporal = str | temporalio.client.Client | None
"""`host:port`, a connected client, or None for Temporal's own variables and configuration file."""

TASK_QUEUE = "toolturn"
_WAKE_SECONDS = 15


class Route(msgspec.Struct):
    """Where a run's workflow is. It is kept in the run's metadata."""

    address: str
    namespace: str
    task_queue: str


class TemporalUnavailable(ToolturnError):
    """Temporal cannot be reached, or has refused a request."""


def journals_of(agent: Agent[Any]) -> StoredJournals:
    if not isinstance(agent, Agent):
        raise UsageError(f"Temporal runs an Agent, not {type(agent).__name__}.")
    journals = agent.config.journals
    if not isinstance(journals, StoredJournals):
        raise UsageError(
            "Workers and clients share runs through the agent's store, and this agent has none. "
            "Give it store='postgresql://...'."
        )
    return journals


def checked_queue(name: str) -> str:
    if not (isinstance(name, str) and name.strip() and len(name) <= 200):
        raise UsageError(f"A task queue's name is 1 to 200 characters, not {name!r}.")
    return name


class Connection:
    """Connects on first use."""

    def __init__(
        self, temporal: Temporal, namespace: str | None, fallback: str = "localhost:7233"
    ) -> None:
        self._temporal = temporal
        self._namespace = namespace
        self._fallback = fallback
        self._connecting = asyncio.Lock()

    async def get(self) -> temporalio.client.Client:
        async with self._connecting:
            if not isinstance(self._temporal, temporalio.client.Client):
                with reporting("Temporal cannot be reached"):
                    config = ClientConfig.load_client_connect_config()
                    address = self._temporal or config.get("target_host")
                    config["target_host"] = address or self._fallback
                    config["namespace"] = self._namespace or config.get("namespace") or "default"
                    self._temporal = await temporalio.client.Client.connect(**config)
            return self._temporal


async def wake(start: RunStarted) -> None:
    """Tell a run's workflow of decisions that were recorded with no `Client`."""
    with reporting("Temporal was not told"):
        route = msgspec.convert((start.metadata or {}).get(TEMPORAL_ROUTE), Route)
        try:
            async with asyncio.timeout(_WAKE_SECONDS):
                temporal = await Connection(None, route.namespace, route.address).get()
                # No workflow is started: on the wrong service, one would wait there for ever.
                workflow = temporal.get_workflow_handle(workflow_id(route.task_queue, start.id))
                await workflow.signal(RunWorkflow.wake)
        except TimeoutError:
            raise TemporalUnavailable(f"Temporal did not answer in {_WAKE_SECONDS} s.") from None


@contextlib.contextmanager
def reporting(what: str) -> Iterator[None]:
    try:
        yield
    except (RPCError, RuntimeError, ValueError) as error:  # the SDK's core raises the last two
        raise TemporalUnavailable(f"{what}: {error}") from None
