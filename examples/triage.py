"""A triage agent hands the conversation to a specialist."""

from typing import Literal

from toolturn import Agent, tool
from toolturn.messages import without_calls

specialists = {
    "billing": Agent("local:", instructions="You answer questions about invoices."),
    "technical": Agent("local:", instructions="You help when the product does not work."),
}


@tool(final=True, effect="read")
def transfer(team: Literal["billing", "technical"]) -> str:
    """Hand the conversation to the team that can help."""
    return team


triage = Agent("local:", tools=[transfer], tool_choice=transfer)


def answer(question: str) -> str:
    routed = triage.run(question)
    return specialists[routed.output].run(history=without_calls(routed.messages)).text


if __name__ == "__main__":
    print(answer("Why was I charged twice?"))
