"""What every dialect's encoder shares: each message and declaration is encoded once."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from msgspec import Raw

from toolturn._util.text import encode, sendable_arguments
from toolturn.core.messages import (
    Assistant,
    Declaration,
    Media,
    Message,
    Note,
    Request,
    Results,
    Text,
    ToolCall,
    ToolChoice,
    ToolResult,
    ToolsAdded,
    User,
)
from toolturn.errors import LimitExceeded, ProviderError, ToolturnError, UsageError
from toolturn.providers.decoder import Decoder
from toolturn.providers.names import Names
from toolturn.providers.quirks import Quirks
from toolturn.providers.think_tags import as_sent_back

Json = dict[str, Any]
Q = TypeVar("Q", bound=Quirks)


class Outgoing(NamedTuple):
    """Provisional. One HTTP POST, as a codec assembles it."""

    path: str
    """Appended to the base URL."""
    body: bytes
    """The encoded JSON."""
    headers: Mapping[str, str] = {}
    """Headers that the dialect needs, other than credentials."""


class EncodedHistory:
    """Provisional. A run's history, as far as one codec has encoded it."""

    def __init__(
        self, upfront: tuple[Declaration, ...], names: Names, declared: Raw | None
    ) -> None:
        self.upfront = upfront
        """The tools declared from the start."""
        self.names = names
        self.tools = upfront
        """What belongs in the request's tool list."""
        self.declared = declared
        """That list, encoded; None where it is empty."""
        self.messages: list[Message] = []
        self.items: list[Raw] = []
        """`messages` in the dialect, as encoded JSON."""
        self.last: Json | None = None
        """The latest item, not encoded."""
        self.answered = False
        """The model has had a turn, so a change to the tool list would now lose its cache."""
        self.notes: dict[str, Any] = {}
        """For a codec's own use."""


class Codec(ABC, Generic[Q]):
    """Provisional. Translates requests to one HTTP dialect, and makes decoders for its replies.

    A codec does no I/O. Register a subclass in `DIALECTS`, and name that key in a `Service`.

    `declare` encodes the tools. `user`, `assistant` and `results` each turn one message into the
    dialect's items, once in a run. `assemble` then builds each request from the encoded history.
    """

    dialect: ClassVar[str]
    """Its key in `DIALECTS`."""
    quirks_type: ClassVar[type[Quirks]] = Quirks
    """The `Quirks` subclass that `quirks` is built as."""
    families: ClassVar[Sequence[tuple[str, Mapping[str, Any]]]] = ()
    """Quirks by a pattern searched for in the model's name. Later rows win."""

    def __init__(self, model: str, producer: str, quirks: Q, settings: Mapping[str, Any]) -> None:
        self.model = model
        self.producer = producer
        """Identifies the model and its address. Opaque state goes back only to its producer."""
        self.quirks = quirks
        self.settings = dict(settings)
        self.provider_tools: list[Json] = list(self.settings.pop("provider_tools", ()))
        self._declared: dict[int, tuple[tuple[Declaration, ...], Names, Raw | None]] = {}

    @abstractmethod
    def declare(self, tools: Sequence[Declaration], names: Names) -> list[Json]:
        """The dialect's `tools` value. More tools at the end must not change the earlier ones."""

    def native(self, tool: Declaration) -> Json | None:
        """How the provider's own tool stands in for this one, if one does."""
        native: Json | None = tool.native.get(self.dialect) if tool.native else None
        return native

    def declare_native(self, tool: Declaration, declared: list[Json]) -> bool:
        """Add the provider's stand-in, once for all the tools it serves. False with none."""
        if not (native := self.native(tool)):
            return False
        entry = native.get("declare", native)
        if entry not in declared and entry not in self.provider_tools:
            declared.append(entry)
        return True

    @abstractmethod
    def user(self, parts: Sequence[Text | Media], history: EncodedHistory) -> list[Json]:
        """The items for a user's turn. It has at least one part, and no blank text."""

    @abstractmethod
    def assistant(self, message: Assistant, history: EncodedHistory) -> list[Json]:
        """The items for a model's turn. Another model's has no opaque state or `producer`."""

    @abstractmethod
    def results(self, message: Results, history: EncodedHistory) -> list[Json]:
        """The items for the results of the previous turn's calls."""

    def tools_added(self, message: ToolsAdded, history: EncodedHistory) -> list[Json] | None:
        """The dialect's own way to add tools midway, or None to put them at the end of the list."""
        return None

    def merged(self, last: Json, item: Json) -> Json | None:
        """One item in place of two, where the dialect wants roles to alternate."""
        return None

    @abstractmethod
    def assemble(self, request: Request, history: EncodedHistory) -> Outgoing:
        """Build the request from `history.items`, `history.declared` and `settings`."""

    @abstractmethod
    def decoder(self, history: EncodedHistory, content_type: str) -> Decoder:
        """A new decoder for one response."""

    def auth_headers(self, key: str) -> dict[str, str]:
        """The headers that carry an API key."""
        return {"Authorization": f"Bearer {key}"}

    def sdk_reply(self, reply: Any) -> Any:
        """An official SDK's reply object, or a dict, as the JSON of an unstreamed reply."""
        if hasattr(reply, "model_dump"):
            return reply.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
        return reply

    def sdk_messages(self, items: list[Json], reply: Any) -> list[Json]:
        """Rendered items as the SDK that gave `reply` takes them."""
        return items

    def recover(self, error: ProviderError, request: Request) -> bool:
        """Change how the run is encoded, to avoid this error. True resends, so limit how often."""
        return False

    def first_try(self, remedy: str, request: Request) -> bool:
        """Whether this run has yet to try a remedy. If so, its history is encoded afresh."""
        tried = request.encode_cache.setdefault((self, "tried"), set())
        if remedy in tried:
            return False
        tried.add(remedy)
        self._declared = {}
        request.encode_cache.pop(self, None)
        return True

    def supports_output_schema(self, schema: Json) -> bool:
        """Whether this schema can be sent as the answer's format."""
        return True

    def supports_tool_choice(self, choice: ToolChoice) -> bool:
        """Whether the request alone tells the model of this choice."""
        quirks = self.quirks
        if choice.mode == "required" and quirks.forcing == "none":
            return False
        named = choice.mode == "required" and len(choice.names) == 1 and quirks.forcing == "named"
        return not choice.names or named or quirks.subsets

    def supported_choice(self, choice: ToolChoice) -> ToolChoice:
        """The closest choice that the request can convey."""
        if self.supports_tool_choice(choice):
            return choice
        forced = choice.mode == "required" and self.quirks.forcing != "none"
        return ToolChoice("required" if forced else "auto")

    def wire(self, request: Request) -> EncodedHistory:
        """Encode the request's history. Messages that were encoded before are reused."""
        history: EncodedHistory | None = request.encode_cache.get(self)
        if (
            history is None
            or history.upfront is not request.tools
            or history.messages != list(request.messages[: len(history.messages)])
        ):
            history = request.encode_cache[self] = self.start(request.tools)
        for message in request.messages[len(history.messages) :]:
            try:
                items = self.render(message, history)
            except ToolturnError:
                raise
            except (TypeError, AttributeError, LookupError, ValueError) as error:
                raise UsageError(
                    f"Message {len(history.messages)} of the history is damaged, and cannot be "
                    f"sent to {self.model}: {error!r}"
                ) from error
            for item in items:
                if history.last is not None and (both := self.merged(history.last, item)):
                    item = both
                    history.items.pop()
                history.items.append(Raw(encode(item)))
                history.last = item
            history.messages.append(message)
        return history

    def start(self, tools: tuple[Declaration, ...]) -> EncodedHistory:
        """An empty history that declares these tools."""
        known = self._declared.get(id(tools))
        if known is None:
            names = self._named(Names(), tools)
            if len(self._declared) >= 64:
                self._declared = {}
            known = self._declared[id(tools)] = tools, names, self.encode_tools(tools, names)
        return EncodedHistory(*known)

    def _named(
        self, names: Names, tools: Sequence[Declaration], evicted: Sequence[str] = ()
    ) -> Names:
        names = names.extended([*(tool.name for tool in tools), *evicted])
        return names.with_plain_parameters(tools) if self.quirks.plain_parameters else names

    def encode_tools(self, tools: Sequence[Declaration], names: Names) -> Raw | None:
        """The encoded tool list, with the provider's own tools first. None if it is empty."""
        if (limit := self.quirks.max_tools) and len(tools) > limit:
            raise LimitExceeded(
                f"{len(tools)} tools would be declared, and {self.model} takes at most {limit}. "
                "Use tool_search=True, groups, or fewer tools."
            )
        declared = [*self.provider_tools, *(self.declare(tools, names) if tools else ())]
        return Raw(encode(declared)) if declared else None

    def render(self, message: Message, history: EncodedHistory) -> list[Json]:
        """The dialect's items for one message."""
        match message:
            case Results():
                return self.results(message, history)
            case Assistant():
                history.answered = True
                own = message.producer == self.producer
                turn = as_sent_back(message) if own else message.portable()
                if history.names.renamed:
                    turn = history.names.with_wire_parameters(turn)
                return self.assistant(turn, history)
            case User():
                parts = [p for p in message.parts if isinstance(p, Media) or p.text.strip()]
                return self.user(parts, history) if parts else []
            case Note():
                return self.render(User((Text(message.text),)), history)
            case ToolsAdded(tools=added):
                history.names = self._named(history.names, added, message.evicted)
                if not added:
                    return []
                items = self.tools_added(message, history) if history.answered else None
                if items is None:
                    history.tools = tuple({t.name: t for t in (*history.tools, *added)}.values())
                    history.declared = self.encode_tools(history.tools, history.names)
                return items or []
        return []  # a System message is already part of the request's instructions


def result_text(result: ToolResult) -> str:
    """Never blank, which providers refuse."""
    if result.text and not result.text.isspace():
        return result.text
    return "[see the attachment]" if result.media else "[no output]"


def raw_arguments(call: ToolCall) -> Raw:
    """A call's arguments as an object, with every digit as the model wrote it."""
    return Raw(sendable_arguments(call.arguments).encode())


def in_base64(media: Media) -> str:
    """The media's bytes in base64."""
    return base64.b64encode(media.data).decode()


def as_url(media: Media) -> str:
    """The media's URL, or else a data URL."""
    return media.url or f"data:{media.media_type};base64,{in_base64(media)}"


def as_text(media: Media) -> str:
    """For a target with no part of this type: a text file's content, or else a note."""
    label = media.name or media.url or "attachment"
    if media.is_text and media.data:
        return f"[{label}]\n{media.data.decode('utf-8-sig', errors='replace')}"
    return f"[{label} ({media.media_type}) cannot be shown to this model]"
