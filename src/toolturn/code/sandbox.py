"""One program in a pydantic-monty process of its own, advanced a step at a time.

Only Monty's blocking API is used, on worker threads: its async one can abort the host at exit.
"""

import contextlib
import datetime
import functools
import os
import re
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import pydantic_monty as monty

from toolturn import Tool
from toolturn._util.text import truncate
from toolturn._util.threads import shared
from toolturn.code.diagnostics import mistakes
from toolturn.code.limits import MAX_PRINTED, MAX_RESULT, MAX_SENT, Allowance, Failed, Limits
from toolturn.code.stubs import Stubs, parameters_of

_HOST = "__tool__"
_PROGRAM = "<python-input-1>"  # the prelude is the first input
_PRELUDE = "import asyncio\nimport json\nfrom typing import Any\nToolError = RuntimeError\n"
_STUB_PRELUDE = (
    "import asyncio as asyncio\nimport json as json\n"
    "from typing import Any as Any, Literal, NotRequired, TypedDict\nToolError = RuntimeError\n"
)
_first_process = functools.cache(os.getpid)


class Request(NamedTuple):
    """A call that the program makes."""

    id: int
    """The sandbox's."""
    name: str
    arguments: dict[str, Any]


class Waiting(NamedTuple):
    """The program can go no further without a result."""

    requests: list[Request]
    """Those that it made since it last waited."""


class Finished(NamedTuple):
    value: Any


Step = Waiting | Finished


class Sandbox:
    """Its steps raise `Failed`. Given the same results in the same order, they are the same."""

    def __init__(self, code: str, functions: dict[str, Tool], limits: Limits) -> None:
        self._code, self._limits = code, limits
        self._words = set(re.findall(r"\w+", code))
        self._functions = {name: tool for name, tool in functions.items() if name in self._words}
        self._printed = monty.CollectString(MAX_PRINTED)
        self._sent = Allowance(MAX_SENT, "The arguments of the program's calls", finite=True)
        self._calls = 0
        self._resources = contextlib.ExitStack()
        self._busy = threading.Lock()
        self._closed = False
        self._pid: int | None = None
        self._thrown_at: int | None = None
        """The line that was waiting, if this step began with a call's error."""
        self._waiting: monty.FutureSnapshot

    @property
    def printed(self) -> str:
        return self._printed.output

    async def start(self, *, now: float, seed: str, check: bool) -> Step:
        return await self._step(lambda: self._start(now, seed, check))

    async def give(self, request: Request, value: Any) -> Step:
        return await self._step(lambda: self._resume(request, {"return_value": value}))

    async def throw(self, request: Request, message: str) -> Step:
        return await self._step(lambda: self._resume(request, {"exception": RuntimeError(message)}))

    async def close(self) -> None:
        self._closed = True
        if self._busy.locked() and self._pid:  # cancelled in mid-step
            with contextlib.suppress(OSError):
                os.kill(self._pid, signal.SIGTERM)
        await shared.run(self._release)

    def _release(self) -> None:
        with self._busy:
            self._resources.close()

    def _check_open(self) -> None:
        if self._closed:
            raise Failed("The program was cancelled.")

    async def _step(self, advance: Callable[[], monty.SyncSnapshot]) -> Step:
        def step() -> Step:
            with self._busy:
                self._check_open()
                try:
                    return self._until_waiting(advance())
                except monty.MontyError as error:
                    raise self._failure(error) from None

        return await shared.run(step)

    def _start(self, now: float, seed: str, check: bool) -> monty.SyncSnapshot:
        stubs = Stubs(self._functions, documented=False)
        session = self._open(stubs, now, seed)
        # A wrapper makes a call wait for its `await`, as in Python. Monty would make it at once.
        wrappers = [
            f"async def {name}(**arguments):\n    return await {_HOST}({name!r}, arguments)"
            for name in self._functions
        ]
        types = [f"{name} = dict" for name in stubs.type_names if name in self._words]
        session.feed_run(_PRELUDE + "\n".join([*wrappers, *types]), skip_type_check=True)
        try:
            printed = self._printed
            first = session.feed_start(
                self._code, print_callback=printed, skip_type_check=not check
            )
            while isinstance(first, monty.FunctionSnapshot) and first.is_os_function:
                first = first.resume_not_handled()  # the checker asks for a module's stubs
            return first
        except monty.MontyTypingError as error:
            if found := mistakes(error.display(), self._code, stubs.type_names):
                raise Failed(
                    "\n".join(["The program was not run.", *found]), "validation"
                ) from None
        return session.feed_start(self._code, print_callback=self._printed, skip_type_check=True)

    def _open(self, stubs: Stubs, now: float, seed: str) -> monty.MontySession:
        if _first_process() != os.getpid():  # Monty's threads are gone, and it would wait for ever
            raise Failed(
                "No program can run in this process: it was forked from one that had run a "
                "program. The application must start its workers earlier, or with 'spawn'."
            )
        limits = self._limits
        pool = monty.Monty(
            min_processes=0,
            max_processes=1,
            execution_clock="cpu" if sys.platform == "linux" else "wall",
            request_timeout=30 + 10 * limits.cpu_seconds,
        )
        checkout = self._resources.enter_context(pool).checkout(
            limits={
                "max_feed_duration_secs": limits.cpu_seconds,
                "max_memory": limits.memory_bytes,
                "max_suspensions": 1000 + 3 * limits.calls,
            },
            type_check=True,
            type_check_stubs=_STUB_PRELUDE + stubs.text,
            type_check_format="concise",
            os_policy={
                "datetime": datetime.datetime.fromtimestamp(now, datetime.UTC),
                "random_start": {"seed": seed},
                "sleep": "zero",  # timers would decide the order of calls
            },
        )
        session = self._resources.enter_context(checkout)
        self._pid = session.worker_pid
        self._check_open()  # until now there was no process for `close` to end
        return session

    def _resume(self, request: Request, result: monty.ExternalSettledResult) -> monty.SyncSnapshot:
        waits_at, self._thrown_at = self._waiting.position, None
        if "exception" in result and waits_at.filename == _PROGRAM:
            self._thrown_at = self._code.encode().count(b"\n", 0, waits_at.start) + 1
        return self._waiting.resume({request.id: result})

    def _until_waiting(self, snapshot: monty.SyncSnapshot) -> Step:
        requests: list[Request] = []
        while not isinstance(snapshot, monty.MontyComplete):
            if isinstance(snapshot, monty.FutureSnapshot):
                self._waiting = snapshot
                return Waiting(requests)
            if isinstance(snapshot, monty.FunctionSnapshot) and snapshot.function_name == _HOST:
                requests.append(self._request(snapshot))
                snapshot = snapshot.resume({"future": ...})
            else:  # an unknown name, a file or the environment: each raises in the program
                snapshot = snapshot.resume_auto()
        return Finished(Allowance(MAX_RESULT, "The program's result").take(snapshot.output))

    def _request(self, snapshot: monty.FunctionSnapshot) -> Request:
        self._calls += 1
        if self._calls > self._limits.calls:
            raise Failed(f"A program may make {self._limits.calls:,} calls, and this makes more.")
        match self._sent.take(snapshot.args):
            case [str(function), dict(given)] if function in self._functions:
                tool = self._functions[function]
                names = parameters_of(tool)
                arguments = {names.get(key, str(key)): value for key, value in given.items()}
                return Request(snapshot.call_id, tool.name, arguments)
        raise Failed("A program may call only the functions that it was given, by their names.")

    def _failure(self, error: monty.MontyError) -> Failed:
        limits = self._limits
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return Failed(
                f"The sandbox stopped: {error}. A program has {limits.cpu_seconds:g} s of CPU "
                f"and {limits.memory_bytes:,} bytes of memory."
            )
        said = truncate(error.display("type-msg"), 4000)
        frames = [frame for frame in error.traceback() if frame.filename == _PROGRAM]
        line = frames[-1].line if frames else self._thrown_at  # a `gather` leaves no frame
        if said.startswith("MemoryError") and said.endswith(f"> {MAX_PRINTED} bytes"):
            said = f"A program may print {MAX_PRINTED:,} bytes, and this printed more."
        if line is None:
            return Failed(said)
        source = "".join(self._code.split("\n")[line - 1 : line]).strip()
        return Failed(f"line {line}: {truncate(source, 200)}\n{said}")
