"""The only things that are taken from a client: a prompt, and decisions."""

import base64
import dataclasses
import re
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from toolturn._util.text import truncate
from toolturn.errors import ToolError
from toolturn.messages import Media
from toolturn.web.errors import HttpError

T = TypeVar("T")
Verdict = Literal["approve", "deny", "edit", "result", "rerun", "resume"]

_MAX_ATTACHMENTS = 20
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.A)
NO_LINKS = "An attachment must hold its data, in base64. The server fetches no URL."


@dataclasses.dataclass(frozen=True)
class Decision:
    """A person's answer to one pending call. `resume` stands for whatever was decided before."""

    verdict: Verdict
    value: Any = None
    """The reason for a denial, the edited arguments, or the result."""


class DecisionBody(msgspec.Struct, forbid_unknown_fields=True):
    """A decision as a client writes it."""

    approved: bool | None = None
    reason: str | None = None
    arguments: dict[str, Any] | None = None
    result: Any | UnsetType = UNSET
    error: str | None = None
    rerun: bool = False
    resume: bool = False

    def decision(self) -> Decision:
        given: list[Decision] = []
        if self.approved is False:
            given.append(Decision("deny", self.reason or ""))
        if self.arguments is not None:
            given.append(Decision("edit", self.arguments))
        elif self.approved:
            given.append(Decision("approve"))
        if self.result is not UNSET:
            given.append(Decision("result", self.result))
        if self.error is not None:
            given.append(Decision("result", ToolError(self.error)))
        if self.rerun:
            given.append(Decision("rerun"))
        if self.resume:
            given.append(Decision("resume"))
        if len(given) != 1:
            raise HttpError(
                400, "Give one of approved, arguments, result, error, rerun and resume."
            )
        return given[0]


@dataclasses.dataclass
class ChatInput:
    """What a chat request asks for: an answer to `prompt`, or else that the run resumes."""

    chat: str
    """The client's id for the conversation."""
    prompt: list[str | Media] | None = None
    retry: bool = False
    """The prompt has been sent before, and may have arrived."""
    message_id: Any = None
    """The client's id for the prompt's message."""
    decisions: dict[str, Decision] = dataclasses.field(default_factory=dict)
    """By pending id."""
    outputs: dict[str, Decision] = dataclasses.field(default_factory=dict)
    """By call id, the results that the client holds. They count only for external calls."""


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HttpError(400, f"The body is not valid: {truncate(str(error), 200)}") from None


def attachment(encoded: str, media_type: str, name: str | None) -> Media:
    media_type = media_type.partition(";")[0].strip().lower() or "application/octet-stream"
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise HttpError(400, "An attachment needs a media type, such as image/png.")
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise HttpError(400, "An attachment is not valid base64.") from None
    if not data:
        raise HttpError(400, "An attachment is empty.")
    return Media(data, media_type, name and truncate(name, 200))


def checked_prompt(parts: list[str | Media]) -> list[str | Media]:
    attachments = sum(isinstance(part, Media) for part in parts)
    if attachments > _MAX_ATTACHMENTS:
        raise HttpError(413, f"A prompt may have at most {_MAX_ATTACHMENTS} attachments.")
    if not (attachments or any(isinstance(part, str) and part.strip() for part in parts)):
        raise HttpError(400, "The prompt is empty.")
    return parts
