"""The demo's shop. Its data is made up, its weather is no forecast, and no money moves."""

from typing import Any

from toolturn import Tool, ToolError, tool

_CUSTOMERS = {"Mei Lin": "C-204", "Omar Haddad": "C-517", "Sofia Rossi": "C-863"}
_ORDERS = {
    "C-204": {"order_id": "A-7731", "item": "glass teapot", "paid_usd": 42.5},
    "C-517": {"order_id": "A-6402", "item": "desk lamp", "paid_usd": 68},
    "C-863": {"order_id": "A-9158", "item": "wool blanket", "paid_usd": 119},
}
_WEATHER = {
    "Taipei": ("sunny", 26),
    "Kaohsiung": ("sunny", 30),
    "Tokyo": ("cloudy", 18),
    "Seoul": ("snowing", -3),
    "Singapore": ("thunderstorms", 31),
    "Sydney": ("sunny", 24),
    "London": ("raining", 11),
    "Paris": ("cloudy", 17),
    "Berlin": ("raining", 9),
    "New York": ("sunny", 21),
    "San Francisco": ("cloudy", 16),
}
CUSTOMERS, CITIES = tuple(_CUSTOMERS), tuple(_WEATHER)


@tool(effect="read")
def find_customer(name: str) -> dict[str, str]:
    """Find a customer's id by their full name."""
    if customer_id := _CUSTOMERS.get(name.strip().title()):
        return {"customer_id": customer_id}
    raise ToolError(f"No customer is named {name}.")


@tool(effect="read")
def get_order(customer_id: str) -> dict[str, object]:
    """Get a customer's latest order."""
    if customer_id not in _ORDERS:
        raise ToolError(f"No customer has the id {customer_id}.")
    return _ORDERS[customer_id]


def _describe_refund(order_id: str) -> str:
    name, order = _order(order_id)
    return f"Pay ${order['paid_usd']:.2f} back to {name} for the {order['item']}."


@tool(approval=True, preview=_describe_refund)
def refund(order_id: str) -> dict[str, object]:
    """Refund an order in full."""
    _, order = _order(order_id)
    return {"refunded_usd": order["paid_usd"]}


@tool(effect="read")
def get_weather(city: str) -> dict[str, object]:
    """Get today's weather in a city, named in English."""
    name = city.partition(",")[0].strip().title()
    if name not in _WEATHER:
        raise ToolError(f"The sample data has no weather for {city}.", hint="Tell the user.")
    sky, celsius = _WEATHER[name]
    return {"sky": sky, "celsius": celsius}


TOOLS: list[Tool[..., Any]] = [find_customer, get_order, refund, get_weather]


def _order(order_id: str) -> tuple[str, dict[str, object]]:
    """The order, after its customer's name."""
    for name, customer_id in _CUSTOMERS.items():
        if _ORDERS[customer_id]["order_id"] == order_id:
            return name, _ORDERS[customer_id]
    raise ToolError(f"There is no order {order_id}.")
