"""Two pure functions: what a run does next, and what happens next to one call."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from toolturn.core.calls import Call
from toolturn.core.compaction import unseen_screenshots
from toolturn.core.events import CallDecided, Pending, RejectionKind
from toolturn.core.messages import (
    Declaration,
    Message,
    Reply,
    Request,
    Text,
    ToolChoice,
    ToolResult,
)
from toolturn.core.state import FINAL_ANSWER, PAGER, RunState
from toolturn.errors import LimitExceeded, ProviderError, ToolturnError

OWN_TOOLS = (PAGER, FINAL_ANSWER)
"""Allowed along with any subset of tools."""
MALFORMED_CALL = "Your tool call could not be read. Make it again, with valid JSON arguments."


class Limits(Struct, frozen=True):
    rounds: int = 20
    corrections: int = 3
    tokens: int | None = None
    screenshots: int = 3


class AskModel(Struct, frozen=True):
    pass


class RunCalls(Struct, frozen=True):
    pass


class EvictScreenshots(Struct, frozen=True):
    kept: int


class Reject(Struct, frozen=True):
    """The reply was invalid, and the model is to be told why."""

    reason: str
    kind: RejectionKind = "invalid"


class Answer(Struct, frozen=True):
    """The run is over, provided that one of these passes as the typed answer, if one is wanted."""

    texts: tuple[str, ...]
    cut_off: bool = False


class Conclude(Struct, frozen=True):
    """The run is over, with no answer from the model."""


class Fail(Struct, frozen=True):
    error: ToolturnError


Step = AskModel | RunCalls | EvictScreenshots | Reject | Answer | Conclude | Fail


def next_step(state: RunState, limits: Limits, *, typed: bool) -> Step:
    """`typed` says that the answer may come as a call of `final_answer`."""
    if state.round:
        return RunCalls()
    if not state.start.model:  # a Toolbox was given one reply, and has nobody to ask for another
        return Conclude()
    if state.final_call:
        return Conclude()
    if state.latest_reply and (step := _after_reply(state, state.latest_reply, typed)):
        return step
    if max(state.consecutive_failures, state.answers_rejected) > limits.corrections:
        return Fail(_gave_up(state))
    if len(state.replies) >= limits.rounds:
        advice = "Raise max_rounds, or ask for a last answer with tool_choice='none'."
        return Fail(LimitExceeded(f"No answer after {limits.rounds} rounds. {advice}"))
    if limits.tokens is not None and state.tokens >= limits.tokens:
        return Fail(LimitExceeded(f"{state.tokens} tokens used; the budget is {limits.tokens}."))
    # In batches, since each eviction loses the provider's cache.
    if state.screenshots > max(3 * limits.screenshots, state.screenshots_kept):
        return EvictScreenshots(max(limits.screenshots, unseen_screenshots(state.messages)))
    return AskModel()


def next_request(
    state: RunState,
    tools: tuple[Declaration, ...],
    messages: Sequence[Message],
    encode_cache: dict[Any, Any],
) -> Request:
    start, choice = state.start, state.choice()
    if choice.names:  # toolturn's own tools are always allowed, but can be named only once declared
        declared = {tool.name for tool in tools} | state.added.keys()
        names = tuple(name for name in choice.names if name in declared or name not in OWN_TOOLS)
        choice = ToolChoice(choice.mode, names)
    schema = None if choice.mode == "required" else start.output_schema
    return Request(
        messages, start.instructions, tools, choice, start.parallel, schema, encode_cache
    )


def _after_reply(state: RunState, reply: Reply, typed: bool) -> Step | None:
    if reply.ending == "refusal":
        return Fail(refusal(reply))
    if reply.ending == "malformed":
        return Reject(MALFORMED_CALL, "malformed_call")
    if reply.calls:
        calls = state.last_round
        answers = [call for call in calls if typed and call.name == FINAL_ANSWER]
        # An answer written before a failure beside it was known may be wrong.
        if answers and not any(call.error for call in calls):
            return Answer((answers[-1].request.arguments,), reply.ending == "length")
        return None
    if reply.ending == "continue":
        return None
    if (choice := state.choice()).mode == "required":
        return Reject(instruction_for(choice))
    if reply.ending == "length" and not state.text.strip():
        message = "The model reached its token limit before it wrote anything. Raise max_tokens."
        return Fail(ProviderError(message, kind="invalid_reply"))
    # After its calls a model may have nothing to add. Before any, it has not answered at all.
    if reply.empty and not (state.calls or state.text.strip()):
        return Reject("Your reply was empty. Give your answer.")
    return Answer(_readings(state.text, reply), reply.ending == "length")


def _readings(whole: str, reply: Reply) -> tuple[str, ...]:
    """The whole text, then its last part alone: words may come before a provider's own tool."""
    texts = [part.text for part in reply.message.parts if isinstance(part, Text)]
    last = texts[-1] if texts and reply.ending != "length" else ""
    return (whole, last) if last != whole and last.lstrip().startswith(("{", "```")) else (whole,)


def refusal(reply: Reply) -> ProviderError:
    """The error for a reply that is discarded."""
    if reply.ending == "malformed":
        return ProviderError(
            f"The model's reply was malformed ({reply.stop}).", kind="malformed_call"
        )
    why = reply.refusal or reply.text or "no reason was given"
    return ProviderError(f"The model refused ({reply.stop}): {why}", kind="refused")


def instruction_for(choice: ToolChoice) -> str:
    """What stands in for a choice that a request cannot express."""
    if choice.mode == "none":
        return "Do not call any tool now. Answer in text."
    if choice.mode == "auto":
        return f"For now, call no tools other than these: {', '.join(choice.names)}."
    names = " or ".join(choice.names) or "one of the tools"
    return f"You must call {names} now. Do not answer in text."


def _gave_up(state: RunState) -> ToolturnError:
    last = state.messages[-1]
    told = getattr(last, "text", None) or " ".join(r.text for r in getattr(last, "results", ()))
    count = max(state.consecutive_failures, state.answers_rejected)
    message = f"The model gave {count} unusable replies in a row. It was last told: {told}"
    if state.rejection and state.rejection.kind == "malformed_call":
        return ProviderError(message, kind="malformed_call")
    return LimitExceeded(message)


class Check(Struct, frozen=True):
    """Put the call through the gate's checks, and run it if it passes."""


class Wait(Struct, frozen=True):
    """Nothing can happen to the call now."""


class Recover(Struct, frozen=True):
    """The call may have taken effect. Find out, or ask a person."""


class Deny(Struct, frozen=True):
    """Tell the model that the call was not allowed."""

    details: str


class UseResult(Struct, frozen=True):
    """Give the model the result that a person or the application supplied."""

    decision: CallDecided


class Reuse(Struct, frozen=True):
    """An earlier call made this very write and then failed. Give its result, and run nothing."""

    result: ToolResult


class Expire(Struct, frozen=True):
    """Deny these questions of a suspended tool, which nobody used in time."""

    ids: tuple[str, ...]


Action = Check | Wait | Recover | Deny | UseResult | Reuse | Expire

EXPIRED = "the request for approval expired"


def next_action(call: Call, now: float) -> Action:
    """What happens next to a call that no task is running."""
    if call.status == "new":
        return Reuse(call.reuses.result) if call.reuses and call.reuses.result else Check()
    if call.status in ("running", "interrupted"):
        return Recover() if call.outcome_unknown else Check()
    if call.status == "finished":
        return Wait()
    if call.suspended:
        return _after_suspension(call, now)
    (question,) = call.questions
    decision = call.decisions.get(question.id)
    if decision and decision.verdict == "deny":
        return Deny(f"The call was denied: {decision.text or 'no reason given'}")
    if decision and decision.verdict == "result":
        return UseResult(decision)
    if _expired(question, now):
        return Deny(f"The call was not run: {EXPIRED}.")
    if decision:
        return Check()
    return Recover() if question.reason == "outcome_unknown" else Wait()


def _after_suspension(call: Call, now: float) -> Action:
    if not call.questions:  # it waits for its inner calls
        unfinished = [child for child in call.children if child.result is None]
        checked = [child for child in unfinished if child.status != "new"]
        all_waiting = all(next_action(child, now) == Wait() for child in checked)
        return Wait() if checked and all_waiting else Check()
    denied = {key for key, decision in call.decisions.items() if decision.verdict == "deny"}
    expired = [p.id for p in call.questions if _expired(p, now) and p.id not in denied]
    if expired:
        return Expire(tuple(expired))
    return Check() if call.status == "decided" else Wait()


def _expired(pending: Pending, now: float) -> bool:
    return pending.expires is not None and now > pending.expires
