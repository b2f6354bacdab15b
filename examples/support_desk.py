"""A support desk behind a web API: order lookup, and refunds that staff approve. Sample data.

python examples/support_desk.py --model anthropic:claude-sonnet-5-6

POST /chats/{id}           {"text": "Refund order A7"}                 the customer's token
GET  /runs/{id}            what is pending, with its preview           the staff's token
POST /runs/{id}/decisions  {"approve": [ID], "deny": {ID: "reason"}}   the staff's token
"""

import argparse
import secrets
from typing import Annotated

import msgspec
from aiohttp import web
from pydantic import Field

from toolturn import (
    Agent,
    Context,
    Model,
    Result,
    RunBusy,
    ToolError,
    ToolturnError,
    UsageError,
    tool,
)

INSTRUCTIONS = "Look an order up before you say anything about it. If you cannot find it, say so."
ORDERS = {"A7": {"customer": "c1", "item": "kettle", "cents": 3900}}
PAYMENTS: dict[str, tuple[str, int]] = {}
"""Stands in for a payment service, by idempotency key."""


def own_order(ctx: Context[str], order: str) -> dict:
    # The customer comes from the request's token, never from the model.
    if ORDERS.get(order, {}).get("customer") != ctx.deps:
        raise ToolError(f"This customer has no order {order}.", hint="Ask for the id again.")
    refunded = sum(cents for paid, cents in PAYMENTS.values() if paid == order)
    return {**ORDERS[order], "refundable_cents": ORDERS[order]["cents"] - refunded}


@tool(effect="read")
def get_order(ctx: Context[str], order: str) -> dict:
    """Look up one of the customer's orders. Use it before any refund.

    Args:
        order: The order's id, such as "A7".
    """
    return own_order(ctx, order)


def describe_refund(ctx: Context[str], order: str, cents: int) -> str:
    found = own_order(ctx, order)
    if cents > found["refundable_cents"]:
        raise ToolError(f"Only {found['refundable_cents']} cents can be refunded.")
    return f"Refund ${cents / 100:.2f} for the {found['item']} of order {order}."


@tool(approval=True, preview=describe_refund, reconcile=lambda key: key in PAYMENTS)
def refund_order(ctx: Context[str], order: str, cents: Annotated[int, Field(gt=0)]) -> str:
    """Refund an order, in part or in full. Use it only when the customer asks, not to exchange.

    Args:
        order: The order's id, such as "A7".
        cents: The amount, in cents.
    """
    describe_refund(ctx, order, cents)  # the order may have changed since the preview
    PAYMENTS.setdefault(ctx.idempotency_key, (order, cents))
    return "refunded"


class Prompt(msgspec.Struct):
    text: str


class Decisions(msgspec.Struct, forbid_unknown_fields=True):
    approve: list[str] = []
    deny: dict[str, str] = {}


def make_app(model: Model, store: str, users: dict[str, str]) -> web.Application:
    """`users` maps each token to "staff" or to a customer's id."""
    agent = Agent(model, tools=[get_order, refund_order], instructions=INSTRUCTIONS, store=store)

    def user(request: web.Request, *, staff: bool) -> str:
        found = users.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if found is None or (found == "staff") != staff:
            raise web.HTTPForbidden
        return found

    def shown(result: Result) -> web.Response:
        data = result.to_dict()
        return web.json_response({key: data[key] for key in ("id", "status", "text", "pending")})

    async def chat(request: web.Request) -> web.Response:
        customer = user(request, staff=False)
        prompt = msgspec.json.decode(await request.read(), type=Prompt)
        conversation = agent.conversation(f"{customer}/{request.match_info['id']}")
        return shown(
            await conversation.arun(prompt.text, deps=customer, metadata={"customer": customer})
        )

    async def look(request: web.Request) -> web.Response:
        user(request, staff=True)
        return shown(await agent.aget(request.match_info["id"]))

    async def decide(request: web.Request) -> web.Response:
        user(request, staff=True)
        made = msgspec.json.decode(await request.read(), type=Decisions)
        run = await agent.aget(request.match_info["id"])
        customer = run.metadata["customer"]
        return shown(await agent.aresume(run, approve=made.approve, deny=made.deny, deps=customer))

    @web.middleware
    async def errors(request: web.Request, handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except (UsageError, msgspec.DecodeError) as error:
            return web.json_response({"error": str(error)}, status=400)
        except ToolturnError as error:
            status = 409 if isinstance(error, RunBusy) else 503
            return web.json_response({"error": type(error).__name__}, status=status)

    app = web.Application(middlewares=[errors])
    app.router.add_post("/chats/{id}", chat)
    app.router.add_get("/runs/{id}", look)
    app.router.add_post("/runs/{id}/decisions", decide)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a support desk on loopback.")
    parser.add_argument("--model", default="local:")
    parser.add_argument("--base-url")
    parser.add_argument("--port", type=int, default=8000)
    given = parser.parse_args()
    tokens = {secrets.token_urlsafe(): name for name in ("c1", "staff")}
    print(*(f"Token for {name}: {token}" for token, name in tokens.items()), sep="\n")
    app = make_app(Model(given.model, base_url=given.base_url), "desk.db", tokens)
    web.run_app(app, host="127.0.0.1", port=given.port)
