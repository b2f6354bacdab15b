"""A chat: a chain of runs, each starting from the history of the one before."""

import asyncio
import contextlib
import json
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from toolturn._util.concurrency import block, caller, run_on
from toolturn._util.text import encode
from toolturn.core.events import Entry, Pending
from toolturn.core.history import Prompt, repaired, user_turn
from toolturn.core.messages import Message
from toolturn.errors import RunBusy, StoreError, ToolturnError, UsageError
from toolturn.runtime.agent import Agent
from toolturn.runtime.journal import Journal, in_store
from toolturn.runtime.loop.driver import Driver
from toolturn.runtime.result import Out, Result
from toolturn.runtime.verbs import Batches, Resumable, ResumeOptions, RunOptions, Verbs

FORMAT_VERSION = 1


class _Saved(msgspec.Struct):
    format: int
    id: str
    turns: int = 0
    messages: list[Message] = []
    open_run: list[Entry] = []
    """The journal of the latest run, in place of `messages`, if that run can be resumed."""
    stored: bool = False


class Conversation(Verbs[Out]):
    """An agent's verbs, with the history kept between prompts, whatever happened to the last."""

    def __init__(
        self, agent: Agent[Out], id: str | None = None, saved: str | bytes | None = None
    ) -> None:
        self.agent, self.id = agent, id or f"chat-{os.urandom(8).hex()}"
        self._earlier: list[Message] = []
        self._turns = 0
        self._journal: Journal | None = None
        self._driver: Driver | None = None
        self._loaded = not (agent.store and id)
        self._opening = threading.Lock()
        if saved is not None:
            self._load(saved)

    @property
    def messages(self) -> list[Message]:
        journal = self._latest()
        return journal.state.history() if journal else list(self._earlier)

    @property
    def pending(self) -> list[Pending]:
        journal = self._latest()
        return journal.state.pending if journal and not journal.state.final else []

    def _latest(self) -> Journal | None:
        if not self._loaded:
            block(self._catch_up)
        return self._journal

    def __repr__(self) -> str:
        return f"Conversation({self.id!r})"

    def to_json(self) -> str:
        """Everything needed to go on in another process, pending calls included."""
        journal = self._latest()
        if journal and not journal.state.final:
            journal.mark_copied()
            saved = _Saved(
                FORMAT_VERSION, self.id, self._turns, [], journal.entries, bool(journal.store)
            )
        else:
            saved = _Saved(FORMAT_VERSION, self.id, self._turns, self.messages)
        return encode(saved).decode()

    def _load(self, text: str | bytes) -> None:
        try:
            data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
            if isinstance(data, dict) and data.get("format", FORMAT_VERSION) != FORMAT_VERSION:
                raise ValueError(f"it is in format {data['format']!r}; upgrade toolturn")
            saved = msgspec.json.decode(encode(data), type=_Saved)
            self._journal = Journal(saved.open_run) if saved.open_run else None
        except (ValueError, TypeError, RecursionError, StoreError) as error:
            raise UsageError(
                f"This is not a saved conversation that can be read: {error}"
            ) from None
        if self._journal and saved.stored:
            if not self.agent.store:  # a copy could run again what the store has already run
                raise UsageError(
                    "This conversation's open run is in a store. Give the agent that store."
                )
            self._journal.store = self.agent.store
        elif self._journal:
            self._journal.mark_copied()
        self.id, self._turns, self._earlier = saved.id, saved.turns, repaired(saved.messages)
        self._loaded = not self.agent.store

    async def _catch_up(self) -> None:
        """Another process may have taken the conversation further."""
        if store := self.agent.store:
            runs = await in_store(store, lambda: store.runs(conversation=self.id, limit=1))
            known = self._journal
            if runs and not (
                known and (known.state.start.id, len(known.entries)) == (runs[0].id, runs[0].length)
            ):
                latest = await Journal.read(store, runs[0].id)
                if latest.state.start.turn >= self._turns:
                    self._journal, self._turns = latest, latest.state.start.turn
        self._loaded = True

    def _run(self, prompt: Prompt | None, options: RunOptions) -> Batches:
        async def begin() -> Driver | Result[Any]:
            if options.get("history") and (self._journal or self._earlier):
                raise UsageError("A conversation takes history= only with its first prompt.")
            if prompt is not None:
                user_turn(prompt)  # a bad prompt must not deny what is pending
            if not (self._journal and self._journal.state.start.id == options.get("run_id")):
                await self._deny_pending()  # unless it is the same request, sent again
            seeded: RunOptions = {**options, "history": self.messages or options.get("history")}
            return await self.agent.runner.begin(prompt, seeded, self.id, self._turns + 1)

        return self.agent.runner.drive(lambda: self._open(begin))

    def _resume(self, run: Resumable, options: ResumeOptions) -> Batches:
        async def reopen() -> Driver | Result[Any]:
            journal = self._journal
            if journal is None:
                raise UsageError("This conversation has no run to resume.")
            if (
                run is not None
                and (run if isinstance(run, str) else run.id) != journal.state.start.id
            ):
                raise UsageError("Only a conversation's latest run can be resumed.")
            last = (
                self._driver.result() if self._driver and self._driver.journal is journal else None
            )
            return await self.agent.runner.reopen(last or journal, options)

        return self.agent.runner.drive(lambda: self._open(reopen))

    async def _open(
        self, opening: Callable[[], Awaitable[Driver | Result[Any]]]
    ) -> Driver | Result[Any]:
        if not self._opening.acquire(blocking=False):
            raise RunBusy("This conversation is already answering a prompt.")
        try:
            await self._await_last_run()
            await self._catch_up()
            opened = await opening()
            start = opened.journal.state.start
            if start.conversation == self.id and start.turn >= self._turns:
                self._journal, self._turns = opened.journal, start.turn
                if isinstance(opened, Driver) and self._driver:
                    opened.asker.encode_cache = (
                        self._driver.asker.encode_cache
                    )  # the history that is already encoded
                self._driver = opened if isinstance(opened, Driver) else None
            return opened
        finally:
            self._opening.release()

    async def _await_last_run(self) -> None:
        driver = self._driver
        if driver is None or (driver.ending and driver.ending.done()):
            return
        if not (driver.suspended or driver.ending):
            raise RunBusy("This conversation is already answering a prompt.")
        # Its stream was left unfinished, perhaps on another loop.
        blocked = (waiter := caller.get()) and waiter.blocked is driver.loop
        if blocked and (driver.executor.busy or driver.ending):
            raise RunBusy(
                "The last stream's calls are running on the loop that this call blocks. Use arun."
            )
        with contextlib.suppress(ToolturnError):
            if driver.loop.is_running() and not blocked:
                await run_on(driver.loop, driver.stop("cancelled"))
            elif not driver.ending:
                driver.executor.forget_tasks()
                driver.loop = asyncio.get_running_loop()
                await driver.stop("cancelled")

    async def _deny_pending(self) -> None:
        if self._journal and not self._journal.state.final:
            self._journal = await self.agent.runner.abandon(self._journal)
