"""The two state functions, as tables: a journal in, what is due next out."""

import pytest

from toolturn import LimitExceeded, Pending, ProviderError, Reply, ToolChoice, Usage
from toolturn.core import steps
from toolturn.core.steps import Limits, next_action, next_step
from toolturn.events import (
    CallDecided,
    CallFinished,
    CallHeld,
    CallStarted,
    ModelReplied,
    ReplyRejected,
    RunEnded,
    RunResumed,
    RunStarted,
    RunState,
)
from toolturn.messages import Assistant, Media, Note, Text, ToolCall, ToolResult, User

CALL = "n-1-1"
NOW = 100.0


def start(model="m", **fields):
    return RunStarted(0, "run", "n", (User((Text("Hi"),)),), model, **fields)


def replied(*parts, **fields):
    parts = tuple(Text(part) if isinstance(part, str) else part for part in parts)
    return ModelReplied(0, Reply(Assistant(parts), **fields), 0)


def asked(name="pay"):
    return replied(ToolCall("c", name, "{}"))


def started(effect):
    return CallStarted(0, CALL, "pay", {}, effect)


def finished(**fields):
    return CallFinished(0, CALL, ToolResult("c", "pay", "done", **fields))


def paused(reason="approval", expires=None, inner=None):
    return CallHeld(0, CALL, (Pending("q", "pay", {}, reason, expires=expires),), inner)


def decided(verdict, text=""):
    return CallDecided(0, "q", verdict, text)


def rejected(kind="invalid"):
    return ReplyRejected(0, Note("Again."), kind)


SHOTS = (Media(b"", "image/png", screenshot=True),) * 10
FORCED = start(choices=(ToolChoice("required", ("pay",)),))
STEPS = {
    "a new run": ([start()], steps.AskModel()),
    "a reply with calls": ([start(), asked()], steps.RunCalls()),
    "a paused call": ([start(), asked(), paused()], steps.RunCalls()),
    "a finished round": ([start(), asked(), started(None), finished()], steps.AskModel()),
    "text": ([start(), replied("Hello.")], steps.Answer(("Hello.",))),
    "cut text": ([start(), replied("Hel", ending="length")], steps.Answer(("Hel",), True)),
    "a reply to continue": ([start(), replied("A", ending="continue")], steps.AskModel()),
    "a continued reply": (
        [start(), replied("A", ending="continue"), replied("B")],
        steps.Answer(("AB",)),
    ),
    "a malformed reply": (
        [start(), replied(ending="malformed")],
        steps.Reject(steps.MALFORMED_CALL, "malformed_call"),
    ),
    "text in place of a forced call": (
        [FORCED, replied("No.")],
        steps.Reject("You must call pay now. Do not answer in text."),
    ),
    "a rejected reply": ([start(), replied("x"), rejected()], steps.AskModel()),
    "a typed answer": (
        [start(), asked("final_answer"), started("read"), finished()],
        steps.Answer(("{}",)),
    ),
    "too many screenshots": (
        [start(), asked(), started(None), finished(media=SHOTS)],
        steps.EvictScreenshots(10),
    ),
    "a final tool": ([start(), asked(), started(None), finished(final=True)], steps.Conclude()),
    "a toolbox's round": ([start(""), asked(), started(None), finished()], steps.Conclude()),
}


@pytest.mark.parametrize(("entries", "expected"), STEPS.values(), ids=STEPS)
def test_next_step(entries, expected):
    assert next_step(RunState.replay(entries), Limits(), typed=True) == expected


SPENT = replied("A", ending="continue", usage=Usage(6, 4))
FAILURES = {
    "a refusal": ([replied(ending="refusal")], Limits(), ProviderError, "refused"),
    "nothing written": ([replied(ending="length")], Limits(), ProviderError, "token limit"),
    "rounds": ([SPENT], Limits(rounds=1), LimitExceeded, "after 1 rounds"),
    "tokens": ([SPENT], Limits(tokens=10), LimitExceeded, "budget is 10"),
    "corrections": ([rejected()] * 4, Limits(), LimitExceeded, "4 unusable"),
    "malformed calls": ([rejected("malformed_call")] * 4, Limits(), ProviderError, "4 unusable"),
}


@pytest.mark.parametrize(("entries", "limits", "kind", "words"), FAILURES.values(), ids=FAILURES)
def test_next_step_fails(entries, limits, kind, words):
    error = next_step(RunState.replay([start(), *entries]), limits, typed=False).error
    assert type(error) is kind
    assert words in str(error)


CRASH = RunResumed(0)
EXPIRED = steps.Deny(f"The call was not run: {steps.EXPIRED}.")
UNKNOWN = [started("write"), CRASH, paused("outcome_unknown")]
SUSPENDED = [started("write"), paused(inner="state")]
ACTIONS = {
    "new": ([], "new", steps.Check()),
    "waiting": ([paused()], "pending", steps.Wait()),
    "waiting in time": ([paused(expires=NOW + 1)], "pending", steps.Wait()),
    "expired": ([paused(expires=NOW - 1)], "pending", EXPIRED),
    "approved": ([paused(), decided("approve")], "decided", steps.Check()),
    "approved, unused": ([paused(expires=NOW - 1), decided("approve")], "decided", EXPIRED),
    "edited": ([paused(), decided("edit", "{}")], "decided", steps.Check()),
    "denied": ([paused(), decided("deny", "No")], "decided", steps.Deny("The call was denied: No")),
    "supplied": (
        [paused("external"), decided("result", "M")],
        "decided",
        steps.UseResult(decided("result", "M")),
    ),
    "a discarded early read": ([started("read")], "running", steps.Check()),
    "a crashed read": ([started("read"), CRASH], "interrupted", steps.Check()),
    "a crashed idempotent call": ([started("idempotent"), CRASH], "interrupted", steps.Check()),
    "a crashed write": ([started("write"), CRASH], "interrupted", steps.Recover()),
    "a cancelled undeclared call": (
        [started(None), RunEnded(0, "cancelled")],
        "interrupted",
        steps.Recover(),
    ),
    "an unknown outcome": (UNKNOWN, "pending", steps.Recover()),
    "a rerun": ([*UNKNOWN, decided("rerun")], "decided", steps.Check()),
    "suspended": (SUSPENDED, "pending", steps.Wait()),
    "suspended and denied": ([*SUSPENDED, decided("deny")], "decided", steps.Check()),
    "suspended and expired": (
        [started("write"), paused(expires=NOW - 1, inner="state")],
        "pending",
        steps.Expire(("q",)),
    ),
    "finished": ([started("write"), finished()], "finished", steps.Wait()),
}


@pytest.mark.parametrize(("entries", "status", "expected"), ACTIONS.values(), ids=ACTIONS)
def test_next_action(entries, status, expected):
    (call,) = RunState.replay([start(), asked(), *entries]).calls
    assert (call.status, next_action(call, NOW)) == (status, expected)
