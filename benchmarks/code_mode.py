"""What code mode saves, and what it costs.

    python benchmarks/code_mode.py            # bytes sent to the model, and the cost of a call
    python benchmarks/code_mode.py --local    # the embedded model on five small jobs

The models of the first part are scripts, so it measures the mechanism and not a model's skill.
The script without code mode has every advantage: it makes its calls in as few rounds as it can,
gets each result whole, and works out the answer with no mistake. The bytes are those of the
requests that a loopback mock of OpenAI's chat API receives.
"""

import argparse
import json
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from toolturn import Agent, Context, Model, ToolturnError, tool
from toolturn.code import code_mode
from toolturn.openapi import connect
from toolturn.testing import Scripted, calls

CITIES = ["Lyon", "Oslo", "Porto", "Graz", "Turku"]
CUSTOMERS = [
    {"id": n, "name": f"Customer {n}", "email": f"customer{n}@example.com", "city": CITIES[n % 5]}
    for n in range(500)
]
ORDERS = [
    {"id": n, "customer": n * 7 % 500, "cents": 100 + n * 37 % 9000, "status": "shipped"}
    for n in range(2000)
]
PAGE = 100
PAGED = ORDERS[: 10 * PAGE]


@tool(effect="read")
def customers() -> list[dict]:
    """All customers, each with an id, name, email and city."""
    return CUSTOMERS


@tool(effect="read")
def orders() -> list[dict]:
    """All orders, each with an id, customer, cents and status."""
    return ORDERS


@tool(effect="read")
def order(id: int) -> dict:
    """One order, with its cents, its buyer and its lines."""
    lines = [
        {"sku": f"SKU-{id}-{n}", "title": f"Article {n} of order {id}", "count": 1, "cents": 250}
        for n in range(5)
    ]
    return {**ORDERS[id], "buyer": CUSTOMERS[ORDERS[id]["customer"]], "lines": lines}


def _object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


_INTEGER = {"type": "integer"}
_ORDER = _object(id=_INTEGER, customer=_INTEGER, cents=_INTEGER, status={"type": "string"})
_LISTING = _object(items={"type": "array", "items": _ORDER}, next={"type": ["integer", "null"]})
_OPERATION = {
    "operationId": "list_orders",
    "parameters": [{"name": "cursor", "in": "query", "schema": _INTEGER}],
    "responses": {
        "200": {"description": "OK", "content": {"application/json": {"schema": _LISTING}}}
    },
}
SPEC = {
    "openapi": "3.1.0",
    "info": {"title": "Shop", "version": "1"},
    "paths": {"/orders": {"get": _OPERATION}},
}

JOIN = """\
people, sales = await asyncio.gather(customers(), orders())
city = {person["id"]: person["city"] for person in people}
sum(sale["cents"] for sale in sales if city[sale["customer"]] == "Oslo")"""
LOOP = """\
found = await asyncio.gather(*[order(id=n) for n in range(50)])
sum(one["cents"] for one in found)"""
PAGES = """\
total, cursor = 0, 0
while cursor is not None:
    page = await list_orders(cursor=cursor)
    total += sum(item["cents"] for item in page["items"])
    cursor = page["next"]
total"""


class Mock(BaseHTTPRequestHandler):
    """POST is the scripted model, and GET the shop's API."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received += len(body)
        made = [
            {
                "id": f"call_{len(self.server.rounds)}_{n}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for n, (name, arguments) in enumerate(self.server.rounds.pop(0))
        ]
        message = {"role": "assistant"} | ({"tool_calls": made} if made else {"content": "Done."})
        self.answer(
            {"choices": [{"message": message, "finish_reason": "tool_calls" if made else "stop"}]}
        )

    def do_GET(self):
        start = int(parse_qs(urlsplit(self.path).query)["cursor"][0])
        end = start + PAGE
        self.answer({"items": PAGED[start:end], "next": end if end < len(PAGED) else None})

    def answer(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def bytes_sent():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mock)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"

    def run(tools, rounds):
        server.received, server.rounds = 0, [*rounds, []]
        model = Model("compatible:mock", base_url=url, api_key="none", stream=False)
        with Agent(model, tools=tools, max_result_bytes=None, max_rounds=50) as agent:
            result = agent.run("What do these orders add up to?")
        assert result.text == "Done." and not any(call.error for call in result.calls)
        return server.received, result.calls[0].value

    in_oslo = [sale for sale in ORDERS if CUSTOMERS[sale["customer"]]["city"] == "Oslo"]
    pages = [[("list_orders", {"cursor": n})] for n in range(0, len(PAGED), PAGE)]
    jobs = [
        (
            "A join of two results",
            [customers, orders],
            [[("customers", {}), ("orders", {})]],
            JOIN,
            in_oslo,
        ),
        (
            "A loop of 50 lookups",
            [order],
            [[("order", {"id": n}) for n in range(50)]],
            LOOP,
            ORDERS[:50],
        ),
        ("An OpenAPI listing of 10 pages", [connect(SPEC, base_url=url)], pages, PAGES, PAGED),
    ]
    print("Bytes sent to a scripted model. This measures the mechanism, not a model's skill.\n")
    print("| Job | Direct calls | Code mode | Ratio |\n|---|---|---|---|")
    for name, tools, rounds, program, counted in jobs:
        direct, _ = run(tools, rounds)
        coded, answer = run(code_mode(tools), [[("run_code", {"code": program})]])
        assert answer == sum(sale["cents"] for sale in counted)
        print(f"| {name} | {direct:,} | {coded:,} | {direct / coded:.0f}x |")
    server.shutdown()


def cost(runs):
    @tool(effect="read")
    async def echo(n: int) -> int:
        return n

    async def repeat(ctx: Context, count: int) -> None:
        for n in range(count):
            await ctx.call("echo", n=n)

    def milliseconds(call, count):
        times = []
        for _ in range(runs + 1):  # the first warms up
            agent = Agent(Scripted(call, "Done."), tools=[repeat, code_mode([echo])])
            began = time.perf_counter()
            result = agent.run("Go")
            times.append(1000 * (time.perf_counter() - began))
            assert len(result.calls) == count + 1 and not any(c.error for c in result.calls)
        return statistics.median(times[1:])

    ways = {
        "`ctx.call`": lambda n: calls("repeat", count=n),
        "A program, in a loop": lambda n: calls(
            "run_code", code=f"for n in range({n}): await echo(n=n)"
        ),
        "A program, gathered": lambda n: calls(
            "run_code", code=f"await asyncio.gather(*[echo(n=n) for n in range({n})])"
        ),
    }
    counts = 1, 250, 500, 1000
    print(f"\nMilliseconds for a run with no store, as the median of {runs}.\n")
    print(f"| Calls | {' | '.join(map(str, counts))} | Each further call |\n" + "|---" * 6 + "|")
    for name, make in ways.items():
        times = [milliseconds(make(count), count) for count in counts]
        each = (times[-1] - times[0]) / (counts[-1] - counts[0])
        print(f"| {name} | {' | '.join(f'{t:.1f}' for t in times)} | {each:.3f} |")


def real_model(spec):
    stock, refunds = {"kettle": 12, "lamp": 0, "mug": 31}, []

    @tool(effect="read")
    def products() -> list[str]:
        """The names of all products."""
        return list(stock)

    @tool(effect="read")
    def count_stock(product: str) -> int:
        """How many of a product are in stock."""
        return stock[product.removesuffix("s")]

    @tool(effect="read")
    def order_total(order: int) -> int:
        """What an order cost, in cents."""
        return 111 * order

    @tool(effect="write")
    def refund(order: int, cents: int) -> str:
        """Refund an order."""
        refunds.append((order, cents))
        return "refunded"

    jobs = [
        ("How many kettles are in stock?", "12", []),
        ("What did orders 3 and 4 cost together, in cents?", "777", []),
        ("How many items are in stock, over all products?", "43", []),
        ("Which product is out of stock?", "lamp", []),
        ("Refund order 5 in full.", "", [(5, 555)]),
    ]
    tools = [products, count_stock, order_total, refund]
    print("| Job | Way | Right | Tools that ran | Programs that failed |\n" + "|---" * 5 + "|")
    for way, given in ("direct", tools), ("code mode", code_mode(tools)):
        agent = Agent(spec, tools=given, max_rounds=4)
        for prompt, answer, expected in jobs:
            refunds.clear()
            try:
                result = agent.run(prompt)
            except ToolturnError as error:
                if error.result is None:
                    raise
                result = error.result
            programs = [call for call in result.calls if call.name == "run_code"]
            ran = sum(call not in programs and not call.error for call in result.calls)
            right = ran > 0 and answer in result.text.lower() and refunds == expected
            failed = f"{sum(bool(call.error) for call in programs)} of {len(programs)}"
            print(
                f"| {prompt} | {way} | {'yes' if right else 'no'} | {ran} | {failed} |", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--local", nargs="?", const="local:", metavar="MODEL")
    options = parser.parse_args()
    if options.local:
        real_model(options.local)
    else:
        bytes_sent()
        cost(options.runs)
