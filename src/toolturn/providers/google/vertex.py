"""Reaching Gemini and Claude on Google Cloud: the project, the location and a token."""

import asyncio
import os
import re
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from toolturn._util.masking import Masker
from toolturn._util.text import encode
from toolturn.errors import FailureKind, ProviderError, UsageError, missing_extra
from toolturn.providers.anthropic.codec import AnthropicCodec, AnthropicQuirks
from toolturn.providers.anthropic.codec import prepare as prepare_claude
from toolturn.providers.codec import Json, Outgoing
from toolturn.providers.config import ModelConfig
from toolturn.providers.credentials import Auth, KeyAuth

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_IN_PROJECT = re.compile(r"projects/([^/]+)/locations/([^/]+)/(.+)")
_PUBLISHED = re.compile(r"(?!endpoints/|models/)(?:publishers/)?([^/]+)/(?:models/)?([^/]+)")
_REFUSES_OFFICE_FILES = re.compile("gemini-(3|4-argon)")


class VertexClaudeQuirks(AnthropicQuirks, frozen=True, kw_only=True):
    path_prefix: str = ""


class VertexClaude(AnthropicCodec):
    quirks_type = VertexClaudeQuirks
    quirks: VertexClaudeQuirks
    sampling_version = "vertex-2023-10-16"

    def addressed(self, body: Json, version: str, headers: dict[str, str]) -> Outgoing:
        action = "streamRawPredict" if self.quirks.stream else "rawPredict"
        path = f"{self.quirks.path_prefix}/models/{quote(body.pop('model'), safe='@')}:{action}"
        return Outgoing(path, encode({"anthropic_version": version, **body}), headers)


def prepare(config: ModelConfig) -> None:
    """Takes the settings `project`, `location` and `credentials` (from google-auth)."""
    project = config.settings.pop("project", None)
    location = config.settings.pop("location", None)
    credentials = config.settings.pop("credentials", None)
    if resource := _IN_PROJECT.fullmatch(config.model):
        project, location, config.model = resource.groups()
    publisher, config.model = _publisher_and_model(config.model)
    claude = publisher == "anthropic"
    base_url = config.base_url
    if claude:
        project = project or os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID")
        location = location or os.environ.get("CLOUD_ML_REGION")
        base_url = base_url or os.environ.get("ANTHROPIC_VERTEX_BASE_URL")
    else:
        base_url = base_url or os.environ.get("GOOGLE_VERTEX_BASE_URL")
    project = project or os.environ.get("GOOGLE_CLOUD_PROJECT")
    project = project or getattr(credentials, "project_id", None)
    location = str(location or os.environ.get("GOOGLE_CLOUD_LOCATION") or "global")
    if not re.fullmatch(r"[a-z0-9-]+", location):
        raise UsageError(f"{location!r} is not a Google Cloud location, such as 'us-east5'.")
    keyed = not claude and _is_api_key(config.api_key)
    if not (project or keyed or base_url):
        raise UsageError("Vertex needs a project. Set GOOGLE_CLOUD_PROJECT, or pass project=.")
    config.auth = _auth(config, credentials, keyed=keyed)

    prefix = f"/projects/{quote(str(project), safe='')}/locations/{location}" if project else ""
    if publisher:
        prefix += f"/publishers/{quote(publisher)}"
    quirks: Json = {"path_prefix": prefix}
    # As in the two vendors' SDKs, Claude's base URL includes the API's version and Gemini's not.
    if claude:
        prepare_claude(config)
        quirks |= {
            "strict": False,
            "output": "none",
        }  # unless the organisation's policy allows them
        config.codec_type = VertexClaude
        config.base_url = base_url or f"https://{_host(location)}/v1"
    else:
        config.base_url = base_url or f"https://{_host(location)}"
        quirks["api_version"] = "" if re.search(r"/v1\w*/?$", config.base_url) else "v1beta1"
        quirks["shows_server_tools"] = False
        if _REFUSES_OFFICE_FILES.match(config.model):
            quirks["office_files"] = False
    config.quirks = {**quirks, **config.quirks}


def _publisher_and_model(name: str) -> tuple[str | None, str]:
    """A resource such as a tuned model's endpoint has no publisher."""
    if "/" not in name:
        return "anthropic" if name.startswith("claude") else "google", name
    published = _PUBLISHED.fullmatch(name)
    return (published[1], published[2]) if published else (None, name)


def _is_api_key(key: object) -> bool:
    """Access tokens begin with "ya29.", and a function gives one. Only Gemini takes an API key."""
    return isinstance(key, str) and not key.strip().startswith("ya29.")


def _auth(config: ModelConfig, credentials: Any, *, keyed: bool) -> Auth:
    def to_headers(key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if keyed else {"Authorization": f"Bearer {key}"}

    if config.api_key is None:
        return GoogleAuth(credentials, config.masker)
    return KeyAuth(config.api_key, (), to_headers, config.masker, required=True)


def _host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"


class GoogleAuth:
    """Access tokens from google-auth: the given credentials, or the application's default ones."""

    def __init__(self, credentials: Any, masker: Masker) -> None:
        try:
            import google.auth.transport.requests
        except ImportError:
            raise missing_extra("vertex", "Vertex without api_key") from None
        if credentials is not None and not hasattr(credentials, "refresh"):
            raise UsageError(
                f"credentials= takes google-auth credentials, not a {type(credentials).__name__}. "
                "For a key file, set GOOGLE_APPLICATION_CREDENTIALS."
            )
        self._auth: Any = google.auth
        self._credentials = credentials
        self._masker = masker
        self._lock = threading.Lock()

    async def headers(self, url: str, body: bytes) -> Mapping[str, str]:
        if not (self._credentials and self._credentials.valid):
            try:
                await asyncio.to_thread(self._refresh)
            except Exception as error:
                message = f"Google gave no access token: {type(error).__name__}: {error}"
                raise ProviderError(message, kind=self._kind_of(error)) from None
        token = str(self._credentials.token)
        self._masker.add_credential(token)
        headers = {"Authorization": f"Bearer {token}"}
        # A person's credentials name the project whose quota they use.
        if project := getattr(self._credentials, "quota_project_id", None):
            headers["x-goog-user-project"] = project
        return headers

    def _refresh(self) -> None:
        with self._lock:
            if self._credentials is None:
                self._credentials = self._auth.default(scopes=_SCOPES)[0]
            # A service account that was loaded without scopes is refused: "invalid_scope".
            if getattr(self._credentials, "requires_scopes", False):
                self._credentials = self._credentials.with_scopes(_SCOPES)
            if not self._credentials.valid:
                self._credentials.refresh(self._auth.transport.requests.Request())

    def _kind_of(self, error: Exception) -> FailureKind:
        if isinstance(error, self._auth.exceptions.TransportError):
            return "connection"
        return "server" if getattr(error, "retryable", False) else "auth"
