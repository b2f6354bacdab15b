"""The page as one file, the same whether it is served or exported."""

import base64
import hashlib
from importlib.resources import files
from string import Template
from typing import Any

from toolturn._util.text import encode

_SCRIPTS = "dom values source cards chat timeline step run report list app"


def page(data: Any = None, *, served: Any = None) -> bytes:
    """With `data`, the page shows that and can connect to nothing.

    With `served`, the settings of `toolturn serve`, it can also chat and decide.
    """
    extra = ["serve"] if served else []
    script = '"use strict";\n' + "\n".join(_asset(f"{n}.js") for n in [*_SCRIPTS.split(), *extra])
    style = "".join(_asset(f"{name}.css") for name in ["style", *extra])
    connects = "'self'" if data is None else "'none'"
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        f"img-src data:; connect-src {connects}; base-uri 'none'; form-action 'none'"
    )
    fields = {"data": _inert(data), "served": _inert(served)}
    template = Template(_asset("page.html"))
    return template.substitute(fields, policy=policy, style=style, script=script).encode()


def _inert(data: Any) -> str:
    return encode(data).decode().replace("<", "\\u003c")  # so nothing in it can end its element


def _asset(name: str) -> str:
    return (files("toolturn.viewer") / "static" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
