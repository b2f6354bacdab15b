"""Runs one program: its calls go through `Context.call`, and a replay is checked against them.

The sandbox gets one result at a time, in the order in which the journal has them. So a program
makes the same calls in the same order each time that it is run.
"""

import asyncio
import heapq
from typing import Any

from toolturn import Call, Context, Paused
from toolturn._util.text import truncate
from toolturn.code.limits import Failed
from toolturn.code.sandbox import Finished, Request, Sandbox, Step
from toolturn.core.calls import took_effect
from toolturn.errors import NoEffect, ToolError
from toolturn.runtime.failures import classify
from toolturn.runtime.inner_calls import arguments_that_ran, is_same_call, value_of
from toolturn.tools.serialization import as_json

_DIVERGED = "The program was resumed, but did not repeat its earlier calls, so it was stopped."
_CORRECT_IT = "Correct the program, and send the whole of it again."
_WAS_DENIED = (
    "A call was denied. Do not make it again unless the reason says how. "
    "Tell the user, or send a whole program without it."
)
_WRITES_ARE_KEPT = (
    " The calls in already_done took effect. If the new program makes one again with the same "
    "arguments, it gets the recorded result, and nothing is done twice."
)
_DO_NOT_REPEAT = (
    "Do not repeat the call. Find out with a read whether it happened, or tell the user."
)


class Program:
    """One attempt of a `run_code` call."""

    def __init__(self, sandbox: Sandbox, ctx: Context) -> None:
        assert ctx.record
        self._sandbox, self._ctx, self._record = sandbox, ctx, ctx.record
        self._calls = ctx.record.children
        self._recorded = len(self._calls)
        """How many calls earlier attempts made."""
        self._requests: list[Request] = []
        """Request n is call n."""
        self._sent = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._task_ended = asyncio.Event()
        self._unfinished: list[int] = []
        self._finished: list[tuple[int, int]] = []
        """A heap of the finish order and position of each result that is not yet given."""
        self._refusal: Exception | None = None

    async def run(self) -> Any:
        """The result for the model. Raises `NoEffect` if it fails, and `Paused` if it must wait."""
        try:
            try:
                value = await self._to_its_end()
            finally:
                await self._sandbox.close()
        except Failed as failure:
            await self._let_calls_end()
            raise self._error(failure) from None
        await self._let_calls_end()
        if self._unknown():
            raise self._error(Failed("The program ended without waiting for a call."))
        return self._report(value)

    async def _to_its_end(self) -> Any:
        step = await self._sandbox.start(
            now=self._record.began or 0, seed=self._record.id, check=not self._recorded
        )
        while not isinstance(step, Finished):
            self._accept(step.requests)
            step = await self._give(await self._next_finished())
        if self._replaying:
            raise Failed(_DIVERGED)
        return step.value

    @property
    def _replaying(self) -> bool:
        return len(self._requests) < self._recorded

    def _accept(self, requests: list[Request]) -> None:
        for request in requests:
            position = len(self._requests)
            earlier = self._calls[position] if self._replaying else None
            if earlier and not is_same_call(earlier, request.name, request.arguments):
                raise Failed(_DIVERGED)
            self._requests.append(request)
            if earlier and earlier.finish_order is not None:
                heapq.heappush(self._finished, (earlier.finish_order, position))
            else:
                self._unfinished.append(position)
        # Not even an approved call is sent until the whole replay has matched.
        while not self._replaying and self._sent < len(self._requests):
            self._tasks.add(asyncio.create_task(self._send(self._sent)))
            self._sent += 1

    async def _send(self, position: int) -> None:
        """The outcome is read from the call's record, as on a replay."""
        request = self._requests[position]
        try:
            await self._ctx.call(request.name, **request.arguments)
        except Paused:
            pass
        except Exception as error:
            if position >= len(self._calls):  # past a limit of the run, so it has no record
                self._refusal = self._refusal or error
        finally:
            self._tasks.discard(asyncio.current_task())
            self._task_ended.set()

    async def _next_finished(self) -> int:
        while not self._finished:
            if self._replaying:
                raise Failed(_DIVERGED)
            if not self._tasks and not self._task_ended.is_set():
                raise Paused if self._unfinished else Failed("The program waits for nothing.")
            await self._task_ended.wait()
            self._task_ended.clear()
            if self._refusal:
                raise Failed(str(self._refusal))
            self._collect_finished()
        return heapq.heappop(self._finished)[1]

    def _collect_finished(self) -> None:
        calls, unfinished = self._calls, []
        for position in self._unfinished:
            order = calls[position].finish_order if position < len(calls) else None
            if order is None:
                unfinished.append(position)
            else:
                heapq.heappush(self._finished, (order, position))
        self._unfinished = unfinished

    async def _give(self, position: int) -> Step:
        request, call = self._requests[position], self._calls[position]
        assert call.result
        if call.result.unsettled:
            raise Failed("The program was stopped at a call whose outcome is unknown.")
        try:
            value = value_of(call.result)
        except ToolError as error:
            details = error.details if isinstance(error.details, str) else as_json(error.details)
            return await self._sandbox.throw(request, f"{call.name} ({error.kind}): {details}")
        return await self._sandbox.give(request, value)

    async def _let_calls_end(self) -> None:
        """When one branch of a `gather` fails, the calls of the others are still on their way."""
        if self._tasks:
            await asyncio.wait(list(self._tasks))

    def _unknown(self) -> list[Call]:
        return [call for call in self._calls if call.result and call.result.unsettled]

    def _error(self, failure: Failed) -> NoEffect:
        """`NoEffect`, since each effect belongs to an inner call, which has its own record."""
        done = [call for call in self._calls if took_effect(call)]
        unknown = self._unknown()
        extras = {
            "outcome_unknown": [_as_written(call) for call in unknown],
            "already_done": [_as_written(call) for call in done],
            "printed": self._sandbox.printed,
        }
        extras = {name: extra for name, extra in extras.items() if extra}
        hint = self._advice() + (_WRITES_ARE_KEPT if done else "")
        details = {"message": str(failure), **extras} if extras else str(failure)
        return NoEffect(details, kind=failure.kind, hint=hint)

    def _advice(self) -> str:
        if self._unknown():
            return _DO_NOT_REPEAT
        denied = any(call.result and call.result.status == "denied" for call in self._calls)
        return _WAS_DENIED if denied else _CORRECT_IT

    def _report(self, value: Any) -> Any:
        """The value alone, unless there is more to say."""
        edited = [call for call in self._calls if call.approval and call.approval.edit]
        extras = {
            "printed": self._sandbox.printed,
            "changed_by_a_person": [_as_written(call) for call in edited],
        }
        extras = {name: extra for name, extra in extras.items() if extra}
        reads_like_an_error = classify(value, None, "idempotent") is not None
        if not (extras or reads_like_an_error):
            return value
        return extras if value is None else {"result": value, **extras}


def _as_written(call: Call) -> str:
    ran = arguments_that_ran(call)
    arguments = call.request.arguments if ran is None else as_json(ran)
    return f"{call.name}({truncate(arguments, 300)})"
