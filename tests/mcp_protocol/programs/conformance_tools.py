"""The tools that the conformance suite's server scenarios call."""

import asyncio

from toolturn import Context, Media, Tool, tool

IMAGE = Media(b"\x89PNG\r\n\x1a\n", "image/png")
FILE = Media(b"This is an embedded resource content.", "text/plain", "note.txt")


def giving(name, value):
    return Tool.from_schema(name, f"Gives {name}.", None, lambda: value, effect="read")


TOOLS = [
    giving("test_simple_text", "This is a simple text response for testing."),
    giving("test_image_content", IMAGE),
    giving("test_audio_content", Media(b"RIFF\0\0\0\0WAVE", "audio/wav")),
    giving("test_embedded_resource", FILE),
    giving("test_multiple_content_types", ["Multiple content types test:", IMAGE, FILE]),
    Tool.from_schema(
        "json_schema_2020_12_tool",
        "Tool with JSON Schema 2020-12 features",
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "$defs": {
                "address": {
                    "$anchor": "addressDef",
                    "type": "object",
                    "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
                }
            },
            "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
            "allOf": [{"anyOf": [{"required": ["name"]}, {"required": ["address"]}]}],
            "if": {"required": ["name"]},
            "then": {"required": ["address"]},
            "else": {"required": []},
            "additionalProperties": False,
        },
        lambda **arguments: arguments,
    ),
]


@tool(effect="read")
def test_error_handling() -> str:
    """Always fails."""
    raise RuntimeError("This tool intentionally returns an error for testing")


@tool(effect="read")
async def test_tool_with_progress(ctx: Context) -> str:
    """Reports progress."""
    for done in 0, 50, 100:
        ctx.progress(done=done, total=100)
        await asyncio.sleep(0.05)
    return "Done."


@tool(approval=True)
def test_elicitation(message: str) -> str:
    """Asks for approval, which is the only question that a served tool puts."""
    return f"Approved: {message}"
