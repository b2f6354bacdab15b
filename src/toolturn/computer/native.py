"""The providers' own computer tools, mapped onto the desktop's actions."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, get_args

from toolturn import Tool
from toolturn._util.schemas import Schema
from toolturn.computer.device import ToolOptions
from toolturn.computer.inputs import Direction, Key, Point, check_point, chord, notches, offsets
from toolturn.computer.screen import BUTTONS, MAX_TEXT_LENGTH, Screen
from toolturn.errors import ToolError

Arguments = dict[str, Any]
Use = Callable[[Callable[[Screen], Awaitable[Any]]], Awaitable[Any]]


class Action(NamedTuple):
    """One action of a provider's tool: how to run it, and its parameters."""

    run: Callable[[Screen, Arguments], Awaitable[Any]]
    required: Schema = {}  # noqa: RUF012
    optional: Schema = {}  # noqa: RUF012
    reads: bool = False

    def schema(self, **more: Schema) -> Schema:
        """Open to other fields, since the provider defines them and may add some."""
        nullable = {name: {"anyOf": [s, {"type": "null"}]} for name, s in self.optional.items()}
        return {
            "type": "object",
            "properties": self.required | nullable | more,
            "required": list(self.required),
            "additionalProperties": True,
        }


def _integer(minimum: int, maximum: int) -> Schema:
    return {"type": "integer", "minimum": minimum, "maximum": maximum}


def _array(items: Schema, minimum: int, maximum: int) -> Schema:
    return {"type": "array", "items": items, "minItems": minimum, "maxItems": maximum}


_TEXT: Schema = {"type": "string", "maxLength": MAX_TEXT_LENGTH}
_SECONDS: Schema = {"type": "number", "minimum": 0, "maximum": 100}
_DIRECTION: Schema = {"type": "string", "enum": list(get_args(Direction))}
_PIXEL = _integer(0, 8192)
_KEYS = _array(_TEXT, 0, 8)
_CLICKS = {
    "right_click": ("right", 1),
    "middle_click": ("middle", 1),
    "double_click": ("left", 2),
    "triple_click": ("left", 3),
}


def _modifiers(keys: str | Sequence[str] | None) -> list[Key]:
    return chord(keys) if keys else []


def _described(name: str) -> str:
    return f"Act on the desktop: {name.replace('_', ' ')}."


def _anthropic_actions() -> dict[str, Action]:
    point = _array(_PIXEL, 2, 2)
    where = {"coordinate": point, "text": _TEXT}

    def click(button: str, count: int) -> Action:
        return Action(
            lambda s, a: s.click(a.get("coordinate"), button, count, _modifiers(a.get("text"))),
            optional=where,
        )

    async def position(screen: Screen, _: Arguments) -> str:
        return "X={}, Y={}".format(*await screen.pointer())

    return {
        **{name: click(*how) for name, how in {"left_click": ("left", 1), **_CLICKS}.items()},
        "key": Action(
            lambda s, a: s.press(chord(a["text"]), a.get("repeat") or 1),
            {"text": _TEXT},
            {"repeat": _integer(1, 100)},
        ),
        "hold_key": Action(
            lambda s, a: s.hold(chord(a["text"]), a["duration"]),
            {"text": _TEXT, "duration": _SECONDS},
        ),
        "type": Action(lambda s, a: s.type(a["text"]), {"text": _TEXT}),
        "mouse_move": Action(lambda s, a: s.move(a["coordinate"]), {"coordinate": point}),
        "left_mouse_down": Action(lambda s, _: s.button_state(None, down=True)),
        "left_mouse_up": Action(lambda s, _: s.button_state(None, down=False)),
        "left_click_drag": Action(
            lambda s, a: s.drag(
                [a["start_coordinate"], a["coordinate"]], _modifiers(a.get("text"))
            ),
            {"start_coordinate": point, "coordinate": point},
            {"text": _TEXT},
        ),
        "scroll": Action(
            lambda s, a: s.scroll(
                a.get("coordinate"),
                *offsets(a["scroll_direction"], a["scroll_amount"]),
                _modifiers(a.get("text")),
            ),
            {"scroll_direction": _DIRECTION, "scroll_amount": _integer(0, 100)},
            where,
        ),
        "wait": Action(
            lambda _, a: asyncio.sleep(a["duration"]), {"duration": _SECONDS}, reads=True
        ),
        "cursor_position": Action(position, reads=True),
        "screenshot": Action(lambda s, _: s.screenshot(), reads=True),
        "zoom": Action(
            lambda s, a: s.zoom(a["region"]), {"region": _array(_PIXEL, 4, 4)}, reads=True
        ),
    }


def _anthropic_tools(use: Use, approval: bool, shared: ToolOptions) -> list[Tool]:
    def member(name: str, action: Action) -> Tool:
        async def run(**arguments: Any) -> Any:
            return await use(lambda screen: action.run(screen, arguments)) or "Done."

        declare = {"type": "computer_toolset_20260801"}
        options: ToolOptions = {
            "effect": "read" if action.reads else "write",
            "approval": approval and not action.reads,
            "native": {"anthropic": {"declare": declare, "toolset": "computer", "member": name}},
            "pinned": True,
        }
        return Tool.from_schema(
            f"computer_{name}", _described(name), action.schema(), run, **shared | options
        )

    return [member(name, action) for name, action in _anthropic_actions().items()]


def _xy(arguments: Arguments) -> Point:
    return arguments["x"], arguments["y"]


def _openai_actions() -> dict[str, Action]:
    xy = {"x": _PIXEL, "y": _PIXEL}
    keys = {"keys": _KEYS}
    distance = _integer(-10_000, 10_000)
    path = _array({"type": "object", "properties": xy, "required": list(xy)}, 2, 200)
    return {
        "click": Action(
            lambda s, a: s.click(_xy(a), a.get("button") or "left", 1, _modifiers(a.get("keys"))),
            xy,
            {"button": {"type": "string", "enum": list(BUTTONS)}, **keys},
        ),
        "double_click": Action(
            lambda s, a: s.click(_xy(a), "left", 2, _modifiers(a.get("keys"))), xy, keys
        ),
        "drag": Action(
            lambda s, a: s.drag([*map(_xy, a["path"])], _modifiers(a.get("keys"))),
            {"path": path},
            keys,
        ),
        "keypress": Action(
            lambda s, a: s.press(chord([k.lower() for k in a["keys"]])),
            {"keys": _array(_TEXT, 1, 8)},
        ),
        "move": Action(lambda s, a: s.move(_xy(a), _modifiers(a.get("keys"))), xy, keys),
        "scroll": Action(
            lambda s, a: s.scroll(
                _xy(a), notches(a["scroll_x"]), notches(a["scroll_y"]), _modifiers(a.get("keys"))
            ),
            {**xy, "scroll_x": distance, "scroll_y": distance},
            keys,
        ),
        "type": Action(lambda s, a: s.type(a["text"]), {"text": _TEXT}),
        "wait": Action(lambda *_: asyncio.sleep(1), reads=True),
        "screenshot": Action(lambda *_: asyncio.sleep(0), reads=True),  # every batch ends in one
    }


def _openai_tools(use: Use, approval: bool, shared: ToolOptions) -> list[Tool]:
    known = _openai_actions()

    def points(step: Arguments) -> list[Point]:
        if step["type"] == "drag":
            return [_xy(point) for point in step["path"]]
        return [_xy(step)] if "x" in known[step["type"]].required else []

    async def run(actions: list[Arguments], **_: Any) -> Any:
        async def work(screen: Screen) -> Any:
            for step in actions:  # first, so that a refusal means that nothing was done
                _modifiers(step.get("keys"))
                for point in points(step):
                    check_point(point, screen.size)
            for step in actions:
                await known[step["type"]].run(screen, step)
            return await screen.screenshot()

        return await use(work)

    def needs_approval(arguments: Arguments) -> bool:
        acts = any(not known[step["type"]].reads for step in arguments["actions"])
        return bool(arguments.get("pending_safety_checks")) or (approval and acts)

    def preview(arguments: Arguments) -> str:
        checks = arguments.get("pending_safety_checks") or ()
        return "\n".join(f"Safety check: {c.get('message') or c.get('code')}" for c in checks)

    kinds = [
        action.schema(type={"const": name}) | {"required": ["type", *action.required]}
        for name, action in known.items()
    ]
    checks = {"type": ["array", "null"], "items": {"type": "object"}}
    properties = {"actions": _array({"anyOf": kinds}, 0, 100), "pending_safety_checks": checks}
    schema = {"type": "object", "properties": properties, "required": ["actions"]}
    options: ToolOptions = {
        "approval": needs_approval,
        "preview": preview,
        "native": {"openai-responses": {"declare": {"type": "computer"}}},
        "pinned": True,
    }
    description = "Do these actions on the desktop in order, then take a screenshot."
    return [Tool.from_schema("computer", description, schema, run, **shared | options)]


def _gemini_actions() -> dict[str, Action]:
    cell = _integer(0, 999)
    xy, key = {"x": cell, "y": cell}, {"key": _TEXT}

    def at(screen: Screen, arguments: Arguments, prefix: str = "") -> Point:
        width, height = screen.size
        return arguments[f"{prefix}x"] * width // 1000, arguments[f"{prefix}y"] * height // 1000

    def click(button: str, count: int) -> Action:
        return Action(lambda s, a: s.click(at(s, a), button, count), xy)

    def scroll(screen: Screen, arguments: Arguments) -> Awaitable[None]:
        turns = notches(arguments.get("magnitude_in_pixels") or 300)
        return screen.scroll(at(screen, arguments), *offsets(arguments["direction"], turns))

    return {
        **{name: click(*how) for name, how in {"click": ("left", 1), **_CLICKS}.items()},
        "move": Action(lambda s, a: s.move(at(s, a)), xy),
        "mouse_down": Action(lambda s, a: s.button_state(at(s, a), down=True), xy),
        "mouse_up": Action(lambda s, a: s.button_state(at(s, a), down=False), xy),
        "drag_and_drop": Action(
            lambda s, a: s.drag([at(s, a, "start_"), at(s, a, "end_")]),
            dict.fromkeys(("start_x", "start_y", "end_x", "end_y"), cell),
        ),
        "scroll": Action(
            scroll, {**xy, "direction": _DIRECTION}, {"magnitude_in_pixels": _integer(0, 10_000)}
        ),
        "type": Action(
            lambda s, a: s.type(a["text"] + ("\n" if a.get("press_enter") else "")),
            {"text": _TEXT},
            {"press_enter": {"type": "boolean"}},
        ),
        "press_key": Action(lambda s, a: s.press(chord(a["key"])), key),
        "key_down": Action(lambda s, a: s.key_state(chord(a["key"]), down=True), key),
        "key_up": Action(lambda s, a: s.key_state(chord(a["key"]), down=False), key),
        "hotkey": Action(lambda s, a: s.press(chord(a["keys"])), {"keys": _KEYS}),
        "wait": Action(
            lambda _, a: asyncio.sleep(a.get("seconds") or 1),
            optional={"seconds": _SECONDS},
            reads=True,
        ),
        "take_screenshot": Action(lambda *_: asyncio.sleep(0), reads=True),
    }


def _gemini_tools(use: Use, approval: bool, shared: ToolOptions) -> list[Tool]:
    native = {
        "gemini": {"declare": {"computerUse": {"environment": "ENVIRONMENT_DESKTOP"}}},
        "gemini-interactions": {"declare": {"type": "computer_use", "environment": "desktop"}},
    }

    def preview(safety_decision: Arguments | None) -> str:
        return f"Safety check: {safety_decision.get('explanation')}" if safety_decision else ""

    def function(name: str, action: Action) -> Tool:
        async def run(**arguments: Any) -> Any:
            async def work(screen: Screen) -> Any:
                await action.run(screen, arguments)
                return await screen.screenshot()

            return await use(work)

        def needs_approval(safety_decision: Arguments | None) -> bool:
            if safety_decision and str(safety_decision.get("decision")).lower() == "blocked":
                raise ToolError("The provider's safety check blocked this.", kind="permission")
            return bool(safety_decision) or (approval and not action.reads)

        options: ToolOptions = {
            "effect": "read" if action.reads else "write",
            "approval": needs_approval,
            "preview": preview,
            "native": native,
            "pinned": True,
        }
        description = f"{_described(name)} Coordinates run from 0 to 999 on both axes."
        schema = action.schema(safety_decision={"type": "object"})
        return Tool.from_schema(name, description, schema, run, **shared | options)

    return [function(name, action) for name, action in _gemini_actions().items()]


NATIVE_TOOLS = {"anthropic": _anthropic_tools, "openai": _openai_tools, "gemini": _gemini_tools}
