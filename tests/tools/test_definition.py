import dataclasses
import datetime
import enum
import functools
import sqlite3
from collections.abc import Callable
from typing import Annotated, Literal, NotRequired, TypedDict

import jsonschema
import pytest
from pydantic import BaseModel, Field
from support import call_once, told

from toolturn import Agent, Context, Tool, ToolDefinitionError, tool
from toolturn.testing import Scripted, calls


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Address(TypedDict):
    city: str
    zip: NotRequired[str]


@dataclasses.dataclass
class Item:
    sku: str
    count: int = 1


class Node(BaseModel):
    title: str
    kids: list["Node"] = []


def test_schema_states_enums_bounds_formats_and_defaults():
    def order(
        colour: Colour,
        day: datetime.date,
        count: Annotated[int, Field(ge=1, le=9)],
        note: str | None,
        speed: Literal["slow", "fast"] = "slow",
        size: int = Field(3, gt=0),
    ): ...

    schema = tool(order).schema
    jsonschema.Draft202012Validator.check_schema(schema)
    fields = schema["properties"]
    assert schema["required"] == ["colour", "day", "count", "note"]
    assert schema["additionalProperties"] is False
    assert fields["colour"]["enum"] == ["red", "blue"]
    assert fields["day"]["format"] == "date"
    assert (fields["count"]["minimum"], fields["count"]["maximum"]) == (1, 9)
    assert (fields["speed"]["default"], fields["size"]["default"]) == ("slow", 3)


def test_nested_types_arrive_as_themselves():
    def ship(to: Address | None, items: list[Item], tree: Node, pair: tuple[int, str]):
        return to, items, tree, pair

    tree = {"title": "a", "kids": [{"title": "b"}]}
    sent = {"to": {"city": "Oslo"}, "items": [{"sku": "x"}], "tree": tree, "pair": [1, "a"]}
    assert call_once(ship, sent).value == ({"city": "Oslo"}, [Item("x")], Node(**tree), (1, "a"))
    assert call_once(ship, {**sent, "to": {"zip": "1"}}).error == "validation"


def test_any_legal_parameter_name_works(recwarn):
    def post(
        title: str,
        type: str,
        schema: str,
        properties: dict,
        model_config: int,
        _x: int,
        default: int = 0,
    ):
        return [title, type, schema, properties, model_config, _x, default]

    sent = dict(title="t", type="y", schema="s", properties={"title": 1}, model_config=1, _x=2)  # noqa: C408
    assert list(tool(post).schema["properties"]) == [*sent, "default"]
    assert call_once(post, sent).value == [*sent.values(), 0]
    assert not recwarn.list


def test_data_in_a_default_is_not_taken_for_keywords():
    def f(style: dict = {"title": "x", "properties": {}}): ...  # noqa: B006

    assert tool(f).schema["properties"]["style"]["default"] == {"title": "x", "properties": {}}


def test_alias_names_the_property():
    def mail(sender: Annotated[str, Field(alias="from")], /):
        """Args:
        sender: Who wrote it.
        """
        return sender

    assert tool(mail).schema["properties"]["from"]["description"] == "Who wrote it."
    assert call_once(mail, {"from": "a"}).value == "a"


POSTPONED = """
from __future__ import annotations
import dataclasses
from toolturn import Context, tool

def make():
    @dataclasses.dataclass
    class Inner:
        n: int

    @dataclasses.dataclass
    class Outer:
        inner: Inner

    @tool
    def f(ctx: Context[OnlyForTyping], value: Outer) -> AlsoOnlyForTyping:
        return value.inner.n
    return f

def broken(when: Missing): ...
"""


def test_postponed_annotations_resolve_local_classes():
    module = {"__name__": __name__}
    exec(POSTPONED, module)
    assert call_once(module["make"](), {"value": {"inner": {"n": 4}}}).value == 4
    with pytest.raises(ToolDefinitionError, match=r"'when'.*Missing"):
        tool(module["broken"])


def send(text: str, token: str):
    """Send a message."""
    return text, token


class Mailer:
    """Send a message."""

    def __call__(self, text: str):
        return text, "x"

    def send(self, text: str):
        """Send a message."""
        return text, "x"

    @tool
    def decorated(self, text: str):
        """Send a message."""
        return self.send(text)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@logged
async def wrapped(text: str):
    """Send a message."""
    return text, "x"


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (functools.partial(send, token="x"), "send"),
        (Mailer().send, "send"),
        (Mailer(), "Mailer"),
        (Mailer().decorated, "decorated"),
        (wrapped, "wrapped"),
    ],
)
def test_callables_that_are_not_plain_functions(function, name):
    made = tool(function)
    assert (made.name, made.description) == (name, "Send a message.")
    assert list(made.schema["properties"]) == ["text"]
    assert call_once(made, {"text": "hi"}).value == ("hi", "x")
    assert call_once(made, {"text": "hi", "token": "mine"}).error == "validation"


@pytest.mark.parametrize(
    "doc",
    [
        "Add.\n    Args:\n        x (float): The first\n            number.\n    ",
        "Add.\n\n    Parameters\n    ----------\n    x : float\n        The first number.\n    ",
        "Add.\n\n    :param x: The first number.\n    :type x: float\n    ",
    ],
)
def test_docstring_styles(doc):
    def add(x: float): ...

    add.__doc__ = doc
    assert tool(add).description == "Add."
    assert tool(add).schema["properties"]["x"]["description"] == "The first number."


def test_annotated_outranks_the_docstring_and_other_sections_stay():
    def f(x: Annotated[int, Field(description="mine")], y: Annotated[int, "plain"]):
        """Do it.

        Args:
            x: theirs

        When not to use:
            On Sundays.
        """

    assert [p["description"] for p in tool(f).schema["properties"].values()] == ["mine", "plain"]
    assert "On Sundays" in tool(f).description


def test_context_is_hidden_and_cannot_be_forged():
    def orders(ctx: Context, n: int):
        return ctx.deps, ctx.run_id, ctx.idempotency_key

    model = Scripted([calls("orders", n="x", ctx={"user": "other"}), calls("orders", n=1)], "done")
    result = Agent(model, tools=[orders]).run("go", deps="real-user")
    assert list(tool(orders).schema["properties"]) == ["n"]
    assert result.calls[0].error == "validation"
    assert "real-user" not in result.calls[0].result.text
    assert result.calls[1].value == ("real-user", result.id, result.calls[1].id)


def untyped(a: int, culprit): ...
def variadic(*culprit: int): ...
def keywords(**culprit: int): ...
def opaque(a: int, culprit: sqlite3.Connection): ...
def callback(culprit: Callable[[], int], b: int): ...


@pytest.mark.parametrize("function", [untyped, variadic, keywords, opaque, callback])
def test_a_mistake_names_the_parameter(function):
    with pytest.raises(ToolDefinitionError, match="'culprit'"):
        tool(function)


@pytest.mark.parametrize(
    "options",
    [
        {"effect": "reads"},
        {"timeout": -1},
        {"aproval": True},
        {"approval": "yes"},
        {"preview": lambda text, txt: 1},
    ],
)
def test_a_wrong_option_raises(options):
    with pytest.raises(ToolDefinitionError, match=next(iter(options))):
        tool(send, **options)


def test_two_tools_with_one_name_are_both_named():
    with pytest.raises(ToolDefinitionError, match=r"\.send and .*Mailer\.send"):
        Agent(Scripted(), tools=[send, Mailer().send])


def test_a_tool_is_still_the_function():
    assert tool(send)("a", token="b") == ("a", "b")
    assert tool(send).__doc__ == send.__doc__


SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "minimum": 1}},
    "required": ["n"],
}
OPENAPI = {"type": "OBJECT", "properties": {"n": {"type": "INTEGER", "minimum": 1}}}


@pytest.mark.parametrize(
    "declaration",
    [
        {"type": "function", "function": {"name": "f", "parameters": SCHEMA}},
        {"type": "function", "name": "f", "parameters": SCHEMA},
        {"name": "f", "input_schema": SCHEMA},
        {"name": "f", "inputSchema": SCHEMA},
        {"functionDeclarations": [{"name": "f", "parametersJsonSchema": SCHEMA}]},
        {"name": "f", "parameters": OPENAPI},
        {"toolSpec": {"name": "f", "inputSchema": {"json": SCHEMA}}},
    ],
)
def test_declarations_in_any_dialect(declaration):
    made = Tool.from_declaration(declaration, lambda n: n + 1)
    assert call_once(made, {"n": "2"}).value == 3
    assert "minimum of 1" in told(call_once(made, {"n": 0}))["details"]


def test_a_remote_reference_is_never_fetched(server):
    with pytest.raises(ToolDefinitionError, match="'f'"):
        Tool.from_schema("f", "", {"properties": {"a": {"$ref": f"{server.url}/s"}}}, print)
    assert not server.requests


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array"},
        {"properties": {"a": {"type": "strin"}}},
        {"properties": {"a": {"$anchor": "x"}, "b": {"$anchor": "x"}}},
        "{}",
    ],
)
def test_an_unusable_schema_raises(schema):
    with pytest.raises(ToolDefinitionError, match="schema"):
        Tool.from_schema("f", "", schema, print)


@pytest.mark.parametrize(
    "entry",
    ["    x：first", "    - x: first", "- `x` (int): first", "    * **x** - first", "    x:first"],
)
def test_a_parameter_is_described_whatever_its_colon_or_bullet(entry):
    def add(x: int): ...

    add.__doc__ = f"Add.\n\nArgs:\n{entry}\n"
    assert tool(add).description == "Add."
    assert tool(add).schema["properties"]["x"]["description"] == "first"


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    x: first\n    Never on Sundays.\n    old: gone\n",
        "Parameters\n----------\nx : int\n    first\nNever on Sundays.\nold : gone\n",
        ":param x: first\n:param old: gone\n    Never on Sundays.\n",
    ],
)
def test_a_line_about_no_parameter_stays_in_the_description(section):
    def add(x: int): ...

    add.__doc__ = f"Add.\n\n{section}"
    assert tool(add).schema["properties"]["x"]["description"] == "first"
    assert "Never on Sundays." in tool(add).description and "gone" in tool(add).description


def test_a_parameters_description_outranks_its_enums():
    class Unit(enum.Enum):
        """A unit."""

        KG = "kg"

    def convert(a: Unit, b: Annotated[Unit, "to"], c: Unit):
        """Convert.

        Args:
            a: from
        """

    described = [field["description"] for field in tool(convert).schema["properties"].values()]
    assert described == ["from", "to", "A unit."]
