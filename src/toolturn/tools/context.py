"""What a tool can know about the call that it is serving."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, get_origin

from typing_extensions import TypeVar

from toolturn.core.calls import Call
from toolturn.core.events import CallDecided, CallProgress, Pending
from toolturn.errors import UsageError
from toolturn.tools.annotations import alternatives

Deps = TypeVar("Deps", default=Any)


@dataclass(slots=True)
class Context(Generic[Deps]):
    """Injected into a parameter of this type, and hidden from the model."""

    deps: Deps = field(repr=False)
    """What `run` was given as `deps`."""
    run_id: str = ""
    call_id: str = ""
    tool: str = ""
    """The name of the tool that is being called."""
    scopes: frozenset[str] = frozenset()
    """What the run has been granted."""
    full_results: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The whole of each capped result so far, by handle."""
    resumed: tuple[Any, tuple[CallDecided, ...]] | None = field(default=None, repr=False)
    """After the tool raised `Suspended`: the state that it gave, and the decisions since."""
    report: Callable[[CallProgress], None] | None = field(default=None, repr=False)
    run: Any = field(default=None, repr=False)
    """The `Run`, for toolturn's own tools. It is not public."""
    record: Call | None = field(default=None, repr=False)
    """The call's record. Its `children` are the inner calls that it has made so far."""
    repeats: str | None = field(default=None, repr=False)
    """The earlier call whose key this one has."""

    @property
    def idempotency_key(self) -> str:
        """Unique to this call, and the same across its retries and resumes."""
        return self.repeats or self.call_id

    async def call(self, name: str, /, **arguments: Any) -> Any:
        """Call another tool through the same gate and journal, and get its value as JSON data.

        Raises a `ToolError` if that call fails or is denied, and `OutcomeUnknown` if it may have
        taken effect. If it has to wait for a decision, the run pauses, and the calling tool is
        later run again from its start, with its earlier calls answered from the journal. So it
        must make the same calls each time, and have no side effect but through them. A declared
        write is never run again: the call that waited is carried out, and the write ends there.
        """
        if self.run is None or self.record is None:
            raise UsageError("ctx.call works only inside a tool that toolturn is running.")
        return await self.run.call_inner(self.call_id, name, arguments)

    def progress(
        self, message: str = "", *, done: float | None = None, total: float | None = None
    ) -> None:
        """Tell whoever streams the run how the call is going. Safe from any thread."""
        if self.report:
            counts = (None if count is None else float(count) for count in (done, total))
            self.report(CallProgress(self.call_id, self.tool, str(message), *counts))


_CONTEXT_TEXT = re.compile(r"""['"]?(?:Optional\[)?(?:toolturn\.)?Context\b(?!\.)""")


def is_context(annotation: Any) -> bool:
    """Whether an annotation, resolved or still text, asks for the `Context`."""
    return any(map(_names_context, alternatives(annotation)))


def _names_context(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return bool(_CONTEXT_TEXT.match(annotation))
    return (get_origin(annotation) or annotation) is Context


class Paused(BaseException):
    """Leaves a tool whose inner call has to wait. Catching it changes nothing."""


class Suspended(Exception):
    """Raised by a tool to pause the run for questions of its own.

    The tool is called again once one of them is decided, with `Context.resumed` set.

    Args:
        pending: The questions. Their ids must be unique within the run.
        state: JSON data, not None, that the tool needs in order to resume.
    """

    def __init__(self, pending: tuple[Pending, ...], state: Any) -> None:
        super().__init__("the tool is waiting for decisions")
        self.pending = pending
        self.state = state
