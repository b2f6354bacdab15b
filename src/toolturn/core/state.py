"""A run's state: the fold of its journal."""

from collections.abc import Iterable
from typing import assert_never

from msgspec.structs import replace

from toolturn._util.text import is_object
from toolturn.core.calls import Call, apply_decision, apply_pause, apply_start, stand_in
from toolturn.core.compaction import without_old_screenshots, without_tools
from toolturn.core.events import (
    CallDecided,
    CallFinished,
    CallHeld,
    CallRequested,
    CallStarted,
    Compacted,
    Entry,
    InnerUsage,
    MessageAdded,
    ModelReplied,
    Pending,
    ReplyRejected,
    RunEnded,
    RunResumed,
    RunStarted,
    ScreenshotsEvicted,
    Status,
    ToolsEvicted,
)
from toolturn.core.history import latest_prompt, stops_in, unknown_outcomes
from toolturn.core.messages import (
    Assistant,
    Declaration,
    Message,
    Note,
    Reply,
    Results,
    ToolCall,
    ToolChoice,
    ToolResult,
    ToolsAdded,
    Unsettled,
    Usage,
    User,
)

FINAL_ANSWER = "final_answer"
PAGER = "read_result"
_MALFORMED = ("validation", "unknown_tool")


class RunState:
    """All that is known about a run. Only `apply` changes it, mostly in constant time."""

    def __init__(self, start: RunStarted) -> None:
        self.start = start
        self.status: Status = "running"
        self.end: RunEnded | None = None
        self.scopes = frozenset(start.scopes)
        self.messages: list[Message] = []
        self.replies: list[ModelReplied] = []
        self.latest_reply: Reply | None = None
        """The latest reply, while nothing but its results has come after it."""
        self.calls: list[Call] = []
        """All of them in order, inner calls included."""
        self.finished: list[Call] = []
        """The same, in the order in which they finished."""
        self.parents: list[Call] = []
        """Those that have made inner calls."""
        self.inner_calls = 0
        self.reused: set[str] = set()
        """The ids of writes whose result a later call has taken."""
        self.last_round: list[Call] = []
        self.final_call: Call | None = None
        """The call of a `final` tool that ends the run."""
        self.round: list[Call] = []
        """The calls of the latest reply, until all of them have results."""
        self.step = 0
        """Which of the run's tool choices is in force."""
        self.consecutive_failures = 0
        """Invalid replies in a row."""
        self.rejection: ReplyRejected | None = None
        """The latest, if it is the last thing that the model was told."""
        self.answers_rejected = 0
        """By the application's `validate`."""
        self.prompt_refused = False
        self.untrusted = start.untrusted is not None
        """Some result so far may have an outsider's text."""
        self.charges: list[tuple[str, Usage, float]] = []
        """The model, usage and time of each reply, with those of inner runs."""
        self.tokens = 0
        self.screenshots = 0
        self.screenshots_kept = 0
        """How many the latest eviction left."""
        self.call_ids: set[str] = set()
        """The provider's ids in the history."""
        self.full_results: dict[str, str] = {}
        """The whole text of each truncated result, by handle."""
        self.added: dict[str, Declaration] = {}
        """The tools that were declared in mid-run."""
        self.revealed: dict[str, None] = {}
        """The names of tools that results have asked to declare, in order."""
        self.reveals = 0
        """Grows whenever `revealed` changes."""
        self.decided: dict[str, CallDecided] = {}
        self.stops = stops_in(start.messages)
        """By id, the failed calls that may have taken effect, and so stop others."""
        self.stop_log = list(self.stops.values())
        """The same in the order of their failures, with those that were settled since."""
        self._nonce = start.nonce
        self._open: dict[str, Call] = {}
        self._inner: dict[str, Call] = {}
        self._early_starts: dict[str, CallStarted] = {}
        """Of the reads that started before their reply was whole."""
        self._after_round: list[Message] = []
        self._rewrite(start.messages)

    @classmethod
    def replay(cls, entries: Iterable[Entry]) -> "RunState":
        """The state after these entries, of which the first is a `RunStarted`."""
        first, *rest = entries
        if not isinstance(first, RunStarted):
            raise ValueError("a journal begins with run_started")
        state = cls(first)
        for entry in rest:
            state.apply(entry)
        return state

    def next_call_id(self, index: int) -> str:
        """The id that the call at `index` of the coming reply will have."""
        return f"{self._nonce}-{len(self.replies) + 1}-{index + 1}"

    def choice(self, ahead: int = 0) -> ToolChoice:
        """The tool choice in force now, or some steps ahead."""
        choices, step = self.start.choices, self.step + ahead
        return choices[step] if step < len(choices) else self.start.then

    @property
    def open_calls(self) -> list[Call]:
        """Those with no result yet, inner calls included."""
        return list(self._open.values())

    @property
    def pending(self) -> list[Pending]:
        """The questions that nobody has decided yet, those of inner calls included."""
        return [pending for call in self._open.values() for pending in call.pending]

    @property
    def unsettled(self) -> dict[str, Unsettled]:
        """By id, the calls whose outcome is unknown."""
        return unknown_outcomes(self.stops)

    @property
    def text(self) -> str:
        """The latest reply's text, with that of the replies which it continues."""
        first = len(self.replies) - 1
        while first > 0 and (earlier := self.replies[first - 1].reply).ending == "continue":
            if earlier.calls:
                break
            first -= 1
        return "".join([entry.reply.text for entry in self.replies[first:]])

    @property
    def final(self) -> bool:
        """The run can never be resumed."""
        return self.status in ("completed", "abandoned")

    def request_failed(self, end: RunEnded) -> bool:
        """Whether the run ended on a request that got no reply, which has no entry of its own."""
        last = self.latest_reply
        if end.failure is None:
            return False
        if last is None or last.ending == "continue":
            return True
        return bool(last.calls) and last.ending != "refusal"

    def apply(self, entry: Entry) -> None:
        """Fold in the journal's next entry."""
        match entry:
            case CallStarted():
                if call := self._open.get(entry.id):
                    apply_start(call, entry)
                else:
                    self._early_starts[entry.id] = entry
            case CallFinished():
                self._finished(entry)
            case ModelReplied():
                self._replied(entry)
            case RunEnded():
                self.status, self.end = entry.status, entry
                self.prompt_refused |= entry.prompt_refused
                self._interrupt_calls()
            case CallHeld():
                apply_pause(self._open[entry.id], entry)
            case CallDecided():
                self._decided(entry)
            case MessageAdded(message=message):
                if isinstance(message, Note):
                    self.stops.pop(message.settles or "", None)
                if self.round:  # results must come directly after their calls
                    self._after_round.append(message)
                else:
                    self._add(message)
            case ReplyRejected():
                self.consecutive_failures += 1
                self.answers_rejected += entry.kind == "answer"
                self.latest_reply, self.rejection = None, entry
                self._add(entry.note)
            case Compacted():
                self._rewrite(entry.messages)
            case ScreenshotsEvicted():
                self._rewrite(without_old_screenshots(self.messages, entry.kept))
                self.screenshots_kept = self.screenshots
            case ToolsEvicted():
                self._rewrite(without_tools(self.messages, entry.names))
                for name in entry.names:
                    self.added.pop(name, None)
                    self.revealed.pop(name, None)
                self.reveals += 1
            case RunResumed():
                self._resumed(entry)
            case CallRequested():
                self._requested(entry)
            case InnerUsage():
                self._charge(entry.model, entry.usage, entry.time)
            case RunStarted():
                raise ValueError("a run starts once")
            case _:
                assert_never(entry)

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self._index([message])

    def _rewrite(self, messages: Iterable[Message]) -> None:
        self.messages, self.screenshots = list(messages), 0
        self._index(self.messages)

    def _index(self, messages: Iterable[Message]) -> None:
        """It passes over a conversation's whole history at each prompt, so it must be quick."""
        for message in messages:
            if type(message) is User:
                continue
            if type(message) is Assistant:
                for part in message.parts:
                    if type(part) is ToolCall:
                        self.call_ids.add(part.id)
            elif type(message) is Results:
                for result in message.results:
                    if result.handle or result.reveals or result.media or result.facts:
                        self._index_result(result)
            elif type(message) is Note:
                self.untrusted |= any(fact.kind == "untrusted" for fact in message.facts)
            elif type(message) is ToolsAdded:
                self.added.update((tool.name, tool) for tool in message.tools)

    def _index_result(self, result: ToolResult) -> None:
        if result.handle and result.full is not None:
            self.full_results[result.handle] = result.full
        if result.reveals:
            self.revealed.update(dict.fromkeys(result.reveals))
            self.reveals += 1
        self.screenshots += sum(media.screenshot for media in result.media)
        self.untrusted |= result.untrusted

    def _replied(self, entry: ModelReplied) -> None:
        reply = self.latest_reply = entry.reply
        self.rejection = None
        if not reply.discarded:
            self._add(reply.message)
            self.round = [Call(self.next_call_id(i), call) for i, call in enumerate(reply.calls)]
            for call in self.round:
                self._open[call.id] = call
                if (early := self._early_starts.get(call.id)) and early.name == call.name:
                    apply_start(call, early)
            self.calls += self.round
            if not self.round and reply.ending == "done":  # text cannot skip a later forced step
                self.step = self._next_forced_step()
        self._early_starts.clear()
        self.replies.append(entry)
        self._charge(reply.model, reply.usage, entry.time)

    def _charge(self, model: str, usage: Usage, time: float) -> None:
        self.charges.append((model, usage, time))
        self.tokens += usage.total_tokens

    def _requested(self, entry: CallRequested) -> None:
        parent = self._open[entry.parent]
        call = Call(entry.id, entry.call, parent=parent.id, depth=parent.depth + 1)
        if entry.reuses:
            call.reuses = self._inner[entry.reuses]
            self.reused.add(entry.reuses)
        if not parent.children:
            self.parents.append(parent)
        parent.children.append(call)
        self.calls.append(call)
        self._open[call.id] = self._inner[call.id] = call
        self.inner_calls += 1

    def _next_forced_step(self) -> int:
        choices = self.start.choices
        forced = (i for i in range(self.step, len(choices)) if choices[i].mode == "required")
        return next(forced, self.step)

    def _resumed(self, entry: RunResumed) -> None:
        if self.status == "failed":  # the model gets a fresh chance
            self.consecutive_failures = self.answers_rejected = 0
            if self.latest_reply and self.latest_reply.ending in ("refusal", "length"):
                self.latest_reply = None
        self.status, self.end, self.prompt_refused = "running", None, False
        self.scopes = frozenset(entry.scopes)
        self._nonce = entry.nonce or self._nonce
        self._interrupt_calls()

    def _interrupt_calls(self) -> None:
        for call in self._open.values():
            if call.status == "running":
                call.status = "interrupted"

    def _decided(self, entry: CallDecided) -> None:
        self.decided[entry.id] = entry
        for call in self._open.values():
            for pending in call.questions:
                if pending.id == entry.id:
                    apply_decision(call, pending, entry)

    def _finished(self, entry: CallFinished) -> None:
        call = self._open.pop(entry.id)
        call.status, call.pause = "finished", None
        call.result, call.finished = entry.result, entry.time
        call.finish_order = len(self.finished)
        self.finished.append(call)
        if entry.result.facts:
            self.untrusted |= entry.result.untrusted
        if failed := entry.result.unsettled or entry.result.unconfirmed:
            self.stops[failed.id] = failed
            self.stop_log.append(failed)
        for settled in entry.result.settles:
            self.stops.pop(settled, None)
        if not self._open:
            self._end_round()

    def _end_round(self) -> None:
        calls = self.last_round = self.round
        self.round = []
        self._add(Results(tuple([call.result for call in calls if call.result])))
        for call in calls:
            if call.result and call.result.final:
                self.final_call = self.final_call or call
        for message in self._after_round:
            self._add(message)
        self._after_round.clear()
        if self._took_step(calls):
            self.step += 1
            self.consecutive_failures = 0
        else:
            self.consecutive_failures += 1

    def _took_step(self, calls: list[Call]) -> bool:
        """Whether a round counts as progress, rather than as a mistake to correct."""
        choice, took = self.choice(), False
        for call in calls:
            if call.attempt is not None:
                took = True
            elif call.name == FINAL_ANSWER:
                return False
            elif call.error in _MALFORMED:
                whole = not call.request.cut_off and is_object(call.request.arguments)
                took |= whole and choice.mode != "required" and choice.allows(call.name)
            else:
                took |= choice.allows(call.name)
        return took

    def history(self) -> list[Message]:
        """The messages, with stand-in results for an open round, so that they can be sent."""
        if self.prompt_refused:
            prompt = latest_prompt(self.messages)
            return [message for i, message in enumerate(self.messages) if i != prompt]
        if not self.round:
            return list(self.messages)
        results = tuple(call.result or self.stand_in(call, final=self.final) for call in self.round)
        return [*self.messages, Results(results), *self._after_round]

    def stand_in(self, call: Call, *, final: bool) -> ToolResult:
        """What the model is told of a call with no result, with what its inner calls add."""
        result = stand_in(call, final=final)
        if not call.children:
            return result
        inner = [child.result or self.stand_in(child, final=final) for child in call.children]
        facts = tuple(dict.fromkeys(fact for each in inner for fact in each.facts))
        stops = [stop for each in inner for stop in each.stops]
        in_force = tuple(stop for stop in stops if stop.id in self.stops or stop.id in self._open)
        return replace(result, wrote=True, inner_stops=in_force, facts=facts)
