"""`toolturn chat`."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from toolturn import Conversation, Media
from toolturn.cli.agent_spec import AgentOptions, deps_option
from toolturn.cli.ask import ask_until_done, at_terminal, read_line
from toolturn.cli.attachments import STANDARD_INPUT, prompt_with, read_attachments, read_file
from toolturn.cli.outcome import failure_data, say_how_to_resume, stdout_kept_for_json
from toolturn.cli.show import Screen, show_run
from toolturn.cli.terminal import complain, print_json, safe
from toolturn.errors import ProviderError, ToolturnError, UsageError

app = typer.Typer(add_completion=False)

_HELP = """\
/attach FILE  Send a file with your next prompt.
/help         Show this list.
/exit         Leave, as /quit and Ctrl-D do.
Ctrl-C stops an answer. Any other line is a prompt."""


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
            with stdout_kept_for_json(self.as_json), self.make_agent() as agent:
                self._deps = deps_option(self.deps)
                attached = read_attachments(self.attachments)
                if STANDARD_INPUT in (self.attachments or ()) and not at_terminal():
                    raise UsageError("With `--attach -`, chat needs a terminal for its prompts.")
                chat = agent.conversation(self.conversation)
                _greet(chat)
                for prompt in _prompts(attached):
                    self._answer(chat, prompt)
        finally:  # whatever ended the chat, its calls have been made
            if self.as_json:
                print_json(self._outcomes)
        if self._failed and not at_terminal():
            raise typer.Exit(1)

    def _answer(self, chat: Conversation[Any], prompt: str | list[str | Media]) -> None:
        try:
            stream = chat.stream(prompt, **self.run_options(), **self._deps)
            result = ask_until_done(chat.agent, show_run(stream, chat.agent), chat, **self._deps)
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
            say_how_to_resume(result, self.store, self.agent)


def _greet(chat: Conversation[Any]) -> None:
    screen = Screen()
    earlier = f"{len(chat.messages)} earlier messages" if chat.messages else "new"
    screen.line(
        f"Conversation {safe(chat.id)} ({earlier}). Ctrl-D or /exit leaves; see /help.", "dim"
    )
    for pending in chat.pending:
        screen.pending(pending)
    if chat.pending:
        screen.line("A new prompt denies that. See `toolturn runs --status paused`.", "yellow")


def _prompts(attached: list[Media]) -> Iterator[str | list[str | Media]]:
    """Each with the files that were attached since the one before."""
    for line in _lines():
        command, _, path = line.partition(" ")
        if line in ("/help", "/attach"):
            Screen().line(_HELP)
        elif command == "/attach":
            try:
                attached = [*attached, read_file(path.strip())]
            except UsageError as error:
                if not at_terminal():  # the next prompt would go without it
                    raise
                complain(error)
            else:
                Screen().line(f"{safe(attached[-1].name)} goes with your next prompt.", "dim")
        else:
            yield prompt_with(line, attached)
            attached = []


def _lines() -> Iterator[str]:
    """Until the person leaves. Ctrl-C only drops the line, as in a shell."""
    while True:
        try:
            line = read_line("> ")
        except KeyboardInterrupt:
            if not at_terminal():
                raise
            print("\n(Ctrl-D or /exit leaves)", file=sys.stderr)
            continue
        if line in (None, "/exit", "/quit"):
            return
        if line:
            yield line
