"""From whatever a tool returns to text and media. Nothing here may fail."""

import contextlib
import dataclasses
import enum
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from toolturn._util.log import log
from toolturn._util.text import describe, encode, fix_surrogates
from toolturn.core.messages import Media
from toolturn.errors import ReturnedError, ToolError
from toolturn.tools import orm, structure, tables
from toolturn.tools.lazy import Generated, reader_for

_ERROR_KEYS = frozenset({"error", "details", "hint", "retry_after"})
_NOTHING_FOUND = encode(
    {"result": [], "hint": "Nothing was found. Broaden the query, or tell the user so."}
).decode()


@dataclasses.dataclass(frozen=True)
class Summary:
    """A return value: the model reads `text`, and can page through `full`."""

    text: str
    full: Any


@dataclasses.dataclass(frozen=True)
class WithArtifact:
    """A return value: the model reads `content`, and `artifact` is for the application alone."""

    content: Any
    artifact: Any


class Revealing(msgspec.Struct, frozen=True):
    """A return value that also has these tools declared from the next request on."""

    value: Any
    tools: tuple[str, ...]


class Rendered(msgspec.Struct, frozen=True):
    text: str
    media: tuple[Media, ...] = ()
    summary: str | None = None
    reveals: tuple[str, ...] = ()
    is_json: bool = False
    """The text is JSON made from a value, and not a string as it was returned."""


def returned_error(value: Any) -> ToolError | None:
    """The error that a returned dict stands for, if it has the shape of one."""
    if type(value) is Generated:
        value = value.returned
    if not isinstance(value, dict) or not value.keys() <= _ERROR_KEYS:
        return None
    kind, delay = value.get("error"), value.get("retry_after")
    if not isinstance(kind, str | dict | list | bool) or not kind:  # {"error": 0.02} is data
        return None
    delay = delay if isinstance(delay, int | float) else None
    if isinstance(kind, str):
        return ReturnedError(
            value.get("details", kind), kind=kind, hint=value.get("hint"), retry_after=delay
        )
    details = [kind, value["details"]] if "details" in value else kind
    return ReturnedError(details, hint=value.get("hint"), retry_after=delay)


def render(value: Any, *, hints: bool = True) -> Rendered:
    """Strings stay as they are, and the rest becomes JSON. `hints` are for a model to read."""
    if type(value) is str:
        return Rendered(fix_surrogates(value))
    if isinstance(value, Revealing):
        return replace(render(value.value, hints=hints), reveals=value.tools)
    if isinstance(value, WithArtifact):
        return render(value.content, hints=hints)
    if isinstance(value, Summary):
        return replace(render(value.full, hints=hints), summary=fix_surrogates(str(value.text)))
    if hasattr(type(value), "_repr_png_"):  # a Pillow image, say
        with contextlib.suppress(Exception):
            value = Media(value._repr_png_(), "image/png")
    if isinstance(value, bytes):
        value = Media.recognise(value) or value
    if isinstance(value, Media):
        return Rendered("", (value,))
    if isinstance(value, list | tuple) and Media in map(type, value):
        rest = [render(item, hints=False) for item in value]
        text = "\n".join(item.text for item in rest if item.text)
        return Rendered(text, tuple(media for item in rest for media in item.media))
    if issubclass(type(value), str):
        return Rendered(fix_surrogates(str.__str__(value)))
    writer = _ResultWriter()
    text = writer.text(value)
    for name, cause in writer.failures.items():
        log.warning(
            "A tool's result has a value of type %s, which the model cannot be shown (%s). "
            "Return JSON data, a dataclass or a model in its place.",
            name,
            cause,
        )
    if text == "[]" and hints:
        text = _NOTHING_FOUND
    return Rendered(text, tuple(writer.media), is_json=True)


def as_json(value: Any) -> str:
    return _Writer().text(value)


def to_jsonable(value: Any) -> Any:
    """JSON data for any value, the same in every process."""
    return _Writer().data(value)


class _Writer:
    """Writes values as their schemas describe them, so that arguments can be read back."""

    def __init__(self) -> None:
        self._within: set[int] = set()

    def text(self, value: Any) -> str:
        kinds = set(map(type, structure.objects_within(value)))
        if not any(map(self._needs_care, kinds)):
            with contextlib.suppress(Exception):  # odd keys, lone surrogates, cycles
                return encode(value, enc_hook=self._unknown_object).decode()
        return self._careful_text(value)

    def _careful_text(self, value: Any) -> str:
        return encode(self.data(value)).decode()

    def _needs_care(self, kind: type) -> bool:
        """msgspec writes sets in hash order and follows relationships, and may need two tries."""
        unordered = issubclass(kind, set | frozenset)
        return unordered or structure.is_orm_class(kind) or reader_for(kind) is not None

    def _unknown_object(self, value: Any) -> Any:
        if isinstance(value, tuple | list | frozenset):
            raise TypeError("a key that is not text")
        return self.data(value)

    def data(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return value if value.isascii() else fix_surrogates(value)
        if kind is bool or value is None or (kind is int and value.bit_length() < 14_000):
            return value
        if kind is float:
            return value if math.isfinite(value) else None
        if id(value) in self._within or len(self._within) > structure.MAX_DEPTH:
            return "[circular or too deep]"
        self._within.add(id(value))
        try:
            if kind is list or kind is tuple:
                return [self.data(item) for item in value]
            if kind is dict:
                return self._object(value)
            if issubclass(kind, set | frozenset):
                return sorted(map(self.data, value), key=str)
            return self.data(self._simpler(value))
        except Exception as error:
            return self._placeholder(kind, error)
        finally:
            self._within.remove(id(value))

    def _object(self, value: dict[Any, Any]) -> dict[str, Any]:
        keys = [key if type(key) is str and key.isascii() else self._key(key) for key in value]
        return dict(zip(structure.distinct(keys), map(self.data, value.values()), strict=True))

    def _key(self, key: Any) -> str:
        shown = self.data(key)
        return shown if isinstance(shown, str) else encode(shown).decode()

    def _simpler(self, value: Any) -> Any:
        return _simplifier(type(value))(value)

    def _placeholder(self, kind: type, error: Exception) -> str:
        return f"[a {kind.__name__}, which cannot be shown as JSON]"


class _ResultWriter(_Writer):
    """Writes for a reader with no schema: named tuples are labelled, and media is lifted out."""

    def __init__(self) -> None:
        super().__init__()
        self.media: list[Media] = []
        self.failures: dict[str, str] = {}
        """By the name of each type that could not be shown, the cause."""

    def _careful_text(self, value: Any) -> str:
        self.media.clear()  # of a first try
        return super()._careful_text(value)

    def _needs_care(self, kind: type) -> bool:
        return kind is Media or _is_named_tuple(kind) or super()._needs_care(kind)

    def _simpler(self, value: Any) -> Any:
        if type(value) is Media:  # a model cannot read base64
            self.media.append(value)
            return f"[attachment {len(self.media)}: {value.name or value.media_type}]"
        if _is_named_tuple(type(value)):
            return tables.named_row(value)
        simpler = super()._simpler(value)
        is_model = hasattr(type(value), "model_fields") and not structure.is_orm_class(type(value))
        return _mended(simpler, value) if is_model else simpler

    def _placeholder(self, kind: type, error: Exception) -> str:
        self.failures.setdefault(kind.__name__, describe(error))
        return f"[The call did run, but this {kind.__name__} cannot be shown as JSON]"


def has_own_text(value: object) -> bool:
    return any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _mended(dumped: Any, source: Any) -> Any:
    """pydantic's dump of `source`, which knows neither rule for named tuples and ORM objects."""
    kind = type(source)
    if kind in structure.SCALARS:
        return dumped
    if isinstance(dumped, list | tuple) and isinstance(source, list | tuple):
        if len(dumped) != len(source):  # the model's own serialiser has been at work
            return dumped
        items = list(map(_mended, dumped, source))
        labels = getattr(source, "_fields", None)
        return dict(zip(labels, items, strict=True)) if labels else items
    if getattr(kind, "__pydantic_root_model__", False):
        return _mended(dumped, source.root)
    if not isinstance(dumped, dict):
        return dumped
    if structure.is_orm_class(kind):
        return orm.only_columns(dumped, source)
    held = source if isinstance(source, dict) else _by_dumped_name(source)
    return {key: _mended(item, held.get(key)) for key, item in dumped.items()}


def _by_dumped_name(record: Any) -> dict[str, Any]:
    kind = type(record)
    fields = getattr(kind, "model_fields", {})
    return {
        getattr(fields.get(name), "serialization_alias", None) or name: getattr(record, name, None)
        for name in structure.field_names(kind)
    }


@structure.by_type
def _simplifier(kind: type) -> Callable[[Any], Any]:
    """What takes a value of this type one step towards JSON data."""
    if known := structure.entry_for(kind, tables.EXPORTS) or reader_for(kind):
        return known
    if structure.is_orm_class(kind):
        return orm.columns
    if issubclass(kind, Mapping):
        return lambda value: dict(value.items())
    if issubclass(kind, list | tuple):
        return list
    if issubclass(kind, enum.Enum):
        return lambda value: value.value
    if hasattr(kind, "model_dump"):
        return lambda value: value.model_dump(by_alias=True)
    if hasattr(kind, "__fields_set__"):  # pydantic 1
        return _pydantic_1_data
    if names := structure.field_names(kind):
        keys = getattr(kind, "__struct_encode_fields__", names)
        return lambda value: dict(zip(keys, structure.parts(value), strict=True))
    if hasattr(kind, "tolist"):  # NumPy
        return lambda value: value.tolist()
    if hasattr(kind, "keys"):  # a database row
        return dict
    for base in str, float, int:
        if issubclass(kind, base) and kind is not base:
            return base
    return _builtin_or_text


def _pydantic_1_data(model: Any) -> Any:
    data = model.dict(by_alias=True)
    return data.get("__root__", data)


def _builtin_or_text(value: Any) -> Any:
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        if has_own_text(value):  # a path, a URL, an exception
            return str(value)
        if isinstance(value, Collection):
            return list(value)
        raise
