"""Keeping a call on its own path, also where the server decodes a path before it routes it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from toolturn.openapi.errors import Unsendable
from toolturn.openapi.operations import VARIABLE, Operation


def split_template(path: str) -> tuple[str, str]:
    """A path's template, and the fixed query that some descriptions put after it."""
    template, _, query = path.partition("#")[0].partition("?")
    return template, query


def check_segment(text: str) -> None:
    """Refuses a path's value that would drop or climb out of its segment."""
    steps = re.split(r"[/\\]", unquote(text))
    if not text or any(step.partition(";")[0] in (".", "..") for step in steps):
        raise Unsendable("a value in the path cannot be empty, or have . or .. as a step")


class Routes:
    """All the paths of a description, whether they are mounted or not."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self._by_shape: dict[tuple[str, int], list[str]] = defaultdict(list)
        for operation in operations:
            template, _ = split_template(operation.path)
            self._by_shape[operation.method, template.count("/")].append(template)

    def check(self, method: str, template: str, path: str) -> None:
        """Refuses a path that is another operation's, unless it fits its own template better."""
        steps = unquote(path).split("/")
        slashes = len(steps) - 1
        has_grown = slashes != template.count("/")
        for other in self._by_shape.get((method, slashes), ()):
            if all(map(_fits, other.split("/"), steps)):
                if has_grown or _fixed_length(other) > _fixed_length(template):
                    raise Unsendable(f"these values would make it a call to {method} {other}")


def _fixed_length(template: str) -> int:
    return len(VARIABLE.sub("", template).replace("/", ""))


def _fits(pattern: str, step: str) -> bool:
    fixed = VARIABLE.split(pattern)[::2]
    if len(fixed) == 1:
        return pattern == step
    return step.startswith(fixed[0]) and step.endswith(fixed[-1]) and all(t in step for t in fixed)
