"""What the client and the server both need before the SDK is imported."""

import importlib.util
import ipaddress
import logging

from toolturn.errors import missing_extra

log = logging.getLogger("toolturn.mcp")

LAST_ANSWERS_SECONDS = 3
OUTCOME = "toolturn/outcome"
"""In the `_meta` of an error in toolturn's own form: "unknown" if the call may have had effect."""


def need_sdk() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("mcp", "MCP")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
