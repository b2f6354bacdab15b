"""Reaching Azure OpenAI: the resource's endpoint, and a key or an Entra token."""

import os
import re
from urllib.parse import urlencode

from toolturn.errors import UsageError
from toolturn.providers.config import ModelConfig
from toolturn.providers.credentials import KeyAuth

_RESOURCE = re.compile(r"https?://[^/]+\.azure\.(com|us|cn)")


def prepare(config: ModelConfig) -> None:
    """The model's name is the deployment's. A function as `api_key` gives Entra tokens."""
    config.base_url = _base_url(config.base_url)
    key = config.api_key
    if key is None and (token := os.environ.get("AZURE_OPENAI_AD_TOKEN", "").strip()):
        config.api_key = token
    elif not callable(key):
        config.auth = KeyAuth(
            key, ["AZURE_OPENAI_API_KEY"], _both_ways, config.masker, required=True
        )


def _base_url(given: str | None) -> str:
    """An endpoint gets its v1 route, which needs no API version. A deployment's route does."""
    url, _, query = (given or os.environ.get("AZURE_OPENAI_ENDPOINT", "")).strip().partition("?")
    url = url.rstrip("/")
    if not url:
        raise UsageError(
            "Azure needs the resource's endpoint, such as https://NAME.openai.azure.com. "
            "Set AZURE_OPENAI_ENDPOINT, or pass base_url=."
        )
    is_endpoint = not given or _RESOURCE.fullmatch(url)
    if is_endpoint and not re.search(r"/(openai|v1)(/|$)", url.partition("://")[2]):
        url += "/openai"
    if "api-version=" not in query:
        if url.endswith("/openai"):
            url += "/v1"
        elif "/deployments/" in url and (version := os.environ.get("OPENAI_API_VERSION")):
            query = f"{query}&{urlencode({'api-version': version})}".lstrip("&")
    return f"{url}?{query}" if query else url


def _both_ways(key: str) -> dict[str, str]:
    # The v1 routes take a bearer key; gateways and deployment routes want `api-key`.
    return {"Authorization": f"Bearer {key}", "api-key": key}
