"""`toolturn run`."""

import dataclasses
from typing import Annotated, Any

import typer

from toolturn import Result
from toolturn.cli.agent_spec import AgentOptions, deps_option
from toolturn.cli.ask import ask_until_done
from toolturn.cli.attachments import (
    STANDARD_INPUT,
    document_is_piped,
    prompt_with,
    read_attachments,
)
from toolturn.cli.outcome import report
from toolturn.cli.show import show_run

app = typer.Typer(add_completion=False)


@app.command()
@dataclasses.dataclass(kw_only=True)
class Run(AgentOptions):
    """Answer one prompt with your tools. A document that is piped in goes with it."""

    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask, in quotes.")]
    answers: Annotated[
        bool, typer.Option("--answers", help="Standard input has answers, and no document.")
    ] = False

    def __post_init__(self) -> None:
        report(self._answer, self.as_json, self.store, self.agent)

    def _answer(self) -> Result[Any]:
        with self.make_agent() as agent:
            deps = deps_option(self.deps)
            prompt = prompt_with(self.prompt, read_attachments(self._attached()))
            stream = agent.stream(prompt, **self.run_options(), **deps)
            return ask_until_done(agent, show_run(stream, agent), **deps)

    def _attached(self) -> list[str]:
        names = self.attachments or []
        if self.answers or STANDARD_INPUT in names or not document_is_piped():
            return names
        return [*names, STANDARD_INPUT]
