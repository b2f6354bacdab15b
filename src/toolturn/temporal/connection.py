"""What a client and a worker both need: the agent's store, and Temporal."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import temporalio.client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from toolturn.core.errors import ToolturnError, UsageError
from toolturn.runtime.agent import Agent
from toolturn.store import Store

Temporal = str | temporalio.client.Client | None
"""`host:port`, a connected client, or None for Temporal's own variables and configuration file."""

TASK_QUEUE = "toolturn"


class TemporalUnavailable(ToolturnError):
    """Temporal cannot be reached, or has refused a request."""


def store_of(agent: Agent[Any]) -> Store:
    if not isinstance(agent, Agent):
        raise UsageError(f"Temporal runs an Agent, not {type(agent).__name__}.")
    if agent.store is None:
        raise UsageError(
            "Workers and clients share runs through the agent's store, and this agent has none. "
            "Give it store='postgresql://...'."
        )
    return agent.store


def checked_queue(name: str) -> str:
    if not (isinstance(name, str) and name.strip() and len(name) <= 200):
        raise UsageError(f"A task queue's name is 1 to 200 characters, not {name!r}.")
    return name


class Connection:
    """Connects on first use."""

    def __init__(self, temporal: Temporal, namespace: str | None) -> None:
        self._temporal, self._namespace = temporal, namespace
        self._connecting = asyncio.Lock()

    async def get(self) -> temporalio.client.Client:
        async with self._connecting:
            if not isinstance(self._temporal, temporalio.client.Client):
                with reporting("Temporal cannot be reached"):
                    config = ClientConfig.load_client_connect_config()
                    address = self._temporal or config.get("target_host")
                    config["target_host"] = address or "localhost:7233"
                    config["namespace"] = self._namespace or config.get("namespace") or "default"
                    self._temporal = await temporalio.client.Client.connect(**config)
            return self._temporal


@contextlib.contextmanager
def reporting(what: str) -> Iterator[None]:
    try:
        yield
    except (RPCError, RuntimeError, ValueError) as error:  # the SDK's core raises the last two
        raise TemporalUnavailable(f"{what}: {error}") from None
