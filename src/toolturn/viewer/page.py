"""The page as one file, the same whether it is served or exported."""

import base64
import hashlib
from importlib.resources import files
from string import Template
from typing import Any

from toolturn._util.text import encode

_SCRIPTS = [
    "dom",
    "values",
    "source",
    "cards",
    "chat",
    "timeline",
    "step",
    "run",
    "report",
    "list",
    "app",
]


def page(data: Any = None) -> bytes:
    """With `data`, the page shows that and can connect to nothing."""
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    style = _asset("style.css")
    connects = "'self'" if data is None else "'none'"
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        f"img-src data:; connect-src {connects}; base-uri 'none'; form-action 'none'"
    )
    inert = encode(data).decode().replace("<", "\\u003c")  # so nothing in it can end its element
    template = Template(_asset("page.html"))
    return template.substitute(policy=policy, style=style, script=script, data=inert).encode()


def _asset(name: str) -> str:
    return (files("toolturn.viewer") / "static" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
