"""What a tool can know about the call that it is serving."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import UnionType
from typing import Annotated, Any, Generic, Union, get_args, get_origin

from typing_extensions import TypeVar

from toolturn.core.events import CallDecided, CallProgress, Pending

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
    config: Any = field(default=None, repr=False)
    """The run's `RunConfig`, for a tool that is itself a run. It is not public."""
    repeats: str | None = field(default=None, repr=False)
    """The earlier call whose key this one has."""

    @property
    def idempotency_key(self) -> str:
        """Unique to this call, and the same across its retries and resumes."""
        return self.repeats or self.call_id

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
    if isinstance(annotation, str):
        return bool(_CONTEXT_TEXT.match(annotation))
    origin = get_origin(annotation)
    if origin in (Annotated, Union, UnionType):
        return any(is_context(a) for a in get_args(annotation) if not isinstance(a, str))
    return (origin or annotation) is Context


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
