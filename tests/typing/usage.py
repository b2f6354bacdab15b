"""What a user's type checker must infer. test_types.py has mypy and pyright read it."""

from dataclasses import dataclass
from typing import Literal, assert_type

from toolturn import Agent, Context, Result, events, tool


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
    plain.run("hi", histroy=[])  # type: ignore[call-arg]
    assert_type((await Agent("local:", output=City).arun("hi")).output, City)
    assert_type(Agent("local:", output=list[City]).conversation().run("hi").output, list[City])
    assert_type(Agent("local:", output=City | None).run("hi").output, City | None)
    assert_type(Agent("local:", output=Literal["a", "b"]).run("hi").output, Literal["a", "b"])
    for event in Agent("local:", output=City).stream("hi"):
        if isinstance(event, events.Finished):
            assert_type(event.result.output, City)
