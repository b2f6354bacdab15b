"""Less usual ways to write a tool's parameters and its result."""

import itertools
from collections.abc import Iterable
from dataclasses import make_dataclass
from typing import Annotated, Union

import pytest
from pydantic import BaseModel, v1
from support import call_once, told
from typing_extensions import TypeAliasType

from toolturn import Context, Tool, ToolDefinitionError, tool

Tree = Union[int, list["Tree"]]  # noqa: UP007
Odd = Union[int, list["Even"], dict[str, "Odd"]]  # noqa: UP007
Even = Union[int, list["Odd"], dict[str, "Even"]]  # noqa: UP007
Garden = make_dataclass("Garden", [("tree", Tree)], namespace={"__module__": __name__})
NamedTree = TypeAliasType("NamedTree", "int | list[NamedTree]")
Session = TypeAliasType("Session", Context[dict])


@pytest.mark.parametrize(
    ("steps", "end", "shown"),
    [
        ([], {"job": 7}, {"job": 7}),
        ([], 0, 0),
        (["half"], None, ["half"]),
        (["half"], {"job": 7}, {"yielded": ["half"], "returned": {"job": 7}}),
    ],
)
def test_what_a_generator_returns_is_not_lost(steps, end, shown):
    def work():
        yield from steps
        return end

    async def handing_over():
        return work()

    assert told(call_once(work)) == told(call_once(handing_over)) == shown


@pytest.mark.parametrize("steps", [[], ["checking"]])
def test_an_error_that_a_generator_returns_is_a_failure(steps):
    def add():
        yield from steps
        return {"error": "unknown_product"}

    result = call_once(add).result
    assert result.error
    assert "unknown_product" in result.text


class Batch(BaseModel):
    amounts: Iterable[int]


def test_an_iterable_can_be_read_by_the_approval_rule_and_by_the_tool():
    @tool(approval=lambda fees, batch: sum(fees) + sum(batch.amounts) > 100)
    def pay(fees: Iterable[int], batch: Batch):
        return [sum(fees), sum(batch.amounts)]

    assert told(call_once(pay, {"fees": [1, 2], "batch": {"amounts": [3, 4]}})) == [3, 7]


def test_an_iterable_is_validated_before_the_tool_runs():
    paid = []

    def pay(amounts: Iterable[int]):
        paid.extend(amounts)

    assert call_once(pay, {"amounts": [1, "all"]}).result.error
    assert not paid


@pytest.mark.parametrize(
    "alias",
    [Session, Session | None, Annotated[Session, "who"], TypeAliasType("Maybe", Session | None)],
)
def test_a_context_under_an_alias_is_injected(alias):
    def whoami(session: alias):
        return session.tool

    assert call_once(whoami).value == "whoami"
    assert tool(whoami).schema["properties"] == {}
    assert call_once(Tool.from_schema("raw", "", {"type": "object"}, whoami)).value == "raw"


@pytest.mark.parametrize("alias", [Tree, "Tree", NamedTree, "list[Tree] | None", Odd, "Even"])
def test_a_recursive_alias_is_checked_at_any_depth(alias):
    def grow(tree: alias):
        return tree

    assert told(call_once(grow, {"tree": [1, [[[[2]]]]]})) == [1, [[[[2]]]]]
    assert call_once(grow, {"tree": [1, [[[["two"]]]]]}).error == "validation"


def test_a_plain_recursive_alias_in_a_field_is_refused_with_advice():
    def plant(garden: Garden): ...

    with pytest.raises(ToolDefinitionError, match=r"'garden'.*TypeAliasType"):
        tool(plant)


def test_a_pydantic_1_model_is_shown_as_json():
    class Ids(v1.BaseModel):
        __root__: list[int]

    class Order(v1.BaseModel):
        item_ids: Ids = v1.Field(alias="itemIds")

    def orders():
        return [Order(itemIds=[1]), Ids(__root__=[2])]

    assert told(call_once(orders)) == [{"itemIds": [1]}, [2]]


@pytest.mark.parametrize("wrap", [lambda items: items, lambda items: {"items": items}])
def test_an_endless_iterator_fails_its_call(wrap):
    def blocking():
        return wrap(itertools.repeat(1))

    async def awaited():
        return wrap(itertools.repeat(1))

    for function in blocking, awaited:
        result = call_once(function).result
        assert result.error
        assert "yielded over 1000000 items" in result.text
