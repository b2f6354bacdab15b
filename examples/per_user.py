"""Instructions and a tool that depend on the signed-in user."""

from dataclasses import dataclass

from toolturn import Agent, Context, tool


@dataclass
class Customer:
    name: str
    balance: float


@tool(effect="read")
def get_balance(ctx: Context[Customer]) -> float:
    """Give the customer's balance in dollars."""
    return ctx.deps.balance


def greeting(ctx: Context[Customer]) -> str:
    return f"You are a bank's assistant. The customer's name is {ctx.deps.name}."


agent = Agent("local:", tools=[get_balance], instructions=greeting)

if __name__ == "__main__":
    print(agent.run("What is my balance?", deps=Customer("Ada", 123.45)).text)
