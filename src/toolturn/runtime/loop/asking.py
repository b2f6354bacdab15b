"""A run's next reply: the tools to declare, the request, the fallbacks and what a failure mends."""

import re
import time
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from msgspec.structs import replace

from toolturn._util.concurrency import owned
from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import describe
from toolturn.core import steps
from toolturn.core.compaction import Attachments, compacted, without_attachments
from toolturn.core.events import (
    Compacted,
    MessageAdded,
    ModelReplied,
    ReplyRejected,
    ReplyRestarted,
    TextDelta,
    ToolsEvicted,
)
from toolturn.core.history import with_unique_ids
from toolturn.core.messages import AUTO, CallReady, Message, Note, Reply, Request, User
from toolturn.errors import (
    ContextOverflow,
    LimitExceeded,
    ProviderError,
    Refused,
)
from toolturn.providers.prices import cost
from toolturn.providers.quirks import Quirks
from toolturn.runtime.calls.executor import Executor
from toolturn.runtime.calls.run import Run
from toolturn.runtime.config import log
from toolturn.runtime.loop.offer import Offer
from toolturn.runtime.loop.plan import Plan
from toolturn.runtime.model import Model
from toolturn.tools.registry import ToolRegistry

_MOST_COMPACTIONS_IN_A_ROW = 5
_ABOUT_FORCING = lazy_pattern(r"tool[\W_]*choice", re.I)
_ABOUT_MEDIA = lazy_pattern(r"\b(images?|audio|video|multimodal)\b", re.I)


class Asker:
    def __init__(self, plan: Plan, run: Run, catalog: ToolRegistry, executor: Executor) -> None:
        self.plan, self.run, self.catalog, self.executor = plan, run, catalog, executor
        self.journal, self.state, self.policy = run.journal, run.state, run.policy
        self.encode_cache: dict[Any, Any] = {}
        """What the back ends have encoded so far."""
        self._offer = Offer(run)
        self._told: object = None
        """The latest choice that the model was told of in words."""
        self._left_out: Attachments | None = None
        """Attachments that are not sent, to see whether they are what was refused."""
        self._compactions = self._priced = 0
        self._spent = 0.0

    async def ask(self) -> AsyncGenerator[Sequence[Any]]:
        """One request, to the first model of the chain that answers it."""
        journal, executor, models = self.journal, self.executor, self.plan.models
        await self._prepare()
        checks = self.policy.hooks_for("after_reply")
        for model in models[-1:] if self._left_out else models:
            request = await self._request(model)
            await journal.flush()
            if journal.outbox:
                yield journal.take()
            asked, quirks = time.time(), model.backend.quirks
            try:
                async with owned(model.respond(request)) as batches:
                    async for batch in batches:
                        events = journal.take() if journal.outbox else []
                        for item in batch:
                            if isinstance(item, Reply):
                                reply = item
                            elif checks:
                                pass  # nothing is shown or started before the hooks have seen it
                            elif isinstance(item, CallReady):
                                if not isinstance(batch[-1], Reply):
                                    executor.start_early(item)
                            else:
                                events.append(item)
                                if isinstance(item, ReplyRestarted):
                                    executor.discard_early()
                        if events:
                            yield events
                break
            except ProviderError as error:
                if self._mended(error, model, request, quirks):
                    return
                if model is models[-1]:
                    raise
                log.warning("Falling back to the next model. %s", error)
        if checks:
            reply = await self._hooked(checks, reply)
        self._record(reply, asked)
        if reply.discarded:
            executor.discard_early()
            if reply.ending == "malformed":
                yield [*journal.take(), ReplyRestarted("The reply was malformed.")]
        elif checks and reply.text:
            yield [TextDelta(reply.text)]

    def _record(self, reply: Reply, asked: float) -> None:
        self._compactions = 0
        if self._left_out:
            log.warning(
                "%s refused an attachment, so it was removed from the history.", reply.model
            )
            self.journal.record(Compacted(time.time(), tuple(self._bare(self.state.messages))))
            self._left_out = None
        message = with_unique_ids(reply.message, self.state.call_ids)
        reply = reply if message is reply.message else replace(reply, message=message)
        self.journal.record(ModelReplied(time.time(), reply, asked))

    async def _prepare(self) -> None:
        state, run = self.state, self.run
        if self.plan.cost_budget is not None:
            self._check_cost(self.plan.cost_budget)
        if self.catalog.dynamic and state.replies:
            await self.catalog.refresh()
            run.shelf = self.catalog.shelf(state.scopes, self.plan.tool_search)
        wanted = [*state.choice().names]
        if run.shelf.searching and not state.replies:
            prompt = next((m.text for m in reversed(state.messages) if isinstance(m, User)), "")
            wanted += [tool.name for tool in await run.shelf.matches(prompt)]
        if added := self._offer.additions([name for name in wanted if name not in steps.OWN_TOOLS]):
            self._add(added)
        if state.added and (most := self._most_tools()):
            if names := self._offer.surplus(most, wanted):
                self.journal.record(ToolsEvicted(time.time(), names))

    def _most_tools(self) -> int | None:
        limits = (model.backend.quirks.max_tools for model in self.plan.models)
        return min(filter(None, limits), default=None)

    def _add(self, message: Message) -> None:
        self.journal.record(MessageAdded(time.time(), message))

    def _check_cost(self, budget: float) -> None:
        for entry in self.state.replies[self._priced :]:
            self._spent += cost(entry.reply.model, entry.reply.usage, entry.time) or 0
            self._priced += 1
        if self._spent >= budget:
            raise LimitExceeded(f"${self._spent:.4f} spent; the cost budget is ${budget:g}.")

    async def _request(self, model: Model) -> Request:
        state, offer = self.state, self._offer
        request = steps.next_request(state, offer.tools, offer.messages(), self.encode_cache)
        if (choice := request.choice) is not AUTO and not model.backend.supports_tool_choice(
            choice
        ):
            occasion = choice, state.step if choice.mode == "required" else None
            if self._told != occasion:
                self._told = occasion
                self._add(Note(steps.instruction_for(choice)))
                request = replace(request, messages=offer.messages())
        if self._left_out:
            request = replace(request, messages=self._bare(request.messages))
        if hooks := self.policy.hooks_for("before_request"):
            request = await self._hooked(hooks, replace(request, messages=tuple(request.messages)))
        return request

    def _bare(self, messages: Sequence[Message]) -> Sequence[Message]:
        return (self._left_out and without_attachments(messages, self._left_out)) or messages

    async def _hooked(self, hooks: Sequence[Any], value: Any) -> Any:
        for hook in hooks:
            try:
                new = await self.policy.call_hook(hook, value)
                if not isinstance(new, type(value) | None):
                    raise TypeError(f"it must return a {type(value).__name__} or None, not {new!r}")
            except Exception as error:
                raise Refused(
                    self.policy.masker.error(f"A hook refused: {describe(error)}")
                ) from error
            value = value if new is None else new
        return value

    def _mended(
        self, error: ProviderError, model: Model, request: Request, sent_with: Quirks
    ) -> bool:
        """Change what a failure calls for, and say whether the next request may succeed."""
        if error.kind == "malformed_call":
            self.journal.record(ReplyRejected(time.time(), Note(f"{steps.MALFORMED_CALL} {error}")))
            return True
        if isinstance(error, ContextOverflow):
            return self._compact()
        forced = request.choice.mode != "none" and request.choice != AUTO
        if forced and error.status in (400, 404, 422) and _ABOUT_FORCING.search(str(error)):
            log.warning("%s refuses this tool_choice, so toolturn enforces it itself.", model.spec)
            model.backend.stop_forcing()
            return model.backend.quirks != sent_with  # another run may have changed them first
        if model is not self.plan.models[-1]:  # the next may take the request as it is
            return False
        # Servers word it in any way, and only a request that then succeeds removes anything.
        maybe_media = error.kind == "request" or (
            error.kind == "server" and _ABOUT_MEDIA.search(str(error))  # llama.cpp gives a 500
        )
        if maybe_media and self._leave_out_more():
            return True
        self._left_out = None
        return error.status == 413 and self._compact()

    def _compact(self) -> bool:
        self._compactions += 1
        allowed = self.plan.compact and self._compactions <= _MOST_COMPACTIONS_IN_A_ROW
        if shorter := allowed and compacted(self.state.messages):
            self.journal.record(Compacted(time.time(), shorter))
            self._told = self._left_out = None
        return bool(shorter)

    def _leave_out_more(self) -> bool:
        """First the attachments that the model has not seen, then all of them."""
        messages = self.state.messages
        tried = self._left_out and without_attachments(messages, self._left_out)
        stages: list[Attachments] = ["all"] if self._left_out else ["unseen", "all"]
        for which in stages:
            if without_attachments(messages, which) not in (None, tried):
                self._left_out = which
                return True
        return False
