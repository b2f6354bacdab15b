"""The settings that have one name on every service, and mistakes in them."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

# Options of the vendors' SDKs. As settings they would be sent in the body, or overwritten there.
_SDK_OPTIONS = {
    "default_headers": "headers=",
    "extra_headers": "headers=",
    "instructions": "instructions= on the Agent or the reply",
    "system_instruction": "instructions= on the Agent or the reply",
    "max_retries": "retries=",
    "tools": "provider_tools= for the provider's own, and give yours to the Agent",
}
_OWN_NAMES = (
    *("max_tokens", "reasoning_effort", "provider_tools", "temperature", "top_p", "stop"),
    *("stop_sequences", "extra_body", "base_url", "api_key", "retries", "timeout", "stream"),
    *("tool_protocol", "recover_calls", "headers", "quirks"),
)
_REAL_LOOKALIKES = ("max_new_tokens", "reasoning_format")
_GEMINI_SPELLINGS = ("topP", "stopSequences")
_CLOSE_ENOUGH = 0.85


def request_fields(settings: Mapping[str, Any], dialect: str) -> dict[str, Any]:
    """The settings as a codec takes them. Raises `ValueError` or `TypeError` for a wrong one."""
    for name, instead in _SDK_OPTIONS.items():
        if name in settings:
            raise ValueError(f"{name}= is not a setting. Use {instead}.")
    _refuse_near_misses(settings, _GEMINI_SPELLINGS if dialect == "gemini" else ())
    fields = {name: value for name, value in settings.items() if value is not None}
    _rename_stop(fields, dialect)
    fields.update(fields.pop("extra_body", None) or {})  # as the SDKs do
    msgspec.json.encode(fields)  # refuses what cannot be sent
    # A null can be refused like any other value, and `store: null` would store the reply.
    return {name: value for name, value in fields.items() if value is not None}


def _refuse_near_misses(names: Iterable[str], also_real: tuple[str, ...]) -> None:
    """Many servers ignore a field that they do not know, so a typo would go unnoticed."""
    for name in names:
        if name in (*_OWN_NAMES, *_REAL_LOOKALIKES, *also_real):
            continue
        if meant := next((own for own in _OWN_NAMES if _resembles(name, own)), None):
            raise ValueError(
                f"{name}= is not a setting. Did you mean {meant}=? "
                "If the server does have such a field, put it in extra_body."
            )


def _resembles(name: str, own: str) -> bool:
    given, known = (word.lower().replace("_", "").replace("-", "") for word in (name, own))
    if sorted(given) == sorted(known) or (given, known) == ("temp", "temperature"):
        return True
    return difflib.SequenceMatcher(None, given, known).ratio() >= _CLOSE_ENOUGH


def _rename_stop(fields: dict[str, Any], dialect: str) -> None:
    given = [fields.pop(name) for name in ("stop", "stop_sequences") if name in fields]
    if len(given) > 1:
        raise ValueError("stop= and stop_sequences= are one setting. Give only stop=.")
    if not (given and given[0]):
        return
    if dialect == "openai-responses":
        raise ValueError("The Responses API has no stop=. Use openai-chat: or azure-chat: for it.")
    sequences = msgspec.convert([given[0]] if isinstance(given[0], str) else given[0], list[str])
    by_sequences = dialect in ("anthropic", "bedrock", "gemini", "gemini-interactions")
    fields["stop_sequences" if by_sequences else "stop"] = sequences
