"""An agent that looks an order up, charges it and, once approved, refunds it."""

import asyncio
import os
from pathlib import Path

from toolturn import Agent, Context, tool
from toolturn.core.messages import Assistant
from toolturn.store.postgres import PostgresStore
from toolturn.testing import Scripted, calls

LEASE_SECONDS = 4
STEPS = "look_up", "charge", "refund"


def effects(ledger: Path):
    """(run id, tool, pid) for each write that has had its effect."""
    lines = ledger.read_text().splitlines() if ledger.exists() else []
    return [tuple(line.split()) for line in lines]


def desk(url: str, ledger: Path):
    """A prompt is the seconds that each tool takes."""

    async def write(ctx: Context, seconds: float) -> str:
        await asyncio.sleep(seconds / 2)
        with ledger.open("a") as file:
            file.write(f"{ctx.run_id} {ctx.tool} {os.getpid()}\n")
        await asyncio.sleep(seconds / 2)
        return "paid"

    async def look_up(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "found"

    def reply(request):
        done = sum(isinstance(message, Assistant) for message in request.messages)
        seconds = float(request.messages[0].text)
        return calls(STEPS[done], seconds=seconds) if STEPS[done:] else "Done."

    tools = [
        tool(look_up, description="Looks up.", effect="read"),
        tool(write, name="charge", description="Charges.", effect="write"),
        tool(write, name="refund", description="Refunds.", approval=True),
    ]
    store = PostgresStore(url, lease_seconds=LEASE_SECONDS)
    return Agent(Scripted(*[reply] * 10_000), tools=tools, store=store)
