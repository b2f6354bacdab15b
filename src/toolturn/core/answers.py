"""A typed answer as JSON data, for readers that do not have its type."""

import json
from typing import Any

from toolturn._util.text import exact_json, parse_arguments, parse_repairing
from toolturn.core.events import AnswerForm

TAG, FIELDS = "type_name", "type_fields"


def answer_data(text: str, form: AnswerForm | None) -> Any:
    """From the text that was accepted, which is as the model wrote it."""
    is_object = form and not form.wrapped
    try:
        data = parse_arguments(text) if is_object else parse_repairing(text)
        return unwrapped(json.loads(exact_json(data)), form or AnswerForm())
    except ValueError:  # prose, or an enum's value with no quotes
        return text.strip()


def unwrapped(data: Any, form: AnswerForm) -> Any:
    """JSON data, which may be unfinished, without what was added to carry it."""
    if form.wrapped and isinstance(data, dict) and data.keys() == {"value"}:
        data = data["value"]
    return _without_tags(data) if form.tagged else data


def _without_tags(data: Any) -> Any:
    if isinstance(data, list):
        return [_without_tags(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data and data.keys() <= {TAG, FIELDS}:
        return _without_tags(data.get(FIELDS, {}))
    return {key: _without_tags(item) for key, item in data.items()}
