"""What earlier failures stop. Each lookup takes constant time, however many there were."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from toolturn._util.text import parse_arguments
from toolturn.core.history import latest_prompt, stops_in
from toolturn.core.messages import Stop, Unsettled
from toolturn.core.state import RunState
from toolturn.errors import ToolError
from toolturn.tools.arguments import as_shown
from toolturn.tools.registry import DeclaredTools
from toolturn.tools.tool import Tool

_MAX_NAMED = 50
"""How many earlier calls of one kind a `Pending` names."""

_canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode

Key = tuple[Any, ...]


class Stopped(NamedTuple):
    """What earlier failures mean for one call."""

    action: Literal["run", "ask", "refuse"] = "run"
    unsettled: tuple[str, ...] = ()
    """The earlier calls that whoever decides is told of."""
    repeats: tuple[str, ...] = ()
    """Earlier calls just like this idempotent one, whose key it takes."""


class Stops:
    """An index of `RunState.stops`, which catches up when it is asked."""

    def __init__(self, state: RunState, tools: DeclaredTools) -> None:
        self._state, self._tools = state, tools
        self._indexed = 0
        self._ids: dict[Key, list[str]] = defaultdict(list)

    def check(self, tool: Tool, text: str, json_args: dict[str, Any]) -> Stopped:
        for earlier in self._state.stop_log[self._indexed :]:
            self._index(earlier)
        self._indexed = len(self._state.stop_log)

        forms = [*_as_sent(text), json_args]
        writes = self._find([("writes",)])
        if tool.only_reads:
            return Stopped("run", writes)
        if tool.effect is None:
            refused = self._find(_tool_keys(tool, forms))
            return Stopped("refuse" if refused else "run", writes)
        identical = self._find(_identical_keys(tool.name, forms))
        similar = self._find(_required_keys(tool, forms))
        unsettled = tuple(dict.fromkeys([*reversed(writes), *identical, *similar]))
        if tool.effect == "idempotent":
            repeats = () if tool.inner_tools else identical[::-1]  # its inner calls have the keys
            return Stopped("run", unsettled if tool.approval else writes, repeats)
        return Stopped("ask" if unsettled else "run", unsettled)

    def _index(self, earlier: Unsettled) -> None:
        tool = self._tools.get_inner(earlier.name)
        stop = earlier.stops or self._implied(earlier, tool)
        forms = _as_sent(earlier.arguments)
        if tool and (stop != "writes" or tool.effect == "idempotent"):
            with contextlib.suppress(ToolError):
                forms.append(as_shown(tool.validator.validate(earlier.arguments)))
        keys: list[Key] = []
        if stop == "writes":
            keys.append(("writes",))
        if tool and stop == "tool":
            keys += _tool_keys(tool, forms)
        elif tool and stop == "required":
            keys += _required_keys(tool, forms)
        if stop == "identical" or (tool and tool.effect == "idempotent"):
            keys += _identical_keys(earlier.name, forms)
        for key in dict.fromkeys(keys):
            self._ids[key].append(earlier.id)

    def _implied(self, earlier: Unsettled, tool: Tool | None) -> Stop:
        """A history from elsewhere does not say what the call's effect was, but its tool does."""
        if tool is None or tool.approval or tool.effect == "write":
            return "writes"
        if tool.effect is None and not tool.only_reads:
            messages = self._state.start.messages
            before_prompt = stops_in(messages[: max(latest_prompt(messages), 0)])
            return "nothing" if earlier.id in before_prompt else "tool"
        return "nothing"

    def _find(self, keys: Iterable[Key]) -> tuple[str, ...]:
        """The calls under these keys that have not been settled, the latest first."""
        ids = (key for found in keys for key in self._unsettled(self._ids.get(found, [])))
        return tuple(dict.fromkeys(itertools.islice(ids, _MAX_NAMED)))

    def _unsettled(self, ids: list[str]) -> Iterator[str]:
        stops = self._state.stops
        while ids and ids[-1] not in stops:
            ids.pop()
        return (key for key in reversed(ids) if key in stops)


def _as_sent(text: str) -> list[dict[str, Any]]:
    """Calls are compared as sent and as validated: defaults may differ, and so may spellings."""
    try:
        return [parse_arguments(text)]
    except ValueError:
        return []


def _identical_keys(name: str, forms: list[dict[str, Any]]) -> list[Key]:
    return [("identical", name, _canonical(form)) for form in forms]


def _required_keys(tool: Tool, forms: list[dict[str, Any]]) -> list[Key]:
    """Equal where all the required arguments are."""
    required = tool.schema.get("required", ())
    complete = [form for form in forms if all(name in form for name in required)]
    return [("required", tool.name, _canonical([f[name] for name in required])) for f in complete]


def _tool_keys(tool: Tool, forms: list[dict[str, Any]]) -> list[Key]:
    """Some are equal unless the tool has required arguments and every one differs."""
    required = tool.schema.get("required", ())
    if not required:
        return [("tool", tool.name)]
    return [
        ("tool", tool.name, name, _canonical(form[name]))
        for form in forms
        for name in required
        if name in form
    ]
