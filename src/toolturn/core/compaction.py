"""Shortening a history: compaction, and the eviction of screenshots, tools and attachments.

Each drops opaque state, which some models bind to the exact history before it.
"""

from collections.abc import Collection, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from toolturn._util.text import sendable_arguments, truncate
from toolturn.core.history import latest_prompt, stops_in
from toolturn.core.messages import (
    Assistant,
    Media,
    Message,
    Note,
    Results,
    System,
    Text,
    ToolResult,
    ToolsAdded,
    User,
)
from toolturn.core.trust import carried, facts_in

_MEDIA_WEIGHT = 4000  # characters: about what an image costs in tokens
DIGEST_HEADING = "[Earlier turns were removed to fit the context."


def weight(message: Message) -> int:
    """Roughly how many characters of context a message takes."""
    match message:
        case User(parts=parts):
            return len(message.text) + _MEDIA_WEIGHT * sum(isinstance(p, Media) for p in parts)
        case Assistant():
            return len(message.text) + sum(len(c.name) + len(c.arguments) for c in message.calls)
        case Results(results=results):
            return sum(len(r.text) + _MEDIA_WEIGHT * len(r.media) for r in results)
        case Note(text=text) | System(text=text):
            return len(text)
    return 0


def compacted(
    messages: Sequence[Message], *, keep_trust: bool = False
) -> tuple[Message, ...] | None:
    """A history of about half the size, or None where nothing more can go.

    `keep_trust` carries trusted text over, which only a program with untrusted tools needs.
    """
    before = sum(map(weight, messages))
    prompt = latest_prompt(messages)
    # The kept tail starts at a prompt, or at a turn after the latest one: never at a result.
    start, kept = len(messages), 0
    for position in reversed(range(len(messages))):
        message = messages[position]
        kept += weight(message) if position != prompt else 0
        if kept > before * 0.4:
            break
        if isinstance(message, User) or (isinstance(message, Assistant) and position > prompt):
            start = position
    old = [m for i, m in enumerate(messages[:start]) if i != prompt]
    if all(isinstance(m, System | ToolsAdded) for m in old):
        return None
    stops = tuple(stops_in(messages[:start]).values())
    facts = [fact for fact in facts_in(old) if keep_trust or fact.kind not in ("prompt", "result")]
    digest = replace(_digest(old, before // 10), unsettled=stops, facts=carried(facts))
    shorter = (
        *(m for m in old if isinstance(m, System)),
        *((messages[prompt], digest) if 0 <= prompt < start else (digest,)),
        *(m for m in old if isinstance(m, ToolsAdded)),
        *map(_portable, messages[start:]),
    )
    # Dropping a whole turn counts as progress even where the digest's own words outweigh it.
    dropped_a_turn = any(isinstance(m, User | Assistant) for m in old)
    return shorter if dropped_a_turn or sum(map(weight, shorter)) < before * 0.9 else None


def without_calls(messages: Sequence[Message]) -> list[Message]:
    """What the user and the assistant said, for an agent that takes a conversation over.

    A note is added if calls had effects or brought untrusted text, so that the next agent
    repeats nothing and is guarded as the first was.
    """
    said: list[Message] = []
    for message in messages:
        if isinstance(message, User | System):
            said.append(message)
        elif isinstance(message, Assistant) and message.text.strip() and not message.calls:
            said.append(Assistant((Text(message.text),)))
    digest = _digest(messages, room=0)
    stops = tuple(stops_in(messages).values())
    facts = carried(facts_in(m for m in messages if not isinstance(m, User | System)))
    if digest.writes or stops or any(fact.kind != "result" for fact in facts):
        # After the latest prompt, since a prompt ends some stops.
        said.insert(latest_prompt(said) + 1, replace(digest, unsettled=stops, facts=facts))
    return said


def _digest(old: Sequence[Message], room: int) -> Note:
    writes: list[str] = []
    lines: list[str] = []
    arguments: dict[str, str] = {}
    for message in old:
        match message:
            case Note(settles=str()):
                writes.append(truncate(message.text, 600))
            case Note():  # an earlier digest has some
                writes += message.writes
            case User():
                lines.append(f"User: {truncate(message.text, 400)}")
            case Assistant():
                arguments = {call.id: call.arguments for call in message.calls}
                lines += [f"You: {truncate(message.text, 200)}"] if message.text.strip() else []
            case Results(results=results):
                for result in results:
                    line = _call_line(result, arguments.get(result.call_id, ""))
                    if result.wrote and not result.final:
                        writes.append(line)
                    else:
                        lines.append(line)
    recent: list[str] = []
    for line in reversed(lines):
        if (room := room - len(line)) < 0:
            break
        recent.append(line)
    record = [f"{DIGEST_HEADING} What follows is a record of them, not a new request.]"]
    if recent:
        record += ["Excerpts:", *reversed(recent)]
    if writes:
        record += ["Calls already made that may have had effects. Do not repeat them:", *writes]
    return Note("\n".join(record), writes=tuple(writes))


def _call_line(result: ToolResult, arguments: str) -> str:
    outcome = "outcome unknown" if result.unsettled else truncate(result.text, 160)
    # Each value on its own, so that a long note cannot hide which order was paid.
    values = msgspec.json.decode(sendable_arguments(arguments), type=dict[str, msgspec.Raw])
    shown = ", ".join(
        f"{key}={truncate(bytes(value).decode(), 100)}" for key, value in values.items()
    )
    return f"{result.name}({truncate(shown, 2000)}) -> {outcome}"


Attachments = Literal["unseen", "all"]

_REFUSED = "[An attachment was removed: the provider refused it.]"


def _first_unseen(messages: Sequence[Message]) -> int:
    """Where the messages that came after the model's last turn begin."""
    turns = (i for i in reversed(range(len(messages))) if isinstance(messages[i], Assistant))
    return next(turns, -1) + 1


def unseen_screenshots(messages: Sequence[Message]) -> int:
    rounds = (m.results for m in messages[_first_unseen(messages) :] if isinstance(m, Results))
    return sum(media.screenshot for results in rounds for r in results for media in r.media)


def without_old_screenshots(messages: Sequence[Message], kept: int) -> list[Message]:
    rewritten: list[Message] = []
    for message in reversed(messages):
        if isinstance(message, Results):
            results = []
            for result in reversed(message.results):
                shots = sum(media.screenshot for media in result.media)
                if shots and kept <= 0:
                    others = tuple(media for media in result.media if not media.screenshot)
                    result = _noted(result, others, "[An old screenshot was removed.]")
                kept -= shots
                results.append(result)
            message = Results(tuple(reversed(results)))
        rewritten.append(_portable(message))
    return rewritten[::-1]


def without_attachments(messages: Sequence[Message], which: Attachments) -> list[Message] | None:
    """The latest prompt keeps its own. None if there is nothing to remove."""
    start = _first_unseen(messages) if which == "unseen" else 0
    prompt = latest_prompt(messages)
    stripped = [
        m if i < start or i == prompt else _without_media(m) for i, m in enumerate(messages)
    ]
    return None if stripped == list(messages) else [_portable(message) for message in stripped]


def _without_media(message: Message) -> Message:
    if isinstance(message, User):
        return User(tuple(Text(_REFUSED) if isinstance(p, Media) else p for p in message.parts))
    if isinstance(message, Results):
        return Results(tuple(_noted(r, (), _REFUSED) if r.media else r for r in message.results))
    return message


def tools_by_recency(messages: Sequence[Message]) -> list[str]:
    """The tools that were added, found or called, the latest first."""
    names: list[str] = []
    for message in reversed(messages):
        if isinstance(message, ToolsAdded):
            names += [tool.name for tool in message.tools]
        elif isinstance(message, Results):
            names += [name for result in message.results for name in (result.name, *result.reveals)]
    return list(dict.fromkeys(names))


def without_tools(messages: Sequence[Message], names: Collection[str]) -> list[Message]:
    """The history as if these tools had never been added or found."""
    rewritten: list[Message] = []
    for message in messages:
        if isinstance(message, Results):
            results = [
                replace(result, reveals=tuple(n for n in result.reveals if n not in names))
                for result in message.results
            ]
            rewritten.append(Results(tuple(results)))
        elif not isinstance(message, ToolsAdded):
            rewritten.append(_portable(message))
        else:
            rewritten.append(undeclared(message, names))
    return rewritten


def undeclared(added: ToolsAdded, names: Collection[str]) -> ToolsAdded:
    gone = (tool.name for tool in added.tools if tool.name in names)
    kept = tuple(tool for tool in added.tools if tool.name not in names)
    return ToolsAdded(kept, (*added.evicted, *gone))


def _noted(result: ToolResult, media: tuple[Media, ...], note: str) -> ToolResult:
    return replace(result, media=media, text=f"{result.text}\n{note}".lstrip())


def _portable(message: Message) -> Message:
    return message.portable() if isinstance(message, Assistant) else message
