"""Worker processes on real PostgreSQL and Temporal servers."""

import asyncio
import collections
import signal

import pytest
from support import need_module
from support.servers import until

need_module("temporalio")
need_module("psycopg")
import temporalio.client  # noqa: E402
from temporal.desk import LEASE_SECONDS, desk, effects  # noqa: E402

from toolturn import RunBusy  # noqa: E402
from toolturn.events import CallStarted  # noqa: E402
from toolturn.temporal import Client  # noqa: E402

RUNS = 300


async def eventually(condition, seconds=120):
    return await asyncio.to_thread(until, condition, seconds)


@pytest.mark.slow
async def test_sigterm_lets_a_write_finish_and_hands_the_run_on(
    postgres, temporal, start_worker, tmp_path
):
    url, ledger = postgres.new_store(), tmp_path / "ledger"
    client = Client(desk(url, ledger), temporal.address, task_queue="drain")
    first = start_worker(url, "drain", "--drain-seconds", "0")
    run_id = await client.start("1")
    async for event in client.events(run_id):
        if isinstance(event, CallStarted) and event.name == "charge":
            break
    first.terminate()
    assert await asyncio.to_thread(first.wait) == 0
    second = start_worker(url, "drain")
    paused = await client.result(run_id)
    assert [pending.reason for pending in paused.pending] == ["approval"]
    await client.resume(run_id, edit={paused.pending[0].id: {"seconds": 0}})
    assert (await client.result(run_id)).text == "Done."
    done = [(run_id, "charge", str(first.pid)), (run_id, "refund", str(second.pid))]
    assert effects(ledger) == done


@pytest.mark.fleet
@pytest.mark.timeout(900)
async def test_no_run_is_lost_and_no_write_repeated_while_the_fleet_fails(
    postgres, temporal, start_worker, tmp_path
):
    url, ledger = postgres.new_store(), tmp_path / "ledger"
    agent = desk(url, ledger)
    client = Client(agent, temporal.address, task_queue="fleet", heartbeat_seconds=LEASE_SECONDS)

    def new_worker():
        return asyncio.to_thread(start_worker, url, "fleet", "--max-runs", "10")

    workers = [await new_worker() for _ in range(3)]

    async def see_through(run_id):
        await client.start("1", run_id=run_id)
        while (result := await client.result(run_id)).pending:
            if result.pending[0].reason == "outcome_unknown":
                break
            try:
                await client.resume(run_id, approve=result.pending)
            except RunBusy:
                await asyncio.sleep(0.5)
        return result

    async def catch_writing(worker, after):
        """Return just after one of its writes, which has yet to be recorded as finished."""
        await eventually(lambda: len(effects(ledger)) >= after)
        seen = len(effects(ledger))
        return await eventually(
            lambda: [run for run, _, pid in effects(ledger)[seen:] if pid == str(worker.pid)]
        )

    async def kill(index, after):
        await catch_writing(workers[index], after)
        workers[index].kill()
        workers[index] = await new_worker()

    async def misfortunes():
        await kill(0, after=20)
        await kill(1, after=70)

        held = await catch_writing(workers[2], after=120)
        workers[2].send_signal(signal.SIGSTOP)
        await asyncio.sleep(2 * LEASE_SECONDS)
        await eventually(lambda: agent.store.summary(held[-1]).status != "interrupted")
        workers[2].send_signal(signal.SIGCONT)

        await catch_writing(workers[2], after=220)  # so the thawed worker is at work again
        postgres.stop()
        await asyncio.sleep(2)
        await asyncio.to_thread(postgres.start)

        await kill(2, after=320)
        await kill(0, after=400)

    async with asyncio.TaskGroup() as group:
        group.create_task(misfortunes())
        runs = [group.create_task(see_through(f"run{number}")) for number in range(RUNS)]
    results = [run.result() for run in runs]

    times = collections.Counter((run_id, name) for run_id, name, _ in effects(ledger))
    assert max(times.values()) == 1
    completed = [result for result in results if result.status == "completed"]
    unknown = [result for result in results if result.status == "paused"]
    print(f"{len(completed)} completed, {len(unknown)} unknown, {times.total()} writes")
    assert len(completed) + len(unknown) == RUNS
    for result in completed:
        assert (result.text, [call.error for call in result.calls]) == ("Done.", [None] * 3)
        assert times[result.id, "charge"] == times[result.id, "refund"] == 1
    assert all([p.reason for p in result.pending] == ["outcome_unknown"] for result in unknown)
    assert 0 < len(unknown) <= 5 * 10  # at most the runs of the five workers that were stopped
    stored = {run.id: run.status for run in agent.store.runs(limit=RUNS + 1)}
    assert stored == {result.id: result.status for result in results}

    async def settle(result):
        """As a person would, with the ledger in hand."""
        (pending,) = result.pending
        if times[result.id, pending.name]:
            await client.resume(result.id, results={pending.id: "paid"})
        else:
            await client.resume(result.id, rerun=[pending])
        assert (await see_through(result.id)).status == "completed"

    await asyncio.gather(*map(settle, unknown))
    writes = sorted((run_id, name) for run_id, name, _ in effects(ledger))
    assert writes == sorted((r.id, name) for r in results for name in ("charge", "refund"))
    engine = await temporalio.client.Client.connect(temporal.address)
    for result in results:
        assert await engine.get_workflow_handle(f"fleet/{result.id}").result() == "completed"
    assert [worker.poll() for worker in workers] == [None] * 3
