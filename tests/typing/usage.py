"""What a user's type checker must infer. test_types.py has mypy and pyright read it."""

from dataclasses import dataclass
from typing import Any, Literal, assert_type

from toolturn import Agent, Context, Hooks, Model, Result, Tool, events, tool, tools_of
from toolturn.testing import Recorded, block_real_models


@dataclass
class City:
    name: str


@tool
def add(a: int, b: int = 1) -> int:
    return a + b


@tool(effect="read", timeout=5)
async def find(ctx: Context[City], query: str) -> list[str]:
    assert_type(ctx.deps, City)
    return [query]


class Shop:
    @tool(approval=True)
    def refund(self, cents: int) -> str:
        return str(cents)


async def use() -> None:
    assert_type(add(1, b=2), int)
    assert_type(await find(Context(City("Oslo")), "q"), list[str])
    assert_type(Shop().refund(5), str)
    add("1")  # type: ignore[arg-type]
    tool(effect="raed")  # type: ignore[call-overload]

    plain = Agent("local:", tools=[add, find, Shop().refund, len])
    assert_type(plain.run("hi"), Result[str])
    plain.run("hi", histroy=[])  # type: ignore[call-overload]
    assert_type((await Agent("local:", output=City).arun("hi")).output, City)
    assert_type(Agent("local:", output=list[City]).conversation().run("hi").output, list[City])
    assert_type(Agent("local:", output=City | None).run("hi").output, City | None)
    assert_type(Agent("local:", output=Literal["a", "b"]).run("hi").output, Literal["a", "b"])
    for event in Agent("local:", output=City).stream("hi"):
        if isinstance(event, events.Finished):
            assert_type(event.result.output, City)


async def use_in_an_application() -> None:
    def greet(ctx: Context[City]) -> str:
        return ctx.deps.name

    agent = Agent("local:", instructions=["Be brief.", greet], validate=lambda text: None)
    assert_type(agent.run("hi", instructions=greet, model="local:"), Result[str])
    paused = agent.run("hi", output=City)
    assert_type(paused, Result[City])
    assert_type((await agent.conversation().arun("hi", output=list[int])).output, list[int])
    assert_type(agent.resume(paused, approve=paused.pending, by="ada"), Result[City])
    assert_type(agent.resume("run-1", output=City), Result[City])
    assert_type(agent.resume("run-1"), Result[str])
    agent.resume("run-1", by=5)  # type: ignore[call-overload]
    agent.max_rounds = 5  # type: ignore[attr-defined]
    with agent.override(model="local:", tools=tools_of(Shop()), deps=1) as same:
        assert_type(same, Agent[str])
    assert_type(agent.conversation().transcript(), list[dict[str, Any]])
    assert_type(tools_of(Shop()), list[Tool[..., Any]])
    async for event in agent.astream("hi", output=City):
        assert_type(events.to_dict(event), dict[str, Any])
        if isinstance(event, events.Finished):
            assert_type(event.result.output, City)
        elif isinstance(event, events.InnerEvent):
            assert_type(event.parent, str)
        elif isinstance(event, events.ArgumentsDelta):
            assert_type(event.text, str)
        elif isinstance(event, events.PartialOutput):
            assert_type(event.value, Any)  # it is not validated yet


def use_in_a_test() -> None:
    @tool(final=True)
    def hand_over(team: str) -> City:
        return City(team)

    assert_type(hand_over("billing"), City)
    tool(final="yes")  # type: ignore[call-overload]
    Hooks(before_prompt=5)  # type: ignore[arg-type]
    Recorded(5, "local:")  # type: ignore[arg-type]
    with block_real_models():
        model: Model = Recorded("greeting.json", "local:")
        assert_type(Agent(model, hooks=Hooks(before_prompt=str.strip)).run("hi"), Result[str])
