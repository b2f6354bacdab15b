"""Reaching Amazon Bedrock: the endpoint, and a bearer key or SigV4."""

import asyncio
import importlib.util
import os
import re
import threading
from collections.abc import Mapping
from typing import Any

from toolturn._util.masking import Masker
from toolturn.errors import ProviderError, UsageError, missing_extra
from toolturn.providers.config import ModelConfig

_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_DEFAULT_REGION = "us-east-1"


def prepare(config: ModelConfig) -> None:
    """Takes the settings `region` and `profile`."""
    profile = config.settings.pop("profile", None)
    region = config.settings.pop("region", None) or _implied_region(config)
    if region and not re.fullmatch(_REGION, str(region)):
        raise UsageError(f"{region!r} is not an AWS region, such as 'us-east-1'.")
    key_is_set = os.environ.get("AWS_BEARER_TOKEN_BEDROCK", "").strip()
    signs = config.api_key is None and bool(profile or not key_is_set)
    if importlib.util.find_spec("botocore"):
        if signs or not config.base_url:
            _configure(config, profile, region, signs=signs)
    elif signs or config.quirks.get("stream", True):
        raise missing_extra("bedrock", "Amazon Bedrock")
    elif not config.base_url:
        region = region or _DEFAULT_REGION
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        config.base_url = f"https://bedrock-runtime.{region}.{domain}"


def _configure(
    config: ModelConfig, profile: str | None, region: str | None, *, signs: bool
) -> None:
    """Follow the user's AWS configuration, which may ask for a region, FIPS or a private host."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    session = Session(profile=profile)
    try:
        region = region or session.get_config_variable("region") or _DEFAULT_REGION
        if not config.base_url:
            # With these two, making a client asks the network for nothing.
            offline = Config(signature_version=UNSIGNED, defaults_mode="legacy")
            client = session.create_client("bedrock-runtime", region, config=offline)
            config.base_url = client.meta.endpoint_url
    except (BotoCoreError, ValueError) as error:
        raise UsageError(f"The AWS configuration cannot be used: {error}") from None
    if signs:
        config.auth = Signer(session, region, config.masker)


def _implied_region(config: ModelConfig) -> str | None:
    in_url = re.search(rf"bedrock[\w-]*\.({_REGION})\.", config.base_url or "")
    in_arn = re.match(rf"arn:[\w-]+:\w+:({_REGION}):", config.model)
    if named := in_url or in_arn:
        return named[1]
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


class Signer:
    """Signs each request with the credentials that botocore finds."""

    def __init__(self, session: Any, region: str, masker: Masker) -> None:
        self._session, self._region, self._masker = session, region, masker
        self._lock = threading.Lock()

    async def headers(self, url: str, body: bytes) -> Mapping[str, str]:
        # Finding or refreshing credentials may block on a file, a process or the network.
        return await asyncio.to_thread(self._sign, url, body)

    def _sign(self, url: str, body: bytes) -> Mapping[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest("POST", url, data=body)
        SigV4Auth(self._credentials(), "bedrock", self._region).add_auth(request)
        return dict(request.headers)

    def _credentials(self) -> Any:
        with self._lock:  # a session is not thread-safe
            try:
                found = self._session.get_credentials()
                frozen = found and found.get_frozen_credentials()
            except Exception as error:
                message = f"AWS credentials could not be loaded: {type(error).__name__}: {error}"
                raise ProviderError(message, kind="auth") from None
            if not frozen:
                raise UsageError(
                    "No AWS credentials. Set AWS_BEARER_TOKEN_BEDROCK, pass api_key= or profile=, "
                    "or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                )
            frozen = frozen._make(part and part.strip() for part in frozen)  # as read from a file
            for secret in frozen.secret_key, frozen.token:
                self._masker.add_credential(secret or "")
        return frozen
