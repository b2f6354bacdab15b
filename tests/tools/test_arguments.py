import collections
import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from support import call_once, told

from toolturn import Tool, tool


class Line(BaseModel):
    cents: int
    price: Decimal = Decimal(0)


class Exact(BaseModel):
    model_config = ConfigDict(strict=True)
    day: datetime.date


def taking(annotation):
    def f(x):
        return [x]

    f.__annotations__ = {"x": annotation}
    return tool(f)


@pytest.mark.parametrize(
    ("annotation", "sent", "value"),
    [
        (int, '"500"', 500),
        (int, "5.0", 5),
        (int, "12345678901234567890123", 12345678901234567890123),
        (float, '"1.5"', 1.5),
        (float, "2", 2.0),
        (bool, '"false"', False),
        (Decimal, "1234567890.12345678901234567890", Decimal("1234567890.12345678901234567890")),
        (Decimal | None, "0.10", Decimal("0.10")),
        (
            list[Line],
            '[{"cents": 1, "price": 0.1000000000000000001}]',
            [Line(cents=1, price="0.1000000000000000001")],
        ),
        (Literal[1, 2], '"2"', 2),
        (list[int], '"[1,2]"', [1, 2]),
        (str, '"[1,2]"', "[1,2]"),
        (str | list[int], '"[1,2]"', "[1,2]"),
        (int | str, '"007"', "007"),
        (int | float, "1.5", 1.5),
        (dict[str, list[Line]], '{"a": ["{\\"cents\\": \\"3\\"}"]}', {"a": [Line(cents=3)]}),
        (Any, '{"a": 1.5}', {"a": 1.5}),
        (Exact, '{"day": "2027-01-02"}', Exact(day=datetime.date(2027, 1, 2))),
        (str, '"a\nb, }"', "a\nb, }"),
    ],
)
def test_lossless_coercion(annotation, sent, value):
    (got,) = call_once(taking(annotation), f'{{"x": {sent}}}').value
    assert repr(got) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (int, "true"),
        (int, "1.5"),
        (int, '"ten"'),
        (int, "1e999999999"),
        (int, "9" * 5000),
        (float, "false"),
        (float, "NaN"),
        (float, "1e999"),
        (float, '"inf"'),
        (float, "9007199254740993"),
        (Any, "[-Infinity]"),
        (Decimal, '"NaN"'),
        (Decimal, "true"),
        (bool, "1"),
        (bool, '"yes"'),
        (str, "5"),
        (str, '"\\ud800"'),
        (Literal[1, 2], "true"),
        (int | None, "true"),
        (datetime.date, "1700006400"),
        (datetime.datetime, '"1700000000"'),
        (datetime.timedelta, "5"),
        (Line, '{"cents": true}'),
        (Line, '{"cents": 1, "extra": 2}'),
        (Line | None, '{"cents": 1, "extra": 2}'),
        (Line, '{"cents": 1, "cents": 2}'),
        (int, '1, "x": 2'),
        (int, '1, "y": 2'),
        (int, "null"),
        (dict[datetime.date, int], '{"0": 1}'),
        (Annotated[str, AfterValidator(lambda key: {}[key])], '"a KeyError"'),
        (Any, "[" * 100_000 + "]" * 100_000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_anything_lossy_is_refused(annotation, sent):
    call = call_once(taking(annotation), f'{{"x": {sent}}}')
    assert (call.error, call.value) == ("validation", None)


def test_every_problem_is_reported_with_what_came():
    def book(
        days: int, room: Literal["single", "double"], guests: Annotated[int, Field(ge=1)], name: str
    ): ...

    error = told(call_once(book, {"days": "soon", "room": "suite", "guests": 0, "pet": 1}))
    assert set(error) == {"error", "details", "hint"}
    for words in (
        'days: expected an integer, got "soon"',
        '"double"',
        "guests",
        "name: missing",
        "pet",
    ):
        assert words in error["details"]


@pytest.mark.parametrize("text", ["", "  ", "null", "{}", '"{}"'])
def test_empty_arguments_are_an_empty_object(text):
    def ping():
        return "pong"

    assert call_once(ping, text).value == "pong"
    assert "x: missing" in told(call_once(taking(int), text))["details"]


@pytest.mark.parametrize(
    "text",
    ['```json\n{"x": ["a,]"]}\n```', '{"x": ["a,]",],}', '"{\\"x\\": [\\"a,]\\"]}"'],
)
def test_text_with_one_reading_is_repaired(text):
    assert call_once(taking(list[str]), text).value == [["a,]"]]


@pytest.mark.parametrize(
    "text", ['{"x":4}{"x":5}', "{'x': 4}", "[4]", "{,}", "x=4", '{"x": 4} or so']
)
def test_other_text_never_becomes_an_empty_object(text):
    def f(x: int = 0):
        return "ran"

    assert call_once(f, text).error == "validation"


@pytest.mark.parametrize("text", ['{"x": "hel', '{"x": "hello"', '{"x": "a", '])
def test_cut_off_text_is_called_that(text):
    assert "cut off" in told(call_once(taking(str), text))["details"]


def test_null_means_the_default_unless_none_is_allowed():
    def find(limit: int = 10, after: int | None = 5):
        return limit, after

    assert call_once(find, {"limit": None, "after": None}).value == (10, None)


def test_raw_schemas_follow_the_same_rules():
    properties = {
        "ids": {"type": "array", "items": {"$ref": "#/$defs/id"}},
        "note": {"type": "string"},
        "limit": {"type": "integer"},
        "day": {"type": "string", "format": "date"},
        "free": {"type": "object"},
    }
    schema = {"properties": properties, "$defs": {"id": {"type": "integer"}}}
    made = Tool.from_schema("tag", "", schema, lambda **arguments: arguments)
    sent = {"ids": '[1,"2"]', "note": "[1,2]", "limit": None, "free": {"a": 1.5}}
    assert call_once(made, sent).value == {"ids": [1, 2], "note": "[1,2]", "free": {"a": 1.5}}
    for wrong in {"limit": True}, {"other": 1}, {"day": "tomorrow"}, {"ids": ["x"]}:
        assert next(iter(wrong)) in told(call_once(made, wrong))["details"]


def test_nested_unions_do_not_take_exponential_time():
    branch = {"type": "object", "properties": {"k": {"$ref": "#/$defs/n"}}}

    class A(BaseModel):
        k: "A | B | None"

    class B(BaseModel):
        k: "A | B | None"
        note: str = ""

    A.model_rebuild()
    value = None
    for _ in range(12):
        value = {"k": value}
    assert call_once(taking(A), {"x": value}).error is None
    schema = {
        "properties": {"x": {"$ref": "#/$defs/n"}},
        "$defs": {"n": {"anyOf": [branch, {**branch}, {"type": "integer"}]}},
    }
    value = "5"
    for _ in range(14):
        value = {"k": value}
    assert call_once(Tool.from_schema("f", "", schema, lambda x: "ok"), {"x": value}).value == "ok"


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        (int, "1", "01"),
        (Annotated[int, AfterValidator(abs)], "1", "1.0"),
        (Decimal, "1.5", "1.50"),
        (datetime.datetime, "2020-01-01T00:00:00Z", "2020-01-01T01:00:00+01:00"),
    ],
)
@pytest.mark.parametrize("mapping", [dict, collections.OrderedDict])
def test_two_spellings_of_one_key_are_refused(mapping, key, first, second):
    made = taking(list[mapping[key, str] | None])
    assert "toolturn" not in str(made.schema)
    assert len(call_once(made, {"x": [{first: "a"}]}).value[0][0]) == 1
    assert "are the same" in told(call_once(made, {"x": [{first: "a", second: "b"}]}))["details"]
