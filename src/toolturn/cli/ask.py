"""Reading prompts and approvals from the person."""

import contextlib
import getpass
import os
import sys
import threading
from typing import TYPE_CHECKING, Any

from toolturn import Agent, Conversation, Result
from toolturn.cli.show import Screen, show_run
from toolturn.cli.terminal import one_line, safe
from toolturn.errors import UsageError

if TYPE_CHECKING:
    from toolturn.mcp import Elicitation

YES, NO = ("y", "yes"), ("n", "no")

_asking = threading.Lock()


def os_user() -> str:
    """Who decides, for the journal."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        if sys.platform == "win32":
            return "unknown"
        return f"uid {os.getuid()}"


def at_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def read_line(prompt: str, *, remember: bool = True) -> str | None:
    """None at the end of input. `remember` keeps the line for the up arrow."""
    try:
        if at_terminal() and sys.stdout.isatty():
            _enable_editing(remember)
            return input(prompt).strip()
        print(prompt, end="", flush=True, file=sys.stderr)
        if not (line := sys.stdin.readline() if sys.stdin else ""):
            raise EOFError
    except EOFError:
        print(file=sys.stderr)
        return None
    except UnicodeDecodeError:
        raise _not_text() from None
    if "\0" in line:  # as UTF-16 has
        raise _not_text()
    if not at_terminal():
        print(file=sys.stderr)
    return line.removeprefix("\ufeff").strip()


def ask_until_done(
    agent: Agent[Any], result: Result[Any], chat: Conversation[Any] | None = None, **options: Any
) -> Result[Any]:
    """Put approvals to the person, and resume with `options`. With no answer, it stays paused."""
    screen = Screen()
    answering = True
    while result.pending and answering:
        approve, deny = [], {}
        for pending in result.pending:
            _drop_typeahead()
            screen.pending(pending)
            if answering and pending.is_approval:
                answer = _answer(result)
                if answer is None:
                    answering = False
                elif answer.lower() in YES:
                    approve.append(pending.id)
                else:
                    deny[pending.id] = "" if answer.lower() in NO else answer
        if not (approve or deny):
            break
        stream = (chat or agent).stream_resume(
            result, approve=approve, deny=deny, by=os_user(), **options
        )
        result = show_run(stream, agent, result.id, result.calls)
    return result


def answer_server(question: "Elicitation") -> bool | None:
    """Put an MCP server's yes-or-no question, such as its own approval, to the person."""
    screen = Screen()
    with _asking:
        _drop_typeahead()
        screen.line(f"? {one_line(question.server)} asks:", "bold yellow")
        for text in question.message.splitlines():
            screen.line(f"  | {safe(text)}", "yellow")
        if question.schema is None or question.schema.get("properties"):
            screen.line("  Only a yes or a no can be given here, so this is cancelled.", "dim")
            return None
        answer = read_line("  Yes? [y/N] ", remember=False)
    return None if answer is None else answer.lower() in YES


def _not_text() -> UsageError:
    return UsageError(f"Standard input is not {sys.stdin.encoding} text.")


def _answer(paused: Result[Any]) -> str | None:
    try:
        return read_line("  Approve? [y/N, or a reason to deny] ", remember=False)
    except KeyboardInterrupt as interrupt:
        print(file=sys.stderr)
        interrupt.result = paused  # type: ignore[attr-defined]
        raise


def _enable_editing(remember: bool) -> None:
    if sys.platform != "win32":  # whose console edits lines itself
        with contextlib.suppress(ImportError):
            import readline

            readline.set_auto_history(remember)
            if "libedit" not in (readline.__doc__ or ""):  # a pasted text is one prompt
                readline.parse_and_bind("set enable-bracketed-paste on")


def _drop_typeahead() -> None:
    """What was typed before a call was shown must not decide it."""
    if not at_terminal():
        return
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
