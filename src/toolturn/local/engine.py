"""llama.cpp in a child process, so that a crash is an error and nothing delays an exit."""

import asyncio
import concurrent.futures
import json
import os
import secrets
import subprocess
import sys
import threading
import weakref
from typing import NamedTuple

from toolturn.errors import ProviderError, UsageError


class Launch(NamedTuple):
    source: str
    """Empty for the default model."""
    threads: int
    context_size: int
    gpu: bool
    status: bool
    prompt_cache: str
    """A folder, or empty for none."""


class Template(NamedTuple):
    """What a loaded model's chat template can express."""

    has_tools: bool
    takes_cues: bool


class Engine:
    """One loaded model. Its process ends when the last reference to it is dropped."""

    def __init__(self, launch: Launch) -> None:
        self.key = secrets.token_urlsafe(24)
        self.template: Template | None = None
        self.unused = True
        self._loaded: concurrent.futures.Future[dict[str, str]] = concurrent.futures.Future()
        self._loaded.set_running_or_notify_cancel()  # so one waiter cannot cancel it for all
        # -P: a file in the working folder must not stand in for a module.
        command = [sys.executable, "-P", "-m", "toolturn.local.worker"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ended = threading.Event()
        weakref.finalize(self, _stop, process, os.getpid())
        settings = {**launch._asdict(), "key": self.key}
        arguments = process, json.dumps(settings), self._loaded, self._ended
        threading.Thread(target=_attend, args=arguments, name="toolturn-local", daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    async def address(self) -> str:
        """Wait until the model is loaded."""
        return (await asyncio.wrap_future(self._loaded))["address"]

    async def fingerprint(self) -> str:
        """It changes with the weights and with llama.cpp."""
        return (await asyncio.wrap_future(self._loaded))["fingerprint"]


_engines: weakref.WeakValueDictionary[tuple[Launch, int], Engine] = weakref.WeakValueDictionary()
_starting = threading.Lock()


def engine_for(launch: Launch) -> Engine:
    """Models with the same weights and sizes share one process, and its prompt cache."""
    with _starting:
        engine = _engines.get((launch, os.getpid()))
        if engine is None or not engine.alive:
            engine = _engines[launch, os.getpid()] = Engine(launch)
        return engine


def _attend(
    process: subprocess.Popen[bytes],
    settings: str,
    loaded: concurrent.futures.Future[dict[str, str]],
    ended: threading.Event,
) -> None:
    assert process.stdin and process.stdout
    with process:
        try:
            os.write(process.stdin.fileno(), f"{settings}\n".encode())
            answer = json.loads(process.stdout.readline())
        except (OSError, ValueError):
            answer = {}
        if "address" in answer:
            loaded.set_result(answer)
            process.wait()
    ended.set()
    if "error" in answer:
        loaded.set_exception(UsageError(answer["error"]))
    elif not answer:
        why = f"llama.cpp ended with status {process.returncode} while loading the model."
        loaded.set_exception(ProviderError(f"{why} It may have run out of memory."))


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's model running
        process.kill()
