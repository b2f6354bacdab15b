"""`probe`: what an endpoint really supports, from a few small requests."""

import functools
from collections.abc import Callable
from typing import Any

from toolturn import Model
from toolturn._util.blocking import block
from toolturn.errors import UsageError
from toolturn.quality.probing.checks import run_checks
from toolturn.quality.probing.endpoint import Endpoint
from toolturn.quality.probing.results import Check, Probe

__all__ = ["Check", "Probe", "aprobe", "probe"]


def probe(model: str | Callable[..., Model], **options: Any) -> Probe:
    """Probe `service:model`. The options are `Model`'s, such as `base_url` and `max_tokens`.

    In place of the spec, a function may make each `Model` from such options.
    """
    return block(lambda: aprobe(model, **options))


async def aprobe(model: str | Callable[..., Model], **options: Any) -> Probe:
    """The async form of `probe`."""
    if not (isinstance(model, str) or callable(model)):
        raise UsageError("probe makes its own models. Pass the spec, with base_url= and the like.")
    if fixed := sorted(options.keys() & {"quirks", "stream", "tool_protocol", "recover_calls"}):
        raise UsageError(f"probe finds out {fixed[0]} itself.")
    make = functools.partial(Model, model) if isinstance(model, str) else model
    chosen = {"retries": 1, "max_tokens": 1024, **options}
    endpoint = Endpoint(functools.partial(make, **chosen))
    try:
        checks, profile = await run_checks(endpoint)
    finally:
        await endpoint.aclose()
    return Probe(model=endpoint.spec, requests=endpoint.requests, checks=checks, profile=profile)
