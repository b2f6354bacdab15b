"""What a person does next about a stored run that has stopped."""

import shlex

from toolturn.cli.options import AGENT_SPEC_KEY, run_words
from toolturn.events import TEMPORAL_ROUTE, RunStarted, RunState
from toolturn.runtime.paused_calls import SERVED_CALL

_SEND_AGAIN = "have the MCP client send the same call again."


def is_served_call(start: RunStarted) -> bool:
    """Whether the run is one call from an MCP client, which has no model to resume."""
    return SERVED_CALL in (start.metadata or {})


def next_step(state: RunState, store: str | None, agent: str | None = None) -> str | None:
    """None if no command continues the run. `store` and `agent` are the command's own options."""
    start = state.start
    run = run_words(start.id, store)
    approve = _approve_command(state, run)
    if state.final:
        return None
    if is_served_call(start):
        if state.status != "paused":
            return None
        return f"Next: {approve}, then {_SEND_AGAIN}" if approve else f"Next, {_SEND_AGAIN}"
    if not start.model:  # a Toolbox's calls are decided by its own program
        return None
    if start.parent:
        return f"An outer run continues it: toolturn runs show {run_words(start.parent, store)}"
    if TEMPORAL_ROUTE in (start.metadata or {}) and approve:  # a decision wakes its worker
        return f"To resume: {approve}"
    resume = _resume_command(state, run, agent)
    if approve and not agent:  # whose store `approve` would not find
        return f"To resume: {approve}, then {resume}"
    return f"To resume: {resume}"


def _approve_command(state: RunState, run: str) -> str | None:
    if not state.pending or not all(pending.is_approval for pending in state.pending):
        return None
    every = " --all" if len(state.pending) > 1 else ""
    return f"toolturn approve {run}{every} (or deny)"


def _resume_command(state: RunState, run: str, agent: str | None) -> str:
    command = f"toolturn resume {run}"
    if agent:
        command += f" --agent {shlex.quote(agent)}"
    elif AGENT_SPEC_KEY not in (state.start.metadata or {}):
        command += " --agent FILE_OR_MODULE:NAME"
    if state.start.has_deps:
        command += " --deps DEPS"
    reasons = {pending.reason for pending in state.pending}
    if "outcome_unknown" in reasons:
        command += " --result ID=TEXT (or --rerun ID)"
    elif "external" in reasons:
        command += " --result ID=TEXT"
    return command
