"""What `run`, `chat` and `resume` print once a run has stopped."""

import contextlib
from collections.abc import Callable
from typing import Any

from toolturn import Result
from toolturn.cli.advice import next_step
from toolturn.cli.show import Screen
from toolturn.cli.terminal import print_json, stdout_to_stderr
from toolturn.errors import ToolturnError


def report(
    run: Callable[[], Result[Any]], as_json: bool, store: str | None, agent: str | None = None
) -> None:
    """Call `run`, and print its outcome as JSON, or else how to resume it."""

    def show(result: Result[Any]) -> None:
        if as_json:
            print_json(result.to_dict())
        else:
            say_how_to_resume(result, store, agent)

    try:
        with stdout_kept_for_json(as_json):
            result = run()
    except ToolturnError as error:
        if as_json and error.result:
            print_json(failure_data(error))
        elif error.result and error.result.calls:  # asking afresh would make them again
            say_how_to_resume(error.result, store, agent)
        raise
    except KeyboardInterrupt as interrupt:
        if stopped := getattr(interrupt, "result", None):
            show(stopped)
        raise
    show(result)


def stdout_kept_for_json(as_json: bool) -> contextlib.AbstractContextManager[None]:
    return stdout_to_stderr() if as_json else contextlib.nullcontext()


def failure_data(error: ToolturnError) -> dict[str, Any]:
    return {**error.result.to_dict(), "error": str(error)}


def say_how_to_resume(result: Result[Any], store: str | None, agent: str | None = None) -> None:
    """`store` and `agent` are the command's own options."""
    if result.status == "completed":
        return
    status = result.status.capitalize()
    if result.journal.store is None:
        return Screen().line(f"{status}. With --no-store, it cannot be resumed.", "yellow")
    step = next_step(result.journal.state, store, agent)
    Screen().line(f"{status}. {step}" if step else f"{status}.", "yellow")
