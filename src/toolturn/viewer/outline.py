"""A run's journal as the steps that a person walks through."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from msgspec import Struct

from toolturn import Call, events
from toolturn._util.text import encode, truncate
from toolturn.events import Entry, RunState
from toolturn.messages import Note, ToolsAdded, User
from toolturn.providers.prices import cost

Actor = Literal["application", "model", "tool"]
_VERDICTS = {
    "approve": "Approved",
    "deny": "Denied",
    "edit": "Approved with other arguments",
    "result": "Gave the result",
    "rerun": "Asked to run again",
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
        self.calls: dict[str, Call] = {}
        self._running: dict[str, Step] = {}
        self._before_reply: list[Step] = []
        """Calls that started early. They are listed after the reply that holds them."""
        start = self.state.start
        prompt = next((m.text for m in reversed(start.messages) if isinstance(m, User)), "")
        self._add("prompt", "application", "Prompt" if start.model else "Toolbox", prompt)
        self.extend(entries[1:])

    def extend(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.state.apply(entry)
            self.entries.append(entry)
            self._take(entry)

    def _step(self, kind: str, actor: Actor, title: str, text: str = "") -> Step:
        line = truncate(" ".join(text[:400].split()), 140)
        position = len(self.entries) - 1
        time = self.entries[position].time
        return Step(kind, actor, truncate(title, 100), line, time, len(self.rounds), position)

    def _add(self, kind: str, actor: Actor, title: str, text: str = "") -> Step:
        self.steps.append(step := self._step(kind, actor, title, text))
        return step

    def _take(self, entry: Entry) -> None:
        match entry:
            case events.ModelReplied():
                self._replied(entry)
            case events.CallStarted():
                self._stop(entry.id, entry.time, "interrupted")
                step = self._step("call", "tool", entry.name, encode(entry.arguments).decode())
                self._running[entry.id] = step
                (self.steps if self.state.round else self._before_reply).append(step)
            case events.CallFinished(result=result):
                if not self._stop(entry.id, entry.time, result.error):
                    title = f"{result.name}: not run"
                    self._add("answer", "application", title, result.text).error = result.error
            case events.CallHeld():
                self._stop(entry.id, entry.time, None)
                names = ", ".join(pending.name for pending in entry.pending)
                self._add("pending", "application", "Waits for a decision", names)
            case events.CallDecided():
                self._add("decided", "application", _VERDICTS[entry.verdict], entry.text)
            case events.MessageAdded(message=ToolsAdded(tools=tools)):
                self._add("note", "application", "Declares tools", ", ".join(t.name for t in tools))
            case events.MessageAdded(message=Note(text=text)):
                self._add("note", "application", "Adds a note", text)
            case events.ReplyRejected():
                step = self._add("note", "application", "Rejects the reply", entry.note.text)
                step.error = "rejected"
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

    def _replied(self, entry: events.ModelReplied) -> None:
        reply, usage = entry.reply, entry.reply.usage
        price = cost(reply.model, usage, entry.time)
        tokens = usage.all_input_tokens, usage.cache_read_tokens, usage.all_output_tokens
        self.rounds.append(Round(len(self.steps), *tokens, price, entry.time - entry.asked))
        if self.state.start.model:
            self._add("request", "application", "Request", reply.model).time = entry.asked
        calls = ", ".join(call.name for call in reply.calls)
        title = "Asks for tools" if calls else "Replies"
        step = self._add("reply", "model", title, calls or reply.text)
        step.time, step.end = entry.asked, entry.time
        step.error = None if reply.ending in ("done", "continue") else reply.ending
        self.calls.update((call.id, call) for call in self.state.round)
        for early in self._before_reply:
            early.round = len(self.rounds)
        self.steps += self._before_reply
        self._before_reply = []

    def _stop(self, call_id: str, time: float, error: str | None) -> bool:
        if step := self._running.pop(call_id, None):
            step.end, step.error = time, error
        return step is not None

    def _stop_all(self, time: float) -> None:
        for call_id in list(self._running):
            self._stop(call_id, time, "interrupted")
        self.steps += self._before_reply
        self._before_reply = []

    def _ended(self, entry: events.RunEnded) -> None:
        self._stop_all(entry.time)
        if self.state.request_failed(entry):
            step = self._add("request", "application", "Request", self.state.start.model)
            step.time = self.entries[-2].time
            step.error = "no reply"
        step = self._add("ended", "application", entry.status.capitalize(), entry.error or "")
        step.error = "failed" if entry.error else None


def pending_in(state: RunState, approve_options: Sequence[str]) -> list[dict[str, Any]]:
    """What waits for a decision, with the command that gives one."""
    run = state.start.id
    approve = ["toolturn", "approve", *approve_options]
    if run.startswith("-"):
        approve.append("--")
    return [
        {
            "run": run,
            "name": call.name,
            "reason": call.reason,
            "arguments": encode(call.arguments).decode(),
            "preview": call.preview,
            "expires": call.expires,
            "command": shlex.join([*approve, run, call.id]) if call.reason == "approval" else None,
        }
        for call in ([] if state.final else state.pending)
    ]
