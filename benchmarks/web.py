"""Server CPU for 200 streaming chat clients: `web.app` beside pydantic-ai's Vercel adapter.

python benchmarks/web.py --peer-python .venv-bench/bin/python

Each server is one uvicorn process in front of the loopback mock. Every chat is a new conversation
with two rounds of calls and a streamed answer, which is checked. toolturn also journals each run
to SQLite; the peer stores nothing.
"""

import argparse
import asyncio
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time

import workload

TOOLS = 10


def toolturn_app(base_url, model, tools, folder):
    from toolturn import Agent, Model, tool, web

    async def user(request):
        return request.headers["x-user"]

    agent = Agent(
        Model(f"compatible:{model}", base_url=base_url, api_key="unused"),
        tools=[tool(function, effect="read") for function in tools],
        store=f"{folder}/chats.db",
    )
    return web.app(agent, user=user)


def pydantic_ai_app(base_url, model, tools, folder):
    from drivers import _sdk
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.ui.vercel_ai import VercelAIAdapter
    from starlette.applications import Starlette
    from starlette.routing import Route

    provider = OpenAIProvider(openai_client=_sdk.client(base_url))
    agent = Agent(OpenAIChatModel(model, provider=provider), tools=tools, name="bench")

    async def chat(request):
        return await VercelAIAdapter.dispatch_request(request, agent=agent)

    return Starlette(routes=[Route("/chat", chat, methods=["POST"])])


APPS = {"toolturn": toolturn_app, "pydantic-ai": pydantic_ai_app}


def serve(name, base_url, model, folder):
    import uvicorn

    app = APPS[name](base_url, model, [workload.make_tool(i) for i in range(TOOLS)], folder)
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(listener.getsockname()[1], flush=True)
    # The same loop and parser for both, whatever else their environments have.
    config = uvicorn.Config(app, log_level="warning", loop="asyncio", http="h11")
    uvicorn.Server(config).run([listener])


@contextlib.contextmanager
def started(*command):
    """A process that prints its port, and its URL."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process, f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


async def chat(session, url, prompt, deltas):
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": prompt}]}
    body = {"id": prompt, "trigger": "submit-message", "messages": [message]}
    async with session.post(f"{url}/chat", json=body, headers={"x-user": prompt}) as response:
        response.raise_for_status()
        lines = (await response.text()).split("\n\n")
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    text = "".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")
    results = sum(chunk["type"] == "tool-output-available" for chunk in chunks)
    if (text, results) != ("".join(workload.answer(prompt, deltas)), 2):
        raise SystemExit(f"A wrong answer, which ends with {chunks[-3:]}")


async def measure(pid, url, given):
    """The CPU for a chat in ms, and the seconds for all, of each wave but the first."""
    import aiohttp
    import psutil

    server, waves = psutil.Process(pid), []
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(force_close=True, limit=0)
    ) as session:
        for wave in range(given.runs + 1):
            cpu, began = sum(server.cpu_times()[:2]), time.perf_counter()
            prompts = [f"w{wave}c{client}" for client in range(given.clients)]
            await asyncio.gather(*(chat(session, url, p, given.deltas) for p in prompts))
            spent = sum(server.cpu_times()[:2]) - cpu
            waves.append((1000 * spent / given.clients, time.perf_counter() - began))
    return waves[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", help="a Python with pydantic-ai, starlette and uvicorn")
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--deltas", type=int, default=100, help="pieces in each answer")
    parser.add_argument("--pace", type=int, default=20, help="ms between the pieces")
    parser.add_argument("--serve", nargs=4, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        return serve(*given.serve)
    model = workload.model_name(tools=TOOLS, rounds=2, deltas=given.deltas, pace=given.pace)
    pythons = {"toolturn": sys.executable, "pydantic-ai": given.peer_python}
    medians = {}
    with (
        started(sys.executable, f"{sys.path[0]}/server.py") as (_, mock),
        tempfile.TemporaryDirectory() as folder,
    ):
        for name, python in pythons.items():
            if python is None:
                continue
            with started(python, __file__, "--serve", name, f"{mock}/v1", model, folder) as (
                server,
                url,
            ):
                cpu, wall = zip(*asyncio.run(measure(server.pid, url, given)), strict=True)
            medians[name] = statistics.median(cpu)
            print(
                f"{name}: {medians[name]:.1f} ms of CPU a chat ({min(cpu):.1f} to {max(cpu):.1f}), "
                f"{statistics.median(wall):.1f} s for {given.clients} at once"
            )
    if len(medians) == 2:
        print(f"pydantic-ai uses {medians['pydantic-ai'] / medians['toolturn']:.1f}x the CPU.")


if __name__ == "__main__":
    main()
