"""A table that fills in while the model writes it."""

from pydantic import BaseModel
from rich.live import Live
from rich.markup import escape
from rich.table import Table

from toolturn import Agent, events


class Whale(BaseModel):
    name: str
    metres: float


agent = Agent("local:", output=list[Whale])


def show(prompt: str) -> None:
    with Live() as live:
        for event in agent.stream(prompt):
            if isinstance(event, events.PartialOutput):
                table = Table("name", "metres")
                for row in event.value:
                    table.add_row(*(escape(str(row.get(key, ""))) for key in Whale.model_fields))
                live.update(table)


if __name__ == "__main__":
    show("List five whales.")
