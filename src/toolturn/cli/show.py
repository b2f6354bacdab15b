"""Showing a run as it happens."""

import contextlib
import json
import os
import signal
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich.console import Console

from toolturn import Pending, Result, events
from toolturn._util.text import truncate
from toolturn.cli.terminal import one_line, safe

if TYPE_CHECKING:
    from toolturn import Agent, Call

MAX_LINE_CHARS = 300
_INDENT = "    "


def call_text(name: str, arguments: Mapping[str, Any]) -> str:
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return safe(f"{name}({', '.join(pairs)})").replace("\n", "\\n")


class Screen:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._open_line: type | None = None
        self._depths: dict[str, int] = {}
        """By id, how deep each inner call is."""

    def line(self, text: str, style: str = "") -> None:
        self.end_line()
        self._console.print(text, style=style)

    def end_line(self) -> None:
        if self._open_line:
            self._console.print()
            self._open_line = None

    def pending(self, pending: Pending) -> None:
        """In full: what is approved must be what is seen."""
        why = {
            "approval": "needs approval",
            "untrusted": "needs approval, because untrusted text may have steered it",
            "external": "needs its result from outside",
            "outcome_unknown": "may or may not have taken effect",
        }[pending.reason]
        self.line(f"? {call_text(pending.name, pending.arguments)} {why}", "bold yellow")
        for text in pending.preview.splitlines() if pending.preview else ():
            self.line(f"  | {safe(text)}", "yellow")
        if pending.unsettled:
            self.line("  An earlier call's outcome is unknown. This one may repeat it.", "red")
        self.line(f"  id {safe(pending.id)}", "dim")

    def event(self, event: events.Event) -> None:
        """Show an event of a run that is streaming."""
        if not isinstance(event, events.TextDelta | events.ReasoningDelta):
            return self._nested(event, 0)
        if self._open_line is not type(event):
            self.end_line()
        self._open_line = type(event)
        if isinstance(event, events.ReasoningDelta):
            self._console.print(safe(event.text), style="dim", end="")
        else:
            print(safe(event.text), end="", flush=True, file=self._console.file)

    def entry(self, event: events.Event, depth: int = 0) -> None:
        """Show an event of a stored run, or of an inner one, whose replies come whole."""
        if isinstance(event, events.ModelReplied):
            for text in event.reply.text.splitlines():
                # Marked, so that an inner agent's words cannot pass for the answer or a call.
                self._indented(
                    depth, f"{'| ' if depth else ''}{safe(text)}", "dim" if depth else ""
                )
        elif isinstance(event, events.CallDecided):
            by = f" (by {event.by})" if event.by else ""
            self._indented(
                depth, one_line(f"! {event.verdict} {event.id} {event.text}{by}"), "yellow"
            )
        else:
            self._nested(event, depth)

    def _nested(self, event: events.Event, depth: int) -> None:
        """`depth` is that of the event's run."""
        match event:
            case events.InnerEvent():
                self.entry(event.event, self._depths.get(event.parent, depth) + 1)
            case events.CallRequested() | events.CallStarted():
                if event.parent:
                    depth = self._depths.get(event.parent, depth) + 1
                if depth:
                    self._depths[event.id] = depth
                if isinstance(event, events.CallStarted):
                    shown = truncate(call_text(event.name, event.arguments), MAX_LINE_CHARS)
                    self._indented(depth, f"→ {shown}", "cyan")
            case events.CallProgress():
                count = f"{event.done:g}/{event.total:g} " if event.done and event.total else ""
                shown = f"  {one_line(event.name)}: {count}{one_line(event.message)}"
                self._indented(self._depths.get(event.id, depth), shown, "dim")
            case events.CallFinished(result=result):
                text = result.text[: 2 * MAX_LINE_CHARS] or " ".join(map(repr, result.media))
                shown = truncate(one_line(f"{result.name}: {text}"), MAX_LINE_CHARS)
                mark, colour = ("✗", "red") if result.error else ("←", "green")
                self._indented(self._depths.get(event.id, depth), f"{mark} {shown}", colour)
            case events.ReplyRestarted():
                self._indented(depth, f"(that reply is void: {one_line(event.reason)})", "yellow")
            case events.ReplyRejected():
                self._indented(depth, f"(asking again: {one_line(event.note.text)})", "yellow")
            case events.Compacted():
                self._indented(depth, "(the history was compacted to fit the context)", "yellow")

    def _indented(self, depth: int, text: str, style: str) -> None:
        self.line(_INDENT * depth + text, style)

    def know_calls(self, calls: Iterable["Call"]) -> None:
        """For a resumed run, whose inner calls may end without starting again."""
        self._depths.update((call.id, call.depth) for call in calls if call.depth)


def show_run(
    stream: Generator[events.Event],
    agent: "Agent[Any] | None" = None,
    run_id: str = "",
    calls: Iterable["Call"] = (),
) -> Result[Any]:
    """`agent` lets an interrupted run be read from the store. The rest is for a resumed run."""
    screen = Screen()
    screen.know_calls(calls)
    answer_shown = False
    running: dict[str, events.CallStarted] = {}
    try:
        with _explaining_ctrl_c(running), contextlib.closing(stream):
            for event in stream:
                if isinstance(event, events.RunStarted):
                    run_id = event.id
                elif isinstance(event, events.CallStarted):
                    running[event.id] = event
                elif isinstance(event, events.CallFinished):
                    running.pop(event.id, None)
                    answer_shown = False
                elif isinstance(event, events.TextDelta):
                    answer_shown = True
                screen.event(event)
    except KeyboardInterrupt as interrupt:
        if not hasattr(interrupt, "result") and agent and agent.store and run_id:
            # It came between two events, so it did not pass through the run.
            interrupt.result = agent.get(run_id)  # type: ignore[attr-defined]
        if stopped := getattr(interrupt, "result", None):
            for entry in stopped.journal.entries:  # a write that had begun has finished since
                if isinstance(entry, events.CallFinished) and entry.id in running:
                    screen.event(entry)
        raise
    finally:
        screen.end_line()
    assert isinstance(event, events.Finished)
    result, end = event.result, event.result.journal.state.end
    # An answer is not streamed as text if it came as a call, from a final tool, or before now.
    if end and end.status == "completed" and not answer_shown and (end.answer or result.text):
        screen.line(safe(end.answer or result.text))
    return result


@contextlib.contextmanager
def _explaining_ctrl_c(running: Mapping[str, events.CallStarted]) -> Iterator[None]:
    """A cancel waits for the writes that have begun, which would look like a hang."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if writes := ", ".join(call.name for call in running.values() if call.effect == "write"):
            # Unbuffered, since the signal may have come in the middle of a print.
            os.write(2, f"\n(letting {safe(writes)} finish; Ctrl-C again stops waiting)\n".encode())
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
