"""What a case expects of the answer's text."""

from collections.abc import Mapping
from typing import Any

from toolturn._util.text import preview
from toolturn.quality.evaluating.case_files import typed
from toolturn.quality.evaluating.expectations import from_cell
from toolturn.quality.evaluating.matchers import (
    Argument,
    Field,
    check_matcher,
    matcher_json,
    matches,
)

_SCHEMA = {"type": "string"}
_TEXT = Field(_SCHEMA, _SCHEMA)


def read_answer(given: Any) -> tuple[Any, ...]:
    """The matchers, all of which must fit. Raises `ValueError` with the cause."""
    if typed(given) is None or given == "":
        return ()
    if isinstance(given, str) and given.startswith(('{"$', '["', "[{")):  # a table's cell
        given = from_cell(given, "answer")
    matchers = tuple(map(_matcher, given if isinstance(given, list | tuple) else [given]))
    for matcher in matchers:
        check_matcher(matcher, _TEXT, "answer")
    return matchers


def _matcher(given: Any) -> Any:
    """Plain text is a part of the answer, since a model seldom says just that."""
    if not isinstance(given, Mapping):
        return given if callable(given) else {"$contains": given}
    matcher = dict(given)
    if "$not" in matcher:
        matcher["$not"] = _matcher(matcher["$not"])
    if isinstance(matcher.get("$one_of"), list | tuple):
        matcher["$one_of"] = [_matcher(option) for option in matcher["$one_of"]]
    return matcher


def answer_problem(matchers: tuple[Any, ...], text: str) -> str | None:
    """Why the answer is wrong, if it is."""
    answer = Argument(_TEXT, text.strip(), text.strip())
    for matcher in matchers:
        try:
            fits = matches(matcher, answer)
        except Exception as error:  # from the case's own function
            return f"the answer's matcher raised {error!r}"
        if not fits:
            return f"expected {preview(matcher_json(matcher))}, got {preview(text)}"
    return None
