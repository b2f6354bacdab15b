"""A conversation as a person would read it, from the journals of its turns."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from toolturn._util.text import arguments_data, encode
from toolturn.core.answers import answer_data
from toolturn.core.calls import Call
from toolturn.core.events import (
    CallFinished,
    Entry,
    MessageAdded,
    ModelReplied,
    ReplyRejected,
    RunStarted,
)
from toolturn.core.messages import (
    Assistant,
    Media,
    Message,
    Note,
    Results,
    ToolCall,
    ToolResult,
    User,
    status_after,
)
from toolturn.core.state import FINAL_ANSWER, RunState

Item = dict[str, Any]


def start_of(entries: Sequence[Entry]) -> RunStarted:
    """A journal's first entry."""
    return cast(RunStarted, entries[0])


def own_part(entries: Sequence[Entry]) -> list[Entry]:
    """A journal without the history that it inherited from earlier turns."""
    start = start_of(entries)
    own = replace(start, messages=start.messages[start.inherited :], inherited=0, unchanged=0)
    return [own, *entries[1:]]


def shared_start(first: Sequence[Message], second: Sequence[Message]) -> int:
    """How many messages two histories begin with alike."""
    count = min(len(first), len(second))
    if tuple(first[:count]) == tuple(second[:count]):  # quick, where they are the same objects
        return count
    return next(position for position in range(count) if first[position] != second[position])


def add_turn(items: list[Item], entries: Sequence[Entry]) -> None:
    """Add one run to a transcript. The first also brings the history that it inherited."""
    start, *rest = own_part(entries) if items else entries
    state = RunState.replay([start])
    before = len(items)
    items += items_of(state.start.messages)
    tool_items: list[tuple[Item, Call]] = []
    settled: list[str] = []
    latest_text: list[Item] = []
    for entry in rest:
        state.apply(entry)
        if isinstance(entry, ModelReplied) and not entry.reply.discarded:
            latest_text = _assistant_items(entry.reply.text)
            items += latest_text
            for call in state.round:
                if call.name != FINAL_ANSWER:
                    items.append(_tool_item(call.id, call.request))
                    tool_items.append((items[-1], call))
        elif isinstance(entry, ReplyRejected) and latest_text and items[-1] is latest_text[0]:
            items.pop()  # the model was asked to answer again
        elif isinstance(entry, CallFinished):
            settled += entry.result.settles
        elif isinstance(entry, MessageAdded) and isinstance(entry.message, Note):
            if entry.message.settles:
                settled.append(entry.message.settles)
    if state.prompt_refused:
        items[before:] = items_of(state.history())
    for item, call in tool_items:
        item.update(_progress(call, state))
    if state.end and state.end.answer:
        if not state.text.strip():
            latest_text = _assistant_items(state.end.answer)
            items += latest_text
        for item in latest_text:
            item["output"] = answer_data(state.end.answer, state.start.answer_form)
    if settled:
        _settle(items, settled, state)


def mark_interrupted(items: list[Item], entries: Sequence[Entry]) -> None:
    """Correct a run that has lost its worker. By its journal alone, its calls still run."""
    open_calls = {call.id: call for call in RunState.replay(own_part(entries)).open_calls}
    for item in items:
        if item.get("status") == "running" and (call := open_calls.get(item["id"])):
            waits = {"status": "pending", "pending": []}
            item.update({"status": "unknown"} if call.outcome_unknown else waits)


def items_of(messages: Iterable[Message]) -> list[Item]:
    """The transcript of a history whose journals are not at hand."""
    items: list[Item] = []
    asked: dict[str, Item] = {}
    for message in messages:
        if isinstance(message, User):
            items.append({"role": "user", "text": message.text})
            media = [part for part in message.parts if isinstance(part, Media)]
            if media:
                items[-1]["attachments"] = [{"name": m.name, "type": m.media_type} for m in media]
        elif isinstance(message, Assistant):
            asked = {call.id: _tool_item(call.id, call) for call in message.calls}
            items += [*_assistant_items(message.text), *asked.values()]
        elif isinstance(message, Results):
            for result in message.results:
                if item := asked.get(result.call_id):
                    item.update(_outcome(result))
                    if result.unsettled:
                        item["id"] = result.unsettled.id
    return items


def _assistant_items(text: str) -> list[Item]:
    return [{"role": "assistant", "text": text}] if text.strip() else []


def _tool_item(call_id: str, call: ToolCall) -> Item:
    arguments = arguments_data(call.arguments)
    item = {"role": "tool", "id": call_id, "name": call.name, "arguments": arguments}
    return {**item, "status": "running", "result": None}


def _outcome(result: ToolResult) -> Item:
    return {"status": result.status, "result": result.text}


def _progress(call: Call, state: RunState) -> Item:
    """How far a call has come, with its arguments if a person has edited them."""
    edit = call.approval.edit if call.approval else None
    fields: Item = {"arguments": json.loads(edit.text)} if edit else {}
    if call.result:
        return fields | _outcome(call.result)
    waiting = call.pending_within
    if waiting and not state.final:
        unknown = waiting[0].reason == "outcome_unknown"
        pending = msgspec.json.decode(encode(waiting))
        return fields | {"status": "unknown" if unknown else "pending", "pending": pending}
    if state.status == "running":
        return fields
    if state.status == "paused":  # it waits for the run to be resumed
        return fields | {"status": "pending", "pending": []}
    stand_ins = next(m for m in reversed(state.history()) if isinstance(m, Results))
    by_id = {result.call_id: result for result in stand_ins.results}
    return fields | _outcome(by_id[call.request.id])


def _settle(items: list[Item], settled: list[str], state: RunState) -> None:
    """Show what has become known of unknown outcomes, in this turn or an earlier one."""
    for item in items:
        if item.get("id") in settled:
            decision = state.decided.get(item["id"])
            item["status"] = status_after(decision.error if decision else None)
            if decision:
                item["result"] = decision.text
