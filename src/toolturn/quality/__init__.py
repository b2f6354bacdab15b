"""A feedback loop for tools: lint their declarations, evaluate them, probe an endpoint."""

from toolturn.quality.cases import Case, load_cases
from toolturn.quality.evaluation import aevaluate, evaluate
from toolturn.quality.linting import Finding, alint, lint
from toolturn.quality.probing import Check, Probe, aprobe, probe
from toolturn.quality.report import Report
from toolturn.quality.stored_runs import cases_from_runs

__all__ = [
    "Case",
    "Check",
    "Finding",
    "Probe",
    "Report",
    "aevaluate",
    "alint",
    "aprobe",
    "cases_from_runs",
    "evaluate",
    "lint",
    "load_cases",
    "probe",
]
