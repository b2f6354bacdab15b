"""AG-UI: its requests, its events and its messages."""

import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from toolturn import Pending
from toolturn._util.text import encode
from toolturn.messages import Media, ToolResult
from toolturn.web.errors import CALL_ERRORS, HttpError
from toolturn.web.ids import call_of
from toolturn.web.inputs import (
    NO_LINKS,
    ChatInput,
    Decision,
    DecisionBody,
    attachment,
    checked_prompt,
    decode,
)
from toolturn.web.stream import CallState, Chunk, Prose, Stream
from toolturn.web.transcripts import Item, as_base64, described, for_display

_MESSAGE = {"text": "TEXT_MESSAGE", "reasoning": "REASONING_MESSAGE"}


class AgUiStream(Stream):
    """Translates the events of one `astream` or `astream_resume` to AG-UI events.

    Args:
        thread_id: The request's `threadId`.
        run_id: The request's `runId`.
        messages: The request's `messages`. They are only sent back, in the snapshot that takes a
            restarted reply off the page.
    """

    def __init__(self, thread_id: str, run_id: str, messages: Sequence[Any] = ()) -> None:
        super().__init__()
        self._run = {"threadId": thread_id, "runId": run_id}
        self._messages = list(messages)
        """What the client has."""
        self._before_reply = len(messages)
        self._reply: Chunk | None = None
        self._prose_message: Chunk = {}
        self._pieces: list[str] = []
        self._sent_arguments: dict[str, list[str]] = {}
        self._emit("RUN_STARTED", **self._run)

    def _new_message(self, role: str) -> Chunk:
        message = {"id": f"message-{os.urandom(8).hex()}", "role": role}
        self._messages.append(message)
        return message

    def _assistant(self) -> Chunk:
        self._reply = self._reply or self._new_message("assistant")
        return self._reply

    def _step(self) -> None:
        self._reply, self._before_reply = None, len(self._messages)

    def _prose_start(self, kind: Prose) -> None:
        message = self._assistant() if kind == "text" else self._new_message("reasoning")
        self._prose_message, self._pieces = message, [message.get("content", "")]
        if kind == "reasoning":
            self._emit("REASONING_START", messageId=message["id"])
        self._emit(f"{_MESSAGE[kind]}_START", messageId=message["id"], role=message["role"])

    def _prose_delta(self, kind: Prose, text: str) -> None:
        self._pieces.append(text)
        self._emit(f"{_MESSAGE[kind]}_CONTENT", messageId=self._prose_message["id"], delta=text)

    def _prose_end(self, kind: Prose) -> None:
        message = self._prose_message
        message["content"] = "".join(self._pieces)
        self._emit(f"{_MESSAGE[kind]}_END", messageId=message["id"])
        if kind == "reasoning":
            self._emit("REASONING_END", messageId=message["id"])

    def _call_start(self, call_id: str, name: str) -> None:
        parent = self._assistant()["id"]
        self._sent_arguments[call_id] = []
        self._emit("TOOL_CALL_START", toolCallId=call_id, toolCallName=name, parentMessageId=parent)

    def _call_delta(self, call_id: str, text: str) -> None:
        self._sent_arguments[call_id].append(text)
        self._emit("TOOL_CALL_ARGS", toolCallId=call_id, delta=text)

    def _call(
        self, call_id: str, name: str, arguments: dict[str, Any], was: CallState | None
    ) -> None:
        if was not in (None, "streaming"):  # the protocol has a call once
            return
        call = _tool_call(call_id, name, arguments)
        if was is None:
            self._call_start(call_id, name)
        if not self._sent_arguments[call_id]:
            self._call_delta(call_id, call["function"]["arguments"])
        del self._sent_arguments[call_id]
        self._assistant().setdefault("toolCalls", []).append(call)
        self._emit("TOOL_CALL_END", toolCallId=call_id)

    def _call_discarded(self, call_id: str) -> None:
        self._emit("TOOL_CALL_END", toolCallId=call_id)

    def _result(self, call_id: str, result: ToolResult) -> None:
        failure = None if result.status == "succeeded" else result.status
        content = CALL_ERRORS[failure] if failure else _content(result.text, result.media)
        message = _tool_message(call_id, content, failure)
        self._messages.append(message)
        fields = {key: value for key, value in message.items() if key not in ("id", "error")}
        self._emit("TOOL_CALL_RESULT", messageId=message["id"], **fields)

    def _progress(self, progress: Chunk) -> None:
        self._emit("CUSTOM", name="progress", value=progress)

    def _partial_output(self, value: Any) -> None:
        self._emit("CUSTOM", name="output", value=value)

    def _restart(self) -> None:
        del self._messages[self._before_reply :]
        self._reply = None
        self._emit("MESSAGES_SNAPSHOT", messages=list(self._messages))

    def _pause(self, questions: dict[str, Pending], waiting: list[str]) -> None:
        outcome: Chunk = {"type": "success"}
        if questions:
            outcome = {"type": "interrupt", "interrupts": [*map(interrupt, questions.values())]}
        self._emit("RUN_FINISHED", **self._run, outcome=outcome)

    def _complete(self, output: Any) -> None:
        result = {} if output is None else {"result": output}
        self._emit("RUN_FINISHED", **self._run, **result, outcome={"type": "success"})

    def _error(self, message: str) -> None:
        self._emit("RUN_ERROR", message=message)


def interrupt(pending: Pending) -> Chunk:
    """A pending call as an AG-UI interrupt."""
    fields = {
        "id": pending.id,
        "reason": "tool_call" if pending.is_approval else pending.reason,
        "toolCallId": call_of(pending.id),
        "metadata": described(pending),
    }
    if pending.preview:
        fields["message"] = pending.preview
    if pending.expires:
        fields["expiresAt"] = datetime.fromtimestamp(pending.expires, UTC).isoformat()
    return fields


def _tool_call(call_id: str, name: str, arguments: Any) -> Chunk:
    function = {"name": name, "arguments": encode(arguments).decode()}
    return {"id": call_id, "type": "function", "function": function}


def _tool_message(call_id: str, content: Any, failure: str | None) -> Chunk:
    message = {"id": f"result-{call_id}", "role": "tool", "toolCallId": call_id, "content": content}
    return {**message, "error": content, "metadata": {"status": failure}} if failure else message


def _content(text: str, attachments: Iterable[Media]) -> str | list[Chunk]:
    parts = [_media_part(media) for media in attachments if media.data]
    return [{"type": "text", "text": text}, *parts] if parts else text


def _media_part(media: Media) -> Chunk:
    kind = media.media_type.partition("/")[0]
    source = {"type": "data", "value": as_base64(media), "mimeType": media.media_type}
    return {"type": kind if kind in ("image", "audio", "video") else "document", "source": source}


def ag_ui_messages(transcript: Iterable[Item]) -> list[dict[str, Any]]:
    """A conversation's `transcript()` as AG-UI messages. A pending call has no result yet."""
    messages: list[Chunk] = []
    reply: Chunk | None = None
    for item in for_display(transcript):
        message_id = f"message-{len(messages) + 1}"
        if item["role"] != "tool":
            content = _content(item["text"], item.get("media", ()))
            messages.append({"id": message_id, "role": item["role"], "content": content})
            reply = messages[-1] if item["role"] == "assistant" else None
            continue
        if reply is None:
            reply = {"id": message_id, "role": "assistant"}
            messages.append(reply)
        call = _tool_call(item["id"], item["name"], item["arguments"])
        reply.setdefault("toolCalls", []).append(call)
        status = item["status"]
        if "question" not in item and status not in ("waiting", "running"):
            failure = None if status == "succeeded" else status
            content = _content(item["result"], item.get("media", ()))
            messages.append(_tool_message(item["id"], content, failure))
    return messages


class _Source(msgspec.Struct, rename="camel"):
    type: str
    value: str
    mime_type: str = ""


class _Part(msgspec.Struct):
    type: str
    text: str = ""
    source: _Source | None = None


class _Message(msgspec.Struct, rename="camel"):
    role: str
    content: msgspec.Raw = msgspec.Raw(b'""')
    tool_call_id: str = ""
    id: Any = None


class _Payload(DecisionBody, forbid_unknown_fields=True):
    edited_args: dict[str, Any] | None = msgspec.field(default=None, name="editedArgs")


class _Resume(msgspec.Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: _Payload | None = None

    def decision(self) -> Decision:
        payload = self.payload or _Payload()
        if self.status == "cancelled":
            return Decision("deny", payload.reason or "")
        if payload.edited_args is not None:
            payload.arguments = payload.edited_args
        return payload.decision()


class _Body(msgspec.Struct, rename="camel"):
    thread_id: str
    run_id: str = ""
    messages: list[msgspec.Raw] = []
    resume: list[_Resume] | None = None


def read_request(data: bytes) -> tuple[ChatInput, AgUiStream]:
    """What the last message and `resume` ask for. The client's tools and context are not read."""
    body = decode(data, _Body)
    messages = [decode(message, _Message) for message in body.messages]
    turns = [message for message in messages if message.role in ("user", "assistant", "tool")]
    resume = body.resume or []
    asked = ChatInput(body.thread_id)
    # A client must cancel its interrupts before it may send another prompt.
    cancels_all = len(turns) > 1 and all(entry.status == "cancelled" for entry in resume)
    if turns and turns[-1].role == "user" and (cancels_all or not resume):
        asked.prompt, asked.message_id = checked_prompt(_prompt(turns[-1])), turns[-1].id
    elif turns or resume:
        asked.decisions = {entry.interrupt_id: entry.decision() for entry in resume}
        while turns and turns[-1].role == "tool":
            result = turns.pop()
            asked.outputs[result.tool_call_id] = Decision("result", _prompt_or_text(result))
    else:
        raise HttpError(400, "The body has no user message.")
    return asked, AgUiStream(body.thread_id, body.run_id, body.messages)


def _prompt(message: _Message) -> list[str | Media]:
    content = _prompt_or_text(message)
    return [content] if isinstance(content, str) else content


def _prompt_or_text(message: _Message) -> str | list[str | Media]:
    kind: Any = str | list[_Part]
    content = decode(message.content, kind)
    return content if isinstance(content, str) else [_read_part(part) for part in content]


def _read_part(part: _Part) -> str | Media:
    if part.type == "text":
        return part.text
    if part.source is None or part.source.type != "data":
        raise HttpError(400, NO_LINKS)
    return attachment(part.source.value, part.source.mime_type, None)
