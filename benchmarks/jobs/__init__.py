"""Small jobs for `local_jobs.py`: model-written, with made-up data that only the tools know."""

from typing import NamedTuple

from toolturn import ToolError


class Job(NamedTuple):
    kind: str
    tools: list
    question: str
    expected: tuple[str, ...]
    """Patterns that the answer must all match."""


def jobs(tools: list, *rows: tuple[str, ...]) -> list[Job]:
    return [Job(kind, tools, question, tuple(expected)) for kind, question, *expected in rows]


def look_up(table: dict, key: str, what: str):
    for known, value in table.items():
        if known.lower() == key.strip().lower():
            return value
    raise ToolError(f"There is no {what} {key!r}.")
