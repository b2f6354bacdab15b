"""A typed answer: its schema, its validation, and the tool that can carry it."""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from toolturn._util.text import encode, exact_json, fix_surrogates, parse_repairing
from toolturn.core.answers import unwrapped
from toolturn.core.events import AnswerForm
from toolturn.core.state import FINAL_ANSWER
from toolturn.errors import ToolDefinitionError, ToolError
from toolturn.tools.annotations import alternatives
from toolturn.tools.coercion import Problems
from toolturn.tools.tool import OWN_READ, Tool
from toolturn.tools.validation import SchemaValidator, Validator


class Output(Validator):
    """Providers want an object, so any other type travels as `{"value": ...}`."""

    def __init__(self, wanted: Any, rules: Literal["answer", "unaltered"] = "answer") -> None:
        self._wanted, self._rules = wanted, rules
        self.form = AnswerForm()
        if isinstance(wanted, Mapping):
            self._validator: Validator = SchemaValidator(FINAL_ANSWER, wanted)
        else:
            from toolturn.tools.pytypes import TypeValidator, typed_dict

            try:
                typed = TypeValidator(wanted, rules=rules)
            except Exception as error:
                cause = str(error).partition("\n")[0]
                raise ToolDefinitionError(f"output={wanted!r} cannot be JSON: {cause}") from None
            if wrapped := "properties" not in typed.schema:
                typed = TypeValidator(typed_dict("Answer", {"value": wanted}), rules=rules)
            self._validator, self.form = typed, AnswerForm(wrapped, typed.has_tags)
        self.schema = self._validator.schema
        self._takes_prose = self.form.wrapped and str in alternatives(wanted)
        self.tool: Tool = Tool(
            _accept,
            FINAL_ANSWER,
            "Give the final answer. Call this once, when everything else is done.",
            self,
            **OWN_READ | {"pinned": True},
        )

    def in_form(self, form: AnswerForm | None) -> "Output":
        """For a run that began with this form. Its model was given that schema, and keeps it."""
        return self if form == self.form or self._rules == "unaltered" else self._unaltered

    @functools.cached_property
    def _unaltered(self) -> "Output":
        return Output(self._wanted, "unaltered")

    def check(self, arguments: dict[str, Any]) -> tuple[Any, Problems]:
        """As the tool's validator: the value itself is taken later, by `read`."""
        return {}, self._validator.check(arguments)[1]

    def read(self, text: str) -> Any:
        """The validated answer. Raises a `validation` `ToolError`."""
        if not text.strip():
            raise ToolError("The answer is empty.", kind="validation")
        try:
            return self._read_json(text)
        except ToolError:
            if not self._takes_prose or _is_meant_as_json(text):
                raise
        return self._read_json(exact_json({"value": fix_surrogates(text)}))

    def _read_json(self, text: str) -> Any:
        if not self.form.wrapped:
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
        data = unwrapped(data, self.form)
        return None if data == {} else data

    def first_valid(self, texts: Sequence[str], *, cut_off: bool) -> str:
        """The first text that `read` takes. Raises the last one's error if there is none."""
        if self._takes_prose:  # words that lead up to the JSON are not the answer
            texts = [text for text in texts if _is_meant_as_json(text)] or texts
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
        if by_tool and self._takes_prose:
            return f"Give your final answer by calling {FINAL_ANSWER}, or as text if it is prose."
        if by_tool:
            return f"Give your final answer by calling {FINAL_ANSWER}, never as text."
        schema = encode(self.schema).decode()
        if self._takes_prose:
            return (
                "Give your final answer as one JSON object and nothing else, with any prose as "
                f"its string value. Its schema:\n{schema}"
            )
        return f"Give your final answer as one JSON object and nothing else. Its schema:\n{schema}"


def _is_meant_as_json(text: str) -> bool:
    """If so, a fault in it goes back to the model, and it is never taken for prose."""
    return bool(re.match(r'\s*(```\w*\s*)?(\{\s*["}\']|\{\s*$|\[\s*[{"])', text))


async def _accept() -> str:
    return "Answer received."
