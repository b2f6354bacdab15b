"""A line on the terminal while the model reads, which can take a minute on a small machine."""

import asyncio
import sys

_PATIENCE = 2  # seconds


class Status:
    """It is written after the cursor and rubbed out again, so it leaves others' output alone."""

    def __init__(self, *, wanted: bool) -> None:
        self._wanted = wanted and sys.stderr is not None and sys.stderr.isatty()
        self._timer: asyncio.TimerHandle | None = None
        self._width = 0

    def start(self) -> None:
        if self._wanted:
            self._timer = asyncio.get_running_loop().call_later(_PATIENCE, self._tick, _PATIENCE)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._width:
            self._write(" " * self._width)
            self._width = 0

    def _tick(self, seconds: int) -> None:
        text = f"(the model is reading: {seconds} s)"
        self._width = len(text)
        self._write(text)
        self._timer = asyncio.get_running_loop().call_later(1, self._tick, seconds + 1)

    def _write(self, text: str) -> None:
        print(text, end="\b" * len(text), file=sys.stderr, flush=True)
