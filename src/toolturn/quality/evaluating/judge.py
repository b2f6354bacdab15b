"""Judging the calls that a model made against those that a case expects."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from toolturn import Tool
from toolturn.messages import ToolCall
from toolturn.quality.evaluating.expectations import Expected, Steps

Outcome = Literal[
    "right", "wrong_tool", "missed_call", "needless_call", "bad_arguments", "wrong_answer", "error"
]
NO_CALL = "(none)"


class Verdict(NamedTuple):
    outcome: Outcome
    why: str = ""
    pairs: Sequence[tuple[str, str]] = ()
    """Each expected tool with the one that was called in its place."""


class _Pair(NamedTuple):
    expected: str
    called: str
    problem: str | None = None


def judge(steps: Steps, calls: Sequence[ToolCall], tools: Mapping[str, Tool]) -> Verdict:
    """`missed_call` means that every call made was right, so more of them could put it right."""
    pairs: list[_Pair] = []
    *earlier, last = steps or ((),)
    for step in earlier:
        pairs += _judge_step(step, calls[: len(step)], tools)
        calls = calls[len(step) :]
    pairs += _judge_step(last, calls, tools)

    names = [(pair.expected, pair.called) for pair in pairs]
    swapped = [(want, got) for want, got in names if want != got and NO_CALL not in (want, got)]
    if wrong := [f"{got} for {want}" for want, got in swapped]:
        return Verdict("wrong_tool", f"called {', '.join(wrong)}", names)
    if needless := [got for want, got in names if want == NO_CALL]:
        return Verdict("needless_call", f"had no need to call {', '.join(needless)}", names)
    if bad := [f"{pair.called}: {pair.problem}" for pair in pairs if pair.problem is not None]:
        return Verdict("bad_arguments", "; ".join(bad), names)
    if missed := [want for want, got in names if got == NO_CALL]:
        return Verdict("missed_call", f"did not call {', '.join(missed)}", names)
    return Verdict("right", "", names or [(NO_CALL, NO_CALL)])


def _judge_step(
    step: Sequence[Expected], calls: Sequence[ToolCall], tools: Mapping[str, Tool]
) -> list[_Pair]:
    @functools.cache
    def problem(wanted: int, made: int) -> str | None:
        if calls[made].cut_off:
            return "the reply was cut off before the arguments were complete"
        return step[wanted].problem(calls[made], tools[calls[made].name])

    def fits(wanted: int, made: int) -> bool:
        return step[wanted].tool == calls[made].name and problem(wanted, made) is None

    matched = _pair_up(len(step), len(calls), fits)
    pairs = [_Pair(calls[made].name, calls[made].name) for made in matched]
    spare = {made: call.name for made, call in enumerate(calls) if made not in matched}
    tools_wanted = {expected.tool for expected in step}
    for wanted, expected in enumerate(step):
        if wanted in matched.values():
            continue
        same = [made for made, name in spare.items() if name == expected.tool]
        # A repeat of a right call stands in for nothing.
        others = [made for made, name in spare.items() if name not in tools_wanted]
        if same:
            pairs.append(_Pair(expected.tool, spare.pop(same[0]), problem(wanted, same[0])))
        else:
            pairs.append(_Pair(expected.tool, spare.pop(others[0]) if others else NO_CALL))
    return pairs + [_Pair(NO_CALL, name) for name in spare.values()]


def _pair_up(expected: int, made: int, fits: Callable[[int, int], bool]) -> dict[int, int]:
    """The largest matching, by call. Greedily, a loose matcher may take a tight one's call."""
    options = [[m for m in range(made) if fits(e, m)] for e in range(expected)]
    matched: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for call in sorted(options[wanted], key=matched.__contains__):
            if call not in tried:
                tried.add(call)
                if call not in matched or place(matched[call], tried):
                    matched[call] = wanted
                    return True
        return False

    for wanted in range(expected):
        place(wanted, set())
    return matched
