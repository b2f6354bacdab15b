"""From a model's spec and settings to its codec and back end."""

import dataclasses
import os
import pkgutil
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from toolturn.core.masking import Masker
from toolturn.errors import UsageError
from toolturn.providers.backend import Backend
from toolturn.providers.codec import Codec
from toolturn.providers.credentials import Auth, Credential, KeyAuth
from toolturn.providers.services import SERVICES, Service, codec_type, find_service

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# Options of the vendors' SDKs. As settings they would be sent in the body, or overwritten there.
_OWN_OPTIONS = {
    "default_headers": "headers=",
    "extra_headers": "headers=",
    "instructions": "instructions= on the Agent or the reply",
    "system_instruction": "instructions= on the Agent or the reply",
    "max_retries": "retries=",
    "tools": "provider_tools= for the provider's own, and give yours to the Agent",
}


@dataclasses.dataclass(repr=False)
class ModelConfig:
    """What the user asked for. A service's `prepare` function may fill in or change any of it."""

    service_name: str
    model: str
    base_url: str | None = None
    api_key: Credential = None
    timeout: float = 300
    headers: Mapping[str, str] = dataclasses.field(default_factory=dict)
    quirks: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    masker: Masker = dataclasses.field(default_factory=Masker)
    codec_type: type[Codec[Any]] | None = None
    authoriser: Auth | None = None


def connect(connection: ModelConfig) -> Backend:
    if connection.service_name == "local":
        backend: Backend = pkgutil.resolve_name("toolturn.local:connect")(connection)
        return backend
    from toolturn.providers.http import HttpBackend

    service = _service(connection)
    if not (isinstance(connection.api_key, str | None) or callable(connection.api_key)):
        given = type(connection.api_key).__name__
        raise UsageError(f"api_key must be a str or a function that gives one, not {given}.")
    url = connection.base_url or os.environ.get(service.url_variable or "") or service.base_url
    connection.base_url = str(url or "").strip()  # the SDKs also take URL objects
    connection.headers = _checked_headers(connection, service)
    if service.prepare:
        pkgutil.resolve_name(service.prepare)(connection)
    base_url = _checked_url(connection, service)
    codec = make_codec(connection)
    authoriser = connection.authoriser or KeyAuth(
        connection.api_key,
        service.key_variables,
        codec.authorisation,
        connection.masker,
        required=service.needs_key,
    )
    backend = HttpBackend(codec, base_url, authoriser, connection.headers, connection.timeout)
    in_text = backend.quirks.tool_protocol == "text"
    if not (in_text or backend.quirks.recover_calls):
        return backend
    from toolturn.providers.text.backend import Recovery, TextProtocol

    return (TextProtocol if in_text else Recovery)(backend, connection.model)


def _service(connection: ModelConfig) -> Service:
    service = find_service(connection.service_name)
    if service is None or not connection.model:
        problem = "has no model" if service else "names no known service"
        spec = f"{connection.service_name}:{connection.model}".rstrip(":")
        raise UsageError(
            f"The model spec {spec!r} {problem}. Write service:model. "
            f"The services: {', '.join(SERVICES)}, local."
        )
    return service


def _checked_headers(connection: ModelConfig, service: Service) -> dict[str, str]:
    """The user's, and those that the environment adds. The secrets in them are masked."""
    headers = dict(connection.headers)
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
        if re.search("auth|key|token|secret", name, re.IGNORECASE):
            connection.masker.add_credential(value.strip().rpartition(" ")[2])
    return headers


def _checked_url(connection: ModelConfig, service: Service) -> str:
    url = connection.base_url or ""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        example = "such as http://localhost:8000/v1"
        raise UsageError(f"{connection.service_name}: needs base_url (--base-url), {example}.")
    if "@" in parts.netloc and (connection.api_key or service.key_variables):
        raise UsageError("base_url cannot hold a user or a password where an API key may be sent.")
    return url


def dialect_codec(dialect: str) -> Codec[Any]:
    """A codec for no model in particular, so within the dialect's tightest limits."""
    codec_type(dialect)  # refuses an unknown one
    service = "openai" if dialect == "openai-responses" else dialect
    return make_codec(ModelConfig(service, "any", quirks={"max_tools": None}))


def make_codec(connection: ModelConfig) -> Codec[Any]:
    """Quirks are the dialect's, the service's and the user's; the later win."""
    service = _service(connection)
    kind = connection.codec_type or codec_type(service.dialect)
    chosen: dict[str, Any] = {}
    for pattern, quirks in (*kind.families, ("", service.quirks), *service.families):
        if re.search(pattern, connection.model):
            chosen.update(quirks)
    try:
        record = msgspec.convert({**chosen, **connection.quirks}, kind.quirks_type)
        fields = _request_fields(connection.settings)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The model's quirks or settings are wrong: {error}") from None
    return kind(connection.model, _producer(connection, service), record, fields)


def _request_fields(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name, instead in _OWN_OPTIONS.items():
        if name in settings:
            raise ValueError(f"{name}= is no setting. Use {instead}.")
    fields = dict(settings)
    fields.update(fields.pop("extra_body", None) or {})  # as the SDKs do
    msgspec.json.encode(fields)  # refuses what cannot be sent
    # A null can be refused like any other value, and `store: null` would store the reply.
    return {name: value for name, value in fields.items() if value is not None}


def _producer(connection: ModelConfig, service: Service) -> str:
    """Opaque state goes back only to the same model at the same address."""
    spec = f"{connection.service_name}:{connection.model}"
    url = (connection.base_url or "").rstrip("/")
    if not url or url == service.base_url:
        return spec
    parts = urlsplit(url)
    return f"{spec}@{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
