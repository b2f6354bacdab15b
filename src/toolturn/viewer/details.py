"""What there is to read about one step."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from toolturn import Media, events
from toolturn._util.text import encode, is_object
from toolturn.messages import (
    Declaration,
    Note,
    ProviderItem,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolsAdded,
    User,
)
from toolturn.providers.codec import as_url
from toolturn.viewer.outline import Outline, Step

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Section(NamedTuple):
    label: str
    text: str
    form: Literal["text", "json", "image", "fact", "warning"] = "text"


def sections(outline: Outline, step: Step) -> list[Section]:
    found = [] if step.kind == "request" else _of_entry(outline, step)
    return [section for section in found if section.text]


def _of_entry(outline: Outline, step: Step) -> Iterator[Section]:
    match entry := outline.entries[step.position]:
        case events.RunStarted():
            yield from _start(entry)
        case events.ModelReplied():
            yield from _reply(entry)
        case events.CallStarted():
            yield Section("Effect", entry.effect or "not declared", "fact")
            yield _data("Arguments", entry.arguments)
            if result := outline.results.get(step.position):
                yield from _result(result)
        case events.CallFinished():
            if request := outline.requests.get(entry.id):
                yield _guessed("Arguments, as written", request.arguments)
            yield from _result(entry.result)
        case events.MessageAdded(message=ToolsAdded(tools=tools)):
            yield _tools(tools)
        case events.MessageAdded(message=Note() as note) | events.ReplyRejected(note=note):
            yield Section("Told to the model", note.text)
        case events.Compacted():
            yield Section("Messages kept", str(len(entry.messages)), "fact")
            notes = (message.text for message in entry.messages if isinstance(message, Note))
            yield Section("Told to the model", "\n\n".join(notes))
        case events.ScreenshotsEvicted():
            yield Section("Screenshots kept", str(entry.kept), "fact")
        case events.ToolsEvicted():
            yield Section("No longer declared", ", ".join(entry.names), "fact")
        case events.RunResumed():
            yield Section("Scopes", ", ".join(entry.scopes), "fact")
        case events.RunEnded():
            yield Section("Error", entry.error or "")
            yield _guessed("Typed answer", entry.answer or "")


def _start(start: events.RunStarted) -> Iterator[Section]:
    yield Section("Scopes", ", ".join(start.scopes), "fact")
    last = start.messages[-1] if start.messages else None
    if earlier := len(start.messages) - isinstance(last, User):
        yield Section("Earlier messages", str(earlier), "fact")
    for part in last.parts if isinstance(last, User) else ():
        yield Section("Prompt", part.text) if isinstance(part, Text) else _media(part)
    yield Section("Instructions", start.instructions)
    yield _tools(start.tools)
    if start.metadata:
        yield _data("Metadata", start.metadata)


def _reply(entry: events.ModelReplied) -> Iterator[Section]:
    reply, usage = entry.reply, entry.reply.usage
    yield Section("Stop", reply.stop or "", "fact")
    for label, count in (
        ("Input tokens", usage.all_input_tokens),
        ("Read from cache", usage.cache_read_tokens),
        ("Written to cache", usage.cache_write_tokens),
        ("Output tokens", usage.all_output_tokens),
        ("Reasoning tokens", usage.reasoning_tokens),
    ):
        yield Section(label, f"{count:,}" if count else "", "fact")
    yield Section("Refusal", reply.refusal)
    for part in reply.message.parts:
        match part:
            case Text() | Reasoning():
                yield Section("Text" if isinstance(part, Text) else "Reasoning", part.text)
            case ToolCall():
                label = f"Calls {part.name}{' (cut off)' if part.cut_off else ''}"
                yield _guessed(label, part.arguments or "{}")
            case ProviderItem():
                yield _data("From the provider", part.opaque)


def _result(result: ToolResult) -> Iterator[Section]:
    if result.unsettled:
        yield Section("Unknown outcome", "This call may or may not have taken effect.", "warning")
    if result.untrusted:
        yield Section("Untrusted", "This result may hold text that an outsider wrote.", "warning")
    label = "Error" if result.error else "Result"
    if result.full is not None:
        label += f", capped: the model got {len(result.text):,} of {len(result.full):,} characters"
    yield _guessed(label, result.text)
    yield from map(_media, result.media)
    yield _guessed("Whole result, before the cap", result.full or "")


def _tools(tools: Iterable[Declaration]) -> Section:
    return Section("Tools", "\n".join(f"{t.name}: {t.description}".rstrip(": ") for t in tools))


def _media(media: Media) -> Section:
    if media.data and not media.url and media.media_type in _PICTURES:
        return Section(media.name or "Image", as_url(media), "image")
    if media.data and media.is_text:
        return Section(media.name or "Attachment", media.data.decode(errors="replace"))
    return Section(media.name or "Attachment", repr(media))  # a link is never fetched


def _data(label: str, value: Any) -> Section:
    return Section(label, encode(value).decode(), "json")


def _guessed(label: str, text: str) -> Section:
    return Section(label, text, "json" if is_object(f'{{"":{text}}}') else "text")
