"""Runs spread over many machines by Temporal. The journal holds the data; Temporal sees ids."""

import importlib.util

from toolturn.errors import missing_extra

if importlib.util.find_spec("temporalio") is None:
    raise missing_extra("temporal", "Running on Temporal")

from toolturn.temporal.client import Client, RunFailed
from toolturn.temporal.connection import TemporalUnavailable
from toolturn.temporal.worker import Worker

__all__ = ["Client", "RunFailed", "TemporalUnavailable", "Worker"]
