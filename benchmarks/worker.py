"""Runs one case for one driver: worker.py DRIVER CASE PORT quick|full. Started by run.py."""

import asyncio
import importlib
import os
import resource
import sys
import time

import workload

# Set before any contender is imported: nothing may leave the machine.
OFFLINE = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "NO_PROXY": "*",
    "no_proxy": "*",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OPENAI_API_KEY": "unused",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def report(metric, value):
    print(f"@ {metric} {value}", flush=True)


def median(values):
    return sorted(values)[(len(values) - 1) // 2]


def peak_rss_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


class Bench:
    def __init__(self, driver, port, quick):
        self.url = f"http://127.0.0.1:{port}/v1"
        os.environ.update(OFFLINE, OPENAI_BASE_URL=self.url)
        self.driver = importlib.import_module(f"drivers.{driver}")
        self.quick = quick
        self.count = 0

    def agent(self, stream=False, blocking=False, **script):
        """Return a coroutine function that holds one conversation and checks its answer."""
        s = workload.DEFAULTS | script
        tools = [workload.make_tool(i, blocking) for i in range(s["tools"])]
        run = self.driver.make(self.url, workload.model_name(**script), tools)

        async def converse():
            self.count += 1
            prompt, pieces = f"job{self.count}", []
            text = await run(prompt, pieces.append if stream else None)
            expected = "".join(workload.answer(prompt, s["deltas"]))
            if text != expected:
                raise AssertionError(f"wrong answer: {text!r:.300}")
            if stream and ("".join(pieces) != expected or len(pieces) < 2):
                raise AssertionError("the answer was not streamed")

        converse.calls = s["rounds"] * s["width"]
        return converse

    async def measure(self, converse, repeats, seconds=2.0):
        """Median (CPU ms, wall ms) of up to `repeats` conversations, or those in `seconds`."""
        cpu, wall = [], []
        deadline = time.monotonic() + seconds / (3 if self.quick else 1)
        while len(cpu) < repeats and (not cpu or time.monotonic() < deadline):
            workload.executed.clear()
            c, w = time.process_time(), time.perf_counter()
            await converse()
            cpu.append((time.process_time() - c) * 1000)
            wall.append((time.perf_counter() - w) * 1000)
            if len(workload.executed) != converse.calls:
                raise AssertionError(
                    f"{len(workload.executed)} tool runs, expected {converse.calls}"
                )
        return median(cpu), median(wall)

    async def warm(self, **kwargs):
        await self.agent(rounds=1, **kwargs)()


async def cold(b):
    await b.agent(rounds=1)()
    report("wall_ms", (time.time() - float(os.environ["BENCH_SPAWNED"])) * 1000)
    report("cpu_ms", time.process_time() * 1000)
    report("rss_mb", peak_rss_mb())


async def turn(b):
    for metric, stream in ("cpu_ms_per_request", False), ("streamed_cpu_ms_per_request", True):
        converse = b.agent(rounds=5, stream=stream)
        await converse()
        report(metric, (await b.measure(converse, 100, 3))[0] / 6)


async def anchor(b):
    """What the loop with a Rust core supports: replies that are not streamed."""
    for tools in 1, 200:
        converse = b.agent(tools=tools, rounds=5)
        await converse()
        report(f"{tools}_tools_cpu_ms_per_request", (await b.measure(converse, 100, 3))[0] / 6)


async def long(b):
    await b.warm()
    for rounds in (25, 50) if b.quick else (100, 200):
        report(
            f"{rounds}_rounds_cpu_ms", (await b.measure(b.agent(rounds=rounds, size=2048), 5))[0]
        )


async def wide(b):
    await b.warm()
    t0 = time.process_time()
    b.agent(tools=1)  # the cost of building a client, to be subtracted
    t1 = time.process_time()
    converse = b.agent(tools=200, rounds=5)
    report("define_cpu_ms_per_tool", max(0, (time.process_time() - t1) - (t1 - t0)) * 1000 / 199)
    await converse()
    report("200_tools_cpu_ms_per_request", (await b.measure(converse, 30))[0] / 6)
    converse = b.agent(rounds=1, width=32)
    await converse()
    report("32_calls_cpu_ms", (await b.measure(converse, 30))[0])


async def stream(b):
    await b.warm(stream=True)
    scale = 4 if b.quick else 1

    async def per_chunk(metric, chunks, repeats=5, **script):
        cpu, _ = await b.measure(b.agent(stream=True, **script), repeats, 1.5)
        report(f"{metric}_cpu_us_per_chunk", cpu * 1000 / chunks)

    await per_chunk("paced", 1000 // scale, 1, deltas=1000 // scale, pace=2)
    for n in 2000 // scale, 8000 // scale:
        await per_chunk(f"text_{n}", n, deltas=n)
    for kb in 64 // scale, 256 // scale:
        await per_chunk(f"args_{kb}k", kb * 1024 // 8, rounds=1, arg=kb * 1024)


async def many(b):
    n = 100 if b.quick else 500
    converse = b.agent(rounds=3, latency=50)
    await converse()
    cpu, start = time.process_time(), time.perf_counter()

    async def one():
        await converse()
        return time.perf_counter() - start

    done = sorted(await asyncio.gather(*(one() for _ in range(n))))
    report("cpu_ms_per_conversation", (time.process_time() - cpu) * 1000 / n)
    report("conversations_per_s", n / done[-1])
    report("p95_ms", done[n * 95 // 100 - 1] * 1000)
    report("rss_mb", peak_rss_mb())


async def overlap(b):
    await b.warm(stream=True)
    converse = b.agent(stream=True, rounds=1, width=4, gen=250, sleep=1000, taper=250)
    report("wall_ms", (await b.measure(converse, 3, 3))[1])


async def sync_tools(b):
    await b.warm(blocking=True)
    for width in 8, 64:
        converse = b.agent(blocking=True, rounds=1, width=width, sleep=200)
        report(f"{width}_calls_wall_ms", (await b.measure(converse, 3, 1))[1])


CASES = {f.__name__: f for f in (cold, turn, anchor, long, wide, stream, many, overlap, sync_tools)}


async def main(driver, case, port, mode):
    await CASES[case](Bench(driver, port, mode == "quick"))
    os._exit(0)  # teardown is not measured, so drivers need no close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
