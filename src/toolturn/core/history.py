"""Loading a history from outside, and repairing it so that it can be sent."""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from toolturn._util.limits import MAX_STORED_NESTING
from toolturn._util.text import check_depth, encode, exact_json, fix_surrogates
from toolturn.core.failures import interrupted, unanswered
from toolturn.core.messages import (
    STOPS_FOR_A_PROMPT,
    Assistant,
    Media,
    Message,
    Note,
    Part,
    Results,
    System,
    Text,
    ToolCall,
    ToolResult,
    Unsettled,
    User,
)
from toolturn.errors import UsageError

Prompt = str | Media | Sequence[str | Media]
History = Iterable[Message | Mapping[str, Any]]
_decode_message: Callable[[bytes], Message] = msgspec.json.Decoder(Message).decode


def user_turn(prompt: Prompt) -> User:
    items = prompt if isinstance(prompt, list | tuple) else [prompt]
    parts: list[Text | Media] = []
    for item in items:
        if isinstance(item, Media):
            parts.append(item)
        elif not isinstance(item, str):
            raise UsageError(
                f"A prompt is text, Media or a list of these, not {type(item).__name__}. "
                "Pass earlier messages as history=."
            )
        elif item.strip():
            parts.append(Text(fix_surrogates(item)))
    if not parts:
        raise UsageError("The prompt is empty.")
    return User(tuple(parts))


def opening_messages(history: History | None, prompt: Prompt | None) -> list[Message]:
    """The history, then the prompt. One of them is needed."""
    messages = load_history(history) if history else []
    if prompt is not None or not messages:
        messages.append(user_turn("" if prompt is None else prompt))
    return messages


def latest_prompt(messages: Sequence[Message]) -> int:
    """Its position, or -1 where there is none."""
    backwards = reversed(range(len(messages)))
    return next((i for i in backwards if isinstance(messages[i], User)), -1)


def instructions_with(instructions: str, messages: Iterable[Message]) -> str:
    """The instructions, then any others that came with the history."""
    texts = [fix_surrogates(instructions), *[m.text for m in messages if type(m) is System]]
    return "\n\n".join(text for text in dict.fromkeys(texts) if text.strip())


def load_history(history: History) -> list[Message]:
    """Read our own messages, their JSON form or OpenAI-style dicts, and repair the result."""
    if isinstance(history, str | bytes | Mapping) or not isinstance(history, Iterable):
        raise UsageError("history is a list of messages, such as an earlier result.messages.")
    messages = []
    for position, item in enumerate(history):
        try:
            messages.append(item if isinstance(item, Message) else _storable(_from_dict(item)))
        except KeyError as error:
            raise UsageError(f"history[{position}] has no {error}.") from None
        except (ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
            raise UsageError(f"history[{position}] is not a message: {error}") from None
    return repaired(messages)


def _storable(message: Message) -> Message:
    """The message as a store gives it back. Raises for what is not JSON or not Unicode."""
    return _decode_message(encode(message))


def _from_dict(item: Any) -> Message:
    if hasattr(item, "model_dump"):
        item = item.model_dump()
    role = item["role"]
    if "parts" in item or role in ("results", "note", "tools_added") or "text" in item:
        check_depth(item, MAX_STORED_NESTING)
        message: Message = msgspec.convert(item, Message)
        return message
    content = item.get("content")
    if not isinstance(content, str | list | tuple | None):  # a result that was never serialised
        content = exact_json(content)
    parts = [_content_part(p) for p in ([content] if isinstance(content, str) else content or ())]
    text = "\n".join(part.text for part in parts if isinstance(part, Text))
    if role in ("system", "developer"):
        return System(text)
    if role == "user":
        return User(tuple(parts))
    if role == "assistant":
        calls = [_call(call) for call in item.get("tool_calls") or ()]
        return Assistant((Text(text), *calls) if text else tuple(calls))
    if role == "tool":
        media = tuple(part for part in parts if isinstance(part, Media))
        return Results((ToolResult(item.get("tool_call_id") or "", "", text, media, wrote=True),))
    raise ValueError(f"unknown role {role!r}")


def _content_part(part: Any) -> Text | Media:
    if isinstance(part, str):
        return Text(fix_surrogates(part))
    match part["type"]:
        case "text" | "input_text" | "output_text":
            return Text(fix_surrogates(part["text"]))
        case "refusal":
            return Text(fix_surrogates(part["refusal"]))
        case "image_url":
            return _from_url(part["image_url"]["url"], None)
        case "file":
            return _from_url(part["file"]["file_data"], part["file"].get("filename"))
    raise ValueError(f"unknown content type {part['type']!r}")


def _from_url(url: str, name: str | None) -> Media:
    if not url.startswith("data:"):
        return Media(b"", "image/*", name, url)
    header, _, data = url[5:].partition(",")
    return Media(base64.b64decode(data), header.partition(";")[0], name)


def _call(call: Any) -> ToolCall:
    function = call["function"]
    arguments = function.get("arguments") or ""
    text = fix_surrogates(arguments) if isinstance(arguments, str) else exact_json(arguments)
    return ToolCall(str(call.get("id") or ""), str(function["name"]), text)


def with_unique_ids(turn: Assistant, taken: set[str], prefix: str = "call") -> Assistant:
    """Replace empty and colliding call ids, and add the turn's ids to `taken`."""
    parts: list[Part] | None = None
    avoid: set[str] = set()
    number = 0
    for position, part in enumerate(turn.parts):
        if not isinstance(part, ToolCall):
            continue
        if not part.id or part.id in taken:
            avoid = avoid or {call.id for call in turn.calls}
            number = max(number, len(taken))
            while (fresh := f"{prefix}{number:05}") in taken or fresh in avoid:
                number += 1
            parts = parts or list(turn.parts)
            parts[position] = part = replace(part, id=fresh)
        taken.add(part.id)
    return turn if parts is None else replace(turn, parts=tuple(parts))


def repaired(messages: Sequence[Message]) -> list[Message]:
    """Give every call one result, directly after its turn and in call order; drop stray results."""
    # A result belongs to the latest turn before it that has an unanswered call with its id.
    waiting: dict[str, list[tuple[int, int]]] = {}
    answers: dict[tuple[int, int], ToolResult] = {}
    for position, message in enumerate(messages):
        if isinstance(message, Assistant):
            for index, call in reversed(list(enumerate(message.calls))):
                waiting.setdefault(call.id, []).append((position, index))
        elif isinstance(message, Results):
            for result in message.results:
                if places := waiting.get(result.call_id):
                    answers[places.pop()] = result

    whole: list[Message] = []
    taken: set[str] = set()
    for position, message in enumerate(messages):
        if isinstance(message, Assistant):
            whole.append(turn := with_unique_ids(message, taken))
            results = [_answer(c, answers.get((position, i))) for i, c in enumerate(turn.calls)]
            if results:
                whole.append(Results(tuple(results)))
        elif not isinstance(message, Results):
            whole.append(message)
    return whole


def _answer(call: ToolCall, result: ToolResult | None) -> ToolResult:
    if result is None:
        return unanswered(call, interrupted(), f"earlier-{call.id}")
    return replace(result, call_id=call.id, name=call.name)


def stops_in(messages: Iterable[Message]) -> dict[str, Unsettled]:
    """By id, the failed calls that still stop something at the end of these messages."""
    found: dict[str, Unsettled] = {}
    since_prompt: list[Unsettled] = []
    for message in messages:
        if type(message) is Results:
            for result in message.results:
                if result.error or result.unconfirmed or result.inner_stops:
                    found.update((call.id, call) for call in result.stops)
                    since_prompt += result.stops
                for settled in result.settles:
                    found.pop(settled, None)
        elif type(message) is Note:
            found.update((call.id, call) for call in message.unsettled)
            since_prompt += message.unsettled
            found.pop(message.settles or "", None)
        elif since_prompt and isinstance(message, User):
            for call in since_prompt:
                if call.stops in STOPS_FOR_A_PROMPT:
                    found.pop(call.id, None)
            since_prompt = []
    return found


def unsettled_in(messages: Iterable[Message]) -> dict[str, Unsettled]:
    """By id, the calls whose outcome is still unknown at the end of these messages."""
    return unknown_outcomes(stops_in(messages))


def unknown_outcomes(stops: Mapping[str, Unsettled]) -> dict[str, Unsettled]:
    """The stops without those of writes that probably had no effect."""
    return {key: call for key, call in stops.items() if call.stops != "identical"}
