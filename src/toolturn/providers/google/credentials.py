"""Access tokens from google-auth: the given credentials, or the application's default ones."""

import asyncio
import threading
from collections.abc import Mapping
from typing import Any

from toolturn.core.masking import Masker
from toolturn.errors import FailureKind, ProviderError, UsageError, missing_extra

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class GoogleAuthoriser:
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
