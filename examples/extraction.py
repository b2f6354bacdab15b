"""A typed extraction pipeline: look the supplier up, then fill in an Invoice. Sample data.

python examples/extraction.py --model anthropic:claude-sonnet-5-6
"""

import argparse
import datetime
from decimal import Decimal

from pydantic import BaseModel, model_validator

from toolturn import Agent, Model, tool

SUPPLIERS = {"S-17": "Example Paper Ltd", "S-22": "Example Ink Ltd"}
SAMPLE = "Example Paper, invoice of 3 March 2027. Paper 24.00, envelopes 6.50. Total 30.50."


class Line(BaseModel):
    item: str
    amount: Decimal


class Invoice(BaseModel):
    supplier_id: str
    day: datetime.date
    lines: list[Line]
    total: Decimal

    @model_validator(mode="after")
    def adds_up(self):
        # The model gets this message, and answers again.
        if (added := sum(line.amount for line in self.lines)) != self.total:
            raise ValueError(f"the lines add up to {added}, not {self.total}")
        return self


@tool(effect="read")
def find_supplier(name: str) -> list[dict]:
    """Find a supplier's id. Use it for every invoice; never make an id up.

    Args:
        name: Part of the supplier's name, such as "Paper".
    """
    found = {key: value for key, value in SUPPLIERS.items() if name.lower() in value.lower()}
    return [{"id": key, "name": value} for key, value in found.items()]


def extract(text: str, model: Model) -> Invoice:
    agent = Agent(model, tools=[find_supplier], tool_choice=find_supplier, output=Invoice)
    return agent.run(f"Extract this invoice:\n\n{text}").output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Turn an invoice's text into a typed value.")
    parser.add_argument("text", nargs="?", default=SAMPLE)
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    given = parser.parse_args()
    print(
        extract(given.text, Model(given.model, base_url=given.base_url)).model_dump_json(indent=2)
    )
