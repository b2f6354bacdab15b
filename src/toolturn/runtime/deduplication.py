"""Keeps copies of a run that was saved with no store from each running its open calls.

It works within one process. Across processes, only a store can.
"""

import threading
from typing import Any

from msgspec import Struct

from toolturn.core.calls import Call
from toolturn.core.messages import ToolResult
from toolturn.errors import OutcomeUnknown, ToolError
from toolturn.runtime.results import Resolved
from toolturn.tools.serialization import Rendered, as_json

_MAX_REMEMBERED = 10_000


class _Attempt(Struct):
    arguments: dict[str, Any]
    result: ToolResult | None = None


_attempts: dict[tuple[str, int], _Attempt] = {}
_lock = threading.Lock()


def claim(call: Call, arguments: dict[str, Any]) -> Resolved | None:
    """None if this copy is the first to make the attempt, and otherwise the first one's outcome."""
    ours = _Attempt(arguments)
    with _lock:
        first = _attempts.setdefault((call.id, call.attempts + 1), ours)
        if len(_attempts) > _MAX_REMEMBERED:
            del _attempts[next(iter(_attempts))]
    if first is ours:
        return None
    if first.result and first.arguments == arguments:
        return Resolved(Rendered(first.result.text), True, first.result.error)
    return _made_by_a_copy(first, "Not run again.")


def remember(call: Call) -> None:
    """Keep the result of a claimed attempt, without what only its own run can page or show."""
    result, attempt = call.result, _attempts.get((call.id, call.attempts))
    if attempt and result and not result.unsettled:
        attempt.result = ToolResult(result.call_id, result.name, result.text, error=result.error)


def corrected(call: Call, refusal: Resolved) -> Resolved:
    """A denial must not tell the model that a call did not run, when a copy has run it."""
    first = _attempts.get((call.id, call.attempts + 1))
    if first and isinstance(refusal.outcome, ToolError):
        return _made_by_a_copy(first, str(refusal.outcome.details))
    return refusal


def _made_by_a_copy(first: _Attempt, why: str) -> Resolved:
    details = (
        f"{why}\nA copy of this conversation has made the call with {as_json(first.arguments)}."
    )
    if first.result is None:
        return Resolved(OutcomeUnknown(details))
    details += f" Its result: {first.result.text}"
    return Resolved(ToolError(details, kind="permission"), wrote=True)
