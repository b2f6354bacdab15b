"""A typed answer while it streams."""

import re

from pydantic_core import from_json

from toolturn.core.events import PartialOutput
from toolturn.tools.output import Output

_GROWTH = 32
"""A long answer is parsed again only once it has grown by this fraction, so the cost is linear."""
_OPENING = re.compile(r"\s*(?:```\w*\s*)?(?=[\[{])")


class PartialAnswer:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._pieces: list[str] = []
        self._length = self._parsed_length = 0
        self._value: object = None

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)

    def event(self, *, last: bool) -> PartialOutput | None:
        """The answer so far, if it has changed and is worth parsing again."""
        grown = self._length - self._parsed_length
        if not grown or (not last and grown * _GROWTH < self._parsed_length):
            return None
        self._parsed_length = self._length
        text = "".join(self._pieces)
        self._pieces = [text]
        if not (opening := _OPENING.match(text)):
            return None
        try:
            data = from_json(text[opening.end() :], allow_partial="trailing-strings")
        except ValueError:  # the model is told once the answer is whole
            return None
        value = self._output.partial(data)
        if value is None or value == self._value:
            return None
        self._value = value
        return PartialOutput(value)
