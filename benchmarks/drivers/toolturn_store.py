"""toolturn with every tool a write, and the journal in SQLite. It runs only the `turn` case."""

import os

from . import toolturn


def make(base_url, model, tools):
    store = os.path.join(os.environ["BENCH_FOLDER"], "runs.db")
    return toolturn.make(base_url, model, tools, effect="write", store=store)
