"""A chat: a chain of runs, each starting from the history of the one before."""

import contextlib
import copy
import json
import os
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import msgspec

from toolturn._util.blocking import block
from toolturn._util.text import encode
from toolturn.core.events import Entry, Pending, RunEnded
from toolturn.core.history import Prompt, repaired, user_turn
from toolturn.core.messages import Message
from toolturn.core.transcript import Item, add_turn, items_of, mark_interrupted, start_of
from toolturn.errors import RunBusy, StoreError, UsageError
from toolturn.runtime.journal import Journal, MemoryJournal, StoredJournal, StoredJournals
from toolturn.runtime.result import Out
from toolturn.runtime.resume import Resumable, ResumeOptions, abandon, resume_run
from toolturn.runtime.run import Run
from toolturn.runtime.run_methods import RunMethods
from toolturn.runtime.start import RunOptions, Turn, screened, start_run

if TYPE_CHECKING:
    from toolturn.runtime.agent import Agent

FORMAT_VERSION = 2
_LONG = 100  # messages
_MAX_RECENT = 32
_recent: OrderedDict[tuple[int, str], Run] = OrderedDict()
"""By store and id, the latest run of a few long conversations, to save reading them again."""


class _Saved(msgspec.Struct):
    format: int
    id: str
    turns: int = 0
    messages: list[Message] = []
    open_run: list[Entry] = []
    """The journal of the latest run, in place of `messages`, if that run can be resumed."""
    stored: bool = False
    transcript: list[Item] | None = None
    """Of the turns before `open_run`. Format 1 has none."""
    unstored_items: int = 0
    """How many items of `transcript` are from before the conversation came into a store."""


class Conversation(RunMethods[Out]):
    """An agent's methods, with the history kept between prompts, whatever happened to the last.

    Make one with `Agent.conversation`. It answers one prompt at a time.
    """

    def __init__(
        self, agent: "Agent[Out]", id: str | None = None, saved: str | bytes | None = None
    ) -> None:
        self.agent = agent
        self.id = id or f"chat-{os.urandom(8).hex()}"
        """With a store, any process can find the conversation by this."""
        self._earlier: list[Message] = []
        """The history, until there is a journal."""
        self._turns = 0
        self._items: list[Item] = []
        """The transcript of the first `_turns_in_items` turns, which a store may not have."""
        self._turns_in_items = 0
        self._unstored_items = 0
        self._journal: Journal | None = None
        self._last_run: Run | None = None
        self._up_to_date = not (agent.store and id)
        self._opening = threading.Lock()
        if saved is not None:
            self._load(saved)

    @property
    def messages(self) -> list[Message]:
        """The history that the model is sent."""
        journal = self._latest()
        return journal.state.history() if journal else list(self._earlier)

    @property
    def pending(self) -> list[Pending]:
        """The calls that wait for a decision."""
        journal = self._latest()
        return journal.state.pending if journal and not journal.state.final else []

    def transcript(self) -> list[dict[str, Any]]:
        """What a person would read, whole even after compaction, as JSON data.

        Each item has a `role`. A `user` item has `text`, and `attachments` if it had any. An
        `assistant` item has `text`, and `output` if it is a typed answer. A `tool` item has `id`,
        `name`, `arguments`, `status` and `result`, and `pending` while it waits for a decision.
        """
        return block(self.atranscript) if self.agent.store else self._joined([])

    async def atranscript(self) -> list[dict[str, Any]]:
        """The async form of `transcript`."""
        journals = self.agent.config.journals
        stored = await journals.turns(self.id)
        items = self._joined(stored)
        is_open = bool(stored) and not isinstance(stored[-1][-1], RunEnded)
        if is_open and await journals.is_interrupted(start_of(stored[-1]).id):
            mark_interrupted(items, stored[-1])
        return items

    def _stored_turns(self) -> list[list[Entry]]:
        journals = self.agent.config.journals
        return block(lambda: journals.turns(self.id)) if journals.store else []

    def _items_before(self, stored: list[list[Entry]]) -> list[Item]:
        """The items kept here of the turns that the store never had."""
        overlap = stored and start_of(stored[0]).turn <= self._turns_in_items
        return self._items[: self._unstored_items] if overlap else self._items

    def _joined(self, stored: list[list[Entry]], without: Journal | None = None) -> list[Item]:
        items = copy.deepcopy(self._items_before(stored))
        latest = self._journal
        turns = stored or ([latest.entries] if latest and not latest.store else [])
        for entries in turns:
            if not (without and without.id == start_of(entries).id):
                add_turn(items, entries)
        return items

    def to_json(self) -> str:
        """Everything needed to continue in another process, pending calls included."""
        journal = self._latest()
        saved, stored = _Saved(FORMAT_VERSION, self.id, self._turns), self._stored_turns()
        saved.unstored_items = len(self._items_before(stored))
        if journal and not journal.state.final:
            journal.mark_copied()
            saved.open_run, saved.stored = journal.entries, journal.store is not None
            saved.transcript = self._joined(stored, without=journal)
        else:
            saved.messages, saved.transcript = self.messages, self._joined(stored)
        return encode(saved).decode()

    def _load(self, text: str | bytes) -> None:
        try:
            data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
            if isinstance(data, dict) and data.get("format", 1) not in (1, FORMAT_VERSION):
                raise ValueError(f"it is in format {data['format']!r}; upgrade toolturn")
            saved = msgspec.json.decode(encode(data), type=_Saved)
            self._journal = MemoryJournal(saved.open_run) if saved.open_run else None
        except (ValueError, TypeError, RecursionError, StoreError) as error:
            message = f"This is not a saved conversation that can be read: {error}"
            raise UsageError(message) from None
        if self._journal and saved.stored:
            journals = self.agent.config.journals
            if not isinstance(journals, StoredJournals):  # a copy could run a call again
                raise UsageError(
                    "This conversation's open run is in a store. Give the agent that store."
                )
            self._journal = StoredJournal(saved.open_run, journals)
        elif self._journal:
            self._journal.mark_copied()
        self.id, self._turns, self._earlier = saved.id, saved.turns, repaired(saved.messages)
        self._items = saved.transcript or items_of(self._earlier)
        self._unstored_items = saved.unstored_items
        self._turns_in_items = saved.turns - 1 if self._journal else saved.turns
        self._up_to_date = not self.agent.store

    def _latest(self) -> Journal | None:
        if not self._up_to_date:
            block(self._catch_up)
        return self._journal

    async def _catch_up(self) -> None:
        """Another process may have taken the conversation further."""
        known = self._journal
        recent = self._recent()
        guess = recent.journal if recent and recent.state.final and not known else known
        latest = await self.agent.config.journals.latest(self.id, guess)
        if latest is not known:
            if known and known.store:  # the store's word counts, even if it has deleted turns
                self._journal, self._earlier, self._turns = None, [], 0
            if latest:
                self._adopt(latest)
            else:
                self._items, self._turns_in_items = [], 0
        self._up_to_date = True

    def _adopt(self, journal: Journal) -> bool:
        start, last = journal.state.start, self._journal
        is_latest = start.conversation == self.id and start.turn >= self._turns
        if is_latest:
            if last and not last.store and start.turn > self._turns:
                add_turn(self._items, last.entries)
                self._turns_in_items = self._turns
            self._journal, self._turns = journal, start.turn
        return is_latest

    async def _start(self, prompt: Prompt | None, options: RunOptions) -> Run:
        config = self.agent.config
        async with self._next_run():
            if options.get("history") and (self._journal or self._earlier):
                raise UsageError("A conversation takes history= only with its first prompt.")
            if prompt is not None:
                user_turn(prompt)  # a bad prompt must not deny what is pending
            prompt = await screened(config, prompt, options)
            last = self._journal
            if last and not last.state.final and last.id != options.get("run_id"):
                self._journal = await abandon(config, last)  # unless it is the same request again
            last = self._journal
            store = config.journals.store
            follows = last.state.start if last and store and last.store is store else None
            turn = Turn(self.id, self._turns + 1, self.messages, follows)
            return self._opened(await start_run(config, prompt, options, turn))

    async def _resume(self, run: Resumable, options: ResumeOptions) -> Run:
        async with self._next_run():
            journal, last = self._journal, self._last_run
            if journal is None:
                raise UsageError("This conversation has no run to resume.")
            if run is not None and (run if isinstance(run, str) else run.id) != journal.id:
                raise UsageError("Only a conversation's latest run can be resumed.")
            # A result has the run's deps and tools too.
            source = last.result() if last and last.journal is journal else journal
            return self._opened(await resume_run(self.agent.config, source, options))

    @contextlib.asynccontextmanager
    async def _next_run(self) -> AsyncIterator[None]:
        if not self._opening.acquire(blocking=False):
            raise RunBusy("This conversation is already answering a prompt.")
        try:
            if self._last_run:
                await self._last_run.cancel_if_dropped()
            await self._catch_up()
            yield
        finally:
            self._opening.release()

    def _opened(self, run: Run) -> Run:
        if self._adopt(run.journal):
            if earlier := self._last_run or self._recent():
                run.share_cache(earlier)
            self._last_run = run
            self._keep_recent(run)
        return run

    def _recent(self) -> Run | None:
        store = self.agent.store
        return _recent.get((id(store), self.id)) if store else None

    def _keep_recent(self, run: Run) -> None:
        """Let the next request that opens this conversation by its id start where this one is."""
        key = id(run.journal.store), self.id
        _recent.pop(key, None)
        if run.journal.store and len(run.state.messages) >= _LONG:
            without_deps = Run.stopped(run.journal, run.config)
            without_deps.share_cache(run)
            _recent[key] = without_deps
            while len(_recent) > _MAX_RECENT:
                _recent.popitem(last=False)

    def __repr__(self) -> str:
        return f"Conversation({self.id!r})"
