"""Telling a prompt that a client sends again from a new one with the same words."""

import hashlib

from toolturn._util.text import encode
from toolturn.web.inputs import ChatInput

_RANDOM_ID_LENGTH = 16
"""The official clients' ids are at least this long. A shorter one may be used for every message."""


def fingerprint(asked: ChatInput) -> str:
    """What a run keeps of the message as it was sent, since a hook may rewrite its prompt."""
    return f"{_digest(asked.prompt)}-{_digest(asked.message_id)}"


def may_be_resent(asked: ChatInput) -> bool:
    return asked.retry or _has_unique_id(asked)


def is_resent(asked: ChatInput, kept: str) -> bool:
    """Whether this is the message whose fingerprint was kept."""
    if _has_unique_id(asked):
        return kept == fingerprint(asked)
    return asked.retry and kept.startswith(_digest(asked.prompt))


def _has_unique_id(asked: ChatInput) -> bool:
    return isinstance(asked.message_id, str) and len(asked.message_id) >= _RANDOM_ID_LENGTH


def _digest(value: object) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:16]
