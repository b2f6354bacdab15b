"""What a run gives back."""

import copy
import functools
import json
from collections.abc import Mapping
from typing import Any, Generic, TypeAlias

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import TypeVar

from toolturn._util.text import sendable_arguments
from toolturn.core.events import Entry, LiveEvent, Pending, Status
from toolturn.core.messages import Message, Unsettled, Usage
from toolturn.core.state import Call
from toolturn.errors import ToolError, UsageError
from toolturn.runtime.journal import Journal
from toolturn.tools.output import Output
from toolturn.tools.serialization import to_jsonable

Out = TypeVar("Out", default=str)


class Result(Generic[Out]):
    """A run as it stood when it completed, paused or failed."""

    def __init__(
        self,
        journal: Journal,
        output: Output | None = None,
        *,
        deps: Any = None,
        tools: Any = None,
    ) -> None:
        state = journal.state
        self.journal, self.deps, self.tools = journal, deps, tools
        self._replies = list(state.replies)
        self.id: str = state.start.id
        """The run's id."""
        self.status: Status = state.status
        """`completed` or `paused`; on an exception's `result`, `failed` or `cancelled`."""
        self.metadata: dict[str, Any] = state.start.metadata or {}
        """What `run` was given as `metadata`."""
        answer = state.end.answer if state.end else None
        self.text: str = state.text or answer or ""
        """The answer."""
        self.output: Out = self._output(output, answer)
        """The typed answer, or the text if no type was asked for. None until the run completes."""
        self.stop: str | None = state.replies[-1].reply.stop if state.replies else None
        """The provider's own word for why the last reply ended."""
        self.messages: list[Message] = state.history()
        """The history, which can always be sent again."""
        self.calls: list[Call] = [_snapshot(call, journal.live) for call in state.calls]
        """The run's calls, in order."""
        pending = [] if state.final else state.pending
        self.pending: list[Pending] = pending and copy.deepcopy(pending)
        """The calls that wait for a decision."""
        self.unsettled: list[Unsettled] = [*state.unsettled.values()] if state.stops else []
        """Calls whose outcome is unknown. Settle one with `resume(results=...)`."""

    def _output(self, output: Output | None, answer: str | None) -> Any:
        if answer is None:
            return self.text if self.status == "completed" else None
        try:
            return output.read(answer) if output else None
        except ToolError as error:
            message = f"The run's answer does not fit this agent's output: {error}"
            raise UsageError(message) from None

    @functools.cached_property
    def usage(self) -> Usage:
        """The tokens and cost of all the run's requests."""
        from toolturn.providers.prices import cost

        total = Usage(cost=0.0)
        for entry in self._replies:
            reply = entry.reply
            total += replace(reply.usage, cost=cost(reply.model, reply.usage, entry.time))
        return total

    def to_dict(self) -> dict[str, Any]:
        """The outcome as JSON data, without the history."""
        calls = [
            {
                "id": call.id,
                "name": call.name,
                "arguments": _arguments(call),
                "result": call.result and (call.result.full or call.result.text),
                "error": call.error,
            }
            for call in self.calls
        ]
        head = {"id": self.id, "status": self.status, "text": self.text, "output": self.output}
        data: dict[str, Any] = to_jsonable(
            {
                **head,
                "calls": calls,
                "pending": self.pending,
                "unsettled": self.unsettled,
                "usage": self.usage,
            }
        )
        return data

    def __repr__(self) -> str:
        pending = f", pending={self.pending!r}" if self.pending else ""
        return f"Result(id={self.id!r}, status={self.status!r}, text={self.text!r}{pending})"


def _snapshot(call: Call, live: Mapping[str, tuple[Any, BaseException | None]]) -> Call:
    """A copy, since the journal's own record may change, with what the journal does not keep."""
    value, exception = live.get(call.id, (None, None))
    return replace(call, value=value, exception=exception)


def _arguments(call: Call) -> Any:
    if call.arguments is not None:
        return call.arguments
    return json.loads(sendable_arguments(call.request.arguments))


class Finished(Struct, Generic[Out], frozen=True):
    """The last event of a stream."""

    result: Result[Out]


_Answer = TypeVar("_Answer", default=Any)
Event: TypeAlias = Entry | LiveEvent | Finished[_Answer]
