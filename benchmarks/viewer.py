"""How long the viewer takes to open a long run and a large store, in real Chromium.

Each try starts `toolturn view` afresh, so nothing is cached, and runs from the browser's
navigation until the step's details have been drawn. `--screenshot` draws the README's picture
instead, of runs against a scripted server on loopback.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from toolturn import Agent, Model, ToolError, events, tool
from toolturn.computer.chromium import find_chromium
from toolturn.messages import Text, User
from toolturn.store import open_store

VIEW = [sys.executable, "-c", "from toolturn.cli.main import main; main()", "view"]
DRAWN = '.body[aria-busy="false"]'
UNTIL_DRAWN = """([selector, text]) => new Promise(function check(done) {
  const nodes = [...document.querySelectorAll(selector)];
  const found = nodes.some((node) => node.textContent.includes(text));
  requestAnimationFrame(() => (found ? done() : check(done)));
})"""


def wait_for(page, selector, text=""):
    """Checks at each frame. Playwright's own waits sleep for up to half a second at a time."""
    page.evaluate(UNTIL_DRAWN, [selector, text])


@contextlib.contextmanager
def scripted_model(replies, pause=0.0):
    """Each reply is text, or a list of calls as (name, arguments)."""
    replies, ids, sizes = iter(replies), itertools.count(1), [0]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            size = len(self.rfile.read(int(self.headers["Content-Length"]))) // 3
            reply = next(replies)
            if isinstance(reply, str):
                output = [{"type": "message", "content": [{"type": "output_text", "text": reply}]}]
            else:
                output = [
                    {"type": "function_call", "call_id": f"call_{next(ids)}", "name": name}
                    | {"arguments": json.dumps(arguments)}
                    for name, arguments in reply
                ]
            usage = {"input_tokens": size, "output_tokens": len(json.dumps(reply)) // 3}
            usage["input_tokens_details"] = {"cached_tokens": sizes[-1] if sizes[-1] < size else 0}
            sizes.append(size)
            time.sleep(pause)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"status": "completed", "output": output, "usage": usage}).encode()
            )

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield Model("openai:gpt-5.4", base_url=url, api_key="none")
        server.shutdown()


@contextlib.contextmanager
def served(store):
    command = [*VIEW, "--store", store, "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def measure(browser, folder, steps, tries):
    @tool(effect="read")
    def get_order(order: int) -> dict:
        """Look up an order."""
        return {"order": order, "status": "shipped", "note": "Left at the side door. " * 10}

    rounds = -(-(steps - 4) // 3)  # a request, a reply and a call each
    script = [*([("get_order", {"order": n})] for n in range(rounds)), "All have shipped."]
    store, exported = str(folder / "runs.db"), folder / "run.html"
    with scripted_model(script) as model:
        agent = Agent(model, tools=[get_order], store=store, max_rounds=rounds + 1)
        agent.run("Check every order.", run_id="long")
    subprocess.run([*VIEW, "--store", store, "--export", exported], check=True, capture_output=True)

    def seconds(source, step):
        with source() as url, browser.new_page() as page:
            began = time.perf_counter()
            page.goto(f"{url}#run=long&step={step}")
            wait_for(page, DRAWN)
            taken = time.perf_counter() - began
            assert page.inner_text(".place") == f"Step {step:,} of {3 * rounds + 4:,}"
            return taken

    sources = {
        "served": lambda: served(store),
        "exported": lambda: contextlib.nullcontext(exported.as_uri()),
    }
    print(f"A run of {3 * rounds + 4:,} steps; exported, {exported.stat().st_size:,} bytes.\n")
    print("| Page | Opened at | Median, ms | Slowest, ms |\n|---|---|---:|---:|")
    for name, source in sources.items():
        for place, step in ("the first step", 1), ("the last request", 3 * rounds + 2):
            times = [1000 * seconds(source, step) for _ in range(tries)]
            print(f"| {name} | {place} | {statistics.median(times):.0f} | {max(times):.0f} |")


def fill(location, runs):
    """Copies of one real journal, written through the store. The oldest has a word of its own."""

    @tool(effect="read")
    def get_order(order: int) -> dict:
        """Look up an order."""
        return {"order": order, "status": "shipped"}

    with scripted_model([[("get_order", {"order": 7})], "It has shipped."]) as model:
        Agent(model, tools=[get_order], store=location).run("Where is my zither?", run_id="first")
    store = open_store(location)
    start, *rest = store.read("first")
    assert isinstance(start, events.RunStarted)

    def copy(number):
        prompt = User((Text(f"Where is order {number}?"),))
        lease = store.create(replace(start, id=f"run-{number}", messages=(prompt,)))
        store.append(lease, rest, release=True)

    with ThreadPoolExecutor(store.connections) as pool:
        list(pool.map(copy, range(1, runs)))


def measure_list(browser, location, runs, tries):
    if not open_store(location).runs(limit=1):
        fill(location, runs)
    times = {"The list opens": [], "The next page": [], "A search finds only the oldest run": []}
    for _ in range(tries):
        with served(location) as url, browser.new_page() as page:
            marks = [time.perf_counter()]
            page.goto(url)
            wait_for(page, DRAWN)
            marks.append(time.perf_counter())
            page.click("#list .more")
            wait_for(page, "#list a:nth-child(300)")
            marks.append(time.perf_counter())
            page.fill("#filter", "zither")
            wait_for(page, "#list a", "zither")
            marks.append(time.perf_counter())
        for taken, (began, ended) in zip(times.values(), itertools.pairwise(marks), strict=True):
            taken.append(1000 * (ended - began))
    print(f"\n| With {runs:,} stored runs | Median, ms | Slowest, ms |\n|---|---:|---:|")
    for name, taken in times.items():
        print(f"| {name} | {statistics.median(taken):.0f} | {max(taken):.0f} |")


def screenshot(browser, folder, path):
    @tool(effect="read")
    def get_order(order: str) -> dict:
        """Look up an order by its id."""
        time.sleep(0.55)
        if order == "Z0":
            raise ToolError("There is no such order.")
        return {"item": "Cast-iron kettle", "cents": 4900}

    @tool(effect="read")
    def track_parcel(order: str) -> dict:
        """Ask the carrier where an order's parcel is."""
        time.sleep(0.9)
        return {"status": "damaged in transit"}

    @tool(effect="read")
    def search_policy(query: str) -> str:
        """Search the returns policy."""
        time.sleep(0.7)
        return "Goods damaged in transit are refunded in full."

    @tool(approval=True)
    def refund(order: str, cents: int) -> str:
        """Refund an order."""
        time.sleep(0.5)
        return "Refunded."

    a7 = {"order": "A7"}
    runs = {
        "Do you ship to Norway?": [[("search_policy", {"query": "Norway"})], "Yes."],
        "Where is order Z0?": [[("get_order", {"order": "Z0"})], "I cannot find it."],
        "Refund order C2, which never came": [[("refund", {"order": "C2", "cents": 1250})]],
        "My kettle from order A7 arrived cracked. Can I get my money back?": [
            [("get_order", a7), ("track_parcel", a7), ("search_policy", {"query": "damage"})],
            [("refund", {**a7, "cents": 4900})],
            "I have refunded $49.00.",
        ],
    }
    store, tools = str(folder / "runs.db"), [get_order, track_parcel, search_policy, refund]
    for prompt, script in runs.items():
        with scripted_model(script, pause=0.6) as model:
            agent = Agent(model, tools=tools, instructions="You help customers.", store=store)
            result = agent.run(prompt)
            if len(script) == 3:
                time.sleep(4)
                agent.resume(result, approve=result.pending)
    size = {"width": 1440, "height": 900}
    with served(store) as url, browser.new_page(viewport=size, device_scale_factor=1.5) as page:
        page.goto(f"{url}#step=7")
        page.wait_for_selector(".fresh")
        page.wait_for_timeout(200)
        page.screenshot(path=path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--runs", type=int, help="100,000 by default, and at least 300")
    parser.add_argument(
        "--store", metavar="PATH_OR_URL", help="keep them there, and fill it only if it is empty"
    )
    parser.add_argument("--quick", action="store_true", help="one try, not five, and 1,000 runs")
    parser.add_argument("--screenshot", metavar="PNG")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(None))
        if options.screenshot:
            screenshot(browser, Path(folder), options.screenshot)
        else:
            tries, runs = (1, 1000) if options.quick else (5, 100_000)
            measure(browser, Path(folder), options.steps, tries)
            measure_list(browser, options.store or f"{folder}/many.db", options.runs or runs, tries)


if __name__ == "__main__":
    main()
