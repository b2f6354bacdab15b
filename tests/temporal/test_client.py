"""A client and a worker in one process, on a real Temporal server."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time

import pytest
from support import need_module
from support.servers import free_port

need_module("temporalio")
import temporalio.client  # noqa: E402

from toolturn import Agent, Context, Hooks, ProviderError, UsageError, tool  # noqa: E402
from toolturn.events import CallDecided, Finished  # noqa: E402
from toolturn.temporal import Client, RunFailed, TemporalUnavailable, Worker  # noqa: E402
from toolturn.testing import Scripted, calls  # noqa: E402

pytestmark = pytest.mark.slow


class Rig:
    """Makes an agent, a client for it and workers, on a queue of their own."""

    def __init__(self, address, engine, folder):
        self.address, self.engine, self.folder = address, engine, folder
        self.queue, self.workers = folder.name, []

    def client(self, *script, client=(), **options):
        self.agent = Agent(Scripted(*script), store=self.folder / "runs.db", **options)
        return Client(self.agent, self.address, task_queue=self.queue, **dict(client))

    def work(self, agent=None, **options):
        worker = Worker(agent or self.agent, self.engine, task_queue=self.queue, **options)
        self.workers.append((worker, asyncio.create_task(worker.run())))

    def workflow(self, run_id):
        return self.engine.get_workflow_handle(f"{self.queue}/{run_id}")


@pytest.fixture
async def rig(temporal, tmp_path):
    engine = await temporalio.client.Client.connect(temporal.address)
    yield (made := Rig(temporal.address, engine, tmp_path))
    for worker, running in made.workers:
        worker.stop()
        await running


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(approval=True)
    def refund(ctx: Context, order: str) -> str:
        """Refund an order."""
        paid.append((order, ctx.deps))
        return "PRIVATE receipt"

    return refund


class Gate:
    """A tool that waits until it is let through."""

    def __init__(self, effect, name="wait"):
        self.entered, self.open = asyncio.Event(), asyncio.Event()
        self.visits = self.inside = self.most = 0

        async def wait() -> str:
            self.visits, self.inside = self.visits + 1, self.inside + 1
            self.most = max(self.most, self.inside)
            self.entered.set()
            try:
                await self.open.wait()
            finally:
                self.inside -= 1
            return "through"

        self.tool = tool(wait, name=name, description="Waits.", effect=effect)


async def test_a_run_is_started_followed_decided_and_awaited_on_ids_alone(rig, refund, paid):
    @tool(external=True)
    def ask() -> str:
        """Ask the warehouse."""

    script = calls("refund", order="PRIVATE-1"), calls("ask"), "PRIVATE answer"
    client = rig.client(*script, tools=[refund, ask])
    rig.work(deps=lambda start: start.metadata["tenant"])
    # Past what one Temporal payload can hold.
    run_id = await client.start("PRIVATE " * 400_000, metadata={"tenant": "PRIVATE Ltd"})
    (pending,) = (await client.result(run_id)).pending
    with pytest.raises(UsageError, match="invalid"):
        await client.resume(run_id, edit={pending.id: {"nonsense": 1}})
    await client.resume(run_id, edit={pending.id: {"order": "PRIVATE-2"}})
    (pending,) = (await client.result(run_id)).pending
    await client.resume(run_id, results={pending.id: "PRIVATE stock"})

    *entries, finished = [event async for event in client.events(run_id)]
    assert isinstance(finished, Finished)
    assert (finished.result.text, paid) == ("PRIVATE answer", [("PRIVATE-2", "PRIVATE Ltd")])
    assert entries == rig.agent.store.read(run_id)
    assert await rig.workflow(run_id).result() == "completed"
    seen = b""
    async for execution in rig.engine.list_workflows(f"TaskQueue = '{rig.queue}'"):
        handle = rig.engine.get_workflow_handle(execution.id, run_id=execution.run_id)
        seen += b"".join(e.SerializeToString() for e in (await handle.fetch_history()).events)
    assert run_id.encode() in seen
    assert b"PRIVATE" not in seen


async def test_starting_and_approving_twice_runs_a_tool_once(rig, refund, paid):
    client = rig.client(calls("refund", order="A7"), "Done.", tools=[refund])
    assert [await client.start("Refund A7.", run_id="r") for _ in range(2)] == ["r", "r"]
    rig.work()
    pending = (await client.result("r")).pending
    for _ in range(2):
        await client.resume("r", approve=pending)
        assert (await client.result("r")).text == "Done."
        await client.start("Refund A7.", run_id="r")
    assert len(paid) == 1


async def test_a_paused_run_holds_no_worker_and_unsignalled_decisions_are_found(rig, refund, paid):
    script = calls("refund", order="A7"), "Hello.", "Done."
    client = rig.client(*script, tools=[refund], client={"recheck_seconds": 1})
    rig.work(max_runs=1)
    paused = await client.result(await client.start("Refund A7."))
    assert (await client.result(await client.start("Hi."))).text == "Hello."
    journal = await rig.agent.config.journals.acquire(paused.id)
    journal.record(CallDecided(time.time(), paused.pending[0].id, "approve"))
    await journal.release()
    assert (await rig.workflow(paused.id).result(), len(paid)) == ("completed", 1)


async def decide(rig, *arguments, **variables):
    """Runs a command that is told nothing about Temporal but `variables`."""
    plain = {name: value for name, value in os.environ.items() if "TEMPORAL" not in name}
    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-m", "toolturn", *arguments, "--store", rig.folder / "runs.db"],
        env=plain | {"TEMPORAL_CONFIG_FILE": str(rig.folder / "none.toml")} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


async def test_the_command_line_wakes_a_run_with_its_last_decision(rig, refund, paid):
    both = [calls("refund", order="A7"), calls("refund", order="B8")]
    client = rig.client(both, "Done.", tools=[refund])
    rig.work(deps=lambda start: start.metadata)
    await client.start("Refund both.", run_id="r", metadata={"tenant": "T"})
    first, second = (await client.result("r")).pending
    assert f"Still waiting: {second.id}" in (await decide(rig, "approve", "r", first.id)).stdout
    await decide(rig, "deny", "r")
    assert (await client.result("r")).text == "Done."
    assert paid == [("A7", {"tenant": "T"})]


async def test_a_decision_is_kept_and_can_be_repeated_when_temporal_is_away(rig, refund, paid):
    client = rig.client(calls("refund", order="A7"), "Done.", tools=[refund])
    rig.work()
    (pending,) = (await client.result(await client.start("Refund A7.", run_id="r"))).pending
    away = await decide(rig, "approve", "r", TEMPORAL_ADDRESS=f"127.0.0.1:{free_port()}")
    assert ("is recorded" in away.stderr, rig.agent.get("r").pending, paid) == (True, [], [])
    following = asyncio.create_task(client.result("r"))
    await decide(rig, "approve", "r", pending.id)
    assert ((await following).text, len(paid)) == ("Done.", 1)


async def test_a_failed_run_is_not_retried_until_it_is_resumed(rig):
    client = rig.client(ProviderError("PRIVATE trouble", kind="auth"), "Done.")
    rig.work()
    run_id = await client.start("Hi.")
    assert await rig.workflow(run_id).result() == "failed"
    with pytest.raises(RunFailed, match="PRIVATE trouble") as caught:
        await client.result(run_id)
    assert caught.value.result.status == "failed"
    await client.resume(run_id)
    assert (await client.result(run_id)).text == "Done."


@pytest.mark.parametrize("by", ["client", "temporal"])
async def test_a_running_run_is_cancelled_and_can_be_resumed(rig, by):
    gate = Gate("read")
    client = rig.client(calls("wait"), "Done.", tools=[gate.tool], client={"heartbeat_seconds": 2})
    rig.work()
    run_id = await client.start("Go.")
    await gate.entered.wait()
    await (client.cancel(run_id) if by == "client" else rig.workflow(run_id).cancel())
    with pytest.raises(RunFailed, match="cancelled"):
        await client.result(run_id)
    with contextlib.suppress(temporalio.client.WorkflowFailureError):
        assert await rig.workflow(run_id).result() == "cancelled"
    assert gate.inside == 0
    gate.open.set()
    await client.resume(run_id)
    assert (await client.result(run_id)).text == "Done."


async def test_a_cancel_waits_for_a_write_and_keeps_its_result(rig):
    gate, endless = Gate("write"), Gate("read", "idle")
    tools = [gate.tool, endless.tool]
    client = rig.client(calls("wait"), calls("idle"), tools=tools, client={"heartbeat_seconds": 4})
    rig.work()
    run_id = await client.start("Go.")
    await gate.entered.wait()
    await client.cancel(run_id)
    await asyncio.sleep(2)  # two heartbeats, in which the cancel arrives
    assert gate.inside == 1
    gate.open.set()
    with pytest.raises(RunFailed, match="cancelled") as caught:
        await client.result(run_id)
    assert caught.value.result.calls[0].result.text == "through"


async def test_heartbeats_are_a_quarter_of_their_timeout_apart(rig):
    gate = Gate("read")
    client = rig.client(calls("wait"), "Done.", tools=[gate.tool], client={"heartbeat_seconds": 10})
    rig.work()
    run_id = await client.start("Go.")
    await gate.entered.wait()
    while True:
        (activity,) = (await rig.workflow(run_id).describe()).raw_description.pending_activities
        if activity.last_heartbeat_time.seconds:
            break
        await asyncio.sleep(0.1)
    first = activity.last_heartbeat_time.ToDatetime() - activity.last_started_time.ToDatetime()
    assert first.total_seconds() > 2.4
    gate.open.set()
    assert (await client.result(run_id)).text == "Done."


async def test_a_queued_run_that_is_cancelled_never_asks_the_model(rig):
    client = rig.client("Never.")
    await client.cancel(run_id := await client.start("Go."))
    rig.work()
    assert await rig.workflow(run_id).result() == "cancelled"
    assert rig.agent.config.models[0].requests == []


async def test_a_worker_keeps_to_its_limits(rig):
    gate, asked = Gate("read"), []

    def reply(request):
        asked.append(time.monotonic())
        return calls("wait") if len(request.messages) == 1 else "Done."

    client = rig.client(*[reply] * 8, tools=[gate.tool], hooks=Hooks())
    ids = [await client.start("Go.") for _ in range(4)]
    began = time.monotonic()
    rig.work(max_runs=2, requests_per_second=10)
    while gate.inside < 2:
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.4)
    gate.open.set()
    assert {(await client.result(run_id)).text for run_id in ids} == {"Done."}
    assert gate.most == 2
    # Lower bounds, which a slow machine cannot break.
    assert all(when - began >= turn / 10 for turn, when in enumerate(asked))
    assert len(rig.agent.config.hooks) == 1


async def test_a_run_that_is_not_in_the_workers_store_fails_its_workflow(rig, tmp_path):
    run_id = await rig.client().start("Go.")
    rig.work(Agent(Scripted(), store=tmp_path / "other.db"))
    with pytest.raises(temporalio.client.WorkflowFailureError):
        await rig.workflow(run_id).result()


async def test_what_is_missing_is_named(tmp_path):
    agent = Agent(Scripted(), store=tmp_path / "runs.db")
    nowhere = f"127.0.0.1:{free_port()}"
    with pytest.raises(UsageError, match="has none"):
        Client(Agent(Scripted()), nowhere)
    with pytest.raises(UsageError, match="task queue"):
        Worker(agent, nowhere, task_queue="")
    with pytest.raises(UsageError, match="lower max_runs"):
        Worker(agent, nowhere, requests_per_second=0.1, max_runs=50)
    with pytest.raises(TemporalUnavailable):
        await Client(agent, nowhere).start("Hi.")
    assert agent.store.runs() == []
    with pytest.raises(TemporalUnavailable):
        await Worker(agent, nowhere).run()
