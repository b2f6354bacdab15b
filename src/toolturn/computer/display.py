"""An X display: starting it with its programs, sending it input and reading its pixels."""

import asyncio
import contextlib
import json
import os
import struct
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolturn.computer.device import plain_environment
from toolturn.errors import UsageError

if TYPE_CHECKING:
    from PIL.Image import Image

_WINDOW_WITHIN = 20.0
_STILL_FOR, _STILL_WITHIN = 0.1, 1.5
_KEEPER = Path(__file__).with_name("display_supervisor.py")
# By path, since importing this package is slow. toolturn may be on only this process's sys.path.
_RUN_KEEPER = (
    "import runpy, sys; sys.path.append(sys.argv[1]); runpy.run_path(sys.argv[2], None, '__main__')"
)


class Display:
    def __init__(self, keeper: Process, env: dict[str, str], frame: str | None) -> None:
        self._keeper, self._env, self._frame = keeper, env, frame

    @property
    def alive(self) -> bool:
        return self._keeper.returncode is None

    async def xdotool(self, *arguments: object, text: str = "", check: bool = True) -> str:
        process = await asyncio.create_subprocess_exec(
            *("xdotool", *map(str, arguments)),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env={**self._env, "LC_ALL": "C.UTF-8"},
            start_new_session=True,  # Ctrl-C half way would leave a key held down
        )
        try:
            output, errors = await process.communicate(text.encode(errors="replace"))
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if check and process.returncode:
            raise OSError(f"xdotool failed: {errors.decode(errors='replace').strip()}")
        return output.decode(errors="replace")

    def grab(self) -> "Image":
        from PIL import Image, ImageGrab

        if self._frame is None:
            return ImageGrab.grab(xdisplay=self._env["DISPLAY"])
        # Xvfb keeps its screen in an XWD file. ImageGrab would need the cookie in os.environ.
        data = Path(self._frame).read_bytes()
        header = struct.unpack_from(">20I", data)
        size, stride, pixels = header[4:6], header[12], header[0] + 12 * header[19]
        return Image.frombytes("RGB", size, data[pixels:], "raw", "BGRX", stride)

    async def still(self) -> "Image":
        """The screen once it stops changing, or as it is if it goes on."""
        deadline, image = time.monotonic() + _STILL_WITHIN, self.grab()
        while time.monotonic() < deadline:
            await asyncio.sleep(_STILL_FOR)
            before, image = image, self.grab()
            if image == before:
                break
        return image


async def start_display(
    cleanup: contextlib.AsyncExitStack,
    programs: Sequence[Sequence[str]],
    size: tuple[int, int],
    existing: str | None,
    extra: Mapping[str, str],
) -> Display:
    keeper = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-c", _RUN_KEEPER, _KEEPER.parents[2], _KEEPER),
        stdin=PIPE,
        stdout=PIPE,
        env=plain_environment("PYTHONHOME"),
        start_new_session=True,
    )
    assert keeper.stdin
    cleanup.push_async_callback(_end, keeper)
    env = plain_environment()
    if existing:
        env = plain_environment("XAUTHORITY") | {"DISPLAY": existing}
    plan = {"parent": os.getpid(), "programs": programs, "size": size, "env": env, "extra": extra}
    keeper.stdin.write(json.dumps(plan).encode() + b"\n")
    display = Display(keeper, **await _heard(keeper))
    await display.xdotool("getdisplaygeometry")
    deadline = time.monotonic() + _WINDOW_WITHIN
    while programs and time.monotonic() < deadline:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(_heard(keeper), 0.05)
        search = ("search", "--onlyvisible", "--maxdepth", 1, "--name", "")
        if len((await display.xdotool(*search, check=False)).split()) > 1:  # one is the root
            await display.still()
            break
    return display


async def _end(keeper: Process) -> None:
    assert keeper.stdin
    keeper.stdin.close()
    with contextlib.suppress(ProcessLookupError):
        keeper.terminate()  # a fork of this process may hold the pipe open
    await keeper.wait()


async def _heard(keeper: Process) -> dict[str, Any]:
    assert keeper.stdout
    message: dict[str, Any] = json.loads(await keeper.stdout.readline() or '{"error": "it ended"}')
    if "error" in message:
        raise UsageError(message["error"])
    return message
