"""What a `Toolbox` remembers between calls: failures that stop others, and replies that it ran.

An agent finds both in its history. A toolbox has none, so it keeps them in the store's records.
"""

import asyncio
import contextlib
import hashlib
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from toolturn._util.text import encode
from toolturn.core.calls import REPEATABLE
from toolturn.core.events import RunEnded, RunStarted
from toolturn.core.failures import stop_after_unknown, unsettled_call
from toolturn.core.history import stops_in
from toolturn.core.messages import STOPS_FOR_A_PROMPT, Fact, Results, ToolResult, Unsettled
from toolturn.core.state import RunState
from toolturn.core.trust import carried
from toolturn.errors import RunBusy, UsageError
from toolturn.runtime.journal import Journal, Journals, MemoryJournal, MemoryJournals

_SPACE = "toolbox:"
_PROMPT_SECONDS = 600
"""How long a prompt is taken to last, where the toolbox is not told of prompts."""
_MAX_REMEMBERED_REPLIES = 10_000
_POLL_SECONDS = 0.05


class Client(NamedTuple):
    """Whose calls these are."""

    conversation: str = ""
    session: str | None = None
    """Tells apart the users of one `conversation`. None where nothing does."""
    prompt: str | None = None
    """A digest of the user's latest prompt, if the toolbox was told it."""
    unknown_ttl: float | None = None
    prompt_text: str | None = None

    @property
    def space(self) -> str:
        return _SPACE + self.conversation


class _Record(msgspec.Struct, omit_defaults=True):
    """A failed call, some facts of trust, or with neither a run that is at work, by their ids."""

    time: float
    call: Unsettled | None = None
    session: str | None = None
    prompt: str | None = None
    facts: tuple[Fact, ...] = ()


_decode = msgspec.json.Decoder(_Record).decode


def digest(*parts: object) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()[:32]


class ToolboxMemory:
    def __init__(self, journals: Journals) -> None:
        self._journals = journals
        self._lost: dict[str, tuple[Client, RunState]] = {}
        """The runs whose caller has gone, while their writes may still be running."""

    async def recall(self, client: Client) -> tuple[tuple[Unsettled, ...], list[Fact]]:
        """The earlier failures that stop this client's calls now, and what it knows of trust."""
        now, stops = time.time(), []
        expired: dict[str, None] = {}
        records = await self._records(client.space)
        kept = dict.fromkeys(carried(f for record in records.values() for f in record.facts))
        for key, record in records.items():
            if record.facts:
                if not any(fact in kept for fact in record.facts):
                    expired[key] = None
            elif _has_ended(record, client, now):
                expired[key] = None
            elif call := _as_seen_by(client, record):
                stops.append(call)
        if expired:
            await self._journals.update_records(client.space, expired)
        return tuple(stops), list(kept)

    async def learn(self, client: Client, facts: Sequence[Fact], known: Sequence[Fact]) -> None:
        """Each fact is a record of its own, so that calls at the same time lose none."""
        old = set(known)
        new = [fact for fact in carried(facts) if fact not in old]
        records = {digest(fact): _Record(time.time(), facts=(fact,)) for fact in new}
        if records:
            await self._journals.update_records(client.space, _encoded(records))

    async def _records(self, space: str) -> dict[str, _Record]:
        """The failed calls, with those of runs that crashed or lost their caller."""
        lost = dict(self._lost)  # first, since one may be written and forgotten during the read
        stored = {k: _decode(v) for k, v in (await self._journals.records(space)).items()}
        records = {key: record for key, record in stored.items() if record.call or record.facts}
        for run_id, marker in stored.items():
            if run_id not in records:
                records |= await self._left_by(run_id, marker, space)
        for client, state in (lost | self._lost).values():
            if client.space == space:
                records |= _as_records(_started_writes(state), client.session, client.prompt)
        return records

    async def _left_by(self, run_id: str, marker: _Record, space: str) -> dict[str, _Record]:
        found: dict[str, _Record] = {}
        try:
            state = await self._ended(run_id)
            found = _as_records(_own_stops(state), marker.session, marker.prompt)
        except RunBusy:
            return {}
        except UsageError:  # it has been deleted
            pass
        await self._journals.update_records(space, {run_id: None, **_encoded(found)})
        return found

    async def _ended(self, run_id: str) -> RunState:
        """A run that has stopped, or that this ends as its worker is gone. Raises `RunBusy`."""
        journal = await self._journals.acquire(run_id)
        if not journal.state.final and journal.state.status != "paused":
            journal.record(RunEnded(time.time(), "abandoned"))
        await journal.release()
        return journal.state

    async def begin(self, client: Client, run_id: str) -> None:
        """Before a run that may write: if it crashes, the next call finds it by this."""
        if self._journals.store:
            marker = _Record(time.time(), None, client.session, client.prompt)
            await self._journals.update_records(client.space, {run_id: encode(marker)})

    def results_lost(self, client: Client, state: RunState) -> None:
        """A caller that is cancelled gets no results, and may retry while its write still runs."""
        self._lost[state.start.id] = client, state

    async def end(self, client: Client, state: RunState) -> None:
        run_id = state.start.id
        failed = _own_stops(state)
        if run_id in self._lost:
            failed = _started_writes(state) | failed
        settled = [key for call in state.calls if call.result for key in call.result.settles]
        changes: dict[str, bytes | None] = dict.fromkeys([*settled, run_id])
        changes |= _encoded(_as_records(failed, client.session, client.prompt))
        await self._journals.update_records(client.space, changes)
        self._lost.pop(run_id, None)

    async def unsettled(self) -> list[Unsettled]:
        now, calls = time.time(), []
        for space in await self._spaces():
            for record in (await self._records(space)).values():
                if record.call and record.call.stops != "identical":
                    if not _has_ended(record, Client(space.removeprefix(_SPACE)), now):
                        calls.append(record.call)
        return calls

    async def settle(self, call_id: str) -> bool:
        for space in await self._spaces():
            if call_id in await self._records(space):
                await self._journals.update_records(space, {call_id: None})
                return True
        return False

    async def forget(self, client: Client, call_ids: list[str]) -> None:
        """Settle these calls of one client."""
        if call_ids:
            await self._journals.update_records(client.space, dict.fromkeys(call_ids))

    async def _spaces(self) -> list[str]:
        lost = [client.space for client, _ in list(self._lost.values())]
        return list(dict.fromkeys([*await self._journals.record_spaces(_SPACE), *lost]))

    async def create_for_reply(
        self, start: RunStarted, reply_key: str, timeout: float
    ) -> tuple[Journal, dict[int, ToolResult]]:
        """A journal for one more delivery of a reply, and its writes' results so far, by position.

        Each delivery is a run, named after the reply, so two at once cannot both be the first.
        """
        recorded: dict[int, ToolResult] = {}
        for delivery in itertools.count(1):
            run_id = f"reply-{reply_key}-{delivery}"
            if journal := await self._journals.create(replace(start, id=run_id), named=True):
                return journal, recorded
            recorded = dict(_write_results(await self._wait_for(run_id, timeout))) | recorded
        raise AssertionError

    async def _wait_for(self, run_id: str, timeout: float) -> RunState:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with contextlib.suppress(RunBusy):
                return await self._ended(run_id)
            await asyncio.sleep(_POLL_SECONDS)
        raise RunBusy("This reply is still being executed by an earlier call. Nothing was run.")


class RecentJournals(MemoryJournals):
    """With no store, the latest replies that could write."""

    def __init__(self) -> None:
        super().__init__()
        self._recent: dict[str, Journal] = {}

    async def create(self, start: RunStarted, *, named: bool) -> Journal | None:
        journal = await super().create(start, named=False)
        assert isinstance(journal, MemoryJournal)
        if not named:
            return journal
        if self._recent.setdefault(start.id, journal) is not journal:
            return None
        if len(self._recent) > _MAX_REMEMBERED_REPLIES:
            self._recent.pop(next(iter(self._recent)), None)
        return journal

    async def read(self, run_id: str) -> Journal:
        return self._recent.get(run_id) or await super().read(run_id)


def _has_ended(record: _Record, client: Client, now: float) -> bool:
    assert record.call
    age = now - record.time
    if record.call.stops not in STOPS_FOR_A_PROMPT:
        return age > (math.inf if client.unknown_ttl is None else client.unknown_ttl)
    # With no conversation, a new prompt may be another user's.
    if client.conversation and client.prompt not in (None, record.prompt):
        return True
    return age > _PROMPT_SECONDS and not (client.conversation and record.prompt)


def _as_seen_by(client: Client, record: _Record) -> Unsettled | None:
    call = record.call
    assert call
    if call.stops in STOPS_FOR_A_PROMPT:
        return call if client.prompt in (None, record.prompt) else None
    same_user = client.session is not None and client.session == record.session
    return replace(call, stops="required") if call.stops == "writes" and not same_user else call


def _own_stops(state: RunState) -> dict[str, Unsettled]:
    started = {call.id for call in state.calls if call.attempt}
    found = state.stops
    if state.status != "paused":  # so a call that started and has no result never will
        found = stops_in(state.history()[len(state.start.messages) :])
    return {key: call for key, call in found.items() if key in started}


def _started_writes(state: RunState) -> dict[str, Unsettled]:
    return {
        call.id: unsettled_call(call.request, call.id, stop_after_unknown(call.attempt.effect))
        for call in state.calls
        if call.attempt and call.attempt.effect != "read"
    }


def _write_results(state: RunState) -> Iterator[tuple[int, ToolResult]]:
    """A call that never started, or that may run again, has none."""
    told = [r for m in state.history() if isinstance(m, Results) for r in m.results]
    own = [call for call in state.calls if call.parent is None]
    for position, (call, result) in enumerate(zip(own, told, strict=True)):
        if call.result:
            known = call.attempt is not None and result.unsettled is None
            # Its result may have been lost with its caller, and reaches one now.
            settles = (call.id,) if known and not result.unconfirmed else ()
            yield position, replace(result, settles=settles)
        elif call.children or (call.attempt and call.attempt.effect not in REPEATABLE):
            yield position, result


def _as_records(
    calls: dict[str, Unsettled], session: str | None, prompt: str | None
) -> dict[str, _Record]:
    return {key: _Record(time.time(), call, session, prompt) for key, call in calls.items()}


def _encoded(records: dict[str, _Record]) -> dict[str, bytes]:
    return {key: encode(record) for key, record in records.items()}
