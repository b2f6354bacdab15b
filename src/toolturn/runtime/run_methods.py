"""Running and resuming, blocking or async, to the end or as a stream."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Generic, Unpack

from toolturn._util.concurrency import block, caller, iterate, owned
from toolturn._util.options import checked
from toolturn.core.history import Prompt
from toolturn.runtime.result import Event, Out, Result
from toolturn.runtime.resume import Resumable, ResumeOptions
from toolturn.runtime.run import Batches, Run
from toolturn.runtime.start import RunOptions

Opener = Callable[[], Awaitable[Run]]


class RunMethods(ABC, Generic[Out]):
    """The eight methods that `Agent` and `Conversation` share."""

    @abstractmethod
    async def _start(self, prompt: Prompt | None, options: RunOptions) -> Run: ...

    @abstractmethod
    async def _resume(self, run: Resumable, options: ResumeOptions) -> Run: ...

    def run(self, prompt: Prompt | None = None, **options: Unpack[RunOptions]) -> Result[Out]:
        """Answer a prompt, calling tools as needed, until the run completes or pauses.

        Args:
            prompt: Text, `Media` or a list of these. It may be left out where there is a history.
            options: See `RunOptions`.
        """
        return block(lambda: self.arun(prompt, **options))

    async def arun(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Result[Out]:
        """The async form of `run`."""
        run = await self._start(prompt, options and checked(options, RunOptions))
        return await run.finish()

    def stream(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Generator[Event[Out]]:
        """As `run`, but yield the events, ending with `Finished`. Leaving early cancels the run."""
        checked(options, RunOptions)
        return iterate(_batches(lambda: self._start(prompt, options)))

    def astream(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event[Out]]:
        """The async form of `stream`."""
        checked(options, RunOptions)
        return _events(lambda: self._start(prompt, options))

    def resume(self, run: Resumable = None, **options: Unpack[ResumeOptions]) -> Result[Out]:
        """Continue a paused, failed or crashed run. A finished one gives its result.

        Args:
            run: Its `Result`, or its id where the agent has a store. A conversation needs neither.
            options: See `ResumeOptions`.
        """
        return block(lambda: self.aresume(run, **options))

    async def aresume(self, run: Resumable = None, **options: Unpack[ResumeOptions]) -> Result[Out]:
        """The async form of `resume`."""
        resumed = await self._resume(run, checked(options, ResumeOptions))
        return await resumed.finish()

    def stream_resume(
        self, run: Resumable = None, **options: Unpack[ResumeOptions]
    ) -> Generator[Event[Out]]:
        """As `resume`, but yield the events."""
        checked(options, ResumeOptions)
        return iterate(_batches(lambda: self._resume(run, options)))

    def astream_resume(
        self, run: Resumable = None, **options: Unpack[ResumeOptions]
    ) -> AsyncGenerator[Event[Out]]:
        """The async form of `stream_resume`."""
        checked(options, ResumeOptions)
        return _events(lambda: self._resume(run, options))


async def _batches(open_run: Opener) -> Batches:
    """For a blocking stream, which crosses threads once for each batch."""
    run = await open_run()
    async with owned(run.stream(caller.get())) as batches:
        async for batch in batches:
            yield batch


async def _events(open_run: Opener) -> AsyncGenerator[Event]:
    run = await open_run()
    async with owned(run.stream()) as batches:
        async for batch in batches:
            for event in batch:
                yield event
