"""A history as the two conversations of a profile: one to plan, one to answer."""

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from toolturn import Request
from toolturn._util.text import sendable_arguments
from toolturn.core.compaction import DIGEST_HEADING
from toolturn.local.profile import Profile
from toolturn.messages import (
    Assistant,
    Declaration,
    Message,
    Note,
    Results,
    Text,
    ToolCall,
    ToolResult,
    User,
)
from toolturn.providers.codec import as_text, result_text
from toolturn.providers.text.calls import CLOSE, OPEN
from toolturn.providers.text.prompt import call_text, inert, tools_text


@dataclasses.dataclass
class Turn:
    """One prompt, and all that followed from it."""

    question: str
    rounds: list[list[tuple[ToolCall, ToolResult]]] = dataclasses.field(default_factory=list)
    answer: str = ""
    compacted: bool = False
    """Some of its rounds survive only as a record in the question."""

    @property
    def outcomes(self) -> list[tuple[ToolCall, ToolResult]]:
        return [outcome for one_round in self.rounds for outcome in one_round]


def turns_of(messages: Sequence[Message]) -> list[Turn]:
    turns: list[Turn] = []
    calls: list[ToolCall] = []
    for message in messages:
        if isinstance(message, User):
            parts = (p.text if isinstance(p, Text) else as_text(p) for p in message.parts)
            turns.append(Turn("\n".join(parts)))
        elif not turns:
            turns.append(Turn(""))
        match message:
            case Note(text=text):
                turns[-1].compacted |= text.startswith(DIGEST_HEADING)
                turns[-1].question = f"{turns[-1].question}\n\n{text}".lstrip()
            case Assistant():
                calls, turns[-1].answer = message.calls, message.text
            case Results(results=results):
                turns[-1].rounds.append(list(zip(calls, results, strict=True)))
    return turns or [Turn("")]


def plan_request(
    profile: Profile, instructions: str, tools: Sequence[Declaration], turns: Sequence[Turn]
) -> Request:
    *earlier, turn = turns
    messages: list[Message] = []
    for past in earlier:
        calls = ", ".join(call_text(call) for call, _ in past.outcomes)
        said = f"{OPEN}[{calls}]{CLOSE}\n{past.answer}" if calls else past.answer
        messages += _exchange(past.question, said)
    messages.append(User((Text(_asked(profile, profile.follow_up, turn)),)))
    system = _filled(profile.plan, tools=tools_text(tools))
    return Request(messages, f"{instructions}\n\n{system}".lstrip())


def answer_request(profile: Profile, request: Request, turns: Sequence[Turn]) -> Request:
    *earlier, turn = turns
    messages: list[Message] = []
    for past in earlier:
        messages += _exchange(_asked(profile, profile.findings, past), past.answer)
    asked = _asked(profile, profile.findings, turn)
    if request.output_schema is not None:
        asked += f"\n\n{typed_instructions(profile, request)}"
    messages.append(User((Text(asked),)))
    if turn.rounds and profile.opening and request.output_schema is None:
        messages.append(Assistant((Text(profile.opening),)))
    system = f"{profile.answer}\n\n{request.instructions}".rstrip()
    return Request(messages, system if turn.rounds else request.instructions or profile.chat)


def typed_instructions(profile: Profile, request: Request) -> str:
    return _filled(profile.typed, schema=json.dumps(request.output_schema, ensure_ascii=False))


def arguments_of(call: ToolCall) -> Any:
    return json.loads(sendable_arguments(call.arguments), strict=False)


def _exchange(asked: str, said: str) -> list[Message]:
    return [User((Text(asked or "…"),)), Assistant((Text(said.strip() or "…"),))]


def _asked(profile: Profile, template: str, turn: Turn) -> str:
    if not turn.rounds:
        return turn.question
    lines = []
    for call, result in turn.outcomes:
        arguments = arguments_of(call).items()
        pairs = ", ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in arguments)
        text = inert("\n".join([result_text(result), *map(as_text, result.media)]))
        line = profile.failure if result.error else profile.result
        lines.append(_filled(line, call=f"{call.name}({pairs})", result=text))
    return _filled(template, question=turn.question, results="\n".join(lines))


def _filled(template: str, **values: str) -> str:
    """Unlike `str.format`, this leaves a template's JSON braces alone."""
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), template)
