"""The cue that the latest results call for, before the model has replied to them."""

from toolturn._util.patterns import lazy_pattern
from toolturn.core.guidance import cues
from toolturn.core.guidance.cues import Cue, Wants
from toolturn.core.guidance.guesses import Given, joined_in, owner_in, paired_with, respelled_in
from toolturn.core.guidance.lookups import (
    first_tools,
    is_action,
    is_lookup,
    literals,
    names_kind,
    next_tool,
    stems,
    vocabulary,
)
from toolturn.core.guidance.progress import (
    CORRECTABLE,
    EMPTY,
    MAX_QUESTION_CHARS,
    MISSES,
    Progress,
)
from toolturn.core.messages import Results

_MAX_FAILED_ROUNDS = 3
_ONLY_ASKS = lazy_pattern(r"(?i)(?:was|were|is|are|did|has|have|wh\w+|how)\b[^?]*\?\s*")


def next_step(progress: Progress) -> Cue | None:
    """None leaves the model to itself."""
    errors = progress.latest_errors
    if not errors or not isinstance(progress.request.messages[-1], Results):
        return None
    if "transient" in errors:  # its own hint says what to do
        return None
    if all(errors):
        return _second_try(progress) or give_up(progress)
    if _has_a_real_failure(progress):
        is_first_mistake = sum(result.error in CORRECTABLE for _, result in progress.steps) == 1
        may_correct = is_first_mistake and CORRECTABLE.intersection(errors)
        return cues.CORRECT_CALL if may_correct else cues.REPORT_BOTH
    return _other_of_a_pair(progress) or _after_success(progress)


def _has_a_real_failure(progress: Progress) -> bool:
    """Any in the latest round, but for a miss with a value that the model made up."""
    return any(
        result.error not in MISSES or progress.given.values_in(call)
        for call, result in progress.rounds[-1]
        if result.error
    )


def give_up(progress: Progress) -> Cue:
    """The cue to answer with what there is."""
    if all(progress.latest_errors):
        errors = [result.error for _, result in progress.steps if result.error]
        return cues.REPORT_NOTHING if _only_empty(errors) else cues.REPORT_FAILURE
    if _has_a_real_failure(progress):
        return cues.REPORT_BOTH._replace(wants=Wants.ANSWER)
    if language := progress.language:  # a thought in English would draw it into English
        return Cue(language.reminder, language.reminder, Wants.ANSWER)
    return cues.ANSWER_NOW.about(prompt=progress.prompt[-MAX_QUESTION_CHARS:])


def _only_empty(errors: list[str]) -> bool:
    """Misses that follow an empty result are those of the detours."""
    return errors[0] == EMPTY and MISSES.issuperset(errors)


def _other_of_a_pair(progress: Progress) -> Cue | None:
    """Asked about two things, a small model may look up only the first."""
    known = Given(*(f"{call.arguments} {result.text}" for call, result in progress.steps))
    tool_words = vocabulary(progress.tools.values())  # as in "find ada and cancel her order"
    for call in filter(progress.looks_up, (call for call, _ in progress.rounds[-1])):
        for value in paired_with(call, progress.prompt[:MAX_QUESTION_CHARS]):
            is_a_thing = not value.islower() or literals(value) or stems(value) - tool_words
            if is_a_thing and value not in known:
                return cues.LOOK_UP_TOO.calling(call.name, value=value)
    return None


def _after_success(progress: Progress) -> Cue | None:
    rounds, tools = progress.rounds, progress.tools
    question = progress.english or progress.prompt
    tool = next_tool(question, rounds, tools)
    if tool is None:
        # After a lookup too many, a model would answer about the last result.
        follows_a_find = len(rounds) > 1 and not all(result.error for _, result in rounds[-2])
        pressed = next_tool(question, rounds[:-1], tools) if follows_a_find else None
        return give_up(progress) if pressed and is_lookup(pressed) else None
    # Only a lookup is pressed on the model. Anything else must be its own reading of the prompt.
    if is_lookup(tool):
        return cues.LOOK_UP.calling(tool.name)
    only_asks = is_action(tool) and _ONLY_ASKS.fullmatch(question)  # "Was it refunded?"
    return give_up(progress) if only_asks else cues.FINISH_THE_TASK


def _second_try(progress: Progress) -> Cue | None:
    """A denial, a timeout or a call that may have had an effect gets none."""
    failed = [all(result.error for _, result in one_round) for one_round in progress.rounds]
    errors = set(progress.latest_errors)
    failed_twice = failed[-2:] == [True, True]
    if sum(failed) >= _MAX_FAILED_ROUNDS:
        return None
    if errors & CORRECTABLE:
        return None if failed_twice else cues.CORRECT_CALL
    if not errors <= MISSES:
        return None
    if not progress.has_found_something:
        return _other_start(progress)
    return None if failed_twice else _skipped_lookup(progress)


def _other_start(progress: Progress) -> Cue | None:
    """A small model gives the user's value to the tool that has the answer, whatever it takes."""
    question, tools = progress.question, progress.tools
    calls = [call for call, _ in progress.steps]
    as_written = Given(progress.prompt)
    values = as_written.values_in(*calls)
    parts = joined_in(calls[0], as_written)
    if parts and len(calls) == 1 and progress.looks_up(calls[0]):
        return cues.USE_GIVEN.quoting(parts)._replace(tools=(calls[0].name,)).forced()
    for call in calls:
        own = as_written.values_in(call)
        if call.name in tools and any(names_kind(question, v, tools[call.name]) for v in own):
            return None
        if not progress.looks_up(call) and any(code in Given(*own) for code in literals(question)):
            return None  # an action is not steered to another record

    tried = {call.name for call in calls}
    owner = owner_in(calls[0], as_written)
    respelled = respelled_in(calls[0], progress.prompt[:MAX_QUESTION_CHARS])
    was_invented = literals(question) and not respelled
    # Then its tool may be the right one.
    was_respelled = len(progress.rounds) == 1 and not (values or owner or was_invented)
    ruled_out = set() if was_respelled else set(tried)
    if numbers := [value for value in values if value.isdigit()]:  # any table may have that row
        ruled_out |= {n for n, tool in tools.items() if not names_kind(question, numbers[0], tool)}
    starts = first_tools(question, tools, without=ruled_out)
    untried = [name for name in starts if name not in tried]
    value = owner or respelled
    cue = cues.START_WITH_VALUE if value else cues.START_WITH
    return cue.calling(*(untried or starts), value=value) if starts else None


def _skipped_lookup(progress: Progress) -> Cue | None:
    """The lookup that the earlier results led to, if the model went past it."""
    tool = next_tool(progress.question, progress.rounds[:-1], progress.tools)
    missed = {call.name for call, _ in progress.rounds[-1]}
    if tool is None or not is_lookup(tool) or tool.name in missed:
        return None
    return cues.LOOK_UP.calling(tool.name).forced()
