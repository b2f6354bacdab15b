"""What a reply cost, from the prices that ship in genai-prices. Nothing is fetched."""

import datetime
import functools
from typing import Any

from toolturn.core.messages import Usage
from toolturn.providers.services import find_service


@functools.cache
def price_library() -> Any:
    """The genai_prices module, or None if it is not installed."""
    try:
        import genai_prices
    except ImportError:
        return None
    return genai_prices


def cost(spec: str, usage: Usage, time: float) -> float | None:
    """US dollars, or None where the model has no price or the `prices` extra is missing."""
    name, _, model = spec.partition(":")
    service = find_service(name) if usage.cost is None else None
    if not (service and service.prices and (library := price_library())):
        return usage.cost
    tokens = library.Usage(
        input_tokens=usage.all_input_tokens,
        output_tokens=usage.all_output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=min(usage.cache_write_1h_tokens, usage.cache_write_tokens),
    )
    when = datetime.datetime.fromtimestamp(time, datetime.UTC)
    try:
        price = library.calc_price(
            tokens, model, provider_id=service.prices, genai_request_timestamp=when
        )
    except (LookupError, ValueError):
        return None
    return float(price.total_price)
