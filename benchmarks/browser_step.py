"""Time and bytes for one browser step, as a snapshot and as a screenshot."""

import argparse
import asyncio
import json
import re
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from toolturn import Toolbox
from toolturn.computer import Browser

BUTTON = "<button onclick='document.title = Date.now()'>Refresh</button>"
SENTENCE = "Order {0} left the warehouse on day {0} and is due within the week. "
PAGES = {
    "form of 8 fields": "".join(f"<p><label>Field {i} <input></label>" for i in range(8)),
    "article of 30 paragraphs": "".join(
        "<p>" + "".join(SENTENCE.format(5 * i + j) for j in range(5)) for i in range(30)
    ),
    "table of 200 rows": "<table>"
    + "".join(f"<tr><td><a href=/{i}>Order {i}</a><td>{i * 7} kg<td>Shipped" for i in range(200)),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        pages = {f"/{number}": page for number, page in enumerate(PAGES.values())}
        self.wfile.write((BUTTON + pages.get(self.path, "")).encode())

    def log_message(self, *arguments):
        pass


async def measure(toolbox, repeats, name, **arguments):
    """The median milliseconds of a call through the executor, and its last result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call = await toolbox.acall(f"browser_{name}", json.dumps(arguments))
        times.append(1000 * (time.perf_counter() - began))
        if call.error:
            raise SystemExit(call.result.text)
    return statistics.median(times), call.result


async def main(repeats):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    origin = f"http://127.0.0.1:{server.server_port}"
    async with Toolbox([Browser(allow=[origin])]) as toolbox:
        start, _ = await measure(toolbox, 1, "snapshot")
        print("| Page | Step | Median ms | Text bytes | PNG bytes |\n|---|---|---:|---:|---:|")
        for number, page in enumerate(PAGES):
            _, opened = await measure(toolbox, 1, "navigate", url=f"{origin}/{number}")
            ref = re.search(r'"Refresh" \[ref=(\w+)', opened.text)[1]
            for step, arguments in ("snapshot", {}), ("screenshot", {}), ("click", {"ref": ref}):
                median, result = await measure(toolbox, repeats, step, **arguments)
                text, image = len(result.text.encode()), sum(len(m.data) for m in result.media)
                print(f"| {page} | {step} | {median:.0f} | {text:,} | {image:,} |")
    print(f"\nThe first call, which starts Chromium: {start:.0f} ms.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2 repeats of each step, not 30")
    asyncio.run(main(2 if parser.parse_args().quick else 30))
