"""Listeners that report what runs do: a log of calls, and OpenTelemetry spans."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from toolturn._util.masking import Masker
from toolturn._util.options import as_list, check_each
from toolturn.core.events import Entry
from toolturn.core.state import RunState
from toolturn.errors import missing_extra
from toolturn.telemetry.call_log import CallLog

__all__ = ["CallLog", "Listener", "Spans", "listeners_for_run", "read_listeners", "within_call"]

Listener = Callable[[RunState, Entry], object]

_CONTENTS_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_NO_SCOPE = contextlib.nullcontext()


class Spans:
    """Takes the place of the spans that every run gets once a tracer provider is set up.

    Args:
        tracer_provider: By default, the global one.
        contents: Record prompts, replies, arguments and results, with secrets masked.
    """

    def __init__(self, tracer_provider: Any = None, *, contents: bool | None = None) -> None:
        try:
            from opentelemetry import trace
        except ImportError:
            raise missing_extra("otel", "Spans") from None
        self.tracer = trace.get_tracer("toolturn", tracer_provider=tracer_provider)
        if contents is None:
            asked = os.environ.get(_CONTENTS_VARIABLE, "").strip().lower()
            contents = asked in ("true", "span_only", "span_and_event")
        self.contents = contents

    def for_run(self, masker: Masker) -> Listener:
        """The listener that makes one run's spans."""
        from toolturn.telemetry.spans import RunSpans

        return RunSpans(self.tracer, masker, contents=self.contents)


def read_listeners(given: Any) -> list[Listener | Spans]:
    listeners = as_list(given)
    check_each("listeners", listeners, (Callable, Spans), "functions, a CallLog or Spans")
    return listeners


def _automatic_listeners() -> list[Spans]:
    """Spans, where the application has set up a tracer provider. It imports nothing otherwise."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "ProxyTracerProvider"):  # or not fully imported yet
        return []
    provider = trace.get_tracer_provider()
    idle = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return [] if idle else [Spans(provider)]


def listeners_for_run(given: Sequence[Listener | Spans], masker: Masker) -> list[Listener]:
    """The given listeners and the automatic ones, with the secrets that they must mask."""
    if not (given and any(isinstance(listener, Spans) for listener in given)):
        given = [*given, *_automatic_listeners()]
    listeners: list[Listener] = []
    for listener in given:
        if isinstance(listener, CallLog):
            listener = functools.partial(listener, masker=masker)
        listeners.append(listener.for_run(masker) if isinstance(listener, Spans) else listener)
    return listeners


def within_call(
    listeners: Sequence[Listener], call_id: str
) -> contextlib.AbstractContextManager[Any]:
    """Makes the call's span current, so that the tool's own spans become its children."""
    for listener in listeners:
        if span := getattr(listener, "call_spans", {}).get(call_id):
            from opentelemetry.trace import use_span

            scope: contextlib.AbstractContextManager[Any] = use_span(
                span, record_exception=False, set_status_on_exception=False
            )
            return scope
    return _NO_SCOPE
