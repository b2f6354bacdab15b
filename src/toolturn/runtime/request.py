"""Getting a run's next reply: declare the tools, send, fall back and recover from a refusal."""

import re
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from toolturn._util.generators import owned
from toolturn._util.log import log
from toolturn._util.patterns import lazy_pattern
from toolturn.core import steps
from toolturn.core.compaction import Attachments, compacted, without_attachments
from toolturn.core.events import (
    ArgumentsDelta,
    Compacted,
    MessageAdded,
    ModelReplied,
    PartialOutput,
    ReplyRejected,
    ReplyRestarted,
    TextDelta,
    ToolsEvicted,
)
from toolturn.core.history import with_unique_ids
from toolturn.core.messages import AUTO, Assistant, CallReady, Message, Note, Reply, Request, User
from toolturn.errors import ContextOverflow, ProviderError, Refused
from toolturn.providers.quirks import Quirks
from toolturn.providers.wordings import means
from toolturn.runtime.budget import Budget
from toolturn.runtime.config import RunConfig
from toolturn.runtime.executor import Executor
from toolturn.runtime.journal import EventQueue, Journal
from toolturn.runtime.model import Batch, Model
from toolturn.tools.context import Context
from toolturn.tools.output import Output
from toolturn.tools.registry import DeclaredTools

if TYPE_CHECKING:
    from toolturn.tools.partial import PartialAnswer

_MAX_COMPACTIONS_IN_A_ROW = 5
_ABOUT_FORCING = lazy_pattern(r"tool[\W_]*choice", re.I)


class Requester:
    def __init__(
        self,
        journal: Journal,
        config: RunConfig,
        tools: DeclaredTools,
        executor: Executor,
        queue: EventQueue,
        budget: Budget,
        context: Callable[[], Context],
    ) -> None:
        self._journal, self._state = journal, journal.state
        self._config, self._tools = config, tools
        self._executor, self._queue = executor, queue
        self._budget, self._context = budget, context
        self.streaming = False
        """Someone reads the events, so it is worth making those that only they need."""
        self.prompt_refused = False
        self.encode_cache: dict[Any, Any] = {}
        """What the back ends have encoded so far."""
        self._choice_told: object = None
        """The latest tool choice that the model was told of in words."""
        self._left_out: Attachments | None = None
        """Attachments that are not sent, to see whether they are what was refused."""
        self._compactions = 0
        self._answers: dict[int | None, PartialAnswer] = {}
        """By call, or None for the text, the typed answer that is arriving."""

    async def request_reply(self) -> AsyncGenerator[Sequence[Any]]:
        """One request, to the first model of the chain that answers it."""
        queue, config = self._queue, self._config
        hooked = bool(config.hooks and config.hooks_for("after_reply"))
        turn = await self._budget.begin_request() if self._budget.limited else None
        try:
            await self._declare_tools()
            for model in config.models[-1:] if self._left_out else config.models:
                request = await self._request_for(model)
                await self._journal.commit()
                if queue.waiting:
                    yield queue.take()
                asked, quirks = time.time(), model.backend.quirks
                self._answers.clear()
                try:
                    async with owned(model.respond(request)) as batches:
                        async for batch in batches:
                            if isinstance(batch[-1], Reply):
                                reply = batch[-1]
                            events = queue.take() if queue.waiting else []
                            if not hooked:  # nothing is shown or started before hooks have seen it
                                self._follow(batch, events)
                            if events:
                                yield events
                    break
                except ProviderError as error:
                    if self._recover(error, model, request, quirks):
                        return
                    if model is config.models[-1]:
                        raise
                    log.warning("Falling back to the next model. %s", error)
            self._budget.charge_outer_runs(reply)
            if hooked:
                reply = await config.through_hooks("after_reply", reply, Reply, self._context())
            self._record(reply, asked)
        finally:
            if turn:
                self._budget.end_request(turn)
        if reply.discarded:
            self._executor.discard_early()
            if reply.ending == "malformed":
                yield [*queue.take(), ReplyRestarted("The reply was malformed.")]
        elif hooked and reply.text:
            yield [TextDelta(reply.text)]

    def _follow(self, batch: Batch, events: list[Any]) -> None:
        """Add a batch's deltas to `events`, and start the reads that are whole."""
        for item in batch:
            if type(item) is TextDelta:
                events.append(item)
            elif isinstance(item, ArgumentsDelta):
                if item.name not in self._tools.extra:
                    call_id = self._state.next_call_id(item.index)
                    events.append(ArgumentsDelta(item.index, item.name, item.text, call_id))
            elif isinstance(item, CallReady):
                if not isinstance(batch[-1], Reply):
                    self._executor.start_early(item)
            elif not isinstance(item, Reply):
                events.append(item)
                if isinstance(item, ReplyRestarted):
                    self._executor.discard_early()
                    self._answers.clear()
        if self.streaming and self._config.output:
            events += self._partial_outputs(batch, self._config.output)

    def _partial_outputs(self, batch: Batch, output: Output) -> list[PartialOutput]:
        """A typed answer comes as the reply's text, or as the arguments of `final_answer`."""
        from toolturn.tools.partial import PartialAnswer

        answers = self._answers
        for item in batch:
            if isinstance(item, TextDelta):
                place = None
            elif isinstance(item, ArgumentsDelta) and item.name in self._tools.extra:
                place = item.index
            else:
                continue
            if place not in answers:
                answers[place] = PartialAnswer(output)
            answers[place].add(item.text)
        last = isinstance(batch[-1], Reply)
        return [event for answer in answers.values() if (event := answer.event(last=last))]

    def _record(self, reply: Reply, asked: float) -> None:
        self._compactions = 0
        if self._left_out:
            log.warning(
                "%s refused an attachment, so it was removed from the history.", reply.model
            )
            messages = self._without_left_out(self._state.messages)
            self._journal.record(Compacted(time.time(), tuple(messages)))
            self._left_out = None
        message = with_unique_ids(reply.message, self._state.call_ids)
        if message is not reply.message:
            reply = replace(reply, message=message)
        self._journal.record(ModelReplied(time.time(), reply, asked))

    async def _declare_tools(self) -> None:
        state, tools = self._state, self._tools
        if tools.dynamic and state.replies:
            await tools.refresh(self._config.tool_search)
        wanted = [name for name in state.choice().names if name not in steps.OWN_TOOLS]
        if tools.scoped.searching and not state.replies:
            prompt = next((m.text for m in reversed(state.messages) if isinstance(m, User)), "")
            wanted += [tool.name for tool in await tools.scoped.matches(prompt)]
        if added := tools.additions(wanted):
            self._journal.record(MessageAdded(time.time(), added))
        if state.added:
            limits = (model.backend.quirks.max_tools for model in self._config.models)
            limit = min(filter(None, limits), default=None)
            if limit and (names := tools.surplus(limit, wanted)):
                self._journal.record(ToolsEvicted(time.time(), names))

    async def _request_for(self, model: Model) -> Request:
        state, tools = self._state, self._tools
        request = steps.next_request(state, tools.upfront, tools.messages(), self.encode_cache)
        choice = request.choice
        if choice is not AUTO and not model.backend.supports_tool_choice(choice):
            occasion = choice, state.step if choice.mode == "required" else None
            if self._choice_told != occasion:
                self._choice_told = occasion
                note = Note(steps.instruction_for(choice))
                self._journal.record(MessageAdded(time.time(), note))
                request = replace(request, messages=tools.messages())
        if self._left_out:
            request = replace(request, messages=self._without_left_out(request.messages))
        if self.streaming:
            request = replace(request, stream_arguments=True)
        if self._config.hooks and self._config.hooks_for("before_request"):
            frozen = replace(request, messages=tuple(request.messages))
            try:
                request = await self._config.through_hooks(
                    "before_request", frozen, Request, self._context()
                )
            except Refused:
                self.prompt_refused = not state.replies
                raise
        return request

    def _recover(
        self, error: ProviderError, model: Model, request: Request, sent_with: Quirks
    ) -> bool:
        """Change what a failure calls for, and say whether the next request may succeed."""
        if error.kind == "malformed_call":
            note = Note(f"{steps.MALFORMED_CALL} {error}")
            self._journal.record(ReplyRejected(time.time(), note, "malformed_call"))
            return True
        if isinstance(error, ContextOverflow):
            return self._compact()
        forced = request.choice.mode != "none" and request.choice != AUTO
        if forced and error.status in (400, 404, 422) and _ABOUT_FORCING.search(str(error)):
            log.warning("%s refuses this tool_choice, so toolturn enforces it itself.", model.spec)
            model.backend.stop_forcing()
            return model.backend.quirks != sent_with  # another run may have changed them first
        if model is not self._config.models[-1]:  # the next may take the request as it is
            return False
        # Servers word it in any way, and only a request that then succeeds removes anything.
        blamed = error.status == 413 or means(
            str(error).removeprefix(model.spec), "about attachments"
        )
        # llama.cpp gives a 500.
        maybe_media = error.kind == "request" or (error.kind == "server" and blamed)
        if maybe_media and self._leave_out_more(seen_too=blamed or self._is_new_here(model)):
            return True
        self._left_out = None
        return error.status == 413 and self._compact()

    def _compact(self) -> bool:
        self._compactions += 1
        if not self._config.compact or self._compactions > _MAX_COMPACTIONS_IN_A_ROW:
            return False
        keep_trust = self._state.untrusted or bool(self._tools.scoped.untrusted)
        shorter = compacted(self._state.messages, keep_trust=keep_trust)
        if shorter is None:
            return False
        self._journal.record(Compacted(time.time(), shorter))
        self._choice_told = self._left_out = None
        return True

    def _is_new_here(self, model: Model) -> bool:
        """Whether the latest turn is another model's, so this one has accepted no attachment."""
        turns = (m for m in reversed(self._state.messages) if isinstance(m, Assistant))
        producer = next((turn.producer for turn in turns), "")
        return bool(producer) and producer.partition("@")[0] != model.spec.partition("@")[0]

    def _leave_out_more(self, *, seen_too: bool) -> bool:
        """First the attachments that the model has not seen, then all of them."""
        messages = self._state.messages
        tried = self._left_out and without_attachments(messages, self._left_out)
        stages: list[Attachments] = ["all"] if self._left_out else ["unseen", "all"]
        for which in stages:
            if which == "all" and not seen_too:
                break
            if without_attachments(messages, which) not in (None, tried):
                self._left_out = which
                return True
        return False

    def _without_left_out(self, messages: Sequence[Message]) -> Sequence[Message]:
        return (self._left_out and without_attachments(messages, self._left_out)) or messages
