"""Whether the garbage collector is what runs this code. It may have interrupted a lock's holder."""

import asyncio
import functools
import gc
import threading

_thread: int | None = None


@functools.cache
def watch() -> None:
    """Start to follow collections. Only programs that need `is_collecting` pay for it."""
    gc.callbacks.append(_note)


def is_collecting() -> bool:
    return _thread == threading.get_ident()


async def finished() -> None:
    """Wait for the end of a collection that another thread is making."""
    while _thread is not None and not is_collecting():
        await asyncio.sleep(0.001)


def _note(phase: str, info: dict[str, int]) -> None:
    global _thread
    _thread = threading.get_ident() if phase == "start" else None
