"""The commands that the viewer offers. Each works when it is pasted in any folder."""

import os
import shlex
from collections.abc import Sequence
from urllib.parse import parse_qs, urlsplit

from toolturn.cli.advice import is_served_call
from toolturn.cli.options import AGENT_SPEC_KEY, STORE_VARIABLE
from toolturn.events import TEMPORAL_ROUTE, RunStarted
from toolturn.store import Store
from toolturn.store.sqlite import SQLiteStore
from toolturn.viewer.cards import Question


class Suggestions:
    """`location` and `agent` are the options of `toolturn view`."""

    def __init__(self, store: Store | None, location: str | None, agent: str | None) -> None:
        self._store = _store_words(store, location)
        self._agent, self._folder = agent, os.getcwd()

    def __call__(self, start: RunStarted, question: Question | None) -> dict[str, str]:
        """Commands by their labels: for a question, or without one to resume the run."""
        if is_served_call(start) and question and question.is_approval and not question.decision:
            return self._decide(start, question)  # its MCP client then sends it again
        if not start.model:  # a Toolbox's calls are decided by its own program
            return {}
        in_temporal = TEMPORAL_ROUTE in (start.metadata or {})  # a decision wakes its worker
        if question is None or question.decision or question.reason == "interrupted":
            return {} if in_temporal else {"Resume": self._resume(start)}
        result = self._resume(start, f"--result={question.id}=TEXT")
        if question.reason == "unsettled":
            return {"Record the outcome": result}
        if question.reason == "outcome_unknown":
            rerun = self._resume(start, f"--rerun={question.id}")
            commands = {"If it took effect": result, "If it did not": rerun}
        elif question.reason == "external":
            commands = {"Give the result": result}
        else:
            commands = {}
        commands |= self._decide(start, question)
        if not in_temporal:
            commands["Then resume"] = self._resume(start)
        return commands

    def _decide(self, start: RunStarted, question: Question) -> dict[str, str]:
        deny = {"Deny": _command("deny", self._store, start.id, question.id)}
        if not question.is_approval or question.expired:
            return deny
        return {"Approve": _command("approve", self._store, start.id, question.id), **deny}

    def _resume(self, start: RunStarted, *decisions: str) -> str:
        options = [*self._store, *decisions]
        if start.has_deps:
            options += ["--deps", "DEPS"]
        if AGENT_SPEC_KEY in (start.metadata or {}):  # it remembers its agent and its folder
            return _command("resume", options, start.id)
        if self._agent is None:
            return _command("resume", [*options, "--agent", "FILE_OR_MODULE:NAME"], start.id)
        resume = _command("resume", [*options, "--agent", self._agent], start.id)
        return f"(cd {shlex.quote(self._folder)} && {resume})"


def _command(name: str, options: Sequence[str], *ids: str) -> str:
    end_of_options = ["--"] if any(key.startswith("-") for key in ids) else []
    return shlex.join(["toolturn", name, *options, *end_of_options, *ids])


def _store_words(store: Store | None, location: str | None) -> list[str]:
    """The word URL stands for an address that is not known here, or that has a password."""
    if isinstance(store, SQLiteStore):
        return ["--store", os.path.abspath(store.path)]
    if location and location == os.environ.get(STORE_VARIABLE):
        return []
    return ["--store", location if location and not _has_password(location) else "URL"]


def _has_password(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return True
    login = url.partition("://")[2].rpartition("@")[0]
    return ":" in login or any("password" in name for name in parse_qs(parts.query))
