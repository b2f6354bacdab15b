"""An eval's report, which is saved as JSON, and its comparison with an earlier one."""

import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self, get_args

import msgspec
from msgspec import Struct

from toolturn._util.text import truncate
from toolturn._util.textfile import read_text
from toolturn.errors import UsageError
from toolturn.quality.evaluating.judge import Outcome
from toolturn.quality.evaluating.statistics import Tally, paired_chances, wilson
from toolturn.quality.files import write_json

# The margin keeps a chance of exactly 1 in 20 from falling either way by rounding.
_SIGNIFICANCE = 0.05 + 1e-12

Change = Literal["regression", "improvement", "noise", "same"]


class MadeCall(Struct, frozen=True):
    tool: str
    arguments: str
    """JSON text as the model wrote it."""


class Trial(Struct, frozen=True, kw_only=True):
    """One try at a case."""

    outcome: Outcome
    why: str = ""
    calls: list[MadeCall] = msgspec.field(default_factory=list)
    text: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    seconds: float = 0


class CaseResult(Struct, frozen=True, kw_only=True):
    id: str
    input: str
    tag: str
    expect: list[list[dict[str, Any]]]
    """Steps in order, each of calls in any order. Empty where no call is expected."""
    accuracy: float
    trials: list[Trial]

    @property
    def tally(self) -> Tally:
        outcomes = [trial.outcome for trial in self.trials]
        return Tally(outcomes.count("right"), len(outcomes) - outcomes.count("error"))

    @property
    def first_fault(self) -> Trial:
        """Of a case that is among a report's `failures`."""
        return next(trial for trial in self.trials if trial.outcome != "right")


class Comparison(Struct, frozen=True, kw_only=True):
    """Two reports, on the cases that the model answered in both."""

    verdict: Change
    p_value: float
    """One-sided: the chance of a change this large in this direction, if nothing had changed."""
    before: float
    after: float
    paired: int
    unpaired: int
    worse: list[str]
    better: list[str]
    """Case ids."""

    def __str__(self) -> str:
        said = {
            "same": "no case changed",
            "noise": f"within noise (p = {self.p_value:.2g})",
            "regression": f"a regression, more than noise (p = {self.p_value:.2g})",
            "improvement": f"an improvement, more than noise (p = {self.p_value:.2g})",
        }[self.verdict]
        return (
            f"{self.before:.1%} to {self.after:.1%} on {self.paired} cases, "
            f"{len(self.better)} better and {len(self.worse)} worse: {said}"
        )


class Report(Struct, frozen=True, kw_only=True):
    kind: Literal["toolturn.eval"] = "toolturn.eval"
    version: Literal[1] = 1
    created: float
    model: str
    accuracy: float
    """The share of all trials that were right. An error is not right."""
    interval: tuple[float, float]
    """95%, by Wilson. It counts cases, not trials, since repeats are not independent."""
    repeats: int
    outcomes: dict[str, int]
    tags: dict[str, dict[str, float]]
    confusion: dict[str, dict[str, int]]
    """By expected tool, then by the tool that was called."""
    tokens: dict[str, int]
    cost: float | None
    latency: dict[str, float]
    """Seconds for a trial."""
    baseline: Comparison | None = None
    cases: list[CaseResult]

    @property
    def errors(self) -> int:
        return self.outcomes["error"]

    @property
    def failures(self) -> list[CaseResult]:
        return [case for case in self.cases if case.accuracy < 1]

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(path, self)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            return msgspec.json.decode(read_text(Path(path)), type=cls)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UsageError(f"{os.fspath(path)} is not an eval report: {error}.") from None

    def compare(self, baseline: "Report") -> Comparison | None:
        """None where the model answered no case in both."""
        earlier = {(case.id, case.input): case.tally for case in baseline.cases}
        paired: dict[str, tuple[Tally, Tally]] = {}
        for case in self.cases:
            before = earlier.get((case.id, case.input))
            if before and before.answered and case.tally.answered:
                paired[case.id] = before, case.tally
        if not paired:
            return None
        worse = [id for id, (before, now) in paired.items() if now.share < before.share]
        better = [id for id, (before, now) in paired.items() if now.share > before.share]
        so_few, so_many = paired_chances(paired.values())
        verdict: Change = "noise" if worse or better else "same"
        if so_few <= _SIGNIFICANCE:
            verdict = "regression"
        elif so_many <= _SIGNIFICANCE:
            verdict = "improvement"
        return Comparison(
            verdict=verdict,
            p_value=min(so_few, so_many),
            before=fmean(before.share for before, _ in paired.values()),
            after=fmean(now.share for _, now in paired.values()),
            paired=len(paired),
            unpaired=len(self.cases) - len(paired),
            worse=worse,
            better=better,
        )

    def shortfalls(self, min_accuracy: float = 0, *, no_worse: bool = False) -> list[str]:
        """Why the eval fails: errors, too low an accuracy, or a regression."""
        if not 0 <= min_accuracy <= 1:
            raise UsageError(f"min_accuracy is from 0 to 1, not {min_accuracy}.")
        found = []
        if self.errors:
            first = next(t.why for c in self.cases for t in c.trials if t.outcome == "error")
            found.append(f"{self.errors} trials ended in an error. The first: {first}")
        if self.accuracy < min_accuracy:
            found.append(f"Accuracy is {self.accuracy:.1%}, under {min_accuracy:.1%}.")
        change = self.baseline
        if no_worse and change is None and not self.errors:
            raise UsageError("no_worse needs a baseline. Give one to evaluate.")
        if change and (change.verdict == "regression" or (no_worse and change.worse)):
            found.append(f"Against the baseline: {change}.")
        return found

    def require(self, min_accuracy: float = 1, *, no_worse: bool = False) -> None:
        """For a test: raises `AssertionError`, listing the cases that failed."""
        __tracebackhide__ = True
        if found := self.shortfalls(min_accuracy, no_worse=no_worse):
            for case in self.failures[:50]:
                trial = case.first_fault
                found.append(f"  {truncate(case.input, 80)!r}: {trial.outcome}: {trial.why}")
            raise AssertionError("\n".join(found))

    def __repr__(self) -> str:
        low, high = self.interval
        return f"Report({self.accuracy:.1%} of {len(self.cases)} cases, {low:.1%} to {high:.1%})"


def summarise(model: str, cases: Sequence[CaseResult], pairs: Counter[tuple[str, str]]) -> Report:
    trials = [trial for case in cases for trial in case.trials]
    counts = Counter(trial.outcome for trial in trials)
    answered = [trial for trial in trials if trial.outcome != "error"]
    seconds = sorted(trial.seconds for trial in answered) or [0.0]
    costs = [trial.cost for trial in trials if trial.cost is not None]
    confusion: dict[str, dict[str, int]] = {}
    for (expected, called), count in sorted(pairs.items()):
        confusion.setdefault(expected, {})[called] = count
    tagged: dict[str, list[float]] = {}
    for case in cases:
        tagged.setdefault(case.tag, []).append(case.accuracy)
    accuracy = counts["right"] / len(trials)
    return Report(
        created=time.time(),
        model=model,
        accuracy=accuracy,
        interval=wilson(accuracy, len(cases)),
        repeats=len(trials) // len(cases),
        outcomes={outcome: counts[outcome] for outcome in get_args(Outcome)},
        tags={tag: {"cases": len(of), "accuracy": fmean(of)} for tag, of in tagged.items() if tag},
        confusion=confusion,
        tokens={
            "input": sum(trial.input_tokens for trial in trials),
            "output": sum(trial.output_tokens for trial in trials),
        },
        cost=math.fsum(costs) if costs else None,
        latency={
            "mean": fmean(seconds),
            "p50": seconds[math.ceil(0.5 * len(seconds)) - 1],
            "p95": seconds[math.ceil(0.95 * len(seconds)) - 1],
        },
        cases=list(cases),
    )
