"""What an agent's runs have in common."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from toolturn.core.messages import ToolChoice
from toolturn.core.steps import Limits
from toolturn.errors import ToolError, UsageError
from toolturn.runtime.journal import Journal
from toolturn.runtime.model import Model
from toolturn.runtime.result import Result
from toolturn.tools.output import Output


class Plan(Struct, frozen=True, kw_only=True):
    models: Sequence[Model]
    instructions: str
    choices: tuple[tuple[ToolChoice, ...], ToolChoice]
    parallel: bool
    limits: Limits
    output: Output | None
    tool_search: bool | None
    compact: bool
    time_budget: float | None
    cost_budget: float | None


def result_of(journal: Journal, plan: Plan, deps: Any = None, tools: Any = None) -> Result[Any]:
    end = journal.state.end
    output = None
    if plan.output and end and end.answer is not None:
        try:
            output = plan.output.read(end.answer)
        except ToolError as error:
            raise UsageError(
                f"The run's answer does not fit this agent's output: {error}"
            ) from None
    return Result(journal, output, deps=deps, tools=tools)
