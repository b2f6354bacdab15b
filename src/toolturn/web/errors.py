"""What a client is told of a failure. An exception's own words stay in the server's log."""

from toolturn._util.log import log
from toolturn._util.masking import mask_shapes
from toolturn._util.text import describe
from toolturn.errors import (
    LimitExceeded,
    ProviderError,
    Refused,
    RunBusy,
    StoreError,
    ToolturnError,
)

CALL_ERRORS = {
    "failed": "The call failed.",
    "denied": "The call was denied.",
    "unknown": "The outcome is unknown: the call may have taken effect.",
    "waiting": "The call has not finished: it waits for a decision on another call.",
    "discarded": "The call was not completed.",
}
"""In place of what the model is told, which may quote an exception."""


class HttpError(Exception):
    """An error whose message is written for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def for_client(error: Exception) -> HttpError:
    """The error as a client may see it. What that leaves out is logged."""
    if isinstance(error, HttpError):
        return error
    if isinstance(error, RunBusy):
        return HttpError(409, "The conversation is busy. Try again when its answer is complete.")
    if isinstance(error, ToolturnError):
        log.error("A web request failed: %s", mask_shapes(describe(error)))
    else:
        log.error("A web request failed.", exc_info=error)
    match error:
        case ProviderError():
            return HttpError(502, f"The model could not answer ({error.kind}).")
        case Refused():
            return HttpError(422, "The request was refused.")
        case LimitExceeded():
            return HttpError(422, "The request went past one of the assistant's limits.")
        case StoreError():
            return HttpError(503, "The conversation cannot be read or saved just now.")
    return HttpError(500, "The server failed. Its log has the cause.")
