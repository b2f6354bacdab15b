"""A long stored conversation: the store's size, and the CPU for a prompt near its end.

    python benchmarks/conversation.py [--turns 40 400 1000] [--against CHECKOUT]

`--against` measures another checkout of toolturn too, such as a release. Requests go to a Chat
Completions mock on loopback, in a process of its own. The store is a SQLite file.
"""

import argparse
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from aiohttp import web

from toolturn import Agent, Media, Model

SAMPLES = 10
PROMPT = "p" * 100


def serve(listener):
    async def answer(request):
        await request.read()
        message = {"role": "assistant", "content": os.urandom(750).hex()}
        return web.json_response({"choices": [{"finish_reason": "stop", "message": message}]})

    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listener, print=None)


def cpu_ms(work):
    began = time.process_time()
    work()
    return (time.process_time() - began) * 1000


def measure(url, turns, image):
    """One object sends most prompts. The last few open it by id, in the same agent or a new one."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.db")
        model = Model("openai-chat:mock", base_url=url, api_key="unused")
        with Agent(model, store=path) as agent:
            agent.store.runs()
        empty = path.stat().st_size

        def by_id(agent):
            return cpu_ms(lambda: agent.conversation("chat").run(PROMPT))

        with agent:
            chat = agent.conversation("chat")
            picture = Media(b"\x89PNG\r\n\x1a\n" + os.urandom(1 << 20), "image/png")
            chat.run([PROMPT, picture] if image else PROMPT)
            kept = [cpu_ms(lambda: chat.run(PROMPT)) for _ in range(turns - 2 * SAMPLES - 1)]
            same = [by_id(agent) for _ in range(SAMPLES)]
            new = [by_id(Agent(model, store=agent.store)) for _ in range(SAMPLES)]
            history = len(msgspec.json.encode(agent.conversation("chat").messages))
        size = path.stat().st_size - empty
    medians = map(statistics.median, (kept[-SAMPLES:], same, new))
    return history / 1e6, size / 1e6, size / history, *medians


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[40, 400, 1000])
    parser.add_argument("--against", type=Path)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(json.dumps(measure(*json.loads(options.one))))
    if min(options.turns) <= 3 * SAMPLES:
        parser.error(f"--turns must be over {3 * SAMPLES}")
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    multiprocessing.Process(target=serve, args=(listener,), daemon=True).start()
    checkouts = {"this": Path(__file__).parents[1], "other": options.against}
    sizes = "History, MB | Store, MB | Ratio"
    print(f"| Turns | Image | Code | {sizes} | Kept, ms | By id, ms | By id in a new agent, ms |")
    print("|---" * 9 + "|")
    for turns in options.turns:
        for image in False, True:
            for name in filter(checkouts.get, checkouts):
                command = [sys.executable, __file__, "--one", json.dumps([url, turns, image])]
                environment = {**os.environ, "PYTHONPATH": str(checkouts[name] / "src")}
                figures = json.loads(subprocess.check_output(command, env=environment))
                cells = [turns, "1 MB" if image else "no", name, *(f"{n:.2f}" for n in figures)]
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
