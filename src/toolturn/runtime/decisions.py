"""Turning `resume`'s arguments into journal entries, or into an error with nothing recorded."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from toolturn._util.masking import Masker
from toolturn._util.options import as_list, check_each
from toolturn._util.text import BadJSON, fix_surrogates, parse_arguments, truncate
from toolturn.core.calls import Call
from toolturn.core.events import CallDecided, Entry, MessageAdded, Pending
from toolturn.core.failures import error_fields
from toolturn.core.messages import Note
from toolturn.core.state import RunState
from toolturn.errors import OutcomeUnknown, ToolError, UsageError
from toolturn.runtime.failures import classify
from toolturn.tools.arguments import as_shown, revise
from toolturn.tools.registry import ScopedTools
from toolturn.tools.serialization import as_json, render, returned_error
from toolturn.tools.tool import Tool

_VERDICTS = {
    "approval": {"approve": "approve=", "deny": "deny=", "edit": "edit="},
    "untrusted": {"approve": "approve=", "deny": "deny=", "edit": "edit="},
    "external": {"result": "results=", "deny": "deny="},
    "outcome_unknown": {"result": "results=", "rerun": "rerun=", "deny": "deny="},
}


class Decisions(Struct, frozen=True, kw_only=True):
    approve: Iterable[str | Pending] = ()
    deny: Iterable[str | Pending] | Mapping[str, str] = ()
    edit: Mapping[str, Mapping[str, Any]] | None = None
    results: Mapping[str, Any] | None = None
    rerun: Iterable[str | Pending] = ()
    by: str | None = None
    made: Iterable[CallDecided] = ()
    """Decisions that are entries already."""

    def __post_init__(self) -> None:
        check_each("by", [self.by], str | None, "text")
        for name in "edit", "results":
            if not isinstance(getattr(self, name) or {}, Mapping):
                raise UsageError(f"{name} takes a dict, by pending id.")

    def entries(
        self, state: RunState, masker: Masker, tool: Callable[[str], Tool | None]
    ) -> list[Entry]:
        """A decision that was already made is dropped, so that sending it twice is harmless."""
        chosen: dict[str, CallDecided] = {}
        by = self.by and fix_surrogates(self.by)
        for decision in (*self.made, *(replace(d, by=by) for d in self._each(masker))):
            first = chosen.setdefault(decision.id, decision)
            if {first.verdict, decision.verdict} == {"approve", "edit"}:
                chosen[decision.id] = decision
            elif first.verdict != decision.verdict:
                raise UsageError(
                    f"{decision.id} is given both {first.verdict} and {decision.verdict}."
                )
        open_calls = {p.id: (p, call) for call in state.open_calls for p in call.questions}
        entries: list[Entry] = []
        for key, decision in chosen.items():
            earlier = state.decided.get(key)
            if earlier and (earlier.verdict, earlier.text) == (decision.verdict, decision.text):
                continue
            if key in state.stops and decision.verdict == "result":
                if decision.unknown:
                    raise UsageError(f"The outcome of {key} is unknown already. Give the real one.")
                text = f"The outcome of the earlier {state.stops[key].name} call is now known: "
                note = Note(text + truncate(decision.text, 5000), settles=key)
                entries += [decision, MessageAdded(decision.time, note)]
                continue
            if earlier and not (key in open_calls and decision.verdict == "deny"):
                raise UsageError(f"{key} has already been decided: {earlier.verdict}.")
            if key not in open_calls:
                waiting = ", ".join(pending.id for pending in state.pending) or "nothing"
                raise UsageError(
                    f"{key!r} is not pending in run {state.start.id!r}. Pending: {waiting}."
                )
            pending, call = open_calls[key]
            if decision.verdict not in (options := _VERDICTS[pending.reason]):
                raise UsageError(
                    f"{key} is pending as {pending.reason}: use {' or '.join(options.values())}."
                )
            if decision.verdict == "edit" and not call.suspended:
                _check_edit(decision, call, pending, tool(call.name))
            entries.append(decision)
        return entries

    def _each(self, masker: Masker) -> Iterator[CallDecided]:
        now = time.time()
        yield from (CallDecided(now, key, "approve") for key in _ids(self.approve))
        yield from (CallDecided(now, key, "rerun") for key in _ids(self.rerun))
        reasons = (
            self.deny if isinstance(self.deny, Mapping) else dict.fromkeys(_ids(self.deny), "")
        )
        for key, reason in reasons.items():
            yield CallDecided(now, key, "deny", fix_surrogates(str(reason or "")))
        for key, arguments in (self.edit or {}).items():
            yield CallDecided(now, key, "edit", as_json(as_shown(arguments)))
        for key, value in (self.results or {}).items():
            error = _supplied_error(value)
            if isinstance(error, OutcomeUnknown):
                text = masker.error(render(error.details).text)
                yield CallDecided(now, key, "result", text, (), error.kind, unknown=True)
            elif error:
                text = masker.error(as_json(error_fields(error)))
                yield CallDecided(now, key, "result", text, (), error.kind)
            else:
                output = render(value)
                text = masker.values(output.text)
                yield CallDecided(now, key, "result", text, output.media, is_json=output.is_json)


def require_tools(state: RunState, made: Sequence[Entry], scoped: ScopedTools) -> None:
    """Or an approved call would be answered as an unknown tool, and its approval lost."""
    verdicts = {
        entry.id: entry.verdict
        for entry in (*state.decided.values(), *made)
        if isinstance(entry, CallDecided)
    }
    for call in state.open_calls:
        if call.pause is None or scoped.get_inner(call.name) or call.name in scoped.withheld:
            continue
        asked = [p.id for open_call in (call, *call.children) for p in open_call.questions]
        if {verdicts.get(key) for key in asked} & {"approve", "edit", "rerun"}:
            raise UsageError(f"This agent has no tool {call.name!r}. Give it to resume in tools=.")


def _supplied_error(value: Any) -> ToolError | None:
    """A `ToolError` is taken at its word, since whoever supplies it has looked into the call."""
    if isinstance(value, ToolError):
        return value
    if isinstance(value, BaseException):
        failure = classify(None, value, "write")
        return failure.error if failure else None
    return returned_error(value)


def _ids(given: Any) -> list[str]:
    if isinstance(given, Mapping):  # {id: False} must not approve
        raise UsageError("approve and rerun take a list of pending ids.")
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else as_list(given)
    return [item.id if isinstance(item, Pending) else str(item) for item in items]


def _check_edit(decision: CallDecided, call: Call, pending: Pending, tool: Tool | None) -> None:
    try:
        if tool:
            wanted = parse_arguments(decision.text)
            revise(tool.validator, call.request.arguments, pending.arguments, wanted)
    except (ToolError, BadJSON) as error:
        raise UsageError(f"The edited arguments of {decision.id} are invalid: {error}") from None
