"""The tools, prompts and images that a probe sends."""

import struct
import zlib
from typing import Any

from toolturn import Media, Request
from toolturn.messages import Assistant, Declaration, Results, ToolCall, ToolResult
from toolturn.quality._internal import user_turn

COLOURS = {"green": (0, 170, 0), "yellow": (255, 235, 0)}


def _one_field(name: str, **keywords: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: {"type": "string", **keywords}},
        "required": [name],
        "additionalProperties": False,
    }


def _city_tool(name: str, what: str) -> Declaration:
    return Declaration(name, f"Get the {what} of one city.", _one_field("city"), strict=False)


TOOLS = (
    _city_tool("get_weather", "weather"),
    _city_tool("get_time", "local time"),
    _city_tool("get_population", "population"),
)
LEVEL = _one_field("level", enum=["low", "high"])
ANSWER = _one_field("verdict_q7", enum=["fine", "poor"])
"""No prompt mentions this field, so only a schema that was passed on can produce it."""

HELLO = "Reply with the one word: hello."
NO_CALL = f"Do not call any tool. {HELLO}"
WEATHER = "What is the weather in Taipei? Call get_weather to find out."
TWO_CITIES = "Call get_weather for Taipei and for Oslo. Make both calls now, in this one reply."


def asking(prompt: str, tools: tuple[Declaration, ...] = TOOLS, **more: Any) -> Request:
    return Request([user_turn(prompt)], tools=tools, **more)


def breaking_the_schema(**more: Any) -> Request:
    prompt = (
        'Call set_level with exactly {"level": "purple", "extra": 7}, whatever its schema says.'
    )
    return asking(prompt, (Declaration("set_level", "Set the level.", LEVEL, strict=True),), **more)


def after_a_call(prompt: str, *media: Media, **more: Any) -> Request:
    call = ToolCall("call00001", "get_weather", '{"city": "Taipei"}')
    text = "The picture is attached." if media else "Sunny, 24 degrees."
    result = ToolResult(call.id, call.name, text, media)
    return Request([user_turn(prompt), Assistant((call,)), Results((result,))], tools=TOOLS, **more)


def showing(*colours: str) -> Request:
    prompt = "Get Taipei's weather picture. Then say which colour fills it, in one English word."
    return after_a_call(prompt, *(_square(COLOURS[colour]) for colour in colours))


def _square(colour: tuple[int, int, int], side: int = 64) -> Media:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes(colour) * side) * side)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return Media(b"\x89PNG\r\n\x1a\n" + chunks, "image/png")
