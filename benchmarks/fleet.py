"""Runs a second and the latency added on PostgreSQL and Temporal, and a sizing from them.

Both servers are started on loopback, from the programs on PATH. The model is scripted and answers
at once, so all that is measured is overhead. A run is four requests, two reads and a write.
"""

import argparse
import asyncio
import contextlib
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from toolturn import Agent, tool
from toolturn.temporal import Client
from toolturn.testing import Scripted, calls

RUNS_A_DAY = 1_000_000
PEAK_TO_MEAN = 3
UTILISATION = 0.5
SECONDS_A_RUN = 20  # with a real model and real tools
RUNS_A_WORKER = 100
DAYS_KEPT = 30
PROMPT = "Find order A7 and charge it."


@tool(effect="read")
async def look_up(order: str) -> str:
    """Look an order up."""
    return os.urandom(500).hex()  # 1 kB that does not compress away


@tool(effect="write")
async def charge(order: str) -> str:
    """Charge an order."""
    return "charged"


def reply(request):
    name = {1: "look_up", 3: "look_up", 5: "charge"}.get(len(request.messages))
    return calls(name, order="A7") if name else "Done."


def make_agent(store=None):
    return Agent(Scripted(*[reply] * 100_000), tools=[look_up, charge], store=store)


agent = make_agent()  # for `toolturn worker`, which is given the store


@contextlib.contextmanager
def workers(count, url, address, queue):
    command = [sys.executable, "-c", "from toolturn.cli.main import main; main()", "worker"]
    command += [f"{__file__}:agent", "--store", url, "--address", address, "--task-queue", queue]
    started = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield started
    finally:
        for process in started:
            process.terminate()
        for process in started:
            process.wait()


def cpu_seconds(pid, *, children):
    process = psutil.Process(pid)
    if not children:
        return sum(process.cpu_times()[:2])
    total = sum(process.cpu_times()[:4])  # with the children that have exited
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2])
    return total


async def latencies(run, count):
    """Milliseconds for each of some runs, one at a time."""
    found = []
    for _ in range(count):
        began = time.perf_counter()
        result = await run()
        found.append((time.perf_counter() - began) * 1000)
        assert result.text == "Done."
    return found


async def at_once(run, count, concurrency):
    await asyncio.gather(*(latencies(run, count // concurrency) for _ in range(concurrency)))
    return count // concurrency * concurrency


async def measure(count, postgres, temporal, options):
    url, queue = postgres.new_store(), f"benchmark-{count}"
    own = make_agent(url)
    client = Client(own, temporal.address, task_queue=queue)

    async def run():
        return await client.result(await client.start(PROMPT))

    with workers(count, url, temporal.address, queue) as processes:
        parts = {
            "Workers": [process.pid for process in processes],
            "Client": [os.getpid()],
            "PostgreSQL": [postgres.process.pid],
            "Temporal": [temporal.process.pid],
        }

        def cpu():
            return {
                name: sum(cpu_seconds(pid, children=name == "PostgreSQL") for pid in pids)
                for name, pids in parts.items()
            }

        total = await at_once(run, options.runs // 5, options.concurrency)  # to warm up
        single = await latencies(run, options.singles)
        before, began = cpu(), time.perf_counter()
        runs = await at_once(run, options.runs, options.concurrency)
        rate = runs / (time.perf_counter() - began)
        spent = {name: (now - before[name]) * 1000 / runs for name, now in cpu().items()}
    size = "SELECT pg_total_relation_size('toolturn_runs') "
    size += "+ pg_total_relation_size('toolturn_entries')"
    stored = own.store.transact(lambda execute: execute(size, ()).fetchone()[0], write=False)
    await own.aclose()
    return rate, single, spent, stored / (total + len(single) + runs)


def print_sizing(cpu_ms, bytes_a_run):
    peak = RUNS_A_DAY / 86400 * PEAK_TO_MEAN
    cores = {name: peak * ms / 1000 / UTILISATION for name, ms in cpu_ms.items()}
    in_flight = peak * SECONDS_A_RUN
    count = math.ceil(max(cores["Workers"], in_flight / RUNS_A_WORKER)) + 1
    print(f"\nAn estimate for {RUNS_A_DAY:,} runs a day, at a peak of {peak:.0f} a second:\n")
    print("| Part | Estimate |\n|---|---|")
    for name, needed in cores.items():
        print(f"| {name}, CPU | {needed:.1f} cores |")
    print(f"| Runs in flight, at {SECONDS_A_RUN} s each | {in_flight:.0f} |")
    print(f"| Worker processes, with one spare | {count} |")
    print(
        f"| Journal, for {DAYS_KEPT} days | {bytes_a_run * RUNS_A_DAY * DAYS_KEPT / 1e9:.0f} GB |"
    )


async def main(options):
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from support.servers import Postgres, Temporal

    async def in_process(store):
        async with make_agent(store) as own:
            found = await latencies(lambda: own.arun(PROMPT), options.singles + 5)
        return statistics.median(found[5:])

    with Postgres() as postgres, Temporal() as temporal:
        bare, stored = await in_process(None), await in_process(postgres.new_store())
        rows = {count: await measure(count, postgres, temporal, options) for count in (1, 2)}
    print(f"{os.cpu_count()} cores, shared by the client, the workers and both servers.")
    print(f"A run in one process: {bare:.1f} ms with no store, {stored:.1f} ms on PostgreSQL.\n")
    print("| Workers | Runs a second | Added, median ms | Added, p95 ms ", end="")
    print("".join(f"| {name}, CPU ms " for name in rows[1][2]) + "| Journal, kB |")
    print("|---" * 9 + "|")
    for count, (rate, single, spent, size) in rows.items():
        median, p95 = statistics.median(single), statistics.quantiles(single, n=20)[-1]
        figures = rate, median - bare, p95 - bare, *spent.values(), size / 1000
        print(f"| {count} | " + " | ".join(f"{figure:.1f}" for figure in figures) + " |")
    print_sizing(*rows[2][2:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only enough to see that it works")
    parser.add_argument("--runs", type=int, default=1000, help="for the rate")
    parser.add_argument("--concurrency", type=int, default=50, help="runs in flight, for the rate")
    parser.add_argument("--singles", type=int, default=100, help="runs timed one at a time")
    if parser.parse_args().quick:
        parser.set_defaults(runs=50, concurrency=10, singles=20)
    asyncio.run(main(parser.parse_args()))
