"""The `toolturn` command. Only the command that is asked for is imported."""

import contextlib
import logging
import os
import pkgutil
import sys
from typing import NoReturn

from toolturn.errors import ToolturnError

COMMANDS = {
    "demo": ("demo:app", "Have the embedded model answer a question with sample tools."),
    "run": ("run:app", "Answer one prompt with your tools."),
    "chat": ("chat:app", "Chat with a model that has your tools."),
    "serve": ("serve:app", "Chat with an agent and decide its calls in a browser."),
    "runs": ("runs:app", "List, show, delete and prune stored runs."),
    "approve": ("decide:approve_app", "Approve a paused run's calls."),
    "deny": ("decide:deny_app", "Deny a paused run's calls."),
    "resume": ("resume:app", "Resume a paused, failed or crashed run."),
    "view": ("view:app", "Step through stored runs in a browser."),
    "tools": ("tools:app", "Print the declarations that a provider would be sent."),
    "lint": ("lint:app", "Find what makes tools hard for a model to use."),
    "eval": ("eval:app", "Measure how often a model picks the right tool."),
    "probe": ("probe:app", "Find out what an endpoint really supports."),
    "mcp": ("mcp:app", "Serve your tools over MCP."),
    "worker": ("worker:app", "Run an agent as a Temporal worker."),
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "help" and arguments:
        name = arguments[0]
        arguments = [*arguments[1:], "--help"]
    if name in ("--help", "-h", "help"):
        lines = "\n".join(f"  {command:<9}{about}" for command, (_, about) in COMMANDS.items())
        print(f"Usage: toolturn COMMAND [--help]\n\nLets any LLM call your functions.\n\n{lines}")
        return
    if name == "--version":
        from importlib.metadata import version

        print(f"toolturn {version('toolturn')}")
        return
    if name not in COMMANDS:
        _fail(f"There is no command {name!r}. The commands: {', '.join(COMMANDS)}.", 2)
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.getLogger("toolturn").addHandler(handler)
    try:
        app = pkgutil.resolve_name(f"toolturn.cli.{COMMANDS[name][0]}")
        app.rich_markup_mode = None
        app.pretty_exceptions_enable = False
        app(args=arguments, prog_name=f"toolturn {name}", help_option_names=["-h", "--help"])
    except ToolturnError as error:
        _fail(str(error), 1)
    except KeyboardInterrupt:
        sys.exit(130)


def _fail(message: str, status: int) -> NoReturn:
    from toolturn.cli.terminal import complain

    complain(message)
    sys.exit(status)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from toolturn.cli.terminal import one_line, safe

        if os.environ.get("TOOLTURN_DEBUG"):
            return safe(super().format(record))
        first_line = record.getMessage().partition("\n")[0]
        return f"toolturn: {one_line(first_line)}"
