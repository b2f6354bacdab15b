"""`toolturn chat`."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from toolturn import Conversation
from toolturn.cli.agent_spec import AgentOptions
from toolturn.cli.ask import ask_until_done, at_terminal, read_line
from toolturn.cli.outcome import failure_data, say_how_to_resume, stdout_kept_for_json
from toolturn.cli.show import Screen, show_run
from toolturn.cli.terminal import complain, print_json, safe
from toolturn.errors import ProviderError, ToolturnError, UsageError

app = typer.Typer(add_completion=False)


@app.command()
@dataclasses.dataclass(kw_only=True)
class Chat(AgentOptions):
    """Chat with a model that has your tools. Ctrl-C stops an answer; Ctrl-D or /exit leaves."""

    conversation: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A stored chat to continue, or a new one's id."),
    ] = None

    def __post_init__(self) -> None:
        if self.conversation and self.no_store:
            raise UsageError("--conversation needs a store. Leave out --no-store.")
        self._outcomes: list[dict[str, Any]] = []
        self._failed = False
        try:
            with stdout_kept_for_json(self.as_json), self.agent() as agent:
                chat = agent.conversation(self.conversation)
                _greet(chat)
                for prompt in _prompts():
                    self._answer(chat, prompt)
        finally:  # whatever ended the chat, its calls have been made
            if self.as_json:
                print_json(self._outcomes)
        if self._failed and not at_terminal():
            raise typer.Exit(1)

    def _answer(self, chat: Conversation[Any], prompt: str) -> None:
        try:
            stream = chat.stream(prompt, scopes=self.scopes, metadata=self.spec.metadata())
            result = ask_until_done(chat.agent, show_run(stream, chat.agent), chat)
        except KeyboardInterrupt as interrupt:
            if stopped := getattr(interrupt, "result", None):
                self._outcomes.append(stopped.to_dict())
            Screen().line("(stopped)", "yellow")
        except ToolturnError as error:
            if error.result:
                self._outcomes.append(failure_data(error))
            refused_key = isinstance(error, ProviderError) and error.kind == "auth"
            if refused_key or isinstance(error, UsageError):  # the next prompt would fail too
                raise
            self._failed = True
            complain(error)
        else:
            self._outcomes.append(result.to_dict())
            say_how_to_resume(result, self.store)


def _greet(chat: Conversation[Any]) -> None:
    screen = Screen()
    earlier = f"{len(chat.messages)} earlier messages" if chat.messages else "new"
    screen.line(f"Conversation {safe(chat.id)} ({earlier}). Ctrl-D or /exit leaves.", "dim")
    for pending in chat.pending:
        screen.pending(pending)
    if chat.pending:
        screen.line("A new prompt denies that. See `toolturn runs --status paused`.", "yellow")


def _prompts() -> Iterator[str]:
    """Until the person leaves. Ctrl-C only drops the line, as in a shell."""
    while True:
        try:
            prompt = read_line("> ")
        except KeyboardInterrupt:
            if not at_terminal():
                raise
            print("\n(Ctrl-D or /exit leaves)", file=sys.stderr)
            continue
        if prompt in (None, "/exit", "/quit"):
            return
        if prompt:
            yield prompt
