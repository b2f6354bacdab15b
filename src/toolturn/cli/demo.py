"""`toolturn demo`."""

from typing import Annotated, Any

import platformdirs
import typer

from toolturn import Agent, Result
from toolturn.cli import demo_tools as shop
from toolturn.cli.agent_spec import AgentSpec
from toolturn.cli.ask import ask_until_done, at_terminal
from toolturn.cli.loading import make_model
from toolturn.cli.options import BaseUrlOption, ModelOption, StoreOption, run_words, store_location
from toolturn.cli.outcome import say_how_to_resume
from toolturn.cli.show import Screen, show_run
from toolturn.cli.terminal import safe

app = typer.Typer(add_completion=False)

QUESTION = "Mei Lin's order arrived broken. Please refund it."


@app.command()
def demo(
    question: Annotated[
        str, typer.Argument(metavar="QUESTION", help="Your own question.", show_default=False)
    ] = QUESTION,
    model: ModelOption = "local:",
    base_url: BaseUrlOption = None,
    store: StoreOption = None,
) -> None:
    """Watch a model look up an order in a sample shop, and ask you to approve its refund."""
    embedded = model.startswith("local:")
    cache = platformdirs.user_cache_path("toolturn", appauthor=False) / "demo"
    chosen = make_model(model, base_url, **({"prompt_cache": str(cache)} if embedded else {}))
    metadata = AgentSpec(model, base_url, [shop.__name__]).metadata()  # for `toolturn resume`
    screen = Screen()
    with Agent(chosen, tools=shop.TOOLS, store=store_location(store)) as agent:
        screen.line(f"A shop on sample data. Its customers: {', '.join(shop.CUSTOMERS)}.", "dim")
        screen.line(f"It has made-up weather too, for {', '.join(shop.CITIES)}.", "dim")
        screen.line(f"> {safe(question)}", "bold")
        if embedded:
            screen.line("(the model loads and reads its tools, slowest the first time)", "dim")
        result = show_run(agent.stream(question, metadata=metadata), agent)
        result = ask_until_done(agent, result) if at_terminal() else _approve_all(agent, result)
    say_how_to_resume(result, store)
    screen.line(f"To step through this run: toolturn view {run_words(result.id, store)}", "dim")


def _approve_all(agent: Agent[Any], result: Result[Any]) -> Result[Any]:
    screen = Screen()
    while waiting := [pending for pending in result.pending if pending.is_approval]:
        for pending in waiting:
            screen.pending(pending)
        screen.line("  Approved by the demo: there is no terminal to ask, and no money moves.")
        ids = [pending.id for pending in waiting]
        result = show_run(agent.stream_resume(result, approve=ids, by="the demo"), agent, result.id)
    return result
