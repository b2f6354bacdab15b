"""The tools of vague_tools.py, with docstrings that say what each is for."""

from toolturn import tool


@tool(effect="read")
def search_docs(query: str) -> list[str]:
    """Search the product manuals. Use when a customer asks how to use, clean or fix a product.
    Do not use for staff matters.

    Args:
        query: A few keywords, such as "blender blade".
    """
    return []


@tool(effect="read")
def search_wiki(query: str) -> list[str]:
    """Search the staff handbook. Use when an employee asks about company rules, pay, leave or the
    office. Do not use for products.

    Args:
        query: A few keywords, such as "overtime".
    """
    return []


@tool(effect="read")
def get_order(number: str) -> dict[str, str]:
    """Get the items, prices and payment of an order. Use when asked what was bought or paid.
    Do not use for delivery.

    Args:
        number: The order number, such as "A100".
    """
    return {"number": number, "items": "one kettle"}


@tool(effect="read")
def get_status(number: str) -> dict[str, str]:
    """Track the delivery of an order. Use when asked where a parcel is, who carries it or when it
    arrives. Do not use for items or prices.

    Args:
        number: The order number, such as "A100".
    """
    return {"number": number, "parcel": "in transit"}
