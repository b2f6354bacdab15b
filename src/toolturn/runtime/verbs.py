"""Running and resuming, blocking or async, drained or streamed: all on two generators."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Sequence
from typing import Any, Generic, TypedDict, Unpack

from toolturn._util.concurrency import block, iterate, owned
from toolturn._util.options import checked
from toolturn.core.events import Pending
from toolturn.core.history import History, Prompt
from toolturn.runtime.loop.choices import Choice
from toolturn.runtime.result import Event, Out, Result
from toolturn.tools.registry import Tools

Batches = AsyncGenerator[Sequence[Event]]


class _Shared(TypedDict, total=False):
    deps: Any
    tools: Tools | None
    scopes: Iterable[str] | None


class RunOptions(_Shared, total=False):
    history: History | None
    run_id: str | None
    tool_choice: Choice
    metadata: dict[str, Any] | None


class ResumeOptions(_Shared, total=False):
    approve: Iterable[str | Pending]
    deny: Iterable[str | Pending] | Mapping[str, str]
    edit: Mapping[str, Mapping[str, Any]] | None
    results: Mapping[str, Any] | None
    rerun: Iterable[str | Pending]


Resumable = Result[Any] | str | None


class Verbs(ABC, Generic[Out]):
    @abstractmethod
    def _run(self, prompt: Prompt | None, options: RunOptions) -> Batches: ...

    @abstractmethod
    def _resume(self, run: Resumable, options: ResumeOptions) -> Batches: ...

    def run(self, prompt: Prompt | None = None, **options: Unpack[RunOptions]) -> Result[Out]:
        """Answer a prompt, calling tools as needed, until the run completes or pauses."""
        return block(lambda: self.arun(prompt, **options))

    async def arun(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Result[Out]:
        return await drain(self._run(prompt, checked(options, RunOptions)))

    def stream(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Generator[Event[Out]]:
        """Yield the run's events, ending with `Finished`. Leaving early cancels the run."""
        return iterate(self._run(prompt, checked(options, RunOptions)))

    def astream(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event[Out]]:
        return _flatten(self._run(prompt, checked(options, RunOptions)))

    def resume(self, run: Resumable = None, **options: Unpack[ResumeOptions]) -> Result[Out]:
        """Go on with a paused, failed or crashed run. A finished one gives its result."""
        return block(lambda: self.aresume(run, **options))

    async def aresume(self, run: Resumable = None, **options: Unpack[ResumeOptions]) -> Result[Out]:
        return await drain(self._resume(run, checked(options, ResumeOptions)))

    def stream_resume(
        self, run: Resumable = None, **options: Unpack[ResumeOptions]
    ) -> Generator[Event[Out]]:
        return iterate(self._resume(run, checked(options, ResumeOptions)))

    def astream_resume(
        self, run: Resumable = None, **options: Unpack[ResumeOptions]
    ) -> AsyncGenerator[Event[Out]]:
        return _flatten(self._resume(run, checked(options, ResumeOptions)))


async def drain(batches: AsyncGenerator[Sequence[Any]]) -> Result[Any]:
    async for batch in batches:  # noqa: B007
        pass
    result: Result[Any] = batch[-1].result
    return result


async def _flatten(batches: Batches) -> AsyncGenerator[Event]:
    async with owned(batches):
        async for batch in batches:
            for event in batch:
                yield event
