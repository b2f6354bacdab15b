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
    """A call that the model made in a trial."""

    tool: str
    arguments: str
    """JSON text as the model wrote it."""


class Trial(Struct, frozen=True, kw_only=True):
    """One try at a case."""

    outcome: Outcome
    """`right`, `error`, or the fault, such as `wrong_tool` or `wrong_answer`."""
    why: str = ""
    """The reason for any outcome but `right`."""
    calls: list[MadeCall] = msgspec.field(default_factory=list)
    text: str = ""
    """The text of the model's last reply."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """US dollars, where the model's price is known."""
    seconds: float = 0


class CaseResult(Struct, frozen=True, kw_only=True):
    """A case and its trials."""

    id: str
    input: str
    tag: str
    expect: list[list[dict[str, Any]]]
    """Steps in order, each of calls in any order. Empty where no call is expected."""
    answer: list[Any] = msgspec.field(default_factory=list)
    """The matchers for the answer's text."""
    accuracy: float
    """The share of its trials that were right."""
    trials: list[Trial]

    @property
    def tally(self) -> Tally:
        """Its right trials, and those that did not end in an error."""
        outcomes = [trial.outcome for trial in self.trials]
        return Tally(outcomes.count("right"), len(outcomes) - outcomes.count("error"))

    @property
    def first_fault(self) -> Trial:
        """The first trial that was not right, of a case among a report's `failures`."""
        return next(trial for trial in self.trials if trial.outcome != "right")


class Comparison(Struct, frozen=True, kw_only=True):
    """Two reports, on the cases that the model answered in both."""

    verdict: Change
    """`same`, `noise`, `improvement` or `regression`."""
    p_value: float
    """One-sided: the chance of a change this large in this direction, if nothing had changed."""
    before: float
    """The baseline's accuracy on the paired cases."""
    after: float
    """This report's accuracy on them."""
    paired: int
    """How many cases were compared."""
    unpaired: int
    """How many of this report's cases were not."""
    worse: list[str]
    """The ids of the cases that got worse."""
    better: list[str]
    """The ids of the cases that got better."""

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
    """What `evaluate` measured. `require` turns it into a test, and `save` into a baseline."""

    kind: Literal["toolturn.eval"] = "toolturn.eval"
    version: Literal[1] = 1
    created: float
    """When, in seconds since the epoch."""
    model: str
    """The model's name."""
    accuracy: float
    """The share of all trials that were right. An error is not right."""
    interval: tuple[float, float]
    """95%, by Wilson. It counts cases, not trials, since repeats are not independent."""
    repeats: int
    """Trials for each case."""
    outcomes: dict[str, int]
    """Trials by outcome."""
    tags: dict[str, dict[str, float]]
    """By tag, the number of `cases` and their `accuracy`."""
    confusion: dict[str, dict[str, int]]
    """By expected tool, then by the tool that was called."""
    tokens: dict[str, int]
    """Totals of `input` and `output`."""
    cost: float | None
    """US dollars, where the model's price is known."""
    latency: dict[str, float]
    """The `mean`, `p50` and `p95` of a trial, in seconds."""
    baseline: Comparison | None = None
    """The comparison with the baseline, if one was given."""
    cases: list[CaseResult]
    """Each case with its trials."""

    @property
    def errors(self) -> int:
        """How many trials ended in an error."""
        return self.outcomes["error"]

    @property
    def failures(self) -> list[CaseResult]:
        """The cases with a trial that was not right."""
        return [case for case in self.cases if case.accuracy < 1]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as JSON, to a file that only its owner can read."""
        write_json(path, self)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a report that `save` wrote."""
        try:
            return msgspec.json.decode(read_text(Path(path)), type=cls)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UsageError(f"{os.fspath(path)} is not an eval report: {error}.") from None

    def compare(self, baseline: "Report") -> Comparison | None:
        """Compare with an earlier report. None where the model answered no case in both."""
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
        p_worse, p_better = paired_chances(paired.values())
        verdict: Change = "noise" if worse or better else "same"
        if p_worse <= _SIGNIFICANCE:
            verdict = "regression"
        elif p_better <= _SIGNIFICANCE:
            verdict = "improvement"
        return Comparison(
            verdict=verdict,
            p_value=min(p_worse, p_better),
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
            trials = (trial for case in self.cases for trial in case.trials)
            first = next(trial.why for trial in trials if trial.outcome == "error")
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
        """For a test: raises `AssertionError`, listing the cases that failed.

        An error in any trial, or a regression against the baseline, always fails.

        Args:
            min_accuracy: The lowest accuracy that passes, from 0 to 1.
            no_worse: Also fail if any case got worse than in the baseline.
        """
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
    checks_answers = any(case.answer for case in cases)
    possible = [name for name in get_args(Outcome) if checks_answers or name != "wrong_answer"]
    return Report(
        created=time.time(),
        model=model,
        accuracy=accuracy,
        interval=wilson(accuracy, len(cases)),
        repeats=len(trials) // len(cases),
        outcomes={outcome: counts[outcome] for outcome in possible},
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
