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

from toolturn.computer.device import minimal_environment
from toolturn.errors import UsageError

if TYPE_CHECKING:
    from PIL.Image import Image

_WINDOW_TIMEOUT = 20.0
_STABLE_SECONDS = 0.1
_STABLE_TIMEOUT = 1.5
_SUPERVISOR = Path(__file__).with_name("display_supervisor.py")
# By path, since importing this package is slow. toolturn may be on only this process's sys.path.
_RUN_SUPERVISOR = (
    "import runpy, sys; sys.path.append(sys.argv[1]); runpy.run_path(sys.argv[2], None, '__main__')"
)


class Display:
    """A running X display, which a supervisor process owns."""

    def __init__(self, supervisor: Process, env: dict[str, str], frame: str | None) -> None:
        self._supervisor, self._env, self._frame = supervisor, env, frame

    @property
    def alive(self) -> bool:
        return self._supervisor.returncode is None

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
        size = header[4:6]
        stride = header[12]
        pixels_start = header[0] + 12 * header[19]  # after the header and the colour map
        return Image.frombytes("RGB", size, data[pixels_start:], "raw", "BGRX", stride)

    async def stable_frame(self) -> "Image":
        """The screen once it stops changing, or as it is if it keeps changing."""
        deadline = time.monotonic() + _STABLE_TIMEOUT
        image = self.grab()
        while time.monotonic() < deadline:
            await asyncio.sleep(_STABLE_SECONDS)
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
    """Start the display and its programs, and wait for a window."""
    supervisor = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-c", _RUN_SUPERVISOR, _SUPERVISOR.parents[2], _SUPERVISOR),
        stdin=PIPE,
        stdout=PIPE,
        env=minimal_environment("PYTHONHOME"),
        start_new_session=True,
    )
    assert supervisor.stdin
    cleanup.push_async_callback(_end, supervisor)
    env = minimal_environment()
    if existing:
        env = minimal_environment("XAUTHORITY") | {"DISPLAY": existing}
    plan = {"parent": os.getpid(), "programs": programs, "size": size, "env": env, "extra": extra}
    supervisor.stdin.write(json.dumps(plan).encode() + b"\n")
    display = Display(supervisor, **await _read_message(supervisor))
    await display.xdotool("getdisplaygeometry")
    deadline = time.monotonic() + _WINDOW_TIMEOUT
    while programs and time.monotonic() < deadline:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(_read_message(supervisor), 0.05)
        search = ("search", "--onlyvisible", "--maxdepth", 1, "--name", "")
        windows = (await display.xdotool(*search, check=False)).split()
        if len(windows) > 1:  # one is the root
            await display.stable_frame()
            break
    return display


async def _end(supervisor: Process) -> None:
    assert supervisor.stdin
    supervisor.stdin.close()
    with contextlib.suppress(ProcessLookupError):
        supervisor.terminate()  # a fork of this process may hold the pipe open
    await supervisor.wait()


async def _read_message(supervisor: Process) -> dict[str, Any]:
    assert supervisor.stdout
    line = await supervisor.stdout.readline()
    message: dict[str, Any] = json.loads(line) if line else {"error": "it ended"}
    if "error" in message:
        raise UsageError(message["error"])
    return message
