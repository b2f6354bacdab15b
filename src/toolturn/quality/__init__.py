"""A feedback loop for tools: lint their declarations, evaluate them, probe an endpoint."""

from toolturn.quality.cases import Case, load_cases
from toolturn.quality.evaluation import aevaluate, evaluate
from toolturn.quality.report import Report
from toolturn.quality.stored_runs import cases_from_runs

__all__ = ["Case", "Report", "aevaluate", "cases_from_runs", "evaluate", "load_cases"]
