"""The rule that keeps an outsider's text from steering a call.

A value is trusted only where a trusted source has it. That it is missing from the untrusted text
proves nothing, since an outsider can spell it in any way. See docs/guides/untrusted-text.md.
"""

import json
from collections.abc import Iterable, Iterator, Sequence

from toolturn._util.text import parse_arguments, preview
from toolturn.core.messages import (
    Assistant,
    Fact,
    Message,
    Note,
    Results,
    System,
    ToolResult,
    User,
)
from toolturn.core.text_matching import (
    alphanumerics,
    is_whole_in,
    leaves,
    spellings_of,
    without_schemes,
)

MAX_CARRIED_CHARACTERS = 256 << 10
"""Of trusted text, where the history that had it is gone. What is dropped is asked about again."""


def objection(
    facts: Sequence[Fact], targets: Sequence[str] | None, links: Iterable[str], *, reads: bool
) -> str | None:
    """Why a call needs approval, in one sentence. None if it does not.

    Args:
        targets: The values of its target parameters that the model chose. None where the tool
            declares no targets or the call leaves them all empty.
    """
    source = untrusted_source(facts)
    if source is None:
        return None
    since = f"the result of {source} may have an outsider's text"
    if targets is None and not reads:
        return f"This call has no target to check, and {since}."
    for value in dict.fromkeys([*(targets or ()), *links]):
        if not is_trusted(value, facts):
            return f"{preview(value)} comes from no trusted source, and {since}."
    return None


def untrusted_source(facts: Sequence[Fact]) -> str | None:
    """The tool that gave the latest untrusted result."""
    return next((fact.text for fact in reversed(facts) if fact.kind == "untrusted"), None)


def is_trusted(value: str, facts: Iterable[Fact]) -> bool:
    """Whether a trusted source has the whole value, and did not get it from the model."""
    spellings, letters = spellings_of(value), alphanumerics(without_schemes(value))
    written = False  # the model has written it somewhere, so a read may only be giving it back
    for fact in facts:
        if fact.kind == "written":
            written = written or letters in fact.text
        elif fact.kind == "approved":
            if fact.text in spellings:
                return True
        elif fact.kind == "prompt" or (fact.kind == "result" and not written):
            if _has_whole(fact, spellings) and not _is_echo(fact, letters):
                return True
    return False


def _is_echo(fact: Fact, letters: str) -> bool:
    """Whether the call that gave a result had the value in its own arguments."""
    if not fact.echo:
        return False
    try:
        values = " ".join(leaves(parse_arguments(fact.echo), keys=False))
    except ValueError:
        values = ""
    return letters in alphanumerics(values + fact.echo)


def _has_whole(fact: Fact, spellings: Sequence[str]) -> bool:
    text = fact.text
    if fact.kind == "result" and "\\" in text and text.lstrip().startswith(("{", "[")):
        escaped = (
            json.dumps(spelling, ensure_ascii=only_ascii)[1:-1]
            for spelling in spellings
            for only_ascii in (True, False)
        )
        if not any(form in text for form in escaped):
            return False  # most results, which need not be parsed
        try:  # "\nbob@example.com" has no "nbob"
            text = "\n".join(leaves(json.loads(text), keys=True))
        except (ValueError, RecursionError):
            text = fact.text
    return any(is_whole_in(text, spelling) for spelling in spellings)


def facts_in(messages: Iterable[Message], *, prompts: bool = True) -> Iterator[Fact]:
    """What a history says of trust, in order. Without `prompts`, those were a model's words."""
    arguments: dict[str, str] = {}
    for message in messages:
        if isinstance(message, System) or (prompts and isinstance(message, User)):
            yield Fact("prompt", message.text)
        elif isinstance(message, Assistant):
            arguments = {call.id: call.arguments for call in message.calls}
        elif isinstance(message, Results):
            for result in message.results:
                yield from facts_of(result, arguments.get(result.call_id, ""))
        elif isinstance(message, Note):
            yield from message.facts


def facts_of(result: ToolResult, arguments: str) -> Iterator[Fact]:
    """What one result says of trust. `arguments` are those of its call."""
    if result.vouches:
        yield Fact("result", result.full or result.text, arguments)
    yield from result.facts


def carried(facts: Iterable[Fact]) -> tuple[Fact, ...]:
    """The facts to keep beyond their history: all warnings, and the latest trusted text."""
    unique = list(dict.fromkeys(facts))
    room = MAX_CARRIED_CHARACTERS
    dropped = set()
    for kind in "prompt", "result":
        for fact in reversed(unique):
            if fact.kind == kind:
                size = len(fact.text) + len(fact.echo)
                if size > room:
                    dropped.add(fact)
                else:
                    room -= size
    return tuple(fact for fact in unique if fact not in dropped)
