"""An eval's report, which is saved as JSON, and its comparison with an earlier one."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Self, get_args

import msgspec
from msgspec import Struct

from toolturn.core.errors import UsageError
from toolturn.core.jsontext import clip
from toolturn.quality.files import read_text, write_json
from toolturn.quality.judge import Outcome
from toolturn.quality.statistics import paired_chances, wilson

SIGNIFICANCE = 0.05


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
    def tally(self) -> tuple[int, int]:
        """How many trials were right, of those that the model answered."""
        outcomes = [trial.outcome for trial in self.trials]
        return outcomes.count("right"), len(outcomes) - outcomes.count("error")


class Comparison(Struct, frozen=True, kw_only=True):
    """Two reports, on the cases that the model answered in both."""

    verdict: Literal["regression", "improvement", "noise", "same"]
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
        tallies = {c.id: (*earlier.get((c.id, c.input), (0, 0)), *c.tally) for c in self.cases}
        tallies = {id: tally for id, tally in tallies.items() if tally[1] and tally[3]}
        if not tallies:
            return None
        shares = {id: (t[0] / t[1], t[2] / t[3]) for id, t in tallies.items()}
        worse = [id for id, (before, after) in shares.items() if after < before]
        better = [id for id, (before, after) in shares.items() if after > before]
        so_few, so_many = paired_chances(tallies.values())
        chance = min(so_few, so_many)
        real: Any = "regression" if so_few < so_many else "improvement"
        # The margin keeps a chance of exactly 1 in 20 from falling either way by rounding.
        beyond_noise = chance <= SIGNIFICANCE + 1e-12
        return Comparison(
            verdict=real if beyond_noise else "noise" if worse or better else "same",
            p_value=chance,
            before=_mean(before for before, _ in shares.values()),
            after=_mean(after for _, after in shares.values()),
            paired=len(shares),
            unpaired=len(self.cases) - len(shares),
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
        if (change := self.baseline) and (
            change.verdict == "regression" or (no_worse and change.worse)
        ):
            found.append(f"Against the baseline: {change}.")
        return found

    def require(self, min_accuracy: float = 1, *, no_worse: bool = False) -> None:
        """For a test: raises `AssertionError`, listing the cases that failed."""
        __tracebackhide__ = True
        if found := self.shortfalls(min_accuracy, no_worse=no_worse):
            for case in self.failures[:50]:
                trial = next(trial for trial in case.trials if trial.outcome != "right")
                found.append(f"  {clip(case.input, 80)!r}: {trial.outcome}: {trial.why}")
            raise AssertionError("\n".join(found))

    def __repr__(self) -> str:
        low, high = self.interval
        return f"Report({self.accuracy:.1%} of {len(self.cases)} cases, {low:.1%} to {high:.1%})"


def _mean(values: Iterable[float]) -> float:
    items = list(values)
    return math.fsum(items) / len(items) if items else 0.0


def summarise(model: str, cases: Sequence[CaseResult], pairs: Counter[tuple[str, str]]) -> Report:
    trials = [trial for case in cases for trial in case.trials]
    counts = Counter(trial.outcome for trial in trials)
    answered = [trial for trial in trials if trial.outcome != "error"]
    seconds = sorted(trial.seconds for trial in answered) or [0.0]
    costs = [trial.cost for trial in answered if trial.cost is not None]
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
        tags={tag: {"cases": len(of), "accuracy": _mean(of)} for tag, of in tagged.items() if tag},
        confusion=confusion,
        tokens={
            "input": sum(trial.input_tokens for trial in trials),
            "output": sum(trial.output_tokens for trial in trials),
        },
        cost=sum(costs) if costs else None,
        latency={
            "mean": _mean(seconds),
            "p50": seconds[math.ceil(0.5 * len(seconds)) - 1],
            "p95": seconds[math.ceil(0.95 * len(seconds)) - 1],
        },
        cases=list(cases),
    )
