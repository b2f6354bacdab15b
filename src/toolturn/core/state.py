"""A run's state: the fold of its journal."""

from collections.abc import Iterable
from typing import Any, Literal, assert_never

from msgspec import Struct, field
from msgspec.structs import replace

from toolturn._util.text import is_object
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
from toolturn.core.failures import REPEATABLE_HINT, interrupted, stop_after_unknown, unanswered
from toolturn.core.history import latest_prompt, stops_in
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
from toolturn.errors import OutcomeUnknown, ToolError

FINAL_ANSWER = "final_answer"
PAGER = "read_result"
REPEATABLE = ("read", "idempotent")
_MALFORMED = ("validation", "unknown_tool")


CallStatus = Literal["new", "pending", "decided", "running", "interrupted", "finished"]
"""Where a call is in its life. docs/design/architecture.md has the transitions."""


class Approval(Struct, frozen=True):
    """What a person agreed to."""

    arguments: dict[str, Any] | None
    """The arguments that they were shown. None where their last word was an edit."""
    edit: "Edit | None" = None
    version: str | None = None
    """Identifies what the preview saw."""


class Edit(Struct, frozen=True):
    """A person's change to a call's arguments."""

    shown: dict[str, Any]
    text: str
    """The JSON that they wrote."""


class Call(Struct, eq=False, repr_omit_defaults=True):
    """The record of one call."""

    id: str
    """Ours, not the provider's. It is also the idempotency key."""
    request: ToolCall
    """The call as the model made it."""
    status: CallStatus = "new"
    arguments: dict[str, Any] | None = None
    """What the tool was started with, as JSON data; None if it never started."""
    result: ToolResult | None = None
    """What the model was told."""
    value: Any = None
    """What the function returned. Only a `Result` from the process that ran it has this."""
    exception: BaseException | None = None
    """What the function raised, or why the call was refused. It is kept like `value`."""
    finished: float | None = None
    attempt: CallStarted | None = None
    """Its latest start."""
    attempts: int = 0
    """How often it has started."""
    pause: CallHeld | None = None
    """What it waits for, while it is `pending` or `decided`."""
    decisions: dict[str, CallDecided] = field(default_factory=dict)
    """The answers to `pause` so far."""
    times_asked: int = 0
    """How often it has waited for approval or for an external result."""
    approval: Approval | None = None
    parent: str | None = None
    """The id of the call that made this one, if the model did not."""
    depth: int = 0
    children: "list[Call]" = field(default_factory=list)
    """The calls that this one made, in order."""
    reuses: "Call | None" = None
    """The same write of an earlier, failed call, whose result this one gets."""
    began: float | None = None
    """When it first started."""
    finish_order: int | None = None
    """How many of the run's calls finished before it."""

    @property
    def name(self) -> str:
        """The tool's name."""
        return self.request.name

    @property
    def error(self) -> str | None:
        """The kind of error that the model was given, if any."""
        return self.result.error if self.result else None

    @property
    def questions(self) -> tuple[Pending, ...]:
        """All that it has paused for, decided or not."""
        return self.pause.pending if self.pause else ()

    @property
    def pending(self) -> list[Pending]:
        """The questions that nobody has decided yet."""
        return [pending for pending in self.questions if pending.id not in self.decisions]

    @property
    def pending_within(self) -> list[Pending]:
        """The same, with those of its inner calls."""
        return [*self.pending, *(p for child in self.children for p in child.pending_within)]

    @property
    def suspended(self) -> bool:
        """The tool itself paused: it raised `Suspended`, or one of its inner calls waits."""
        return self.pause is not None and self.pause.inner is not None

    @property
    def outcome_unknown(self) -> bool:
        """It started and never finished, and is not safe to run again."""
        if self.result or self.attempt is None or self.suspended:
            return False
        return self.attempt.effect not in REPEATABLE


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
        self._early: dict[str, CallStarted] = {}
        self._after_round: list[Message] = []
        self._rewrite(start.messages)

    @classmethod
    def replay(cls, entries: Iterable[Entry]) -> "RunState":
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
        return [pending for call in self._open.values() for pending in call.pending]

    @property
    def unsettled(self) -> dict[str, Unsettled]:
        """By id, the calls whose outcome is unknown."""
        return {key: call for key, call in self.stops.items() if call.stops != "identical"}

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
        match entry:
            case CallStarted():
                if call := self._open.get(entry.id):
                    _start(call, entry)
                else:
                    self._early[entry.id] = entry
            case CallFinished():
                self._finished(entry)
            case ModelReplied():
                self._replied(entry)
            case RunEnded():
                self.status, self.end = entry.status, entry
                self.prompt_refused |= entry.prompt_refused
                self._interrupt_calls()
            case CallHeld():
                _pause(self._open[entry.id], entry)
            case CallDecided():
                self._decided(entry)
            case MessageAdded(message=message):
                if isinstance(message, Note):
                    self.stops.pop(message.settles or "", None)
                # Results must come directly after their calls.
                (self._after_round.append if self.round else self._add)(message)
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
                if (early := self._early.get(call.id)) and early.name == call.name:
                    _start(call, early)
            self.calls += self.round
            if not self.round and reply.ending == "done":  # text cannot skip a later forced step
                self.step = self._next_forced_step()
        self._early.clear()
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
                    _decide(call, pending, entry)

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
        if self._open:
            return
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
        """What the model is told of a call that has no result. If `final`, it never will."""
        result = _stand_in(call, final=final)
        if not call.children:
            return result
        inner = [c.result or self.stand_in(c, final=final) for c in call.children]
        facts = tuple(dict.fromkeys(fact for r in inner for fact in r.facts))
        stops = [stop for r in inner for stop in r.stops]
        unsettled = tuple(s for s in stops if s.id in self.stops or s.id in self._open)
        return replace(result, wrote=True, inner_stops=unsettled, facts=facts)


def _start(call: Call, entry: CallStarted) -> None:
    call.status, call.pause, call.decisions = "running", None, {}
    call.attempt, call.arguments = entry, entry.arguments
    call.attempts += 1
    call.began = call.began or entry.time


def _pause(call: Call, entry: CallHeld) -> None:
    call.status, call.pause, call.decisions = "pending", entry, {}
    if not call.suspended and entry.pending[0].reason != "outcome_unknown":
        call.times_asked += 1


def _decide(call: Call, pending: Pending, entry: CallDecided) -> None:
    call.status = "decided"
    call.decisions = {**call.decisions, entry.id: entry}  # a copy: an earlier Result shares it
    if call.suspended:  # the decision is about one of the tool's own questions
        return
    version = call.pause.version if call.pause else None
    if entry.verdict == "approve":
        earlier_edit = call.approval.edit if call.approval else None
        call.approval = Approval(pending.arguments, earlier_edit, version)
    elif entry.verdict == "edit":
        call.approval = Approval(None, Edit(pending.arguments, entry.text), version)


def _wrote(call: Call) -> bool:
    return call.result is not None and call.result.wrote and not call.error


def _stand_in(call: Call, *, final: bool) -> ToolResult:
    error: ToolError
    reasons = {pending.reason for pending in call.questions}
    effect = call.attempt.effect if call.attempt else None
    if call.children and call.suspended:
        done = [f"{c.name}({c.request.arguments})" for c in call.children if _wrote(c)]
        why = "was not approved" if final else "waits for approval"
        details = {"message": f"It stopped at a call that {why}.", "already_done": done[-50:]}
        # A write may have had an effect of its own before it paused.
        kind = OutcomeUnknown if effect == "write" and final else ToolError
        error = kind(details, kind="permission" if final else "pending")
    elif effect == "idempotent" and call.children:
        error = OutcomeUnknown("The call was interrupted, and some of its steps may be done.")
    elif effect == "idempotent":
        error = OutcomeUnknown("The call was interrupted.", hint=REPEATABLE_HINT)
    elif effect == "read":
        error = ToolError("The call was interrupted.", hint="Call it again if it is still needed.")
    elif call.attempt or "external" in reasons:
        error = interrupted()
    elif reasons and final:
        error = ToolError("The call was not approved, so it was denied.", kind="permission")
    elif reasons:
        hint = "Tell the user that it has not been done yet."
        error = ToolError("The call has not run: it waits for approval.", kind="pending", hint=hint)
    else:
        error = ToolError("The call was not run: the run was interrupted before it.")
    return unanswered(call.request, error, call.id, stop_after_unknown(effect) if effect else None)
