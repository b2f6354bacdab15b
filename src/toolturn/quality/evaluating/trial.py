"""One try at a case: the ordinary loop, with stubs for tools, ended once the verdict is known."""

import contextvars
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from toolturn import Agent, Hooks, Reply, Request, Tool, Usage
from toolturn.errors import LimitExceeded, ProviderError
from toolturn.messages import Assistant, System, Text, ToolCall, ToolsAdded
from toolturn.quality._internal import cost, refusal
from toolturn.quality.evaluating.answers import answer_problem
from toolturn.quality.evaluating.cases import Case
from toolturn.quality.evaluating.judge import Outcome, Verdict, judge
from toolturn.quality.evaluating.report import MadeCall, Trial

_DEFAULT_RESULT = {"ok": True}
_FINAL_REPLY = Reply(Assistant((Text("The case is over."),)))
_PAUSED = Verdict("error", "a tool needs approval or an outside result: give it a stub")

_current: contextvars.ContextVar["Attempt"] = contextvars.ContextVar("toolturn_attempt")
HOOKS = Hooks(
    before_request=lambda request: _current.get().record_tools(request),
    after_reply=lambda reply: _current.get().observe(reply),
)


def stub(tool: Tool) -> Tool:
    """A tool that is declared and validated like this one, and returns the case's result."""

    async def stand_in(*positional: Any, **arguments: Any) -> Any:
        return _current.get().result_of(tool.name)

    declared = tool.declaration
    made: Tool = Tool(
        stand_in,
        tool.name,
        tool.description,
        tool.validator,
        strict=declared.strict,
        native=declared.native,
        pinned=tool.pinned,
    )
    made.needs_instance = False
    return made


class Attempt:
    """Watches one run through its hooks, and judges its calls as they come."""

    def __init__(self, case: Case, tools: Mapping[str, Tool], run_tools: bool) -> None:
        self._case, self._tools, self._run_tools = case, tools, run_tools
        self._calls: list[ToolCall] = []
        self._answered: Counter[str] = Counter()
        self._unjudged: set[str] = set()
        """toolturn's own tools, such as the search, once the model has been offered them."""
        self._usage = Usage()
        self._text = ""
        self._unfinished = ""
        """Text that the next reply continues."""
        self.failure: ProviderError | None = None
        self.verdict = _PAUSED  # any other end replaces it

    def result_of(self, name: str) -> Any:
        result = self._case.results.get(name, _DEFAULT_RESULT)
        each = result.get("$each") if isinstance(result, dict) else None
        if not (isinstance(each, list) and each):
            return result
        index = min(self._answered[name], len(each) - 1)  # the last one repeats
        self._answered[name] += 1
        return each[index]

    def record_tools(self, request: Request) -> None:
        added = (tool for m in request.messages if isinstance(m, ToolsAdded) for tool in m.tools)
        self._unjudged = {tool.name for tool in (*request.tools, *added)} - self._tools.keys()

    def observe(self, reply: Reply) -> Reply | None:
        """Lets the loop continue only after right calls, so a wrong call never runs."""
        self._usage += reply.usage
        self._text = self._unfinished + reply.text
        is_continued = reply.ending == "continue" and not reply.calls
        self._unfinished = self._text if is_continued else ""
        if reply.discarded:
            self._failed(refusal(reply))
            return _FINAL_REPLY
        if reply.ending == "length" and not (reply.calls or reply.text.strip()):
            return None  # the loop reports it
        calls = [call for call in reply.calls if call.name not in self._unjudged]
        if not calls and (reply.calls or reply.ending == "continue"):
            return None
        self._calls += calls
        verdict = judge(self._case.expect, self._calls, self._tools)
        has_results = self._run_tools or len(self._case.expect) > 1 or self._case.results
        if verdict.outcome == "missed_call" and calls and (has_results or self._case.answer):
            return None
        if verdict.outcome == "right" and self._case.answer:
            if calls:
                return None  # the answer comes after their results
            if problem := answer_problem(self._case.answer, self._text):
                verdict = verdict._replace(outcome="wrong_answer", why=problem)
        self.verdict = verdict
        return _FINAL_REPLY

    def _failed(self, error: ProviderError) -> None:
        if error.kind == "malformed_call":  # the model's mistake, whoever noticed it
            outcome: Outcome = "bad_arguments" if self._case.expect else "needless_call"
            self.verdict = Verdict(outcome, "made a call that could not be read")
        else:
            self.failure = error
            self.verdict = Verdict("error", str(error))

    async def run(self, agent: Agent[str], spec: str) -> Trial:
        case = self._case
        began = time.perf_counter()
        history = [System(case.instructions), *case.history] if case.instructions else case.history
        _current.set(self)
        try:
            await agent.arun(case.input, history=history)
        except ProviderError as error:
            self._failed(error)
        except LimitExceeded as error:
            self.verdict = Verdict("error", str(error))
        return Trial(
            outcome=self.verdict.outcome,
            why=self.verdict.why,
            calls=[MadeCall(call.name, call.arguments) for call in self._calls],
            text=self._text,
            input_tokens=self._usage.all_input_tokens,
            output_tokens=self._usage.all_output_tokens,
            seconds=time.perf_counter() - began,
            cost=cost(spec, self._usage, time.time()),
        )
