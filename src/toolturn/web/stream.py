"""What both protocols need to know of a run's events: which parts are open, and what is shown."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Any, ClassVar, Literal

from toolturn import Pending, Reply, Result, events
from toolturn._util.text import arguments_data, encode
from toolturn.messages import Reasoning, ToolCall, ToolResult
from toolturn.web.errors import for_client
from toolturn.web.ids import call_of

Chunk = dict[str, Any]
Prose = Literal["text", "reasoning"]
CallState = Literal["streaming", "shown", "decided", "finished"]

_FINAL_ANSWER = "final_answer"  # it is shown as the answer, not as a call


def frame(chunk: Chunk) -> bytes:
    """One server-sent event."""
    return b"data: %b\n\n" % encode(chunk)


class Stream(ABC):
    """Translates one stream of events. It does no I/O, and changes nothing in the run."""

    headers: ClassVar[dict[str, str]] = {
        "content-type": "text/event-stream",
        "cache-control": "no-store, no-transform",
        "x-accel-buffering": "no",
    }
    """The headers of the response."""
    trailer: ClassVar[bytes] = b""
    """What follows the last chunk."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []
        self._prose: Prose | None = None
        """The part that is being written."""
        self._replying = False
        self._streamed: set[Prose] = set()
        """What the latest reply has had pieces of."""
        self._calls: dict[str, CallState] = {}
        """Those that the client has."""
        self._unconfirmed: dict[str, int] = {}
        """The calls of a reply that is not whole yet, each with its place."""
        self._unshown: dict[str, events.CallStarted] = {}
        self._requested: dict[str, ToolCall] = {}
        """The latest reply's unanswered calls, by the provider's id."""
        self._inner: set[str] = set()
        """Calls made by other calls. They are shown only if a person must decide them."""
        self._answer: str | None = None

    def translate(self, event: events.Event) -> list[Chunk]:
        """The chunks for the next event. `Finished` gives the last ones."""
        match event:
            case events.TextDelta():
                self._write("text", event.text)
            case events.ReasoningDelta():
                self._write("reasoning", event.text)
            case events.ArgumentsDelta():
                self._arguments_arrived(event)
            case events.ModelReplied():
                self._replied(event.reply)
            case events.CallStarted():
                self._started(event)
            case events.CallFinished():
                self._finished(event)
            case events.CallRequested():
                self._inner.add(event.id)
            case events.CallDecided():
                self._calls[call_of(event.id)] = "decided"
            case events.CallProgress():
                fields = {"message": event.message, "done": event.done, "total": event.total}
                self._progress({"toolCallId": event.id, "toolName": event.name, **fields})
            case events.PartialOutput():
                self._begin_reply()
                self._partial_output(event.value)
            case events.ReplyRestarted() | events.ReplyRejected():
                self._discard_reply()
            case events.InnerEvent():
                self._inner_event(event.event)
            case events.RunEnded():
                self._answer = event.answer
            case events.Finished():
                self._ended(event.result)
        return self._take()

    def fail(self, error: Exception) -> list[Chunk]:
        """The last chunks of a run that raised. They hold none of the error's own words."""
        self._close_prose()
        self._drop_unconfirmed()
        self._error(str(for_client(error)))
        return self._take()

    async def encode(self, run: AsyncIterable[events.Event]) -> AsyncGenerator[bytes]:
        """The body of a response, from `astream` or `astream_resume`."""
        try:
            async for event in run:
                if chunks := self.translate(event):
                    yield b"".join(map(frame, chunks))
        except Exception as error:
            yield b"".join(map(frame, self.fail(error)))
        if self.trailer:
            yield self.trailer

    def _take(self) -> list[Chunk]:
        chunks, self._chunks = self._chunks, []
        return chunks

    def _emit(self, type: str, **fields: Any) -> None:
        self._chunks.append({"type": type, **fields})

    def _begin_reply(self) -> None:
        if not self._replying:
            self._replying, self._streamed = True, set()
            self._step()

    def _write(self, kind: Prose, text: str) -> None:
        if not text:
            return
        if self._prose != kind:
            self._close_prose()
            self._begin_reply()
            self._prose = kind
            self._streamed.add(kind)
            self._prose_start(kind)
        self._prose_delta(kind, text)

    def _close_prose(self) -> None:
        if self._prose:
            self._prose_end(self._prose)
            self._prose = None

    def _arguments_arrived(self, event: events.ArgumentsDelta) -> None:
        if event.name == _FINAL_ANSWER or not (event.id and event.name):
            return
        if event.id not in self._calls:
            self._close_prose()
            self._begin_reply()
            self._calls[event.id], self._unconfirmed[event.id] = "streaming", event.index
            self._call_start(event.id, event.name)
        if event.text:
            self._call_delta(event.id, event.text)

    def _replied(self, reply: Reply) -> None:
        if reply.discarded:
            return self._discard_reply()
        self._begin_reply()
        if not self._streamed:  # as when a journal is replayed
            for part in reply.message.parts:
                if isinstance(part, Reasoning):
                    self._write("reasoning", part.text)
        if "text" not in self._streamed:
            self._write("text", reply.text)
        self._close_prose()
        calls = reply.calls
        for call_id, index in list(self._unconfirmed.items()):
            if index < len(calls):
                del self._unconfirmed[call_id]
                self._show(call_id, calls[index].name, arguments_data(calls[index].arguments))
        self._drop_unconfirmed()
        self._requested = {call.id: call for call in calls}
        self._replying = False
        early, self._unshown = self._unshown, {}
        for start in early.values():
            self._started(start)

    def _discard_reply(self) -> None:
        if self._replying:
            self._close_prose()
            self._drop_unconfirmed()
            self._streamed.clear()
            self._restart()
        self._unshown.clear()

    def _drop_unconfirmed(self) -> None:
        for call_id in self._unconfirmed:  # the next try uses the same ids
            del self._calls[call_id]
            self._call_discarded(call_id)
        self._unconfirmed.clear()

    def _show(self, call_id: str, name: str, arguments: dict[str, Any]) -> None:
        self._call(call_id, name, arguments, self._calls.get(call_id))
        self._calls[call_id] = "shown"

    def _started(self, event: events.CallStarted) -> None:
        if event.parent or event.name == _FINAL_ANSWER:
            return
        # A read may start before its reply is whole. It is shown with that, or with its result.
        in_round = self._requested or self._calls.get(event.id) == "decided"
        if in_round and self._calls.get(event.id) != "shown":
            self._show(event.id, event.name, event.arguments)
        elif not in_round:
            self._unshown[event.id] = event

    def _finished(self, event: events.CallFinished) -> None:
        is_inner = event.id in self._inner
        request = None if is_inner else self._requested.pop(event.result.call_id, None)
        start = self._unshown.pop(event.id, None)
        if event.id not in self._calls:
            if request and request.name != _FINAL_ANSWER:
                self._show(event.id, request.name, arguments_data(request.arguments))
            elif start:
                self._show(event.id, start.name, start.arguments)
            else:
                return
        self._calls[event.id] = "finished"
        self._result(event.id, event.result)

    def _inner_event(self, event: Any) -> None:
        if isinstance(event, events.InnerEvent):
            self._inner_event(event.event)
        elif isinstance(event, events.CallFinished) and self._calls.get(event.id) == "decided":
            self._calls[event.id] = "finished"
            self._result(event.id, event.result)

    def _ended(self, result: Result[Any]) -> None:
        if result.status == "paused":
            return self._paused(result)
        for call_id, state in self._calls.items():
            if state == "decided":  # a tool's own question, which has no result
                self._result(call_id, ToolResult("", "", "The decision was passed to the tool."))
        if self._answer is None:
            self._close_prose()
            return self._complete(None)
        if "text" not in self._streamed:
            self._write("text", self._answer)
        self._close_prose()
        self._complete(json.loads(self._answer))

    def _paused(self, result: Result[Any]) -> None:
        questions = {call_of(pending.id): pending for pending in result.pending}
        waiting: list[str] = []
        for call in result.calls:
            if call.result or call.id in questions or call.parent or call.name == _FINAL_ANSWER:
                continue
            if call.id not in self._calls:
                self._show(call.id, call.name, arguments_data(call.request.arguments))
            waiting.append(call.id)
        for call_id, pending in questions.items():
            # Again even if it was streamed: a person decides on the validated arguments.
            if not (pending.reason == "external" and call_id in self._calls):
                self._show(call_id, pending.name, pending.arguments)
        self._pause(questions, waiting)

    # Each protocol's own words for these.

    @abstractmethod
    def _step(self) -> None: ...
    @abstractmethod
    def _prose_start(self, kind: Prose) -> None: ...
    @abstractmethod
    def _prose_delta(self, kind: Prose, text: str) -> None: ...
    @abstractmethod
    def _prose_end(self, kind: Prose) -> None: ...
    @abstractmethod
    def _call_start(self, call_id: str, name: str) -> None: ...
    @abstractmethod
    def _call_delta(self, call_id: str, text: str) -> None: ...
    @abstractmethod
    def _call(
        self, call_id: str, name: str, arguments: dict[str, Any], was: CallState | None
    ) -> None: ...
    @abstractmethod
    def _call_discarded(self, call_id: str) -> None: ...
    @abstractmethod
    def _result(self, call_id: str, result: ToolResult) -> None: ...
    @abstractmethod
    def _progress(self, progress: Chunk) -> None: ...
    @abstractmethod
    def _partial_output(self, value: Any) -> None: ...
    @abstractmethod
    def _restart(self) -> None: ...
    @abstractmethod
    def _pause(self, questions: dict[str, Pending], waiting: list[str]) -> None: ...
    @abstractmethod
    def _complete(self, output: Any) -> None: ...
    @abstractmethod
    def _error(self, message: str) -> None: ...
