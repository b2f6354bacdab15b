"""`Desktop`: programs on a virtual display, as a toolset."""

import asyncio
import contextlib
import os
import shlex
import shutil
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from toolturn import Tool, tool
from toolturn.computer.device import Device, ToolOptions, checked_size, require_module
from toolturn.computer.display import start_display
from toolturn.computer.inputs import Direction, chord, offsets
from toolturn.computer.native import NATIVE_TOOLS
from toolturn.computer.screen import MAX_TEXT_LENGTH, Screen
from toolturn.errors import UsageError

Command = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Desktop(Device[Screen]):
    """Tools that see and drive programs on a virtual display. It is not a security boundary.

    Args:
        programs: Commands to run on the display, each a list of arguments or a line to split.
        size: The display's width and height.
        screenshot_size: Screenshots are scaled down to fit this, and coordinates scaled back.
        native: Offer this provider's own computer tool instead of the `desktop_` tools.
        approval: Whether each action that sends input needs approval.
        env: More variables for the programs, which inherit only PATH, the locale and the like.
        display: An existing X display to use instead of a virtual one, such as `":0"`.
    """

    def __init__(
        self,
        programs: Iterable[Command] = (),
        *,
        size: tuple[int, int] = (1280, 800),
        screenshot_size: tuple[int, int] = (1280, 800),
        native: Literal["anthropic", "openai", "gemini"] | None = None,
        approval: bool = False,
        env: Mapping[str, str] | None = None,
        display: str | None = None,
    ) -> None:
        super().__init__()
        if native not in (None, *NATIVE_TOOLS):
            raise UsageError(f"native is one of {', '.join(NATIVE_TOOLS)}, not {native!r}.")
        if not isinstance(approval, bool):
            raise UsageError(f"approval is True or False, not {approval!r}.")
        self._env = dict(env or {})
        if not all(isinstance(text, str) for pair in self._env.items() for text in pair):
            raise UsageError("env maps names to text.")
        if "DISPLAY" in self._env:
            raise UsageError("To use an existing display, pass display=, not env=.")
        listed = [programs] if isinstance(programs, str | os.PathLike) else programs
        self._programs = [_arguments(command) for command in listed]
        self._size = checked_size("size", size)
        self._max_size = checked_size("screenshot_size", screenshot_size)
        self._native, self._approval, self._display = native, approval, display

    def _make_tools(self) -> Sequence[Tool]:
        require_module("PIL", "Desktop")
        for name in ("xdotool",) if self._display else ("Xvfb", "xdotool"):
            if not shutil.which(name):
                raise UsageError(f"Desktop needs {name}. On Debian: apt install xvfb xdotool")
        for name, *_ in self._programs:
            if not shutil.which(name, path=self._env.get("PATH")):
                raise UsageError(
                    f"{name!r} is not a program. Give each command as a list of its own, "
                    "as in Desktop([['python', 'app.py']])."
                )
        shared: ToolOptions = {
            "exclusive": True,
            "batch": "desktop",
            "retries": 0,
            "untrusted": True,
            "exempt": True,  # it has its own guards
        }
        if self._native:
            return NATIVE_TOOLS[self._native](self._use, self._approval, shared)
        reads: ToolOptions = {**shared, "effect": "read"}
        writes: ToolOptions = {**shared, "effect": "write", "approval": self._approval}
        options = dict.fromkeys(("screenshot", "wait"), reads)
        options |= dict.fromkeys(("click", "move", "drag", "type", "key", "scroll"), writes)
        return [
            tool(getattr(self, f"_{name}"), name=f"desktop_{name}", **chosen)
            for name, chosen in options.items()
        ]

    async def _start(self, cleanup: contextlib.AsyncExitStack) -> Screen:
        display = await start_display(cleanup, self._programs, self._size, self._display, self._env)
        return Screen(display, self._max_size)

    async def _then_look(self, action: Callable[[Screen], Awaitable[None]]) -> Any:
        async def work(screen: Screen) -> Any:
            await action(screen)
            return await screen.screenshot()

        return await self._use(work)

    async def _screenshot(self) -> Any:
        """See the screen. Coordinates are this image's pixels, from its top left corner."""
        return await self._use(Screen.screenshot)

    async def _wait(self, seconds: Annotated[float, Field(ge=0, le=30)] = 1) -> Any:
        """Wait, then see the screen."""
        return await self._then_look(lambda _: asyncio.sleep(seconds))

    async def _click(
        self,
        x: int,
        y: int,
        button: Literal["left", "middle", "right"] = "left",
        count: Annotated[int, Field(ge=1, le=3)] = 1,
        hold: str = "",
    ) -> Any:
        """Click a point of the screenshot.

        Args:
            count: 2 for a double click.
            hold: Keys to hold meanwhile, such as shift.
        """
        modifiers = chord(hold) if hold else ()
        return await self._then_look(lambda screen: screen.click((x, y), button, count, modifiers))

    async def _move(self, x: int, y: int) -> Any:
        """Move the pointer to a point of the screenshot."""
        return await self._then_look(lambda screen: screen.move((x, y)))

    async def _drag(self, x: int, y: int, to_x: int, to_y: int) -> Any:
        """Drag from one point of the screenshot to another."""
        return await self._then_look(lambda screen: screen.drag([(x, y), (to_x, to_y)]))

    async def _type(self, text: Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]) -> Any:
        """Type text into whatever has the focus."""
        return await self._then_look(lambda screen: screen.type(text))

    async def _key(self, key: str, repeat: Annotated[int, Field(ge=1, le=100)] = 1) -> Any:
        """Press a key or a combination, such as Enter, Down or ctrl+s."""
        keys = chord(key)
        return await self._then_look(lambda screen: screen.press(keys, repeat))

    async def _scroll(
        self,
        x: int,
        y: int,
        direction: Direction = "down",
        amount: Annotated[int, Field(ge=1, le=100)] = 3,
    ) -> Any:
        """Turn the mouse wheel by some notches, over a point of the screenshot."""
        return await self._then_look(lambda s: s.scroll((x, y), *offsets(direction, amount)))


def _arguments(command: Command) -> list[str]:
    try:
        if isinstance(command, os.PathLike):
            command = [command]
        words = shlex.split(command) if isinstance(command, str) else command
        if arguments := [os.fspath(word) for word in words]:
            return arguments
    except (TypeError, ValueError):
        pass
    raise UsageError(f"A program is a list of arguments or a command line, not {command!r}.")
