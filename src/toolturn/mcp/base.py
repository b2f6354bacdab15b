"""What the client and the server both need before the SDK is imported."""

import importlib.util
import logging

from toolturn.errors import missing_extra

log = logging.getLogger("toolturn.mcp")

LAST_ANSWERS_SECONDS = 3
"""How long a response may take to be sent, once its call has ended or the server is stopping."""
OUTCOME = "toolturn/outcome"
"""In the `_meta` of an error in toolturn's own form: "unknown" if the call may have had effect."""


def need_sdk() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("mcp", "MCP")
