"""The one logger. Other people's text in its records cannot act on a terminal or forge a line."""

import logging
import traceback

from toolturn._util.masking import mask_shapes
from toolturn._util.text import spelt_out

_CONTINUATION = "\n  | "


def _inert(text: str) -> str:
    return spelt_out(mask_shapes(text))


def _says_several_lines(error: BaseException) -> bool:
    """Whether the message or a note does, in this exception or any that is shown with it."""
    waiting = [traceback.TracebackException.from_exception(error, lookup_lines=False)]
    while waiting:
        shown = waiting.pop()
        if "".join(shown.format_exception_only()).count("\n") > 1:
            return True
        waiting += filter(None, (shown.__cause__, shown.__context__, *(shown.exceptions or ())))
    return False


def _clean_message(record: logging.LogRecord) -> None:
    try:
        raw = record.getMessage()
    except Exception:  # an argument's __str__ failed, and a filter must not raise
        raw, record.args = str(record.msg), ()
    # Only a format that has a line break of its own, as before a traceback, gets several lines.
    line_break = _CONTINUATION if "\n" in str(record.msg) else "\\n"
    clean = _inert(raw).replace("\n", line_break)
    if clean != raw:
        record.msg, record.args = clean, ()


def _clean_exception(record: logging.LogRecord, error: BaseException) -> None:
    raw = "".join(traceback.format_exception(error)).rstrip("\n")
    clean = _inert(raw)
    if clean != raw or _says_several_lines(error):
        # The object goes, or a handler that formats exceptions itself would show it as it was.
        record.exc_info, record.exc_text = None, clean.replace("\n", _CONTINUATION)


def _clean(record: logging.LogRecord) -> bool:
    _clean_message(record)
    if record.exc_info and record.exc_info[1] is not None:
        _clean_exception(record, record.exc_info[1])
    return True


log = logging.getLogger("toolturn")
# A logger's filter does not see the records of its children.
for _logger in log, log.getChild("mcp"), log.getChild("openapi"):
    _logger.addFilter(_clean)
