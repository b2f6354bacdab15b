"""Keeping what the model has read of its tools on disk, so that the next process skips it."""

import contextlib
import hashlib
import os
import secrets
from pathlib import Path

import msgspec

from toolturn import Request
from toolturn._util.log import log
from toolturn.errors import ProviderError
from toolturn.local.client import Client


class PromptCache:
    """One file for each model, instructions and tools. A file that does not load is replaced."""

    def __init__(self, client: Client, folder: str, model: str, request: Request) -> None:
        key = msgspec.json.encode([model, request.instructions, request.tools])
        self._file = Path(folder, f"{hashlib.sha256(key).hexdigest()[:32]}.kv")
        self._client = client

    async def restore(self) -> bool:
        try:
            await self._client.control("/slots/0?action=restore", {"filename": self._file.name})
        except ProviderError:
            with contextlib.suppress(OSError):
                self._file.unlink()  # a damaged file ends llama.cpp, and would end the next too
            return False
        return True

    async def save(self) -> None:
        partial = self._file.with_suffix(f".{secrets.token_hex(4)}.partial")
        try:
            os.close(os.open(partial, os.O_CREAT | os.O_WRONLY, 0o600))  # it holds the prompt
            await self._client.control("/slots/0?action=save", {"filename": partial.name})
            partial.replace(self._file)
        except (OSError, ProviderError) as error:
            log.warning("The prompt's cache was not saved: %s", error)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()
