"""A support desk's tools, described in a hurry. clear_tools.py differs only in its docstrings."""

from toolturn import tool


@tool(effect="read")
def search_docs(query: str) -> list[str]:
    """Powerful search."""
    return []


@tool(effect="read")
def search_wiki(query: str) -> list[str]:
    """Searches for information."""
    return []


@tool(effect="read")
def get_order(number: str) -> dict[str, str]:
    """Gets an order."""
    return {"number": number, "items": "one kettle"}


@tool(effect="read")
def get_status(number: str) -> dict[str, str]:
    """Gets the status."""
    return {"number": number, "parcel": "in transit"}
