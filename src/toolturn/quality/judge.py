"""Judging the calls that a model made against those that a case expects."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from toolturn.core.messages import ToolCall
from toolturn.quality.expectations import Expected, Steps
from toolturn.tools.tool import Tool

Outcome = Literal["right", "wrong_tool", "missed_call", "needless_call", "bad_arguments", "error"]
NO_CALL = "(none)"


class Verdict(NamedTuple):
    outcome: Outcome
    why: str = ""
    pairs: Sequence[tuple[str, str]] = ()
    """Each expected tool with the one that was called in its place."""


def judge(steps: Steps, calls: Sequence[ToolCall], tools: Mapping[str, Tool]) -> Verdict:
    """`missed_call` means that every call made was right, so more of them could put it right."""
    pairs: list[tuple[str, str]] = []
    bad: list[str] = []
    position = 0
    for number, step in enumerate(steps or ((),), 1):
        end = position + len(step) if number < len(steps) else None
        _judge_step(step, calls[position:end], tools, pairs, bad)
        position += len(step)
    if wrong := [f"{got} for {want}" for want, got in pairs if NO_CALL != want != got != NO_CALL]:
        return Verdict("wrong_tool", f"called {', '.join(wrong)}", pairs)
    if needless := [got for want, got in pairs if want == NO_CALL]:
        return Verdict("needless_call", f"had no need to call {', '.join(needless)}", pairs)
    if bad:
        return Verdict("bad_arguments", "; ".join(bad), pairs)
    if missed := [want for want, got in pairs if got == NO_CALL]:
        return Verdict("missed_call", f"did not call {', '.join(missed)}", pairs)
    return Verdict("right", "", pairs or [(NO_CALL, NO_CALL)])


def _judge_step(
    step: Sequence[Expected],
    calls: Sequence[ToolCall],
    tools: Mapping[str, Tool],
    pairs: list[tuple[str, str]],
    bad: list[str],
) -> None:
    def problem(expected: Expected, call: ToolCall) -> str | None:
        if call.cut_off:
            return "the reply was cut off before the arguments were complete"
        return expected.problem(call, tools[call.name])

    def fits(wanted: int, made: int) -> bool:
        return step[wanted].tool == calls[made].name and not problem(step[wanted], calls[made])

    matched = _pair_up(len(step), len(calls), fits)
    pairs += [(calls[made].name, calls[made].name) for made in matched]
    spare = [call for made, call in enumerate(calls) if made not in matched]
    unmet = []
    for expected in (e for wanted, e in enumerate(step) if wanted not in matched.values()):
        if call := next((call for call in spare if call.name == expected.tool), None):
            spare.remove(call)
            pairs.append((call.name, call.name))
            bad.append(f"{call.name}: {problem(expected, call)}")
        else:
            unmet.append(expected.tool)
    for name in unmet:
        # A repeat of a right call stands in for nothing.
        call = next((c for c in spare if all(c.name != e.tool for e in step)), None)
        if call:
            spare.remove(call)
        pairs.append((name, call.name if call else NO_CALL))
    pairs += [(NO_CALL, call.name) for call in spare]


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
