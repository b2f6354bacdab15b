"""The one driver. It does what the core says is due, journals the outcome and yields it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from toolturn._util.concurrency import ShieldedTask, owned
from toolturn._util.text import describe
from toolturn.core import steps
from toolturn.core.events import (
    ReplyRejected,
    RunEnded,
    ScreenshotsEvicted,
    Status,
)
from toolturn.core.messages import Note
from toolturn.core.state import FINAL_ANSWER
from toolturn.errors import (
    LimitExceeded,
    RunBusy,
    ToolError,
    ToolturnError,
)
from toolturn.runtime.calls.executor import Executor
from toolturn.runtime.calls.run import Run
from toolturn.runtime.config import log
from toolturn.runtime.loop.asking import Asker
from toolturn.runtime.loop.plan import Plan, result_of
from toolturn.runtime.result import Finished, Result
from toolturn.tools.output import Output
from toolturn.tools.registry import ToolRegistry, Tools


class Driver:
    """Advances one held journal until the run completes, pauses or fails, then releases it."""

    def __init__(self, plan: Plan, run: Run, catalog: ToolRegistry, tools: Tools | None) -> None:
        self.plan, self.run, self._own_tools = plan, run, tools
        self.journal, self.state = run.journal, run.state
        self.executor = Executor(run, paging=all(m.backend.quirks.paging for m in plan.models))
        self.asker = Asker(plan, run, catalog, self.executor)
        self.loop = asyncio.get_running_loop()
        self.suspended = False
        """Waiting for the stream's consumer, who may have gone away."""
        self.ending: asyncio.Future[None] | None = None

    def result(self) -> Result[Any]:
        return result_of(self.journal, self.plan, self.run.deps, self._own_tools)

    async def batches(self) -> AsyncGenerator[Sequence[Any]]:
        budget = self.plan.time_budget
        deadline = None if budget is None else self.loop.time() + budget
        try:
            async with owned(self._steps()) as batches:
                while (
                    batch := await (_until(deadline, batches) if deadline else anext(batches, None))
                ) is not None:
                    self.suspended = True
                    yield batch
                    self.suspended = False
                    if self.ending:
                        raise RunBusy("The run was cancelled by a new prompt in its conversation.")
        except BaseException as error:
            self.suspended = False
            failed = isinstance(error, Exception)
            why = self.run.policy.masker.error(describe(error)) if failed else None
            try:
                with contextlib.suppress(ToolturnError):  # the first error is the one to raise
                    await self.stop("failed" if failed else "cancelled", why)
            finally:
                error.result = self.result()  # type: ignore[attr-defined]
            raise
        yield [*self.journal.take(), Finished(self.result())]

    async def stop(
        self, status: Status, error: str | None = None, answer: str | None = None
    ) -> None:
        """End the run, once. Writes finish and are recorded even if the caller stops waiting.

        The status `running` only lets go of the run, for another worker to go on with.
        """

        async def end() -> None:
            await self.executor.stop()
            if status != "running":
                self.journal.record(RunEnded(time.time(), status, error, answer))
            await self.journal.flush(release=True)

        if self.ending is None:
            if not (self.executor.busy or self.journal.store):  # nothing to wait for
                self.ending = self.loop.create_future()
                self.ending.set_result(None)
                return await end()
            self.ending = ShieldedTask(end(), loop=self.loop)
            self.ending.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self.ending)

    async def _steps(self) -> AsyncGenerator[Sequence[Any]]:
        state, journal, plan = self.state, self.journal, self.plan
        while True:
            step = steps.next_step(state, plan.limits, typed=FINAL_ANSWER in self.run.extra)
            match step:
                case steps.RunCalls():
                    async with owned(self.executor.run_round()) as batches:
                        async for batch in batches:
                            yield batch
                    if state.round:
                        await self.stop("paused")
                        return
                case steps.AskModel():
                    async with owned(self.asker.ask()) as batches:
                        async for batch in batches:
                            yield batch
                case steps.Answer(texts=texts):
                    if cut := bool(state.unread and state.unread.ending == "length"):
                        log.warning("The answer was cut off by the token limit. Raise max_tokens.")
                    answer = self._typed_answer(plan.output, texts, cut) if plan.output else None
                    if answer or not plan.output:
                        await self.stop("completed", None, answer)
                        return
                case steps.Reject(reason=reason):
                    journal.record(ReplyRejected(time.time(), Note(reason)))
                case steps.EvictScreenshots(kept=kept):
                    journal.record(ScreenshotsEvicted(time.time(), kept))
                case steps.Fail(error=error):
                    raise error

    def _typed_answer(self, output: Output, texts: Sequence[str], cut: bool) -> str | None:
        """The first text that is valid. With none, the reply is rejected."""
        for text in texts:
            try:
                if cut and not text.rstrip().endswith(("}", "]", '"', "`")):  # 12 of 1250
                    raise ToolError("It was cut off by the token limit. Make it shorter.")
                output.read(text)
            except ToolError as error:
                problem = error.details
            else:
                return text
        how = output.instructions(by_tool=FINAL_ANSWER in self.run.extra)
        note = Note(f"That answer is not valid. {problem}\n{how}")
        self.journal.record(ReplyRejected(time.time(), note))
        return None


async def _until(deadline: float, batches: AsyncGenerator[Sequence[Any]]) -> Sequence[Any] | None:
    try:
        async with asyncio.timeout_at(deadline) as scope:
            if asyncio.get_running_loop().time() < deadline:
                return await anext(batches, None)
    except TimeoutError:
        if not scope.expired():
            raise
    raise LimitExceeded("The run has used up its time budget.")
