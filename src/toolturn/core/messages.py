"""Messages, requests and replies, for no provider in particular.

Tags and field names are stored, so they are public.
"""

import os
from collections.abc import Sequence
from typing import Any, Literal, Self

from msgspec import Struct, field
from msgspec.structs import force_setattr

from toolturn.errors import UsageError

_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}


def _type_of(data: bytes) -> str | None:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)


class Value(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """The base of all immutable, storable types. They hold only data, so never a cycle."""


class Text(Value, frozen=True, tag="text"):
    """Text in a prompt or a reply."""

    text: str
    opaque: Any = None
    """What the producer attached, such as a signature. It is sent back only there."""


class Media(Value, frozen=True, tag="media"):
    """An image or a file, in a prompt or a result."""

    data: bytes
    media_type: str
    name: str | None = None
    url: str | None = None
    """Set, with empty `data`, where the provider is to fetch the content."""
    screenshot: bool = False
    """Later screenshots outdate this one, so it may be evicted from the history."""

    def __post_init__(self) -> None:
        if not (isinstance(self.data, bytes | bytearray) and isinstance(self.media_type, str)):
            raise UsageError("Media takes bytes and a media type. Decode base64 text first.")
        # Providers refuse an image whose bytes are not of its stated type, as when misnamed.
        if self.is_image and (found := _type_of(self.data)):
            force_setattr(self, "media_type", found)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Load a file, with the media type that its name implies."""
        import mimetypes

        try:
            with open(path, "rb") as file:
                data = file.read()
        except OSError as error:
            raise UsageError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from None
        name = os.path.basename(path)
        return cls(data, mimetypes.guess_type(name)[0] or "application/octet-stream", name)

    @classmethod
    def recognise(cls, data: bytes) -> Self | None:
        """The image or PDF that these bytes are, if they are one."""
        return cls(data, found) if (found := _type_of(data)) else None

    @property
    def is_image(self) -> bool:
        """Its media type is an image's."""
        return self.media_type.startswith("image/")

    @property
    def is_text(self) -> bool:
        """Its media type is text, JSON or XML."""
        return self.media_type.startswith("text/") or self.media_type.endswith(("json", "xml"))

    def __repr__(self) -> str:
        return f"Media({self.media_type}, {self.url or f'{len(self.data)} bytes'})"


class Reasoning(Value, frozen=True, tag="reasoning"):
    """The model's thinking, as far as the provider shows it."""

    text: str
    opaque: Any = None


class ProviderItem(Value, frozen=True, tag="provider_item"):
    """Anything else in a reply, such as a tool that the provider ran, kept as received."""

    opaque: Any


class ToolCall(Value, frozen=True, tag="tool_call"):
    """The model's request to run one tool."""

    id: str
    name: str
    arguments: str
    """JSON text as received, so a malformed call can be stored and answered."""
    opaque: Any = None
    cut_off: bool = False
    """The reply ended early here, so the arguments may be incomplete even if they parse."""


Stop = Literal["writes", "required", "identical", "tool", "nothing"]
"""What a failed call stops.

- `writes`: every declared write needs approval, until the call is settled.
- `required`: so does one with the same required arguments, where users cannot be told apart.
- `identical`: the same call needs approval, until the next prompt.
- `tool`: calls of the tool that share a required argument are refused, until the next prompt.
"""
STOPS_FOR_A_PROMPT = ("identical", "tool")


class Unsettled(Value, frozen=True):
    """A call that may or may not have had its effect."""

    id: str
    name: str
    arguments: str
    stops: Stop | None = None
    """None where the call's effect was not recorded, as in a history from elsewhere."""


class Fact(Value, frozen=True):
    """One thing that decides which values are trusted. The model is never sent it."""

    kind: Literal["prompt", "result", "approved", "untrusted", "written"]
    text: str
    """Trusted text, a value that a person approved, the name of a tool that gave untrusted text,
    or the letters and digits of what was written after such text."""
    echo: str = ""
    """The arguments of the call that gave a `result`. It vouches for nothing that is in them."""


def status_after(error: str | None) -> str:
    """The transcript's word for a call that ended with this kind of error, or with none."""
    if error is None:
        return "succeeded"
    return "denied" if error == "permission" else "failed"


class ToolResult(Value, frozen=True):
    """What the model is told about one call."""

    call_id: str
    name: str
    text: str
    media: tuple[Media, ...] = ()
    error: str | None = None
    """The kind of error, or None for a success."""
    handle: str | None = None
    full: str | None = None
    """The whole text, which `read_result` pages by `handle`, where `text` is a part of it."""
    wrote: bool = False
    """The tool ran and is not declared as a read."""
    unsettled: Unsettled | None = None
    """Set where the outcome is unknown."""
    reveals: tuple[str, ...] = ()
    """Tools to declare from the next request on."""
    settles: tuple[str, ...] = ()
    """Earlier calls of unknown outcome, which this one has repeated with success."""
    unconfirmed: Unsettled | None = None
    """Set where a write failed, and probably had no effect."""
    inner_stops: tuple[Unsettled, ...] = ()
    """The calls that this one made, and that may have taken effect."""
    vouches: bool = False
    """The values in it are trusted."""
    facts: tuple[Fact, ...] = ()
    final: bool = False
    """It ends the run."""
    is_json: bool = False
    """Its text is JSON. Set only where the value is needed again: for an inner or final call."""

    @property
    def status(self) -> str:
        """`succeeded`, `failed`, `denied` or `unknown`, as in a transcript."""
        return "unknown" if self.unsettled else status_after(self.error)

    @property
    def untrusted(self) -> bool:
        """It may have an outsider's text."""
        return any(fact.kind == "untrusted" for fact in self.facts)

    @property
    def stops(self) -> tuple[Unsettled, ...]:
        """All its failures that stop other calls."""
        own = self.unsettled or self.unconfirmed
        return (own, *self.inner_stops) if own else self.inner_stops


class Declaration(Value, frozen=True):
    """What the model is told about one tool."""

    name: str
    description: str
    schema: dict[str, Any]
    strict: bool | None = None
    """None means strict wherever the target can express the schema."""
    native: dict[str, Any] | None = None
    """By dialect, how a provider's own tool stands in for this one."""


Part = Text | Reasoning | ProviderItem | ToolCall


class User(Value, frozen=True, tag="user", tag_field="role"):
    """A prompt."""

    parts: tuple[Text | Media, ...]

    @property
    def text(self) -> str:
        """Its text parts, one after another on separate lines."""
        return "\n".join(part.text for part in self.parts if isinstance(part, Text))


class Assistant(Value, frozen=True, tag="assistant", tag_field="role"):
    """One turn of the model: its text, reasoning and calls."""

    parts: tuple[Part, ...]
    producer: str = ""
    """Who wrote this turn, and so the only one who gets its opaque state back."""
    opaque: Any = None

    @property
    def text(self) -> str:
        """Its text parts, joined."""
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def calls(self) -> list[ToolCall]:
        """Its tool calls, in order."""
        return [part for part in self.parts if isinstance(part, ToolCall)]

    def portable(self) -> "Assistant":
        """The turn with only what any provider can be sent: its text and calls."""
        parts: list[Part] = []
        for part in self.parts:
            if isinstance(part, ToolCall):
                parts.append(ToolCall(part.id, part.name, part.arguments, cut_off=part.cut_off))
            elif isinstance(part, Text):
                parts.append(Text(part.text))
        return Assistant(tuple(parts))


class Results(Value, frozen=True, tag="results", tag_field="role"):
    """One result for each call of the turn before, in call order."""

    results: tuple[ToolResult, ...]


class System(Value, frozen=True, tag="system", tag_field="role"):
    """Instructions that came with a loaded history. They follow the agent's own."""

    text: str


class Note(Value, frozen=True, tag="note", tag_field="role"):
    """Text from toolturn to the model, sent as a user turn."""

    text: str
    settles: str | None = None
    writes: tuple[str, ...] = ()
    unsettled: tuple[Unsettled, ...] = ()
    facts: tuple[Fact, ...] = ()
    """With `writes` and `unsettled`, what a digest carries over from the turns that it replaces."""


class ToolsAdded(Value, frozen=True, tag="tools_added", tag_field="role"):
    """Tools that became available at this point."""

    tools: tuple[Declaration, ...]
    evicted: tuple[str, ...] = ()
    """Others that did, and are declared no longer. No later tool may take their wire names."""


Message = User | Assistant | Results | System | Note | ToolsAdded


FinishReason = Literal["done", "length", "refusal", "malformed", "continue"]
"""Why a reply ended. The calls of a `refusal` or a `malformed` reply never run."""


class ToolChoice(Value, frozen=True):
    """Whether the model may, must or must not call tools at one step, and which."""

    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] = ()
    """Empty means every tool."""

    def allows(self, name: str) -> bool:
        """Whether the model may call this tool."""
        return self.mode != "none" and (not self.names or name in self.names)


AUTO = ToolChoice()


class Usage(Value, frozen=True):
    """Tokens, counted the same way for every provider."""

    input_tokens: int = 0
    """Cache reads and writes included."""
    output_tokens: int = 0
    """Reasoning included, unless it is in `other_output_tokens`."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    """US dollars, or None where no price is known."""
    other_input_tokens: int = 0
    """Billed, but reported apart: what Gemini's own tools fed to the model."""
    other_output_tokens: int = 0
    """Billed, but reported only in the total: reasoning, on some compatible servers."""
    cache_write_1h_tokens: int = 0
    """Those of `cache_write_tokens` that are kept for an hour, which costs more."""

    @property
    def all_input_tokens(self) -> int:
        """`input_tokens` and `other_input_tokens`."""
        return self.input_tokens + self.other_input_tokens

    @property
    def all_output_tokens(self) -> int:
        """`output_tokens` and `other_output_tokens`."""
        return self.output_tokens + self.other_output_tokens

    @property
    def total_tokens(self) -> int:
        """All the tokens that were billed."""
        return self.all_input_tokens + self.all_output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.other_input_tokens + other.other_input_tokens,
            self.other_output_tokens + other.other_output_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
        )


class Request(Struct, frozen=True):
    """What is sent to a model, in no provider's dialect."""

    messages: Sequence[Message]
    instructions: str = ""
    tools: tuple[Declaration, ...] = ()
    """Declared from the start. Later tools are `ToolsAdded` messages."""
    choice: ToolChoice = AUTO
    parallel: bool = True
    output_schema: dict[str, Any] | None = None
    """Asks for an answer in JSON, constrained to this schema as far as the provider can."""
    encode_cache: dict[Any, Any] = field(default_factory=dict)
    """Shared by the requests of one run, for back ends to keep what they have encoded."""
    stream_arguments: bool = False
    """Someone reads the run's events, so the back end should yield `ArgumentsDelta`s."""


class Reply(Value, frozen=True):
    """A model's whole reply."""

    message: Assistant
    usage: Usage = Usage()
    stop: str | None = None
    """The provider's own word for why the reply ended."""
    ending: FinishReason = "done"
    model: str = ""
    """The spec of the model that replied."""
    refusal: str = ""
    retries: int = 0
    """How often the request was sent again after a transient error."""

    @property
    def text(self) -> str:
        """The message's text."""
        return self.message.text

    @property
    def calls(self) -> list[ToolCall]:
        """The message's tool calls."""
        return self.message.calls

    @property
    def empty(self) -> bool:
        """It has nothing but reasoning and blank text."""
        parts = (part for part in self.message.parts if not isinstance(part, Reasoning))
        return all(isinstance(part, Text) and not part.text.strip() for part in parts)

    @property
    def discarded(self) -> bool:
        """It is left out of the history, and its calls never run."""
        return self.ending in ("refusal", "malformed")


class CallReady(Value, frozen=True):
    """From a back end in mid-reply: this call is whole, and the next has begun."""

    index: int
    call: ToolCall
