"""Times every way into toolturn, at a usual size and at ten times that.

The mock provider is the tests' own, in another process. CPU is this process only.
"""

import argparse
import asyncio
import dataclasses
import gc
import logging
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from targets import figure, markdown

from toolturn import Agent, Model, Tool, Toolbox, tool
from toolturn.testing import Scripted, calls

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}, "n": {"type": "integer"}}}


@tool(effect="read")
async def lookup(key: str, n: int) -> str:
    """Look up a record."""
    return f"RESULT {key} " + "detail " * 30


@tool(effect="write")
def write(key: str, n: int) -> str:
    """Write a record."""
    return f"RESULT {key}"


@dataclasses.dataclass
class Row:
    key: str
    n: int


def serve():
    """A prompt `DIALECT TOOL ROUNDS WORDS` gets that many rounds, then that many words."""
    from support.dialects import Use, answer
    from support.server import Server

    def reply(request):
        server.requests.clear()
        dialect, name, rounds, words = re.search(
            rb"JOB (\S+) (\S+) (\d+) (\d+)", request.raw
        ).groups()
        done = request.raw.count(b"RESULT")
        use = Use(name.decode(), {"key": f"k{done}", "n": done}, f"c{done}")
        response = answer(
            dialect.decode(), *([use] if done < int(rounds) else ["ab "] * int(words))
        )
        response.pieces = [b"".join(response.pieces)]
        return response

    with Server() as server:
        server.fallback = reply
        print(server.url, flush=True)
        sys.stdin.read()


def cpu_ms(work, repeats=7):
    work()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append((time.process_time() - start) * 1000)
    return statistics.median(times)


def wall_ms(*command):
    def once():
        start = time.perf_counter()
        subprocess.run([sys.executable, *command], check=True, capture_output=True)
        return (time.perf_counter() - start) * 1000

    return statistics.median(once() for _ in range(9))


def cases(url, folder, loop):
    """Each is a label, the usual size, and a function from a size to its CPU in ms."""
    from support.dialects import SPECS

    def requests(dialect="openai-chat", made=lookup, blocking=False, words=False, **options):
        model = Model(SPECS[dialect], base_url=url, api_key="unused")
        agent = Agent(model, tools=[made], max_rounds=1000, **options)

        def run(size):
            prompt = f"JOB {dialect} {made.name} {f'0 {size}' if words else f'{size - 1} 4'}"
            result = agent.run(prompt) if blocking else loop.run(agent.arun(prompt))
            assert result.text and [c.error for c in result.calls] == [None] * (
                0 if words else size - 1
            )

        return lambda size: cpu_ms(lambda: run(size))

    def execute(size):
        box = Toolbox([lookup])
        function = {"name": "lookup", "arguments": '{"key": "k", "n": 1}'}
        reply = {
            "role": "assistant",
            "tool_calls": [{"id": f"c{i}", "function": function} for i in range(size)],
        }
        return cpu_ms(lambda: box.execute(reply, "openai-chat"), 50)

    def typed(size):
        rows = [{"key": "k", "n": 1}] * size
        model = Scripted(*[calls("final_answer", value=rows)] * 9, output="alone")
        agent = Agent(model, tools=[lookup], output=list[Row])
        return cpu_ms(lambda: agent.run("go").output[size - 1])

    def resume(size):
        gated = write.replace(name="gated", approval=True)
        script = [calls("lookup", key="k", n=n) for n in range(size)]
        store = Path(folder, f"resume{size}.db")
        model = Scripted(*script, calls("gated", key="k", n=0))
        agent = Agent(model, tools=[lookup, gated], store=store, max_rounds=size + 9)
        paused = agent.run("go").id
        return cpu_ms(lambda: agent.resume(paused).pending[0])

    def large(make):
        def timed(size):
            value = make(size)
            agent = Agent(
                Scripted(*[calls("get"), "done"] * 4), tools=[tool(lambda: value, name="get")]
            )
            return cpu_ms(lambda: agent.run("go").calls[0].result.handle[0], 3)

        return timed

    def chat(size):
        def talk():
            conversation = Agent(Model("compatible:m", base_url=url), tools=[lookup]).conversation()
            for _ in range(size):
                conversation.run("JOB openai-chat lookup 0 40")

        return cpu_ms(talk, 3)

    for dialect in SPECS:
        yield f"{dialect}: requests in a run", 6, requests(dialect)
    for dialect in SPECS:
        yield f"{dialect}: pieces of an answer", 500, requests(dialect, words=True)
    yield "blocking API: requests", 6, requests(blocking=True)
    raw = Tool.from_schema("raw", "Look up a record.", SCHEMA, lookup.function, effect="read")
    yield "raw-schema tool: requests", 6, requests(made=raw)
    yield (
        "SQLite, blocking writes: requests",
        6,
        requests(made=write, store=Path(folder, "runs.db")),
    )
    yield "conversation: prompts", 20, chat
    yield "Toolbox.execute: calls", 4, execute
    yield "typed answer: objects", 100, typed
    yield "resume from SQLite: rounds", 200, resume
    yield "text result: MB", 5, large(lambda mb: "line of a log\n" * (mb * 2**20 // 14))
    yield (
        "JSON result: MB",
        5,
        large(lambda mb: [{"id": 1234, "text": "x" * 80}] * (mb * 2**20 // 102)),
    )


def memory_mb(url, loop, runs):
    agent = Agent(Model("compatible:m", base_url=url), tools=[lookup])

    async def repeat(times):
        for _ in range(times):
            await agent.arun("JOB openai-chat lookup 1 4")
        gc.collect()
        return psutil.Process().memory_info().rss / 2**20

    return loop.run(repeat(runs // 10)), loop.run(repeat(runs - runs // 10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2,000 runs for memory, not 20,000")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve()
    logging.disable()  # the mock counts 100 tokens for any prompt, which draws a warning
    command = [sys.executable, __file__, "--serve"]
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as server,
        tempfile.TemporaryDirectory() as folder,
        asyncio.Runner() as loop,
    ):
        url, runs = server.stdout.readline().strip(), 2000 if arguments.quick else 20_000
        before, after = memory_mb(url, loop, runs)
        rows = [["Case", "Size", "CPU ms", "At ten times the size", "Growth"]]
        for label, size, timed in cases(url, folder, loop):
            small, big = timed(size), timed(10 * size)
            rows.append([label, str(size), figure(small), figure(big), f"{big / small:.1f}x"])
    print(markdown(rows))
    print(f"\nMemory: {before:.1f} MB after {runs // 10:,} runs, {after:.1f} MB after {runs:,}.")
    bare = wall_ms("-c", "pass")
    print(f"Beyond Python's own start ({bare:.0f} ms):")
    for label, command in [
        ("import toolturn", ["-c", "import toolturn"]),
        ("from toolturn import Agent, tool", ["-c", "from toolturn import Agent, tool"]),
        ("toolturn --help", ["-m", "toolturn", "--help"]),
        ("toolturn run --help", ["-m", "toolturn", "run", "--help"]),
    ]:
        print(f"  {label}: {wall_ms(*command) - bare:.0f} ms")


if __name__ == "__main__":
    main()
