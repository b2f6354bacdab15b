"""What this package knows of how a run names its calls and its pending questions."""

import re

_QUESTION = re.compile(r"(.*-\d+)(?:a*|\.\d+)", re.S)


def call_of(pending_id: str) -> str:
    """The id of the call that a `Pending` is about. A call that is asked about again has many."""
    found = _QUESTION.fullmatch(pending_id)
    return found[1] if found else pending_id


def interrupted_question(call_id: str, attempts: int) -> str:
    """The id under which an interrupted write is pending once its run has been resumed."""
    return f"{call_id}.{attempts}"


def likely_run(pending_id: str) -> str:
    """The run that made the call, unless that was given an id of its own."""
    return f"run-{pending_id[:16]}"
