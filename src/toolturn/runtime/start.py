"""From a prompt to a `Run`, whose first journal entry fixes what its requests will say."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, cast

from msgspec.structs import replace

from toolturn.core.events import RunStarted
from toolturn.core.history import History, Prompt, instructions_with, opening_messages, user_turn
from toolturn.core.messages import Media, Message, System, ToolChoice, ToolsAdded
from toolturn.core.state import FINAL_ANSWER
from toolturn.core.steps import OWN_TOOLS
from toolturn.core.transcript import shared_start
from toolturn.core.trust import untrusted_source
from toolturn.errors import RunBusy, ToolDefinitionError, UsageError
from toolturn.runtime.config import Instructions, RunConfig, read_instructions, read_output
from toolturn.runtime.model import Model
from toolturn.runtime.result import identity
from toolturn.runtime.run import Run
from toolturn.tools.choice import Choice, read_choice
from toolturn.tools.context import Context
from toolturn.tools.output import Output
from toolturn.tools.registry import ScopedTools, Tools
from toolturn.tools.serialization import to_jsonable
from toolturn.tools.tool import Tool, scope_set


class SharedOptions(TypedDict, total=False):
    """What both `run` and `resume` take."""

    deps: Any
    """Anything that the tools need, as `Context.deps`. It is never stored or sent."""
    tools: Tools | None
    """Tools for this run, beside the agent's."""
    scopes: Iterable[str] | None
    """What the run is granted, in place of the agent's `scopes`."""
    model: str | Model | Sequence[str | Model] | None
    """For this run, in place of the agent's."""


class RunOptions(SharedOptions, total=False):
    """The options of `run` and `stream`."""

    history: History | None
    """Earlier messages: a `Result.messages`, or OpenAI-style dicts."""
    run_id: str | None
    """Makes the request safe to send twice: an id that has been used runs nothing again."""
    tool_choice: Choice
    """In place of the agent's."""
    metadata: dict[str, Any] | None
    """JSON data to keep in the journal."""
    instructions: Instructions
    """For this run, after the agent's."""


class Turn(NamedTuple):
    """A run's place in its conversation."""

    conversation: str | None = None
    number: int = 0
    history: Sequence[Message] = ()
    """What the earlier turns left. It can be sent as it is."""
    follows: RunStarted | None = None
    """The start of the turn before, if that is in the agent's store."""


_NO_CONVERSATION = Turn()
_SETUP = {System, ToolsAdded}


def new_nonce() -> str:
    return os.urandom(10).hex()


def configured(config: RunConfig, options: Mapping[str, Any]) -> tuple[RunConfig, dict[str, Any]]:
    """The config with a run's own model and output type, and what was given to it alone."""
    given = {k: v for k in ("tools", "model", "output") if (v := options.get(k)) is not None}
    if "model" in given:
        config = config.with_models(given["model"]).checked()
    if "output" in given:
        config = replace(config, output=read_output(given["output"]))
    return config, given


async def screened(config: RunConfig, prompt: Prompt | None, options: RunOptions) -> Prompt | None:
    """The prompt as the `before_prompt` hooks leave it. Raises `Refused`."""
    if prompt is None or not config.hooks:
        return prompt
    user_turn(prompt)  # a hook gets only what is a prompt
    deps = config.forced.get("deps", options.get("deps"))
    context = Context(deps, options.get("run_id") or "", scopes=_scopes(config, options))
    kinds = (str, Media, list, tuple)
    changed: Prompt = await config.through_hooks("before_prompt", prompt, kinds, context)
    return changed


async def start_run(
    config: RunConfig,
    prompt: Prompt | None,
    options: RunOptions,
    turn: Turn = _NO_CONVERSATION,
    outer: Context | None = None,
) -> Run:
    """Record a new run. A run id that has been used gives that run, with nothing left to do."""
    if config.hooks and turn.conversation is None:  # a conversation has done it already
        prompt = await screened(config, prompt, options)
    if not turn.history:
        messages = opening_messages(options.get("history"), prompt)
    else:
        messages = [*turn.history] if prompt is None else [*turn.history, user_turn(prompt)]
    if config.forced:
        options = cast(RunOptions, {**options, **config.forced})
    config, given = configured(config, options) if options else (config, {})
    registry = config.registry.extended(given.get("tools"))
    await registry.refresh()
    scopes, deps, nonce = _scopes(config, options), options.get("deps"), new_nonce()
    scoped = registry.scoped(scopes, config.tool_search)
    context = Context(deps, _run_id(options.get("run_id"), nonce), scopes=scopes)
    instructions = await _instructions(config, options.get("instructions"), context)
    start = _first_entry(config, messages, instructions, scoped, context, nonce, options, turn)
    if given or outer:
        start = _with_origin(start, config, given, outer)
    journal = await config.journals.create(start, named=options.get("run_id") is not None)
    if journal is None:
        return await _sent_again(config, start)
    return Run(journal, config, registry, scoped, deps=deps, given=given, outer=outer)


def _scopes(config: RunConfig, options: RunOptions) -> frozenset[str]:
    granted = options.get("scopes")
    return config.scopes if granted is None else scope_set(granted)


async def _instructions(config: RunConfig, added: Instructions, context: Context) -> str:
    texts = []
    for item in (*config.instructions, *read_instructions(added)) if added else config.instructions:
        if isinstance(item, str):
            texts.append(item)
        else:
            text = await config.call_function(item, context)
            if not isinstance(text, str | None):
                raise UsageError(f"A function for instructions= returned {type(text).__name__}.")
            texts.append(text or "")
    return "\n\n".join(filter(None, texts))


def _with_origin(
    start: RunStarted, config: RunConfig, given: Mapping[str, Any], outer: Context | None
) -> RunStarted:
    """Note what the run was given in place of the agent's, and which call it serves."""
    if "model" in given:
        start = replace(start, own_model="spec" if isinstance(given["model"], str) else "object")
    if "output" in given:
        start = replace(start, own_output=identity(config.output))
    if outer:
        untrusted = untrusted_source(outer.run.trust.facts())
        start = replace(start, parent=outer.run_id, parent_call=outer.call_id, untrusted=untrusted)
    return start


async def _sent_again(config: RunConfig, start: RunStarted) -> Run:
    journal = await config.journals.read(start.id)
    first, status = journal.state.start, journal.state.status
    used = f"The run id {start.id!r} has been used"
    if (first.conversation, first.messages[-1]) != (start.conversation, start.messages[-1]):
        raise UsageError(f"{used} for another prompt or conversation. Choose a new one.")
    if status in ("completed", "paused"):
        return Run.stopped(journal, config)
    error = RunBusy if status == "running" else UsageError
    raise error(f"{used} by a run that has not finished. To continue it, call resume.")


def _first_entry(
    config: RunConfig,
    messages: list[Message],
    instructions: str,
    scoped: ScopedTools,
    context: Context,
    nonce: str,
    options: RunOptions,
    turn: Turn,
) -> RunStarted:
    given = options.get("tool_choice")
    choices, then = config.choices if given is None else read_choice(given)
    choices = tuple([_checked_choice(choice, scoped) for choice in choices])
    then = _checked_choice(then, scoped)
    setup = [m for m in messages if type(m) in _SETUP]  # one quick pass over a long history
    instructions = instructions_with(instructions, setup)
    schema = None
    extra: tuple[Tool, ...] = ()
    if output := config.output:
        how = _how_to_answer(config, output, scoped, then)
        if how == "tool":
            if FINAL_ANSWER in scoped.tools:
                raise ToolDefinitionError(f"With output=, the name {FINAL_ANSWER!r} is toolturn's.")
            extra = (output.tool,)
        elif how != "prompt":
            schema = output.schema
        if how != "native":
            instructions = f"{instructions}\n\n{output.instructions(how == 'tool')}".lstrip()
    # A tool that the history added stays where it was added.
    added = frozenset([t.name for m in setup if type(m) is ToolsAdded for t in m.tools])
    metadata = options.get("metadata")
    before = turn.follows
    return RunStarted(
        time=time.time(),
        id=context.run_id,
        nonce=nonce,
        messages=tuple(messages),
        model=config.models[0].spec,
        instructions=instructions,
        tools=scoped.declared(extra, without=added),
        choices=choices,
        then=then,
        parallel=config.parallel,
        output_schema=schema,
        answer_form=output.form if output else None,
        scopes=tuple(sorted(context.scopes)),
        conversation=turn.conversation,
        turn=turn.number,
        metadata=None if metadata is None else to_jsonable(metadata),
        has_deps=options.get("deps") is not None,
        inherited=len(turn.history),
        follows=before.id if before else None,
        unchanged=shared_start(before.messages, turn.history) if before else 0,
        revision=before.revision if before else 0,
    )


def _run_id(given: str | None, nonce: str) -> str:
    if given is None:
        return f"run-{nonce[:16]}"
    if not (isinstance(given, str) and 0 < len(given) <= 200 and given.isprintable()):
        raise UsageError(f"run_id is printable text of 1 to 200 characters, not {given!r}.")
    return given


def _how_to_answer(
    config: RunConfig, output: Output, scoped: ScopedTools, choice: ToolChoice
) -> Literal["native", "tool", "json", "prompt"]:
    """A way that every model of the chain has. `json` sends the schema and also prompts it."""
    backends = [model.backend for model in config.models]
    support = {
        b.quirks.output if b.supports_output_schema(output.schema) else "none" for b in backends
    }
    if support == {"with_tools"}:
        return "native"
    can_call = choice.mode != "none" and all(b.quirks.tool_protocol == "native" for b in backends)
    if scoped.tools and choice.mode != "none":
        return "tool" if can_call else "prompt"
    if can_call and support & {"json_mode", "none"}:
        return "tool"
    return "prompt" if "none" in support else "json"


def _checked_choice(choice: ToolChoice, scoped: ScopedTools) -> ToolChoice:
    for name in choice.names:
        if name not in scoped.tools:
            raise UsageError(f"tool_choice names {name!r}, which is not one of this run's tools.")
    if choice.mode == "required" and not scoped.tools:
        raise UsageError("tool_choice requires a call, and this run has no tools.")
    restricts = choice.mode == "auto" and choice.names
    return ToolChoice("auto", (*choice.names, *OWN_TOOLS)) if restricts else choice
