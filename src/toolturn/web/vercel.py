"""The Vercel AI SDK's UI messages: its requests, its stream and its stored form."""

from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec

from toolturn import Pending
from toolturn.errors import ToolError
from toolturn.messages import Media, ToolResult
from toolturn.web.errors import CALL_ERRORS, HttpError
from toolturn.web.inputs import NO_LINKS, ChatInput, Decision, attachment, checked_prompt, decode
from toolturn.web.stream import CallState, Chunk, Prose, Stream
from toolturn.web.transcripts import Item, as_base64, described, for_display


class VercelStream(Stream):
    """Translates the events of one `astream` or `astream_resume` to UI message chunks.

    Args:
        sdk_version: The client's major version. From 7 on, it can take back a restarted reply.
    """

    headers: ClassVar[dict[str, str]] = {**Stream.headers, "x-vercel-ai-ui-message-stream": "v1"}
    trailer = b"data: [DONE]\n\n"

    def __init__(self, sdk_version: int = 6) -> None:
        super().__init__()
        self._sdk_version = sdk_version
        self._parts = 0
        self._part_id = ""
        self._in_step = False
        self._emit("start")

    def _step(self) -> None:
        self._end_step()
        self._in_step = True
        self._emit("start-step")

    def _end_step(self) -> None:
        if self._in_step:
            self._emit("finish-step")

    def _prose_start(self, kind: Prose) -> None:
        self._parts += 1
        self._part_id = f"{kind}-{self._parts}"
        self._emit(f"{kind}-start", id=self._part_id)

    def _prose_delta(self, kind: Prose, text: str) -> None:
        self._chunks.append({"type": f"{kind}-delta", "id": self._part_id, "delta": text})

    def _prose_end(self, kind: Prose) -> None:
        self._emit(f"{kind}-end", id=self._part_id)

    def _call_start(self, call_id: str, name: str) -> None:
        self._emit("tool-input-start", toolCallId=call_id, toolName=name)

    def _call_delta(self, call_id: str, text: str) -> None:
        self._emit("tool-input-delta", toolCallId=call_id, inputTextDelta=text)

    def _call(
        self, call_id: str, name: str, arguments: dict[str, Any], was: CallState | None
    ) -> None:
        self._emit("tool-input-available", toolCallId=call_id, toolName=name, input=arguments)

    def _call_discarded(self, call_id: str) -> None:
        self._call_error(call_id, "discarded")

    def _call_error(self, call_id: str, failure: str) -> None:
        self._emit("tool-output-error", toolCallId=call_id, errorText=CALL_ERRORS[failure])

    def _result(self, call_id: str, result: ToolResult) -> None:
        if result.status == "denied":
            self._emit("tool-output-denied", toolCallId=call_id)
        elif result.status != "succeeded":
            self._call_error(call_id, result.status)
        else:
            self._emit("tool-output-available", toolCallId=call_id, output=_output(result.text))
            self._chunks += [_file(media) for media in result.media if media.data]

    def _progress(self, progress: Chunk) -> None:
        self._emit("data-progress", data=progress, transient=True)

    def _partial_output(self, value: Any) -> None:
        self._emit("data-output", id="output", data=value)

    def _restart(self) -> None:
        if self._sdk_version >= 7:
            self._emit("reset-step")
        else:
            self._emit("data-restarted", data={})

    def _pause(self, questions: dict[str, Pending], waiting: list[str]) -> None:
        # The client sends its decisions only once no other call of the step is open.
        for call_id in waiting:
            self._call_error(call_id, "waiting")
        for call_id, pending in questions.items():
            if pending.is_approval:
                about = {"approvalId": pending.id, "approvalDescriptor": described(pending)}
                self._emit("tool-approval-request", toolCallId=call_id, **about)
            elif pending.reason == "outcome_unknown":
                self._call_error(call_id, "unknown")
        self._end_step()
        self._emit("finish", finishReason="tool-calls")

    def _complete(self, output: Any) -> None:
        if output is not None:
            self._partial_output(output)
        self._end_step()
        self._emit("finish", finishReason="stop")

    def _error(self, message: str) -> None:
        self._emit("error", errorText=message)
        self._end_step()
        self._emit("finish", finishReason="error")


def _output(text: str) -> Any:
    """A result as data, if it is an object or a list."""
    # The client's parser throws on the keys __proto__ and constructor.prototype.
    if not text.startswith(("{", "[")) or "__proto__" in text or '"prototype"' in text:
        return text
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


def _file(media: Media) -> Chunk:
    url = f"data:{media.media_type};base64,{as_base64(media)}"
    name = {"filename": media.name} if media.name else {}
    return {"type": "file", "mediaType": media.media_type, "url": url, **name}


def vercel_messages(transcript: Iterable[Item]) -> list[dict[str, Any]]:
    """A conversation's `transcript()` as UI messages, with its pending approvals."""
    messages: list[dict[str, Any]] = []
    previous = "user"
    for item in for_display(transcript):
        role = item["role"]
        message_id = f"message-{len(messages) + 1}"
        if role == "user":
            parts = [_file(media) for media in item.get("media", ())]
            parts += [{"type": "text", "text": item["text"]}] if item["text"] else []
            messages.append({"id": message_id, "role": "user", "parts": parts})
        else:
            if previous == "user":
                messages.append({"id": message_id, "role": "assistant", "parts": []})
            parts = messages[-1]["parts"]
            if previous == "user" or role == "assistant":
                parts.append({"type": "step-start"})
            if role == "assistant":
                parts.append({"type": "text", "text": item["text"], "state": "done"})
                if item.get("output") is not None:
                    parts.append({"type": "data-output", "id": "output", "data": item["output"]})
            else:
                call = {"toolCallId": item["id"], "input": item["arguments"]}
                parts.append({"type": f"tool-{item['name']}", **call, **_state(item)})
                parts += map(_file, item.get("media", ()))
        previous = role
    return messages


def _state(item: Item) -> Chunk:
    question: Pending | None = item.get("question")
    if question and question.is_approval:
        approval = {"id": question.id, "descriptor": described(question)}
        return {"state": "approval-requested", "approval": approval}
    match item["status"]:
        case "pending" | "running":
            return {"state": "input-available"}
        case "succeeded":
            return {"state": "output-available", "output": _output(item["result"])}
        case "denied":
            return {"state": "output-denied", "approval": {"id": item["id"], "approved": False}}
    return {"state": "output-error", "errorText": item["result"]}


class _Approval(msgspec.Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(msgspec.Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    state: str = ""
    approval: _Approval | None = None
    output: Any = None
    error_text: str = ""


class _Message(msgspec.Struct):
    role: str
    parts: msgspec.Raw = msgspec.Raw(b"")
    id: Any = None


class _Body(msgspec.Struct, rename="camel"):
    id: str
    messages: list[_Message] = []
    message: _Message | None = None
    """Where the client sends only its last message."""
    trigger: str = ""
    message_id: str | None = None
    sdk_version: int = 6


def read_request(data: bytes) -> tuple[ChatInput, VercelStream]:
    """What the last message asks for. The client's copy of the history is not read."""
    body = decode(data, _Body)
    messages = [body.message] if body.message else body.messages
    last = next((m for m in reversed(messages) if m.role in ("user", "assistant")), None)
    if last is None:
        raise HttpError(400, "The body has no user message.")
    asked = ChatInput(body.id, retry=body.trigger == "regenerate-message")
    if asked.retry and body.message_id:
        raise HttpError(409, "An answer cannot be regenerated, since its calls have been made.")
    if not last.parts:
        raise HttpError(400, 'A message needs "parts", such as [{"type": "text", "text": "Hi"}].')
    parts = decode(last.parts, list[_Part])
    if last.role == "user":
        content = [_content(part) for part in parts if part.type in ("text", "file")]
        asked.prompt, asked.message_id = checked_prompt(content), last.id
    else:
        for part in parts:
            _read_decision(part, asked)
    return asked, VercelStream(body.sdk_version)


def _content(part: _Part) -> str | Media:
    if part.type == "text":
        return part.text
    head, _, encoded = part.url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise HttpError(400, NO_LINKS)
    return attachment(encoded, part.media_type or head.removeprefix("data:"), part.filename)


def _read_decision(part: _Part, asked: ChatInput) -> None:
    approval = part.approval
    if part.state == "approval-responded" and approval and approval.approved is not None:
        denial = Decision("deny", approval.reason or "")
        asked.decisions[approval.id] = Decision("approve") if approval.approved else denial
    elif part.state == "output-available":
        asked.outputs[part.tool_call_id] = Decision("result", part.output)
    elif part.state == "output-error":
        asked.outputs[part.tool_call_id] = Decision("result", ToolError(part.error_text))
