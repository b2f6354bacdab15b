"""Scalars as people type them: `yes` where a flag belongs, and `404` where text does."""

import json
from typing import Any

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def as_flag(value: Any) -> Any:
    """The boolean that a word spells. Any other value stays as it is."""
    return _FLAGS.get(value.lower(), value) if isinstance(value, str) else value


def as_string(value: Any) -> Any:
    """A number or a boolean as JSON spells it. Any other value stays as it is."""
    return json.dumps(value) if isinstance(value, int | float) else value


def is_set(holder: dict[str, Any], flag: str, default: bool = False) -> bool:
    return as_flag(holder.get(flag, default)) is True


def text_of(holder: dict[str, Any], key: str) -> str:
    value = as_string(holder.get(key))
    return value.strip() if isinstance(value, str) else ""
