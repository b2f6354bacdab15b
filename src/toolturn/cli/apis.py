"""`--openapi`: the REST APIs that a command names, and where their calls go."""

import os
import re
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from toolturn.errors import UsageError

OpenApiOption = Annotated[
    list[str] | None,
    typer.Option("--openapi", metavar="FILE_OR_URL", help="An OpenAPI description. Repeatable."),
]
ApiUrlOption = Annotated[
    list[str] | None,
    typer.Option("--api-url", metavar="URL", help="The API's base URL, for each --openapi."),
]
ApiKeyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--api-key", metavar="VARIABLE", help="The variable with its key, for each --openapi."
    ),
]


def load_apis(
    specs: Sequence[str] | None, urls: Sequence[str] | None, variables: Sequence[str] | None
) -> list[Any]:
    """A toolset for each description. `urls` and `variables` are in the same order."""
    specs = specs or ()
    for option, given in ("--api-url", urls), ("--api-key", variables):
        if given and len(given) != len(specs):
            raise UsageError(f"Give {option} once for each --openapi, in the same order.")
    none = [""] * len(specs)
    return [_api(*each) for each in zip(specs, urls or none, variables or none, strict=True)]


def _api(spec: str, url: str, variable: str) -> Any:
    from toolturn.openapi.connection import connect, connect_as_described

    key = os.environ.get(variable) or None
    if variable and not key:  # not quoted, since it may be the key itself
        raise UsageError("--api-key takes the name of an environment variable that is set.")
    if url or re.match("(?i)https?://", spec):
        return connect(spec, base_url=url or None, auth=key)
    if key:
        raise UsageError("A file may not choose where a key is sent. Give --api-url.")
    return connect_as_described(spec)
