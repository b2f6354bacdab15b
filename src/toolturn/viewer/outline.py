"""A run's journal as the steps that a person walks through, and as a chat."""

import copy
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from toolturn import Media, events
from toolturn._util.text import encode, truncate
from toolturn.events import Entry, RunState
from toolturn.messages import Note, ToolCall, ToolResult, ToolsAdded, User
from toolturn.providers.prices import cost
from toolturn.viewer.cards import CallCard, Decision, Question, Said

Actor = Literal["application", "model", "tool"]
_VERDICTS = {
    "approve": "Approved",
    "deny": "Denied",
    "edit": "Edited and approved",
    "result": "Given its result",
    "rerun": "Told to run again",
}


class Step(Struct, omit_defaults=True):
    """One line of the list. Its details are made only when it is looked at."""

    kind: str
    actor: Actor
    title: str
    text: str
    time: float
    round: int
    position: int
    """Of its entry in the journal."""
    end: float | None = None
    error: str | None = None
    call: str | None = None
    """The id of the call that it is about."""
    depth: int = 0
    """How many calls it is inside."""
    retry: int = 0
    """How many times the same call or request has just failed or been interrupted."""
    untrusted: bool = False


class Round(Struct):
    step: int
    input: int
    cached: int
    output: int
    cost: float | None
    seconds: float


class Outline:
    """Grows with the journal, so that following a live run costs only what is new."""

    def __init__(self, entries: list[Entry]) -> None:
        self.state = RunState.replay(entries[:1])
        self.entries = entries[:1]
        self.steps: list[Step] = []
        self.rounds: list[Round] = []
        self.cards: dict[str, CallCard] = {}
        self.requests: dict[str, ToolCall] = {}
        """By call id, the call as it was written."""
        self.results: dict[int, ToolResult] = {}
        self.asked: dict[int, list[Question]] = {}
        """Both by the position of a step's entry."""
        self.settled: list[str] = []
        """The calls, of this turn or an earlier one, whose outcome has become known."""
        self._chat: list[Said | CallCard] = []
        self._questions: dict[str, Question] = {}
        self._callers: dict[str, tuple[str, ...]] = {}
        self._running: dict[str, Step] = {}
        self._failures: dict[tuple[str, bytes], int] = {}
        self._failed_requests = 0
        self._before_reply: list[Step] = []
        """Calls that started early. They are listed after the reply that holds them."""
        self._started(self.state.start)
        self.extend(entries[1:])

    def extend(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.state.apply(entry)
            self.entries.append(entry)
            self._take(entry)

    def chat(self) -> list[Said | CallCard]:
        """The run as a person would read it. Each item names the step that says more."""
        for number, step in enumerate(self.steps):
            if card := self.cards.get(step.call or ""):
                card.step = number
        return self._chat

    def _step(self, kind: str, actor: Actor, title: str, text: str = "") -> Step:
        line = truncate(" ".join(text[:400].split()), 140)
        position = len(self.entries) - 1
        time = self.entries[position].time
        return Step(kind, actor, truncate(title, 100), line, time, len(self.rounds), position)

    def _add(self, kind: str, actor: Actor, title: str, text: str = "") -> Step:
        self.steps.append(step := self._step(kind, actor, title, text))
        return step

    def _add_for(self, call_id: str, step: Step, steps: list[Step]) -> None:
        """An inner call's step goes under its caller, even while other calls run beside that."""
        callers = self._callers.get(call_id, ())
        step.call, step.depth = call_id, len(callers)
        place = len(steps)
        while callers and place and not self._is_within(steps[place - 1], callers[-1]):
            place -= 1
        steps.insert(place or len(steps), step)

    def _is_within(self, step: Step, call_id: str) -> bool:
        return step.call == call_id or call_id in self._callers.get(step.call or "", ())

    def _take(self, entry: Entry) -> None:
        match entry:
            case events.ModelReplied():
                self._replied(entry)
            case events.CallRequested():
                self._callers[entry.id] = (*self._callers.get(entry.parent, ()), entry.parent)
                if entry.id not in self.cards and (caller := self.cards.get(entry.parent)):
                    caller.children.append(self._card(entry.id, entry.call))
            case events.CallStarted():
                self._call_started(entry)
            case events.CallFinished():
                self._call_finished(entry)
            case events.CallHeld():
                self._held(entry)
            case events.CallDecided():
                self._decided(entry)
            case events.MessageAdded(message=ToolsAdded(tools=tools)):
                self._add("note", "application", "Declares tools", ", ".join(t.name for t in tools))
            case events.MessageAdded(message=Note(text=text, settles=settles)):
                self._add("note", "application", "Adds a note", text)
                self.settled += filter(None, [settles])
            case events.ReplyRejected():
                step = self._add("note", "application", "Rejects the reply", entry.note.text)
                step.error = "rejected"
                self._failed_requests += 1
            case events.Compacted():
                self._add("note", "application", "Compacts the history")
            case events.ScreenshotsEvicted():
                self._add("note", "application", "Drops old screenshots")
            case events.ToolsEvicted():
                self._add("note", "application", "Drops stale tools", ", ".join(entry.names))
            case events.RunResumed():
                self._stop_all(self.entries[-2].time)
                self._add("resumed", "application", "Resumed")
            case events.RunEnded():
                self._ended(entry)

    def _started(self, start: events.RunStarted) -> None:
        prompt = next((m for m in reversed(start.messages) if isinstance(m, User)), User(()))
        self._add("prompt", "application", "Prompt" if start.model else "Toolbox", prompt.text)
        files = [part.name or part.media_type for part in prompt.parts if isinstance(part, Media)]
        if prompt.parts:
            self._chat.append(Said("user", prompt.text, 0, tuple(files)))

    def _replied(self, entry: events.ModelReplied) -> None:
        reply, usage = entry.reply, entry.reply.usage
        if not self._follows_failure():
            self._failed_requests = 0
        price = cost(reply.model, usage, entry.time)
        tokens = usage.all_input_tokens, usage.cache_read_tokens, usage.all_output_tokens
        self.rounds.append(Round(len(self.steps), *tokens, price, entry.time - entry.asked))
        if self.state.start.model:
            self._add("request", "application", "Request", reply.model).time = entry.asked
        if reply.text.strip() and not reply.discarded:
            self._chat.append(Said("assistant", reply.text, len(self.steps)))
        calls = ", ".join(call.name for call in reply.calls)
        title = "Asks for tools" if calls else "Replies"
        step = self._add("reply", "model", title, calls or reply.text)
        step.time, step.end = entry.asked, entry.time
        step.retry = self._failed_requests + reply.retries
        step.error = None if reply.ending in ("done", "continue") else reply.ending
        for call in self.state.round:
            self._chat.append(card := self._card(call.id, call.request))
            card.status = "running" if call.id in self._running else "requested"
        for early in self._before_reply:
            early.round = len(self.rounds)
        self.steps += self._before_reply
        self._before_reply = []

    def _follows_failure(self) -> bool:
        """Whether the latest request was rejected or got no reply."""
        for step in reversed(self.steps):
            if step.error in ("rejected", "no reply") or step.kind == "reply":
                return step.kind != "reply"
        return False

    def _card(self, call_id: str, request: ToolCall) -> CallCard:
        self.requests[call_id] = request
        card = CallCard(call_id, request.name, request.arguments or "{}", step=len(self.steps) - 1)
        self.cards[call_id] = card
        return card

    def _call_started(self, entry: events.CallStarted) -> None:
        self._stop(entry.id, entry.time, "interrupted")
        arguments = encode(entry.arguments)
        step = self._step("call", "tool", entry.name, arguments.decode())
        step.retry = self._failures.get((entry.name, arguments), 0)
        self._running[entry.id] = step
        self._add_for(entry.id, step, self.steps if self.state.round else self._before_reply)
        if card := self.cards.get(entry.id):
            card.status, card.arguments = "running", arguments.decode()

    def _call_finished(self, entry: events.CallFinished) -> None:
        result = entry.result
        error = "outcome_unknown" if result.unsettled else result.error
        if (step := self._stop(entry.id, entry.time, error, entry.retries)) is None:
            step = self._step("answer", "application", f"{result.name}: not run", result.text)
            step.error = error
            self._add_for(entry.id, step, self.steps)
        step.untrusted = result.untrusted
        self.results[step.position] = result
        self.settled += result.settles
        if card := self.cards.get(entry.id):
            card.finish(result)

    def _held(self, entry: events.CallHeld) -> None:
        self._stop(entry.id, entry.time, None)
        card = self.cards.get(entry.id)
        for pending in entry.pending:
            # A caller is held with the questions of its inner calls, which are theirs to show.
            known = self._questions.get(pending.id)
            if known is None or known.decision:
                self._questions[pending.id] = Question.of(pending, self.state.stops)
                if card:
                    card.questions.append(self._questions[pending.id])
        if card:
            card.status = "pending"
        questions = [self._questions[pending.id] for pending in entry.pending]
        step = self._step("pending", "application", "Waits for a decision", _calls(questions))
        self.asked[step.position] = questions
        self._add_for(entry.id, step, self.steps)

    def _decided(self, entry: events.CallDecided) -> None:
        question = self._questions.get(entry.id)
        if unknown := self.state.stops.get(entry.id):
            question = Question.to_settle(unknown)
            if card := self.cards.get(entry.id):
                card.questions.append(question)
        questions = [question] if question else []
        title = _VERDICTS[entry.verdict] + (f" by {entry.by}" if entry.by else "")
        step = self._add("decided", "application", title, _calls(questions))
        if question:
            question.decision = Decision.of(entry)
        # A copy, since an approval can be withdrawn by a later decision.
        self.asked[step.position] = [copy.copy(question) for question in questions]

    def _stop(self, call_id: str, time: float, error: str | None, retries: int = 0) -> Step | None:
        if (step := self._running.pop(call_id, None)) is None:
            return None
        step.end, step.error = time, error
        step.retry += retries
        started = self.entries[step.position]
        assert isinstance(started, events.CallStarted)
        self._failures[started.name, encode(started.arguments)] = step.retry + 1 if error else 0
        if card := self.cards.get(call_id):
            card.status = "interrupted"  # until the entry that stopped it says otherwise
        return step

    def _stop_all(self, time: float) -> None:
        for call_id in list(self._running):
            self._stop(call_id, time, "interrupted")
        self.steps += self._before_reply
        self._before_reply = []

    def _ended(self, entry: events.RunEnded) -> None:
        self._stop_all(entry.time)
        if self.state.request_failed(entry):
            step = self._add("request", "application", "Request", self.state.start.model)
            step.time, step.end = self.entries[-2].time, entry.time
            step.error = "no reply"
            self._failed_requests += 1
        if entry.answer and not self.state.text:
            self._chat.append(Said("assistant", entry.answer, len(self.steps)))
        if entry.error:
            self._chat.append(Said("error", entry.error, len(self.steps)))
        if entry.status == "abandoned":
            for card in self.cards.values():
                if card.status in ("pending", "requested"):
                    card.status = "abandoned"
        step = self._add("ended", "application", entry.status.capitalize(), entry.error or "")
        step.error = "failed" if entry.error else None


def _calls(questions: list[Question]) -> str:
    return ", ".join(f"{question.name} {question.arguments[:400]}" for question in questions)
