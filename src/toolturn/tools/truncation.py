"""Cutting a large result down to its head and tail."""

import hashlib

import msgspec
from msgspec import Raw

from toolturn._util.text import encode
from toolturn.core.state import PAGER

_WRAPPING = 220  # bytes that the handle and the advice take
_split = msgspec.json.Decoder(list[Raw] | dict[str, Raw] | str).decode


def exceeds(text: str, limit: float) -> bool:
    return len(text) > limit or (len(text) * 4 > limit and len(text.encode()) > limit)


def handle_for(text: str) -> str:
    """Depends only on the text, so that equal runs leave equal histories."""
    return "r_" + hashlib.sha256(text.encode()).hexdigest()[:16]


def pointer(handle: str, length: int) -> str:
    return f'Call {PAGER} with handle "{handle}" to read or search all {length} characters.'


def capped(text: str, handle: str, limit: int) -> str:
    """At most about `limit` bytes. JSON stays JSON, cut between items."""
    room, advice = max(limit - _WRAPPING, 40), pointer(handle, len(text))
    if text[:64].lstrip().startswith(("[", "{")):
        try:
            part = Raw(_shrink(Raw(text.encode()), room, 0))
            return encode({"partial_result": part, "handle": handle, "hint": advice}).decode()
        except (ValueError, RecursionError):
            pass  # it only began like JSON
    return head_and_tail(text, room, f" {advice}")


def head_and_tail(text: str, room: int, advice: str = "") -> str:
    first, last = room * 3 // 4, max(room // 4, 1)
    head = text[:first].encode()[:first].decode(errors="ignore")
    tail = text[-last:].encode()[-last:].decode(errors="ignore")
    left = len(text) - len(head) - len(tail)
    return f"{head}\n[… {left} characters left out.{advice}]\n{tail}" if left > 0 else text


def _shrink(raw: Raw, room: int, depth: int) -> bytes:
    if len(raw) <= room and depth:
        return bytes(raw)
    if room < 60 or depth > 12 or (depth and bytes(memoryview(raw)[:1]) not in b'[{"'):
        return b'"[left out]"'
    value = _split(raw)
    if isinstance(value, str):
        keep = room - 50
        while len(shown := encode(head_and_tail(value, keep))) > room and keep > 8:
            keep //= 2  # escapes made it longer
        return shown
    if isinstance(value, list):
        return _shrink_list(value, room - 40, depth + 1)
    return _shrink_object(value, room - 40, depth + 1)


def _shrink_list(items: list[Raw], room: int, depth: int) -> bytes:
    head, used = 0, 0
    while head < len(items) and used + len(items[head]) + 1 <= room * 3 // 4:
        used, head = used + len(items[head]) + 1, head + 1
    shown: list[Raw | str] = list(items[:head])
    if items and not head:
        shown, head = [first := Raw(_shrink(items[0], room * 3 // 4, depth))], 1
        used = len(first)
    tail = len(items)
    while tail > head and used + len(items[tail - 1]) + 1 <= room:
        used, tail = used + len(items[tail - 1]) + 1, tail - 1
    gap = [f"… {tail - head} more items left out …"] if tail > head else []
    return encode([*shown, *gap, *items[tail:]])


def _shrink_object(fields: dict[str, Raw], room: int, depth: int) -> bytes:
    # Keep as many fields as can each have a useful share, then give small values their whole size.
    keys, reserved = [], 0
    for key, value in fields.items():
        if (reserved := reserved + len(encode(key)) + 2 + min(len(value), 120)) > room:
            break
        keys.append(key)
    room -= sum(len(encode(key)) + 2 for key in keys)
    shown: dict[str, Raw | str] = dict.fromkeys(keys, "")
    for done, key in enumerate(sorted(keys, key=lambda key: len(fields[key]))):
        shown[key] = part = Raw(_shrink(fields[key], room // (len(keys) - done), depth))
        room -= len(part)
    if len(keys) < len(fields):
        shown["…"] = f"{len(fields) - len(keys)} more items left out"
    return encode(shown)
