"""What is due next in a run. The driver does it and decides nothing."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from toolturn.core.compaction import unseen_screenshots
from toolturn.core.messages import Declaration, Message, Reply, Request, Text, ToolChoice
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
    reason: str


class Answer(Struct, frozen=True):
    """The run is over, provided that one of these passes as the typed answer, if one is wanted."""

    texts: tuple[str, ...]


class Fail(Struct, frozen=True):
    error: ToolturnError


Step = AskModel | RunCalls | EvictScreenshots | Reject | Answer | Fail


def next_step(state: RunState, limits: Limits, *, typed: bool) -> Step:
    if state.round:
        return RunCalls()
    if state.unread and (step := _after_reply(state, state.unread, typed)):
        return step
    if state.consecutive_failures > limits.corrections:
        return Fail(_gave_up(state))
    if len(state.replies) >= limits.rounds:
        advice = "Raise max_rounds, or ask for a last answer with tool_choice='none'."
        return Fail(LimitExceeded(f"No answer after {limits.rounds} rounds. {advice}"))
    if limits.tokens is not None and state.tokens >= limits.tokens:
        return Fail(LimitExceeded(f"{state.tokens} tokens used; the budget is {limits.tokens}."))
    # In batches, since each eviction loses the provider's cache.
    if state.screenshots > max(3 * limits.screenshots, state.screenshots_spared):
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
        return Reject(MALFORMED_CALL)
    if count := len(reply.calls):
        calls = state.calls[-count:]
        answers = [call for call in calls if typed and call.name == FINAL_ANSWER]
        # An answer written before a failure beside it was known may be wrong.
        if answers and not any(call.error for call in calls):
            return Answer((answers[-1].request.arguments,))
        return None
    if reply.ending == "continue":
        return None
    if (choice := state.choice()).mode == "required":
        return Reject(instruction_for(choice))
    if reply.ending == "length" and not state.text.strip():
        message = "The model reached its token limit before it wrote anything. Raise max_tokens."
        return Fail(ProviderError(message, kind="invalid_reply"))
    return Answer(_readings(state.text, reply))


def _readings(whole: str, reply: Reply) -> tuple[str, ...]:
    """The whole text, then its last part alone: words may come before a provider's own tool."""
    texts = [part.text for part in reply.message.parts if isinstance(part, Text)]
    last = texts[-1] if texts and reply.ending != "length" else ""
    return (whole, last) if last != whole and last.lstrip().startswith(("{", "```")) else (whole,)


def refusal(reply: Reply) -> ProviderError:
    """The error for a reply that is void."""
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
    message = f"The model gave {state.consecutive_failures} unusable"
    message += f" replies in a row. It was last told: {told}"
    if told.startswith(MALFORMED_CALL):
        return ProviderError(message, kind="malformed_call")
    return LimitExceeded(message)
