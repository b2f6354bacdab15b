"""`toolturn demo`."""

from typing import Annotated

import typer

from toolturn import Agent
from toolturn.cli.demo_tools import CITIES, check_budget, get_weather
from toolturn.cli.loading import make_model
from toolturn.cli.options import BaseUrlOption, ModelOption
from toolturn.cli.show import Screen, show_run
from toolturn.cli.terminal import safe

app = typer.Typer(add_completion=False)

QUESTION = (
    "Is the weather in Taipei good for a picnic today? "
    "And is a budget of 800 enough for 5 people at 140 each?"
)


@app.command()
def demo(
    question: Annotated[
        str, typer.Argument(metavar="QUESTION", help="Your own question.", show_default=False)
    ] = QUESTION,
    model: ModelOption = "local:",
    base_url: BaseUrlOption = None,
) -> None:
    """Watch a model answer with two sample tools: the weather and a picnic budget."""
    with Agent(make_model(model, base_url), tools=[get_weather, check_budget]) as agent:
        screen = Screen()
        screen.line(f"The weather is sample data, not a forecast, for {', '.join(CITIES)}.", "dim")
        screen.line(f"> {safe(question)}", "bold")
        show_run(agent.stream(question))
