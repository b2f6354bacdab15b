"""A new run's first journal entry, which fixes what its requests will say."""

import os
import time
from typing import Literal

from toolturn.core.events import RunStarted
from toolturn.core.history import instructions_with
from toolturn.core.messages import Message, ToolChoice
from toolturn.core.state import FINAL_ANSWER
from toolturn.core.steps import OWN_TOOLS
from toolturn.errors import ToolDefinitionError, UsageError
from toolturn.runtime.loop.choices import read_choice
from toolturn.runtime.loop.offer import upfront
from toolturn.runtime.loop.plan import Plan
from toolturn.runtime.verbs import RunOptions
from toolturn.tools.output import Output
from toolturn.tools.registry import ScopedTools
from toolturn.tools.serialization import to_jsonable


def new_nonce() -> str:
    return os.urandom(10).hex()


def first_entry(
    plan: Plan,
    messages: list[Message],
    shelf: ScopedTools,
    scopes: frozenset[str],
    options: RunOptions,
    conversation: str | None,
    turn: int,
) -> RunStarted:
    given = options.get("tool_choice")
    choices, then = plan.choices if given is None else read_choice(given)
    choices, then = (
        tuple([_checked_choice(choice, shelf) for choice in choices]),
        _checked_choice(then, shelf),
    )
    instructions, schema, extra = instructions_with(plan.instructions, messages), None, []
    if output := plan.output:
        how = _how_to_answer(plan, output, shelf, then)
        if how == "tool":
            if FINAL_ANSWER in shelf.tools:
                raise ToolDefinitionError(f"With output=, the name {FINAL_ANSWER!r} is toolturn's.")
            extra = [output.tool]
        elif how != "prompt":
            schema = output.schema
        if how != "native":
            instructions = f"{instructions}\n\n{output.instructions(how == 'tool')}".lstrip()
    nonce, run_id = new_nonce(), options.get("run_id")
    if run_id is None:
        run_id = f"run-{nonce[:16]}"
    elif not (isinstance(run_id, str) and 0 < len(run_id) <= 200 and run_id.isprintable()):
        raise UsageError(f"run_id is printable text of 1 to 200 characters, not {run_id!r}.")
    return RunStarted(
        time=time.time(),
        id=run_id,
        nonce=nonce,
        messages=tuple(messages),
        model=plan.models[0].spec,
        instructions=instructions,
        tools=upfront(shelf, messages, extra),
        choices=choices,
        then=then,
        parallel=plan.parallel,
        output_schema=schema,
        scopes=tuple(sorted(scopes)),
        conversation=conversation,
        turn=turn,
        metadata=to_jsonable(options.get("metadata")),
    )


def _how_to_answer(
    plan: Plan, output: Output, shelf: ScopedTools, choice: ToolChoice
) -> Literal["native", "tool", "json", "prompt"]:
    """A way that every model of the chain has. `json` sends the schema and also prompts it."""
    backends = [model.backend for model in plan.models]
    support = {
        b.quirks.output if b.supports_output_schema(output.schema) else "none" for b in backends
    }
    if support == {"with_tools"}:
        return "native"
    can_call = choice.mode != "none" and all(b.quirks.tool_protocol == "native" for b in backends)
    if shelf.tools and choice.mode != "none":
        return "tool" if can_call else "prompt"
    if can_call and support & {"json_mode", "none"}:
        return "tool"
    return "prompt" if "none" in support else "json"


def _checked_choice(choice: ToolChoice, shelf: ScopedTools) -> ToolChoice:
    for name in choice.names:
        if name not in shelf.tools:
            raise UsageError(f"tool_choice names {name!r}, which is not one of this run's tools.")
    if choice.mode == "required" and not shelf.tools:
        raise UsageError("tool_choice requires a call, and this run has no tools.")
    restricts = choice.mode == "auto" and choice.names
    return ToolChoice("auto", (*choice.names, *OWN_TOOLS)) if restricts else choice
