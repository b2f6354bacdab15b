"""What a conversation becomes without one of its runs. Any store can use these."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from toolturn.core.compaction import DIGEST_HEADING, compacted, without_attachments
from toolturn.core.events import (
    Compacted,
    Entry,
    ModelReplied,
    ScreenshotsEvicted,
    ToolsEvicted,
)
from toolturn.core.history import unsettled_in
from toolturn.core.messages import Message, Note, ToolsAdded
from toolturn.core.state import RunState
from toolturn.core.transcript import own_part, shared_start, start_of
from toolturn.core.trust import facts_in
from toolturn.errors import UsageError

_UNTRUSTED_TURN = "An earlier turn has been deleted. It had read text written by an outsider."


def check_settled(deleted: Sequence[Entry], latest: Sequence[Entry]) -> None:
    """Refuse the deletion of a run that has an unknown outcome of its own.

    Args:
        deleted: The run's journal, as `own_part` gives it.
        latest: The whole journal of its conversation's latest run, or else its own.
    """
    start = start_of(deleted)
    if not start.model:  # a Toolbox has its unknown outcomes in records
        return
    own = {call.id for call in RunState.replay(deleted).calls} | set(unsettled_in(start.messages))
    still_unknown = unsettled_in(RunState.replay(latest).history())
    if calls := [call for call in still_unknown.values() if call.id in own]:
        named = ", ".join(f"{call.name} ({call.id})" for call in calls)
        raise UsageError(
            f"Deleting run {start.id!r} would forget that the outcome of {named} is unknown. "
            f"Settle it first in run {start_of(latest).id!r}, or force the deletion."
        )


def without_run(
    earlier: Sequence[Entry], deleted: Sequence[Entry], later: Iterable[Sequence[Entry]]
) -> Iterator[list[Entry]]:
    """The whole journals of the later turns, as if the deleted one had never been.

    Their histories and digests are made again from what is left. Their replies lose their
    reasoning and opaque state, which some models bind to the exact history before them.

    Args:
        earlier: The whole journal of the turn before the deleted one, or nothing.
        deleted: The deleted run's journal.
        later: The journals after it, in order. They need not have their inherited history.
    """
    before = start_of(earlier) if earlier else None
    history = RunState.replay(earlier).history() if earlier else []
    gone = RunState.replay(own_part(deleted)).messages
    digests = _digests([*history, *start_of(deleted).messages, *gone])
    handed_on = _still_needed(gone, history)
    for entries in later:
        own = start_of(own_part(entries))
        # As the next turn's own messages, they outlast a further deletion.
        own = replace(own, messages=(*handed_on, *own.messages))
        handed_on = []
        rest = [_portable(entry) for entry in entries[1:]]
        start = replace(
            own,
            messages=(*history, *own.messages),
            inherited=len(history),
            follows=before.id if before else None,
            unchanged=shared_start(before.messages, history) if before else 0,
            revision=own.revision + 1,
        )
        if any(isinstance(e, Compacted | ScreenshotsEvicted | ToolsEvicted) for e in rest):
            state = RunState(start)
            for position, entry in enumerate(rest):
                if isinstance(entry, Compacted):
                    rest[position] = _made_again(entry, state.messages, digests)
                state.apply(rest[position])
            history = state.history()
        else:  # folding the whole history at each turn would take quadratic time
            history += RunState.replay([own, *rest]).history()
        before = start
        yield [start, *rest]


def _still_needed(gone: Sequence[Message], history: Sequence[Message]) -> list[Message]:
    """What later turns need of a deleted one. None of it is its text."""
    # They call these tools without declaring them again.
    kept: list[Message] = [m for m in gone if isinstance(m, ToolsAdded) and m not in history]
    # Their replies may repeat what an outsider wrote, so the conversation stays guarded.
    warnings = dict.fromkeys(fact for fact in facts_in(gone) if fact.kind == "untrusted")
    return [*kept, Note(_UNTRUSTED_TURN, facts=tuple(warnings))] if warnings else kept


def _portable(entry: Entry) -> Entry:
    if not isinstance(entry, ModelReplied):
        return entry
    return replace(entry, reply=replace(entry.reply, message=entry.reply.message.portable()))


def _digests(messages: Iterable[Message]) -> set[str]:
    return {m.text for m in messages if isinstance(m, Note) and m.text.startswith(DIGEST_HEADING)}


def _made_again(entry: Compacted, messages: Sequence[Message], seen: set[str]) -> Compacted:
    """Do to `messages` what the entry did: a compaction, or the removal of refused attachments."""
    shorter: Sequence[Message] | None
    if new := _digests(entry.messages) - seen:
        seen |= new
        shorter = compacted(messages)
    else:
        some_were_left = without_attachments(entry.messages, "all") is not None
        shorter = without_attachments(messages, "unseen" if some_were_left else "all")
    return replace(entry, messages=tuple(shorter or messages))
