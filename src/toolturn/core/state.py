"""A run's state: the fold of its journal."""

from collections.abc import Iterable
from typing import Any, Literal, assert_never

from msgspec import Struct, field

from toolturn._util.text import is_object
from toolturn.core.compaction import without_old_screenshots, without_tools
from toolturn.core.events import (
    CallDecided,
    CallFinished,
    CallHeld,
    CallStarted,
    Compacted,
    Entry,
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
from toolturn.core.failures import REPEATABLE_HINT, interrupted, unanswered
from toolturn.core.history import unsettled_in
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
)
from toolturn.errors import OutcomeUnknown, ToolError

FINAL_ANSWER = "final_answer"
PAGER = "read_result"
REPEATABLE = ("read", "idempotent")
_MALFORMED = ("validation", "unknown_tool")


class Call(Struct, eq=False, repr_omit_defaults=True):
    """The record of one call."""

    id: str
    """Ours, not the provider's. It is also the idempotency key."""
    request: ToolCall
    arguments: dict[str, Any] | None = None
    """What the tool was given, as JSON data; None if it never ran."""
    result: ToolResult | None = None
    value: Any = None
    """What the function returned. Like `exception`, it stays in the process that ran it."""
    exception: BaseException | None = None
    finished: float | None = None
    attempt: CallStarted | None = None
    attempts: int = 0
    held: CallHeld | None = None
    decisions: dict[str, CallDecided] = field(default_factory=dict)
    approved: dict[str, Any] | Literal[True] | None = None
    """The arguments that were approved; True where a person wrote them, in `edited`."""
    edited: str | None = None

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def error(self) -> str | None:
        """The kind of error that the model was given, if any."""
        return self.result.error if self.result else None

    @property
    def waiting(self) -> list[Pending]:
        if self.held is None or self.result:
            return []
        return [pending for pending in self.held.pending if pending.id not in self.decisions]

    @property
    def in_doubt(self) -> bool:
        """Started, not finished, and not safe to run again."""
        if self.result or self.attempt is None or (self.held and self.held.inner is not None):
            return False
        return self.attempt.effect not in REPEATABLE


class RunState:
    """All that is known about a run. Only `apply` changes it, in constant time for most entries."""

    def __init__(self, start: RunStarted) -> None:
        self.start = start
        self.status: Status = "running"
        self.end: RunEnded | None = None
        self.scopes = frozenset(start.scopes)
        self.messages: list[Message] = []
        self.replies: list[ModelReplied] = []
        self.unread: Reply | None = None
        """The latest reply, while nothing but its results has come after it."""
        self.calls: list[Call] = []
        self.round: list[Call] = []
        """The calls of the latest reply, until all of them have results."""
        self.step = 0
        self.consecutive_failures = 0
        """Replies in a row that would not do."""
        self.tokens = 0
        self.screenshots = 0
        self.screenshots_spared = 0
        """How many the latest eviction left."""
        self.call_ids: set[str] = set()
        self.full_results: dict[str, str] = {}
        self.added: dict[str, Declaration] = {}
        self.revealed: dict[str, None] = {}
        self.decided: dict[str, CallDecided] = {}
        self.unsettled = unsettled_in(start.messages)
        self._nonce = start.nonce
        self._open: dict[str, Call] = {}
        self._early: dict[str, CallStarted] = {}
        self._after_round: list[Message] = []
        for message in start.messages:
            self._add(message)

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
        choices, step = self.start.choices, self.step + ahead
        return choices[step] if step < len(choices) else self.start.then

    @property
    def pending(self) -> list[Pending]:
        return [pending for call in self.round for pending in call.waiting]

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
        return self.status in ("completed", "abandoned")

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
            case CallHeld():
                call = self._open[entry.id]
                call.held, call.decisions = entry, {}
            case CallDecided():
                self._decided(entry)
            case MessageAdded(message=message):
                if isinstance(message, Note):
                    self.unsettled.pop(message.settles or "", None)
                # Results must come directly after their calls.
                (self._after_round.append if self.round else self._add)(message)
            case ReplyRejected():
                self.consecutive_failures += 1
                self.unread = None
                self._add(entry.note)
            case Compacted():
                self._rewrite(entry.messages)
            case ScreenshotsEvicted():
                self._rewrite(without_old_screenshots(self.messages, entry.kept))
                self.screenshots_spared = self.screenshots
            case ToolsEvicted():
                self._rewrite(without_tools(self.messages, entry.names))
                for name in entry.names:
                    self.added.pop(name, None)
                    self.revealed.pop(name, None)
            case RunResumed():
                if self.status == "failed":  # the model gets a fresh chance
                    self.consecutive_failures = 0
                    if self.unread and self.unread.ending in ("refusal", "length"):
                        self.unread = None
                self.status, self.end, self.scopes = "running", None, frozenset(entry.scopes)
                self._nonce = entry.nonce or self._nonce
            case RunStarted():
                raise ValueError("a run starts once")
            case _:
                assert_never(entry)

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        if isinstance(message, Assistant):
            self.call_ids.update([call.id for call in message.calls])
        elif isinstance(message, Results):
            for result in message.results:
                if result.handle and result.full is not None:
                    self.full_results[result.handle] = result.full
                if result.reveals:
                    self.revealed.update(dict.fromkeys(result.reveals))
                if result.media:
                    self.screenshots += sum(media.screenshot for media in result.media)
        elif isinstance(message, ToolsAdded):
            self.added.update((tool.name, tool) for tool in message.tools)

    def _rewrite(self, messages: Iterable[Message]) -> None:
        self.messages, self.screenshots = [], 0
        for message in messages:
            self._add(message)

    def _replied(self, entry: ModelReplied) -> None:
        reply = self.unread = entry.reply
        if not reply.discarded:
            self._add(reply.message)
            self.round = [Call(self.next_call_id(i), call) for i, call in enumerate(reply.calls)]
            for call in self.round:
                self._open[call.id] = call
                if (early := self._early.get(call.id)) and early.name == call.name:
                    _start(call, early)
            self.calls += self.round
            if not self.round and reply.ending == "done":  # text cannot skip a later forced step
                choices = self.start.choices
                forced = (
                    i for i in range(self.step, len(choices)) if choices[i].mode == "required"
                )
                self.step = next(forced, self.step)
        self._early.clear()
        self.replies.append(entry)
        self.tokens += reply.usage.total_tokens

    def _decided(self, entry: CallDecided) -> None:
        self.decided[entry.id] = entry
        for call in self.round:
            for pending in call.held.pending if call.held else ():
                if pending.id != entry.id:
                    continue
                call.decisions = {**call.decisions, entry.id: entry}
                if call.held and call.held.inner is None:
                    if entry.verdict == "approve":
                        call.approved = pending.arguments
                    elif entry.verdict == "edit":
                        call.approved, call.edited = True, entry.text

    def _finished(self, entry: CallFinished) -> None:
        call = self._open.pop(entry.id)
        call.result, call.finished = entry.result, entry.time
        if doubt := entry.result.unsettled:
            self.unsettled[doubt.id] = doubt
        for settled in entry.result.settles:
            self.unsettled.pop(settled, None)
        if self._open:
            return
        calls, self.round = self.round, []
        self._add(Results(tuple([call.result for call in calls if call.result])))
        for message in self._after_round:
            self._add(message)
        self._after_round.clear()
        if self._took_step(calls):
            self.step += 1
            self.consecutive_failures = 0
        else:
            self.consecutive_failures += 1

    def _took_step(self, calls: list[Call]) -> bool:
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
        if not self.round:
            return list(self.messages)
        results = tuple(call.result or _stand_in(call) for call in self.round)
        return [*self.messages, Results(results), *self._after_round]


def _start(call: Call, entry: CallStarted) -> None:
    call.attempt, call.arguments, call.held, call.decisions = entry, entry.arguments, None, {}
    call.attempts += 1


def _stand_in(call: Call) -> ToolResult:
    error: ToolError
    reasons = {pending.reason for pending in call.held.pending} if call.held else set()
    if call.attempt and call.attempt.effect == "idempotent":
        error = OutcomeUnknown("The call was interrupted.", hint=REPEATABLE_HINT)
    elif call.attempt and call.attempt.effect == "read":
        error = ToolError("The call was interrupted.", hint="Call it again if it is still needed.")
    elif call.attempt or "external" in reasons:
        error = interrupted()
    elif reasons:
        error = ToolError("The call was not approved, so it was denied.", kind="permission")
    else:
        error = ToolError("The call was not run: the run was interrupted before it.")
    return unanswered(call.request, error, call.id)
