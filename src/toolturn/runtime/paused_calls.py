"""A served call that nobody can be asked about: it pauses, and the identical call resumes it.

Each occurrence of a call is a run that is named after it and numbered. A store creates an id once
and leases a run to one writer, so two requests at once can neither both pause nor both run.
"""

import asyncio
import contextlib
import itertools
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolturn.core.events import Pending, RunEnded, RunResumed, RunStarted
from toolturn.core.state import RunState
from toolturn.errors import RunBusy, UsageError
from toolturn.runtime.journal import Journal, Journals

SERVED_CALL = "toolturn_served_call"
"""In the metadata of such a run: the tool's name."""

_SPACE = "served-call:"
_LATEST = "latest"
_POLL_SECONDS = 0.05

NewStart = Callable[[], Awaitable[RunStarted]]
"""Is asked again after each wait, in which another write may have failed."""


class Pausing(NamedTuple):
    """Lets a call pause."""

    server: str
    """Tells apart the servers that share a store, and the versions of an upstream's tool."""
    ttl: float | None
    """Seconds from the pause within which the call must be approved and sent again."""


class CallPaused(Exception):
    """The call waits in the store for a decision."""

    def __init__(self, run_id: str, pending: Sequence[Pending]) -> None:
        super().__init__(run_id)
        self.run_id, self.pending = run_id, pending


async def open_call(
    journals: Journals,
    name: str,
    key: str,
    new_start: NewStart,
    timeout: float,
) -> Journal:
    """The journal of a call's open occurrence, or else a new one.

    The caller is its writer if it is `running`. Otherwise it is still `paused`, or was `completed`
    by the same call, sent at the same time.
    """
    space, label = _SPACE + key, re.sub(r"[^\w.-]", "_", name[:40], flags=re.ASCII)
    latest = int((await journals.records(space)).get(_LATEST, 1))
    for number in itertools.count(latest):
        if number > latest:  # only to spare the next call this walk
            await journals.update_records(space, {_LATEST: b"%d" % number})
        run_id = f"call-{label}-{key[:20]}-{number}"
        start = replace(await new_start(), id=run_id, metadata={SERVED_CALL: label})
        if journal := await journals.create(start, named=True):
            return journal
        with contextlib.suppress(UsageError):  # it has been deleted
            if journal := await _join(journals, start, timeout):
                return journal
    raise AssertionError


async def _join(journals: Journals, start: RunStarted, timeout: float) -> Journal | None:
    """None if the occurrence with this id is no concern of a call that arrives now."""
    deadline = time.monotonic() + timeout
    state = (await journals.read(start.id)).state
    if state.final:
        return None
    while not _started_without_approval(state):
        try:
            journal = await journals.acquire(start.id)
        except RunBusy:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(_POLL_SECONDS)
            state = (await journals.read(start.id)).state
        else:
            return await _resume_or_release(journal, start.scopes)
    return None


async def _resume_or_release(journal: Journal, scopes: tuple[str, ...]) -> Journal | None:
    state, now = journal.state, time.time()
    if state.status == "paused":
        if all(pending.expires is not None and now > pending.expires for pending in state.pending):
            journal.record(RunResumed(now, scopes))  # the gate acts on the decision or the expiry
            return journal
    elif not state.final:  # its worker died. A write that had started stops the next one
        journal.record(RunEnded(now, "abandoned"))
    await journal.release()
    answered_for_both = state.status == "completed" and bool(state.decided)
    return journal if state.status == "paused" or answered_for_both else None


def _started_without_approval(state: RunState) -> bool:
    started = any(call.attempt for call in state.calls)
    return started and not (state.decided or state.pending)


def acknowledged(state: RunState) -> list[str]:
    """The earlier unknown outcomes that a person was warned of, and approved the call despite."""
    return [
        earlier
        for call in state.open_calls
        for pending in call.questions
        if pending.id in call.decisions and call.decisions[pending.id].verdict != "deny"
        for earlier in pending.unsettled
    ]
