"""One run's side of the rule in `core/trust.py`: what it knows, and the labels on its results."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from toolturn._util.schemas import nodes
from toolturn.core import trust
from toolturn.core.calls import Call
from toolturn.core.messages import Fact, Results
from toolturn.core.state import RunState
from toolturn.core.text_matching import alphanumerics, leaves, links_in
from toolturn.tools.registry import DeclaredTools
from toolturn.tools.tool import Tool

EarlierFacts = Callable[[], Sequence[Fact]]
"""What the outer run, or a toolbox's conversation, knows."""


class Trust:
    def __init__(self, state: RunState, tools: DeclaredTools, earlier: EarlierFacts | None) -> None:
        self._state, self._tools, self._earlier = state, tools, earlier
        self._facts: list[Fact] | None = None
        self._calls_read = 0
        self.inherited: dict[str, Sequence[Fact]] = {}
        """By call, what an inner agent's run adds to its result."""

    @property
    def applies(self) -> bool:
        """False, at no cost, in a program that has no untrusted text."""
        state = self._state
        if state.untrusted or self._tools.scoped.untrusted:
            return True
        return self._earlier is not None and trust.untrusted_source(self._earlier()) is not None

    def facts(self) -> Sequence[Fact]:
        state = self._state
        if self._facts is None:
            self._facts = [*(self._earlier() if self._earlier else ()), *self._from_history()]
        for call in state.finished[self._calls_read :]:
            assert call.result
            self._facts += trust.facts_of(call.result, call.request.arguments)
        self._calls_read = len(state.finished)
        return self._facts

    def _from_history(self) -> Iterator[Fact]:
        start = self._state.start
        yield Fact("prompt", start.instructions)
        if start.untrusted:
            yield Fact("untrusted", start.untrusted)
        yield from trust.facts_in(start.messages, prompts=start.parent is None)
        # A history from elsewhere has no labels, but it has the tools' names.
        rounds = (message.results for message in start.messages if isinstance(message, Results))
        unlabelled = {r.name for results in rounds for r in results if r.wrote and not r.facts}
        for name in sorted(unlabelled & self._tools.scoped.untrusted):
            yield Fact("untrusted", name)

    def objection(self, tool: Tool, json_args: dict[str, Any]) -> str | None:
        """Why this call needs approval, if untrusted text could have steered it."""
        if tool.exempt or not self.applies:
            return None
        facts = self.facts()
        if trust.untrusted_source(facts) is None:
            return None
        targets = _targets(tool, json_args)
        return trust.objection(facts, targets, links_in(json_args), reads=tool.only_reads)

    def label(self, call: Call, tool: Tool | None, *, ran: bool) -> tuple[Fact, ...]:
        """What a finished call adds to the facts. `ran` includes a result that was supplied."""
        facts = [f for child in call.children if child.result for f in child.result.facts]
        facts += self.inherited.pop(call.id, ())
        if tool and ran and tool.untrusted:
            facts.append(Fact("untrusted", tool.name))
        if tool and call.arguments is not None:
            if call.approval:
                seen = [*(_targets(tool, call.arguments) or ()), *links_in(call.arguments)]
                facts += [Fact("approved", value) for value in seen]
            if not tool.only_reads and self.applies and trust.untrusted_source(self.facts()):
                written = " ".join(leaves(call.arguments, keys=True))
                facts.append(Fact("written", alphanumerics(written)))
        return tuple(dict.fromkeys(facts)) if facts else ()


def _targets(tool: Tool, json_args: dict[str, Any]) -> list[str] | None:
    """As `objection` takes them. A parameter's own default is the application's choice."""
    if not tool.targets:
        return None if tool.targets is None else []
    properties = tool.schema.get("properties", {})
    fields = {name for node, _ in nodes(tool.schema) for name in node.get("properties", ())}
    chosen: list[str] = []
    any_given = False
    for target in tool.targets:
        name, *path = [target] if target in json_args else target.split(".")
        given = list(leaves(_at(json_args.get(name), path), keys=True, known=fields))
        any_given |= bool(given)
        schema = properties.get(name)
        if not (isinstance(schema, dict) and schema.get("default") == json_args.get(name)):
            chosen += given
    return chosen if any_given else None


def _at(value: Any, path: Sequence[str]) -> Any:
    if not path:
        return value
    if isinstance(value, list):
        return [_at(item, path) for item in value]
    return _at(value.get(path[0]), path[1:]) if isinstance(value, dict) else value
