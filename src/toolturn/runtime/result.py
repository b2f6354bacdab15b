"""What a run gives back."""

import copy
import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Any, Generic, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import TypeVar

from toolturn._util.text import arguments_data, encode
from toolturn.core.answers import answer_data
from toolturn.core.calls import Call
from toolturn.core.events import Entry, InnerEvent, LiveEvent, Pending, Status
from toolturn.core.messages import Message, Unsettled, Usage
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
        given: Mapping[str, Any] | None = None,
    ) -> None:
        state = journal.state
        self.journal, self.deps, self.given = journal, deps, given or {}
        self._charges = list(state.charges)
        self.id: str = state.start.id
        """The run's id."""
        self.status: Status = state.status
        """`completed` or `paused`; on an exception's `result`, `failed` or `cancelled`."""
        self.metadata: dict[str, Any] = state.start.metadata or {}
        """What `run` was given as `metadata`."""
        answer = state.end.answer if state.end else None
        final = state.final_call if state.status == "completed" else None
        self.text: str = final.result.text if final and final.result else state.text or answer or ""
        """The answer."""
        self.output: Out = self._value_of(final) if final else self._output(output, answer)
        """The typed answer, or the text if no type was asked for. None until the run completes."""
        self.stop: str | None = state.replies[-1].reply.stop if state.replies else None
        """The provider's own word for why the last reply ended."""
        self.messages: list[Message] = state.history()
        """The history, which can always be sent again."""
        self.calls: list[Call] = [_snapshot(call, journal.live) for call in state.calls]
        """The run's calls in order, inner calls included."""
        pending = [] if state.final else state.pending
        self.pending: list[Pending] = pending and copy.deepcopy(pending)
        """The calls that wait for a decision."""
        self.unsettled: list[Unsettled] = [*state.unsettled.values()] if state.stops else []
        """Calls whose outcome is unknown. Settle one with `resume(results=...)`."""

    def _value_of(self, final: Call) -> Any:
        """In another process than the one that ran the tool, its value is JSON data."""
        if final.id in self.journal.live:
            return self.journal.live[final.id][0]
        return json.loads(self.text) if final.result and final.result.is_json else self.text

    def _output(self, output: Output | None, answer: str | None) -> Any:
        if answer is None:
            return self.text if self.status == "completed" else None
        start = self.journal.state.start
        if start.own_output not in (None, output and identity(output)):
            return answer_data(answer, start.answer_form)  # its type was given for that run alone
        try:
            return output.in_form(start.answer_form).read(answer) if output else None
        except ToolError as error:
            message = f"The run's answer does not fit this agent's output: {error}"
            raise UsageError(message) from None

    @functools.cached_property
    def usage(self) -> Usage:
        """The tokens and cost of all the run's requests, with those of inner agents."""
        from toolturn.providers.prices import cost

        total = Usage(cost=0.0)
        for model, usage, time in self._charges:
            total += replace(usage, cost=cost(model, usage, time))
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
                **({"parent": call.parent} if call.parent else {}),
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
    return arguments_data(call.request.arguments)


class Finished(Struct, Generic[Out], frozen=True):
    """The last event of a stream."""

    result: Result[Out]


_Answer = TypeVar("_Answer", default=Any)
Event: TypeAlias = Entry | LiveEvent | Finished[_Answer]


def to_dict(event: Event) -> dict[str, Any]:
    """An event as JSON data, with its name in `type`."""
    if isinstance(event, Finished):
        return {"type": "finished", "result": event.result.to_dict()}
    data: dict[str, Any] = {"type": event.__struct_config__.tag}
    for name in event.__struct_fields__:
        value = getattr(event, name)
        is_event = isinstance(event, InnerEvent) and name == "event"
        data[name] = to_dict(value) if is_event else msgspec.json.decode(encode(value))
    return data


def identity(output: Output | None) -> str:
    """Tells output types apart, in any process."""
    return hashlib.sha256(encode(output.schema)).hexdigest()[:16] if output else "text"
