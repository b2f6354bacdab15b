"""The time that toolturn adds to an MCP call, as a client and as a server, beside the bare SDK.

Every row calls the same one-line tool in a child process, one call at a time. The rows take
turns, so that a change in the machine's load falls on all of them alike.
"""

import argparse
import asyncio
import contextlib
import socket
import statistics
import subprocess
import sys
import time

from mcp import Client, StdioServerParameters

from toolturn import Toolbox, tool
from toolturn.mcp import connect, serve

BATCH = 20


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def run_server(kind, port):
    if kind == "toolturn":
        return serve([tool(add, effect="read")], http=bool(port), port=port)
    from mcp.server import MCPServer

    server = MCPServer("bare", log_level="ERROR")
    server.tool()(add)
    server.run("streamable-http", host="127.0.0.1", port=port) if port else server.run()


async def start(stack, kind, transport):
    """The command or the URL of a server."""
    command = [sys.executable, __file__, "--serve", kind]
    if transport == "stdio":
        return command
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.kill)
    while process.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return f"http://127.0.0.1:{port}/mcp"
        await asyncio.sleep(0.05)
    raise SystemExit(f"The {kind} server did not start.")


async def sdk_caller(stack, target):
    if isinstance(target, list):
        target = StdioServerParameters(command=target[0], args=target[1:])
    # toolturn's client does not check results against their schema, so neither does this one.
    client = await stack.enter_async_context(Client(target, validate_tool_results=False))
    await client.list_tools()

    async def call():
        return (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text

    return call


async def toolturn_caller(stack, target):
    toolbox = await stack.enter_async_context(Toolbox([connect(target, approval=False)]))

    async def call():
        return (await toolbox.acall("add", '{"a": 1, "b": 2}')).result.text

    return call


async def measure(transport, rounds):
    pairs = [("SDK", "SDK"), ("toolturn", "SDK"), ("SDK", "toolturn")]
    callers = {"SDK": sdk_caller, "toolturn": toolturn_caller}
    async with contextlib.AsyncExitStack() as stack:
        calls = {
            (client, server): await callers[client](stack, await start(stack, server, transport))
            for client, server in pairs
        }
        times = {pair: [] for pair in pairs}
        for _ in range(rounds + 1):
            for pair, call in calls.items():
                for _ in range(BATCH):
                    began = time.perf_counter()
                    answer = await call()
                    times[pair].append((time.perf_counter() - began) * 1000)
                    assert answer == "3", answer
    bare = statistics.median(times["SDK", "SDK"][BATCH:])
    for (client, server), samples in times.items():
        median = statistics.median(samples[BATCH:])  # the first batch warms up
        p95 = statistics.quantiles(samples[BATCH:], n=20)[-1]
        figures = f"{median:.2f} | {p95:.2f} | {median - bare:+.2f}"
        print(f"| {transport} | {client} | {server} | {figures} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="100 calls a row, and not 2,000")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, default=0, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return run_server(options.serve, options.port)
    print("| Transport | Client | Server | Median, ms | 95th percentile, ms | Added, ms |")
    print("|---|---|---|--:|--:|--:|")
    for transport in "stdio", "HTTP":
        asyncio.run(measure(transport, 5 if options.quick else 100))


if __name__ == "__main__":
    main()
