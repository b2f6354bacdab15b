"""Reaching Gemini and Claude on Google Cloud: the project, the location and a token."""

import os
import re
from typing import Any
from urllib.parse import quote

from toolturn._util.text import encode
from toolturn.errors import UsageError
from toolturn.providers.anthropic.codec import AnthropicCodec, AnthropicQuirks
from toolturn.providers.anthropic.codec import prepare as prepare_claude
from toolturn.providers.codec import Json, Outgoing
from toolturn.providers.config import ModelConfig
from toolturn.providers.credentials import Auth, KeyAuth
from toolturn.providers.google.credentials import GoogleAuthoriser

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


def prepare(connection: ModelConfig) -> None:
    """Takes the settings `project`, `location` and `credentials` (from google-auth)."""
    project = connection.settings.pop("project", None)
    location = connection.settings.pop("location", None)
    credentials = connection.settings.pop("credentials", None)
    if resource := _IN_PROJECT.fullmatch(connection.model):
        project, location, connection.model = resource.groups()
    publisher, connection.model = _publisher_and_model(connection.model)
    claude = publisher == "anthropic"
    base_url = connection.base_url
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
    keyed = not claude and _is_api_key(connection.api_key)
    if not (project or keyed or base_url):
        raise UsageError("Vertex needs a project. Set GOOGLE_CLOUD_PROJECT, or pass project=.")
    connection.authoriser = _authoriser(connection, credentials, keyed=keyed)

    prefix = f"/projects/{quote(str(project), safe='')}/locations/{location}" if project else ""
    if publisher:
        prefix += f"/publishers/{quote(publisher)}"
    quirks: Json = {"path_prefix": prefix}
    # As in the two vendors' SDKs, Claude's base URL includes the API's version and Gemini's not.
    if claude:
        prepare_claude(connection)
        connection.codec_type = VertexClaude
        connection.base_url = base_url or f"https://{_host(location)}/v1"
    else:
        connection.base_url = base_url or f"https://{_host(location)}"
        quirks["api_version"] = "" if re.search(r"/v1\w*/?$", connection.base_url) else "v1beta1"
        quirks["shows_server_tools"] = False
        if _REFUSES_OFFICE_FILES.match(connection.model):
            quirks["office_files"] = False
    connection.quirks = {**quirks, **connection.quirks}


def _publisher_and_model(name: str) -> tuple[str | None, str]:
    """A resource such as a tuned model's endpoint has no publisher."""
    if "/" not in name:
        return "anthropic" if name.startswith("claude") else "google", name
    published = _PUBLISHED.fullmatch(name)
    return (published[1], published[2]) if published else (None, name)


def _is_api_key(key: object) -> bool:
    """Access tokens begin with "ya29.", and a function gives one. Only Gemini takes an API key."""
    return isinstance(key, str) and not key.strip().startswith("ya29.")


def _authoriser(connection: ModelConfig, credentials: Any, *, keyed: bool) -> Auth:
    def place(key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if keyed else {"Authorization": f"Bearer {key}"}

    if connection.api_key is None:
        return GoogleAuthoriser(credentials, connection.masker)
    return KeyAuth(connection.api_key, (), place, connection.masker, required=True)


def _host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"
