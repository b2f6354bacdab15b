"""A typed answer: its schema, its validation, and the tool that can carry it."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from toolturn._util.text import encode, exact_json, parse_repairing
from toolturn.core.state import FINAL_ANSWER
from toolturn.errors import ToolDefinitionError, ToolError
from toolturn.tools.coercion import Problems
from toolturn.tools.tool import Tool
from toolturn.tools.validation import SchemaValidator, Validator


class Output(Validator):
    """Providers want an object, so any other type travels as `{"value": ...}`."""

    def __init__(self, wanted: Any) -> None:
        self._wrapped = False
        if isinstance(wanted, Mapping):
            self._validator: Validator = SchemaValidator(FINAL_ANSWER, wanted)
        else:
            from toolturn.tools.pytypes import TypeValidator, typed_dict

            try:
                self._validator = TypeValidator(wanted)
            except Exception as error:
                cause = str(error).partition("\n")[0]
                raise ToolDefinitionError(f"output={wanted!r} cannot be JSON: {cause}") from None
            if "properties" not in self._validator.schema:
                self._wrapped = True
                self._validator = TypeValidator(typed_dict("Answer", {"value": wanted}))
        self.schema = self._validator.schema
        self.tool: Tool = Tool(
            _accept,
            FINAL_ANSWER,
            "Give the final answer. Call this once, when everything else is done.",
            self,
            effect="read",
            pinned=True,
        )

    def check(self, arguments: dict[str, Any]) -> tuple[Any, Problems]:
        """As the tool's validator: the value itself is taken later, by `read`."""
        return {}, self._validator.check(arguments)[1]

    def read(self, text: str) -> Any:
        """The validated answer. Raises a `validation` `ToolError`."""
        if not text.strip():
            raise ToolError("The answer is empty.", kind="validation")
        if not self._wrapped:
            return self._validator.validate(text)
        if text.strip() in self.schema["properties"]["value"].get("enum", ()):  # with no quotes
            text = exact_json(text.strip())
        with contextlib.suppress(ValueError):  # a bare value is as clear as a wrapped one
            value = parse_repairing(text)
            if not (isinstance(value, dict) and value.keys() == {"value"}):
                text = exact_json({"value": value})
        return self._validator.validate(text)["value"]

    def partial(self, data: Any) -> Any:
        """What a caller sees of an answer's JSON data so far. None if there is nothing yet."""
        if self._wrapped and isinstance(data, dict) and data.keys() <= {"value"}:
            data = data.get("value")
        return None if data == {} else data

    def first_valid(self, texts: Sequence[str], *, cut_off: bool) -> str:
        """The first text that `read` takes. Raises the last one's error if there is none."""
        for text in texts:
            if cut_off and not text.rstrip().endswith(("}", "]", '"', "`")):  # 12 of 1250
                problem = ToolError("It was cut off by the token limit. Make it shorter.")
                continue
            try:
                self.read(text)
            except ToolError as error:
                problem = error
            else:
                return text
        raise problem

    def instructions(self, by_tool: bool) -> str:
        if by_tool:
            return f"Give your final answer by calling {FINAL_ANSWER}, never as text."
        schema = encode(self.schema).decode()
        return f"Give your final answer as one JSON object and nothing else. Its schema:\n{schema}"


async def _accept() -> str:
    return "Answer received."
