import functools
import json
import types
from typing import Annotated

import pytest
from pydantic import BaseModel, field_validator
from support import need_module, told

from toolturn import Agent, ToolDefinitionError, tool, tools_of
from toolturn.testing import Scripted, calls


@pytest.fixture
def lc(monkeypatch):
    need_module("langchain_core")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    import langchain_core.tools

    return langchain_core.tools


def use(source, deps=None, **arguments):
    agent = Agent(Scripted(calls(source.name, **arguments), "done"), tools=[source])
    return agent.run("go", deps=deps).calls[0]


def test_the_tools_of_an_object():
    class Base(BaseModel):
        def stock(self) -> int:
            return 3

    class Shop(Base):
        @property
        def balance(self):
            raise AssertionError("a property ran")

        @staticmethod
        def hours() -> str:
            return "9 to 5"

        def _audit(self): ...

    class Desk:
        @tool(approval=True)
        def refund(self, order: str) -> str:
            return order

    assert [(t.name, t()) for t in tools_of(Shop())] == [("stock", 3), ("hours", "9 to 5")]
    (refund,) = tools_of(Desk())
    assert refund.approval and refund("A7") == "A7"
    for nothing in Shop, "text", object():
        with pytest.raises(ToolDefinitionError):
            tools_of(nothing)


def test_the_tools_of_a_module():
    shop = types.ModuleType("shop")
    vars(shop).update(tool=tool, dumps=json.dumps, cache=functools.cache)
    source = "def a(): ...\n@tool\ndef b(): ...\n@cache\ndef c(): ...\ndef _d(): ...\nclass E: ..."
    exec(source, vars(shop))
    assert [t.name for t in tools_of(shop)] == ["a", "b", "c"]
    shop.__all__ = ["b"]
    assert [t.name for t in tools_of(shop)] == ["b"]


class Order(BaseModel):
    number: int = 1


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (Order, "tools_of"),
        (Order(), "tools_of"),
        (json, r"tools_of\(json\)"),
        ("web_search", "'web_search' is not a tool"),
        (type("FunctionTool", (), {"__module__": "agents.tool"})(), "another library"),
    ],
)
def test_what_is_not_a_tool_is_refused_with_advice(source, advice):
    with pytest.raises(ToolDefinitionError, match=advice):
        Agent(Scripted(), tools=[source])
    with pytest.raises(ToolDefinitionError, match=advice):
        tool(source)


def test_langchain_tools_of_each_form(lc):
    @lc.tool
    def times(a: int, b: int = 2) -> dict:
        """Multiply."""
        return {"product": a * b}

    @lc.tool
    async def later(order: Order) -> int:
        """Look up."""
        return order.number

    class Shout(lc.BaseTool):
        name: str = "shout"
        description: str = "Shout."

        def _run(self, text: str, run_manager=None):
            return text.upper()

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    raw = lc.StructuredTool(name="raw", description="", args_schema=schema, func=lambda n: n + 1)
    assert use(times, a="4").value == {"product": 8}
    assert use(times, a="x").error == use(raw).error == "validation"
    assert use(later, order={"number": 7}).value == 7
    assert use(Shout(), text="hi").value == "HI"
    assert use(raw, n=1).value == 2
    assert use(lc.Tool("echo", lambda text: text, "Echo."), tool_input="a").value == "a"
    assert tool(times, approval=True).approval and tool(times).description == "Multiply."


def test_injected_arguments_come_from_deps_and_never_from_the_model(lc):
    @lc.tool
    def orders(
        user: Annotated[str, lc.InjectedToolArg], call: Annotated[str, lc.InjectedToolCallId]
    ) -> str:
        """List orders."""
        return f"{user} {call}"

    assert tool(orders).schema["properties"] == {}
    made = use(orders, {"user": "ann"})
    assert made.value == f"ann {made.id}"
    assert use(orders, {"user": "ann"}, user="bob").error == "validation"
    assert "'user'" in told(use(orders))["details"]


def test_an_artifact_is_kept_from_the_model(lc):
    @lc.tool(response_format="content_and_artifact")
    def report():
        """Report."""
        return "two rows", [1, 2]

    made = use(report)
    assert (made.result.text, made.value.artifact) == ("two rows", [1, 2])


def test_return_direct_is_final(lc):
    @lc.tool(return_direct=True)
    def finish():
        """Finish."""
        return "over"

    assert Agent(Scripted(calls("finish")), tools=[finish]).run("go").output == "over"


def test_a_handled_error_or_a_refused_argument_is_no_success(lc):
    class Arguments(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def even(cls, n):
            assert n % 2 == 0, "must be even"
            return n

    def fail(n):
        raise lc.ToolException("sold out")

    made = lc.StructuredTool.from_function(
        fail, description="Buy.", args_schema=Arguments, handle_tool_error=True
    )
    assert (use(made, n=2).error, told(use(made, n=2))["details"]) == ("failed", "sold out")
    assert use(made, n=1).error == "validation"
