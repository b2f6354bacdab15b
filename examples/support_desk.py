"""A support desk behind a web API: order lookup, and refunds that staff approve. Sample data.

python examples/support_desk.py --model anthropic:claude-sonnet-5-6

POST /chat or /ag-ui    a chat client's request     the customer's token
GET  /approvals         each refund's preview       the supervisor's token
POST /approvals/{id}    {"approved": true}          the supervisor's token
"""

import argparse
import secrets
from typing import Annotated

import uvicorn
from pydantic import Field

from toolturn import Agent, Context, Model, ToolError, tool, web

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


def make_app(model: Model, store: str, users: dict[str, str]):
    """`users` maps each token to "supervisor" or to a customer's id."""

    def user(request) -> str | None:
        return users.get(request.headers.get("Authorization", "").removeprefix("Bearer "))

    return web.app(
        Agent(model, tools=[get_order, refund_order], instructions=INSTRUCTIONS, store=store),
        user=user,
        deps=lambda request, customer: customer,
        supervisor=lambda request: user(request) == "supervisor",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a support desk on loopback.")
    parser.add_argument("--model", default="local:")
    parser.add_argument("--base-url")
    parser.add_argument("--port", type=int, default=8000)
    given = parser.parse_args()
    tokens = {secrets.token_urlsafe(): name for name in ("c1", "supervisor")}
    print(*(f"Token for {name}: {token}" for token, name in tokens.items()), sep="\n")
    app = make_app(Model(given.model, base_url=given.base_url), "desk.db", tokens)
    uvicorn.run(app, host="127.0.0.1", port=given.port)
