"""Showing a run as it happens."""

import contextlib
import json
from collections.abc import Generator, Mapping
from typing import Any

from rich.console import Console

from toolturn import events
from toolturn.cli.terminal import one_line, safe
from toolturn.core.events import Pending
from toolturn.core.jsontext import clip
from toolturn.runtime.result import Result

_LONGEST_LINE = 300


def call_text(name: str, arguments: Mapping[str, Any]) -> str:
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return safe(f"{name}({', '.join(pairs)})").replace("\n", "\\n")


class Screen:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._open_line: type | None = None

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
        match event:
            case events.TextDelta() | events.ReasoningDelta():
                if self._open_line is not type(event):
                    self.end_line()
                self._open_line = type(event)
                if isinstance(event, events.ReasoningDelta):
                    self._console.print(safe(event.text), style="dim", end="")
                else:
                    print(safe(event.text), end="", flush=True, file=self._console.file)
            case events.CallStarted():
                self.line(
                    f"→ {clip(call_text(event.name, event.arguments), _LONGEST_LINE)}", "cyan"
                )
            case events.CallProgress():
                count = f"{event.done:g}/{event.total:g} " if event.done and event.total else ""
                self.line(f"  {one_line(event.name)}: {count}{one_line(event.message)}", "dim")
            case events.CallFinished(result=result):
                text = result.text[: 2 * _LONGEST_LINE] or " ".join(map(repr, result.media))
                shown = clip(one_line(f"{result.name}: {text}"), _LONGEST_LINE)
                self.line(
                    f"{'✗' if result.error else '←'} {shown}", "red" if result.error else "green"
                )
            case events.ReplyRestarted():
                self.line(f"(that reply is void: {one_line(event.reason)})", "yellow")
            case events.ReplyRejected():
                self.line(f"(asking again: {one_line(event.note.text)})", "yellow")
            case events.Compacted():
                self.line("(the history was compacted to fit the context)", "yellow")


def show_run(stream: Generator[events.Event]) -> Result[Any]:
    screen = Screen()
    try:
        with contextlib.closing(stream):
            for event in stream:
                screen.event(event)
    finally:
        screen.end_line()
    assert isinstance(event, events.Finished)
    return event.result


def result_json(result: Result[Any]) -> dict[str, Any]:
    calls = [
        {
            "id": call.id,
            "name": call.name,
            "arguments": call.request.arguments if call.arguments is None else call.arguments,
            "result": call.result and (call.result.full or call.result.text),
            "error": call.error,
        }
        for call in result.calls
    ]
    usage = {name: getattr(result.usage, name) for name in result.usage.__struct_fields__}
    shown = {"id": result.id, "status": result.status, "text": result.text}
    return {**shown, "calls": calls, "pending": result.pending, "usage": usage}
