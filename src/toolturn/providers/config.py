"""From a model's spec and settings to its codec and back end."""

import dataclasses
import os
import pkgutil
import re
from collections.abc import Hashable, Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from toolturn._util.masking import Masker
from toolturn.errors import UsageError
from toolturn.providers.backend import Backend
from toolturn.providers.codec import Codec
from toolturn.providers.credentials import Auth, Credential, KeyAuth
from toolturn.providers.services import SERVICES, Service, codec_type, find_service
from toolturn.providers.settings import request_fields

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_HEADER = re.compile("auth|key|token|secret", re.IGNORECASE)


@dataclasses.dataclass(repr=False)
class ModelConfig:
    """The options given to `Model`, as a service's `backend` or `prepare` function receives them.

    `prepare` may fill in or change any of them.
    """

    service_name: str
    """The spec's part before the colon."""
    model: str
    """The spec's part after the colon."""
    base_url: str | None = None
    """The server's address."""
    api_key: Credential = None
    """A key, or a function that gives one for each request."""
    timeout: float = 300
    """Seconds that the server may stay silent."""
    headers: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Sent with each request."""
    quirks: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The user's overrides, with `stream`, `tool_protocol` and `recover_calls` if given."""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """All other keyword arguments, such as `max_tokens`."""
    masker: Masker = dataclasses.field(default_factory=Masker)
    """Pass each secret to `masker.add_credential`, so that errors do not show it."""
    codec_type: type[Codec[Any]] | None = None
    """Set by `prepare` to replace the dialect's codec."""
    auth: Auth | None = None
    """Set by `prepare` to replace authentication by API key."""


def connect(config: ModelConfig) -> Backend:
    """Make the back end of the service that `config` names. Nothing is sent yet."""
    service = _service(config)
    if service.backend is None:
        return _http_backend(config, service)
    backend = pkgutil.resolve_name(service.backend)(config)
    if not isinstance(backend, Backend):
        raise UsageError(f"{service.backend} must return a Backend, not {type(backend).__name__}.")
    return backend


def _http_backend(config: ModelConfig, service: Service) -> Backend:
    from toolturn.providers.http import HttpBackend

    if not (isinstance(config.api_key, str | None) or callable(config.api_key)):
        given = type(config.api_key).__name__
        raise UsageError(f"api_key must be a str or a function that gives one, not {given}.")
    url = config.base_url or os.environ.get(service.url_variable or "") or service.base_url
    config.base_url = str(url or "").strip()  # the SDKs also take URL objects
    config.headers = _checked_headers(config, service)
    credential = _credential_id(config, service)  # before `prepare` takes its settings
    if service.prepare:
        pkgutil.resolve_name(service.prepare)(config)
    base_url = _checked_url(config, service)
    codec = make_codec(config)
    auth = config.auth or KeyAuth(
        config.api_key,
        service.key_variables,
        codec.auth_headers,
        config.masker,
        required=service.needs_key,
    )
    backend = HttpBackend(codec, base_url, auth, config.headers, config.timeout)
    backend.account = (base_url.rstrip("/"), credential)
    if backend.quirks.tool_protocol == "text":
        from toolturn.providers.text.backend import TextProtocol

        return TextProtocol(backend, config.model)
    if backend.quirks.recover_calls:
        from toolturn.providers.text.backend import Recovery

        return Recovery(backend, config.model)
    return backend


def _credential_id(config: ModelConfig, service: Service) -> int:
    """The same for models that sign in the same way. A hash, so that it holds no secret."""
    key = config.api_key
    if key is None:
        key = next(filter(None, map(os.environ.get, service.key_variables)), "")
    in_headers = {value for name, value in config.headers.items() if _SECRET_HEADER.search(name)}
    sources = (key, config.settings.get("profile"), config.settings.get("credentials"))
    identities = (source if isinstance(source, Hashable) else id(source) for source in sources)
    return hash((*identities, frozenset(in_headers)))


def _service(config: ModelConfig) -> Service:
    service = find_service(config.service_name)
    if service is None or not (config.model or service.backend):
        problem = "has no model" if service else "names no known service"
        spec = f"{config.service_name}:{config.model}".rstrip(":")
        raise UsageError(
            f"The model spec {spec!r} {problem}. Write service:model. "
            f"The services: {', '.join(SERVICES)}."
        )
    return service


def _checked_headers(config: ModelConfig, service: Service) -> dict[str, str]:
    """The user's, and those that the environment adds. The secrets in them are masked."""
    headers = dict(config.headers)
    given = {str(name).lower() for name in headers}
    for name, variable in service.header_variables.items():
        if name.lower() not in given and (value := os.environ.get(variable, "").strip()):
            headers[name] = value
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise UsageError("A header's name must be one word, with no colon or line break.")
        if not isinstance(value, str):
            raise UsageError(f"The header {name!r} must be a str, not {type(value).__name__}.")
        if not value.strip().isprintable():
            raise UsageError(f"The header {name!r} has a line break or a control character.")
        if _SECRET_HEADER.search(name):
            config.masker.add_credential(value.strip().rpartition(" ")[2])
    return headers


def _checked_url(config: ModelConfig, service: Service) -> str:
    url = config.base_url or ""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        example = "such as http://localhost:8000/v1"
        raise UsageError(f"{config.service_name}: needs base_url (--base-url), {example}.")
    if "@" in parts.netloc and (config.api_key or service.key_variables):
        raise UsageError("base_url cannot hold a user or a password where an API key may be sent.")
    return url


def dialect_codec(dialect: str) -> Codec[Any]:
    """A codec for no model in particular, so within the dialect's tightest limits."""
    codec_type(dialect)  # refuses an unknown one
    service = "openai" if dialect == "openai-responses" else dialect
    return make_codec(ModelConfig(service, "any", quirks={"max_tools": None}))


def make_codec(config: ModelConfig) -> Codec[Any]:
    """Quirks are the dialect's, the service's and the user's; the later win."""
    service = _service(config)
    kind = config.codec_type or codec_type(service.dialect)
    layers = (*kind.families, ("", service.quirks), *service.families)
    chosen: dict[str, Any] = {}
    for pattern, quirks in layers:
        if re.search(pattern, config.model):
            chosen.update(quirks)
    try:
        record = msgspec.convert({**chosen, **config.quirks}, kind.quirks_type)
        fields = request_fields(config.settings, kind.dialect)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The model's quirks or settings are wrong: {error}") from None
    return kind(config.model, _producer(config, service), record, fields)


def _producer(config: ModelConfig, service: Service) -> str:
    """Opaque state goes back only to the same model at the same address."""
    spec = f"{config.service_name}:{config.model}"
    url = (config.base_url or "").rstrip("/")
    if not url or url == service.base_url:
        return spec
    parts = urlsplit(url)
    return f"{spec}@{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
