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

Json = dict[str, Any]
Q = TypeVar("Q", bound=Quirks)


class Outgoing(NamedTuple):
    path: str
    """Appended to the base URL."""
    body: bytes
    headers: Mapping[str, str] = {}


class EncodedHistory:
    """A history as one codec has rendered it so far."""

    def __init__(
        self, upfront: tuple[Declaration, ...], names: Names, declared: Raw | None
    ) -> None:
        self.upfront, self.names = upfront, names
        self.tools = upfront
        """What belongs in the request's tool list."""
        self.declared = declared
        """That list, encoded; None where it is empty."""
        self.messages: list[Message] = []
        self.items: list[Raw] = []
        self.last: Json | None = None
        """The latest item, not encoded."""
        self.answered = False
        """The model has had a turn, so a change to the tool list would now lose its cache."""
        self.notes: dict[str, Any] = {}
        """For a codec's own use."""


class Codec(ABC, Generic[Q]):
    """Translates to and from one dialect. Sockets, keys and retries are not its concern."""

    dialect: ClassVar[str]
    quirks_type: ClassVar[type[Quirks]] = Quirks
    families: ClassVar[Sequence[tuple[str, Mapping[str, Any]]]] = ()
    """Quirks by a pattern searched for in the model's name. Later rows win."""

    def __init__(self, model: str, producer: str, quirks: Q, settings: Mapping[str, Any]) -> None:
        self.model, self.producer, self.quirks = model, producer, quirks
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
    def user(self, parts: Sequence[Text | Media], wire: EncodedHistory) -> list[Json]:
        """There is at least one part, and no blank text."""

    @abstractmethod
    def assistant(self, message: Assistant, wire: EncodedHistory) -> list[Json]:
        """A turn from another producer arrives with no opaque state, and an empty `producer`."""

    @abstractmethod
    def results(self, message: Results, wire: EncodedHistory) -> list[Json]: ...

    def tools_added(self, message: ToolsAdded, wire: EncodedHistory) -> list[Json] | None:
        """The dialect's own way to add tools midway, or None to put them at the end of the list."""
        return None

    def merged(self, last: Json, item: Json) -> Json | None:
        """One item in place of two, where the dialect wants roles to alternate."""
        return None

    @abstractmethod
    def assemble(self, request: Request, wire: EncodedHistory) -> Outgoing: ...

    @abstractmethod
    def decoder(self, wire: EncodedHistory, content_type: str) -> Decoder: ...

    def authorisation(self, key: str) -> dict[str, str]:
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
        """Change how the run is encoded, if that mends this refusal. True only so many times."""
        return False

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

    def nearest(self, choice: ToolChoice) -> ToolChoice:
        """As much of a choice as the request can say."""
        if self.supports_tool_choice(choice):
            return choice
        forced = choice.mode == "required" and self.quirks.forcing != "none"
        return ToolChoice("required" if forced else "auto")

    def wire(self, request: Request) -> EncodedHistory:
        """Render what is new in the request's history."""
        wire: EncodedHistory | None = request.encode_cache.get(self)
        if (
            wire is None
            or wire.upfront is not request.tools
            or wire.messages != list(request.messages[: len(wire.messages)])
        ):
            wire = request.encode_cache[self] = self.start(request.tools)
        for message in request.messages[len(wire.messages) :]:
            try:
                items = self.render(message, wire)
            except ToolturnError:
                raise
            except (TypeError, AttributeError, LookupError, ValueError) as error:
                raise UsageError(
                    f"Message {len(wire.messages)} of the history is damaged, and cannot be sent "
                    f"to {self.model}: {error!r}"
                ) from error
            for item in items:
                if wire.last is not None and (both := self.merged(wire.last, item)):
                    item = both
                    wire.items.pop()
                wire.items.append(Raw(encode(item)))
                wire.last = item
            wire.messages.append(message)
        return wire

    def start(self, tools: tuple[Declaration, ...]) -> EncodedHistory:
        known = self._declared.get(id(tools))
        if known is None:
            names = Names().extended(tool.name for tool in tools)
            if len(self._declared) >= 64:
                self._declared = {}
            known = self._declared[id(tools)] = tools, names, self.encode_tools(tools, names)
        return EncodedHistory(*known)

    def encode_tools(self, tools: Sequence[Declaration], names: Names) -> Raw | None:
        if (most := self.quirks.max_tools) and len(tools) > most:
            raise LimitExceeded(
                f"{len(tools)} tools would be declared, and {self.model} takes at most {most}. "
                "Use tool_search=True, groups, or fewer tools."
            )
        declared = [*self.provider_tools, *(self.declare(tools, names) if tools else ())]
        return Raw(encode(declared)) if declared else None

    def render(self, message: Message, wire: EncodedHistory) -> list[Json]:
        match message:
            case Results():
                return self.results(message, wire)
            case Assistant():
                wire.answered = True
                own = message.producer == self.producer
                return self.assistant(message if own else message.portable(), wire)
            case User():
                parts = [p for p in message.parts if isinstance(p, Media) or p.text.strip()]
                return self.user(parts, wire) if parts else []
            case Note():
                return self.render(User((Text(message.text),)), wire)
            case ToolsAdded(tools=added):
                wire.names = wire.names.extended([*(t.name for t in added), *message.evicted])
                if not added:
                    return []
                items = self.tools_added(message, wire) if wire.answered else None
                if items is None:
                    wire.tools = tuple({t.name: t for t in (*wire.tools, *added)}.values())
                    wire.declared = self.encode_tools(wire.tools, wire.names)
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
    return base64.b64encode(media.data).decode()


def as_url(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{in_base64(media)}"


def as_text(media: Media) -> str:
    """For a target with no part of this type: a text file's content, or else a note."""
    label = media.name or media.url or "attachment"
    if media.is_text and media.data:
        return f"[{label}]\n{media.data.decode('utf-8-sig', errors='replace')}"
    return f"[{label} ({media.media_type}) cannot be shown to this model]"
