"""`evaluate`: how often a model makes the calls that cases expect."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from msgspec.structs import replace

from toolturn import Agent, Model, Tool, Tools
from toolturn._util.blocking import block
from toolturn.errors import UsageError
from toolturn.quality._internal import ToolRegistry
from toolturn.quality.evaluating.cases import Case, Cases, check_count, load_cases
from toolturn.quality.evaluating.matchers import matcher_json
from toolturn.quality.evaluating.report import CaseResult, Report, Trial, summarise
from toolturn.quality.evaluating.trial import HOOKS, Attempt, stub
from toolturn.quality.spelling import suggestion


class EvalOptions(TypedDict, total=False):
    """The options of `evaluate` and `aevaluate`."""

    instructions: str
    """The system prompt."""
    repeats: int
    """Trials for each case. The default is 1."""
    concurrency: int | None
    """Requests at once. The default is 4, or 1 for the embedded model."""
    baseline: Report | str | os.PathLike[str] | None
    """An earlier report, or its file, to compare with."""
    run_tools: bool
    """Run real tools between the steps of a case."""
    tool_search: bool | None
    """As for `Agent`. A call to `search_tools` is not judged."""
    progress: Callable[[int, int], object] | None
    """Called with the trials done and their total."""


def evaluate(
    cases: Cases, model: str | Model, tools: Tools = (), **options: Unpack[EvalOptions]
) -> Report:
    """Put each case to the model, and judge its calls. No tool runs unless `run_tools` is set.

    Args:
        cases: Case files, dicts, or what `load_cases` returned.
        model: A `Model`, or a name such as `"local:"`.
        tools: The tools to offer, as for `Agent`. A case may bring its own.
        **options: `instructions`, `repeats`, `concurrency`, `baseline`, `run_tools`,
            `tool_search` and `progress`. `EvalOptions` describes each.

    Raises:
        UsageError: Before any request, for a bad case, file or option.
    """
    return block(lambda: aevaluate(cases, model, tools, **options))


async def aevaluate(
    cases: Cases, model: str | Model, tools: Tools = (), **options: Unpack[EvalOptions]
) -> Report:
    """The async form of `evaluate`, with the same arguments."""
    for name in options.keys() - EvalOptions.__annotations__.keys():
        hint = suggestion(name, EvalOptions.__annotations__, "options")
        raise UsageError(f"evaluate has no option {name!r}. {hint}")
    check_count("repeats", options.get("repeats"))
    check_count("concurrency", options.get("concurrency"))
    loaded = load_cases(cases)
    baseline = _baseline(options.get("baseline"), loaded)
    registry = ToolRegistry(tools or ())
    opened = model if isinstance(model, Model) else Model(model)
    try:
        await registry.refresh()
        report = await _Evaluation(opened, registry.all(), options).run(loaded)
    finally:
        if opened is not model:
            await opened.aclose()
    return replace(report, baseline=report.compare(baseline)) if baseline else report


def _baseline(given: Any, cases: Sequence[Case]) -> Report | None:
    if given is None:
        return None
    report = given if isinstance(given, Report) else Report.load(given)
    answered = {(case.id, case.input) for case in report.cases if case.tally.answered}
    if not any((case.id, case.input) in answered for case in cases):
        raise UsageError("The baseline has an answer to none of these cases.")
    return report


class _Evaluation:
    """Runs every trial of every case, a few at a time."""

    def __init__(self, model: Model, tools: Sequence[Tool], options: EvalOptions) -> None:
        self._model, self._options = model, options
        self._tools = {tool.name: tool for tool in tools}
        self._run_tools = options.get("run_tools", False)
        self._agents: dict[frozenset[str], Agent[str]] = {}
        """By the tools that are stubs."""
        self._pairs: Counter[tuple[str, str]] = Counter()
        self._has_replied = False
        self._fatal_error = ""
        """Why no more requests are sent, if the model has never been reached."""

    def _tools_of(self, case: Case) -> Mapping[str, Tool]:
        return self._tools if case.tools is None else {tool.name: tool for tool in case.tools}

    def _check(self, case: Case) -> None:
        tools = self._tools_of(case)
        try:
            if case.tools is None and not tools:
                raise ValueError("there are no tools to offer. Give them with --tools or tools=.")
            for step in case.expect:
                for expected in step:
                    expected.check(tools)
            for name in case.results.keys() - tools.keys():
                raise ValueError(f"results names {name!r}. {suggestion(name, tools, 'tools')}")
        except ValueError as error:
            raise UsageError(f"{case.source}: {error}") from None

    def _agent(self, case: Case) -> Agent[str]:
        if case.tools is not None:
            return self._new_agent([stub(tool) for tool in case.tools], search=False)
        stubbed = frozenset(case.results if self._run_tools else self._tools)
        if stubbed not in self._agents:
            tools = [stub(t) if t.name in stubbed else t for t in self._tools.values()]
            self._agents[stubbed] = self._new_agent(tools, self._options.get("tool_search"))
        return self._agents[stubbed]

    def _new_agent(self, tools: list[Tool], search: bool | None) -> Agent[str]:
        return Agent(
            self._model,
            tools=tools,
            instructions=self._options.get("instructions", ""),
            tool_search=search,
            scopes={scope for tool in tools for scope in tool.scopes},
            hooks=HOOKS,
            max_corrections=0,
            max_rounds=100,
            compact=False,
        )

    async def _try(self, case: Case) -> Trial:
        if self._fatal_error:
            return Trial(outcome="error", why=f"not tried, after: {self._fatal_error}")
        run_tools = self._run_tools and case.tools is None
        attempt = Attempt(case, self._tools_of(case), run_tools)
        trial = await attempt.run(self._agent(case), self._model.spec)
        self._pairs.update(attempt.verdict.pairs)
        if attempt.failure is None:
            self._has_replied = True
        elif attempt.failure.kind in ("auth", "quota", "connection") and not self._has_replied:
            self._fatal_error = trial.why
        return trial

    async def run(self, cases: Sequence[Case]) -> Report:
        for case in cases:
            self._check(case)
        repeats = self._options.get("repeats") or 1
        progress = self._options.get("progress")
        trials: list[list[Trial]] = [[] for _ in cases]
        waiting = (index for index in range(len(cases)) for _ in range(repeats))
        total, done = len(cases) * repeats, 0

        async def work() -> None:
            nonlocal done
            for index in waiting:
                trials[index].append(await self._try(cases[index]))
                done += 1
                if progress:
                    progress(done, total)

        # The embedded model answers one request at a time, and a queue would count as latency.
        default = 1 if self._model.spec.startswith(("local", "scripted")) else 4
        count = min(self._options.get("concurrency") or default, total)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(count):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        results = list(map(_result, cases, trials))
        return summarise(self._model.spec, results, self._pairs)


def _result(case: Case, trials: list[Trial]) -> CaseResult:
    return CaseResult(
        id=case.id,
        input=case.input,
        tag=case.tag,
        expect=[[expected.as_json() for expected in step] for step in case.expect],
        answer=matcher_json(case.answer),
        accuracy=sum(trial.outcome == "right" for trial in trials) / len(trials),
        trials=trials,
    )
