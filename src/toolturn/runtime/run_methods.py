"""Running and resuming, blocking or async, to the end or as a stream."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, Generic, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from toolturn._util.blocking import block, iterate
from toolturn._util.generators import owned
from toolturn._util.loops import caller
from toolturn._util.options import checked
from toolturn.core.history import Prompt
from toolturn.runtime.result import Event, Out, Result
from toolturn.runtime.resume import Resumable, ResumeOptions
from toolturn.runtime.run import Batches, Run
from toolturn.runtime.start import RunOptions

T = TypeVar("T")
Opener = Callable[[], Awaitable[Run]]


class RunMethods(ABC, Generic[Out]):
    """The eight methods that `Agent` and `Conversation` share."""

    @abstractmethod
    async def _start(self, prompt: Prompt | None, options: RunOptions) -> Run: ...

    @abstractmethod
    async def _resume(self, run: Resumable, options: ResumeOptions) -> Run: ...

    @overload
    def run(
        self, prompt: Prompt | None = None, *, output: TypeForm[T], **options: Unpack[RunOptions]
    ) -> Result[T]: ...
    @overload
    def run(self, prompt: Prompt | None = None, **options: Unpack[RunOptions]) -> Result[Out]: ...
    def run(self, prompt: Prompt | None = None, **options: Any) -> Result[Any]:
        """Answer a prompt, calling tools as needed, until the run completes or pauses.

        Args:
            prompt: Text, `Media` or a list of these. It may be left out where there is a history.
            output: The type of this run's answer, in place of the agent's.
            options: See `RunOptions`.
        """
        return block(lambda: self.arun(prompt, **options))

    @overload
    async def arun(
        self, prompt: Prompt | None = None, *, output: TypeForm[T], **options: Unpack[RunOptions]
    ) -> Result[T]: ...
    @overload
    async def arun(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Result[Out]: ...
    async def arun(self, prompt: Prompt | None = None, **options: Any) -> Result[Any]:
        """The async form of `run`."""
        run = await self._start(prompt, _checked(options, RunOptions))
        return await run.finish()

    @overload
    def stream(
        self, prompt: Prompt | None = None, *, output: TypeForm[T], **options: Unpack[RunOptions]
    ) -> Generator[Event[T]]: ...
    @overload
    def stream(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Generator[Event[Out]]: ...
    def stream(self, prompt: Prompt | None = None, **options: Any) -> Generator[Event[Any]]:
        """As `run`, but yield the events, ending with `Finished`. Leaving early cancels the run."""
        given = _checked(options, RunOptions)
        return iterate(_batches(lambda: self._start(prompt, given)))

    @overload
    def astream(
        self, prompt: Prompt | None = None, *, output: TypeForm[T], **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event[T]]: ...
    @overload
    def astream(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event[Out]]: ...
    def astream(self, prompt: Prompt | None = None, **options: Any) -> AsyncGenerator[Event[Any]]:
        """The async form of `stream`."""
        given = _checked(options, RunOptions)
        return _events(lambda: self._start(prompt, given))

    @overload
    def resume(self, run: Result[T], **options: Unpack[ResumeOptions]) -> Result[T]: ...
    @overload
    def resume(
        self, run: Resumable = None, *, output: TypeForm[T], **options: Unpack[ResumeOptions]
    ) -> Result[T]: ...
    @overload
    def resume(self, run: Resumable = None, **options: Unpack[ResumeOptions]) -> Result[Out]: ...
    def resume(self, run: Resumable = None, **options: Any) -> Result[Any]:
        """Continue a paused, failed or crashed run. A finished one gives its result.

        Args:
            run: Its `Result`, or its id where the agent has a store. A conversation needs neither.
            output: The type of this run's answer, in place of the agent's.
            options: See `ResumeOptions`.
        """
        return block(lambda: self.aresume(run, **options))

    @overload
    async def aresume(self, run: Result[T], **options: Unpack[ResumeOptions]) -> Result[T]: ...
    @overload
    async def aresume(
        self, run: Resumable = None, *, output: TypeForm[T], **options: Unpack[ResumeOptions]
    ) -> Result[T]: ...
    @overload
    async def aresume(
        self, run: Resumable = None, **options: Unpack[ResumeOptions]
    ) -> Result[Out]: ...
    async def aresume(self, run: Resumable = None, **options: Any) -> Result[Any]:
        """The async form of `resume`."""
        resumed = await self._resume(run, _checked(options, ResumeOptions))
        return await resumed.finish()

    @overload
    def stream_resume(
        self, run: Result[T], **options: Unpack[ResumeOptions]
    ) -> Generator[Event[T]]: ...
    @overload
    def stream_resume(
        self, run: Resumable = None, *, output: TypeForm[T], **options: Unpack[ResumeOptions]
    ) -> Generator[Event[T]]: ...
    @overload
    def stream_resume(
        self, run: Resumable = None, **options: Unpack[ResumeOptions]
    ) -> Generator[Event[Out]]: ...
    def stream_resume(self, run: Resumable = None, **options: Any) -> Generator[Event[Any]]:
        """As `resume`, but yield the events."""
        given = _checked(options, ResumeOptions)
        return iterate(_batches(lambda: self._resume(run, given)))

    @overload
    def astream_resume(
        self, run: Result[T], **options: Unpack[ResumeOptions]
    ) -> AsyncGenerator[Event[T]]: ...
    @overload
    def astream_resume(
        self, run: Resumable = None, *, output: TypeForm[T], **options: Unpack[ResumeOptions]
    ) -> AsyncGenerator[Event[T]]: ...
    @overload
    def astream_resume(
        self, run: Resumable = None, **options: Unpack[ResumeOptions]
    ) -> AsyncGenerator[Event[Out]]: ...
    def astream_resume(self, run: Resumable = None, **options: Any) -> AsyncGenerator[Event[Any]]:
        """The async form of `stream_resume`."""
        given = _checked(options, ResumeOptions)
        return _events(lambda: self._resume(run, given))


def _checked(options: dict[str, Any], known: Any) -> Any:
    """`output` is not among the typed options, since it decides the type of the result."""
    if options:
        checked({name: value for name, value in options.items() if name != "output"}, known)
    return options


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
