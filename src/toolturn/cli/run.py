"""`toolturn run`."""

import dataclasses
from typing import Annotated, Any

import typer

from toolturn import Result
from toolturn.cli.agent_spec import AgentOptions
from toolturn.cli.ask import ask_until_done
from toolturn.cli.outcome import report
from toolturn.cli.show import show_run

app = typer.Typer(add_completion=False)


@app.command()
@dataclasses.dataclass(kw_only=True)
class Run(AgentOptions):
    """Answer one prompt with your tools."""

    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask, in quotes.")]

    def __post_init__(self) -> None:
        report(self._answer, self.as_json, self.store)

    def _answer(self) -> Result[Any]:
        with self.agent() as agent:
            stream = agent.stream(self.prompt, scopes=self.scopes, metadata=self.spec.metadata())
            return ask_until_done(agent, show_run(stream, agent))
