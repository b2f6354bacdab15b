"""A request's body, as bytes."""

import base64
import mimetypes
import re
import secrets
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from toolturn._util.text import exact_json
from toolturn.openapi import styles
from toolturn.openapi.errors import Unsendable
from toolturn.openapi.operations import JSON, MULTIPART, Body, Parameter, is_json, styled

_BYTES = "application/octet-stream"
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(; ?[\w-]+=[\w.-]+)*", re.ASCII)
_STYLE_KEYS = frozenset({"style", "explode", "allowReserved"})
_IN_QUOTES = str.maketrans({'"': "%22", "\\": "%5C", "\r": "%0D", "\n": "%0A", "\0": "%00"})


class Content(NamedTuple):
    data: bytes
    media_type: str | None = None
    filename: str | None = None


def encode_body(body: Body, value: Any, is_file: Callable[[str], bool]) -> Content:
    """`is_file` says whether a field of a multipart body holds files."""
    if body.kind == "json":
        return Content(exact_json(value).encode(), body.media_type)
    if body.kind == "raw":
        file = _file(value)
        is_open = body.media_type == _BYTES
        return Content(file.data, (is_open and file.media_type) or body.media_type)
    if not isinstance(value, dict):
        raise Unsendable("a form is an object of fields")
    if body.kind == "form":
        return Content(styles.query_text(list(_form_pairs(body, value))).encode(), body.media_type)
    return _multipart(list(_parts(body, value, is_file)))


def _field(body: Body, name: str, value: Any) -> Parameter:
    """With no style of its own, an object is sent as JSON."""
    encoding = body.encodings.get(name, {})
    field = styled(name, "query", encoding)
    wants_json = is_json(encoding.get("contentType", ""))
    if not _STYLE_KEYS & encoding.keys() and (wants_json or isinstance(value, dict)):
        field.style = "json"
    return field


def _form_pairs(body: Body, fields: dict[str, Any]) -> Iterator[styles.Pair]:
    for name, value in fields.items():
        yield from styles.encoded_pairs(_field(body, name, value), value)


def _parts(
    body: Body, fields: dict[str, Any], is_file: Callable[[str], bool]
) -> Iterator[tuple[str, Content]]:
    for name, value in fields.items():
        if value is None:  # a form has no way to say null
            continue
        items = value if isinstance(value, list) else [value]
        stated = str(body.encodings.get(name, {}).get("contentType"))
        media_type = stated if _MEDIA_TYPE.fullmatch(stated) else None
        if is_file(name):
            for file in map(_file, items):
                filename = file.filename or name
                guessed = mimetypes.guess_type(filename)[0] or _BYTES
                yield name, Content(file.data, file.media_type or media_type or guessed, filename)
            continue
        field = _field(body, name, value)
        holds_objects = field.style == "form" and any(isinstance(item, dict) for item in items)
        is_default = not _STYLE_KEYS & body.encodings.get(name, {}).keys()
        if field.style == "json" or (holds_objects and is_default):
            media_type = media_type or JSON
        for key, text in styles.pairs(field, value, str):
            yield key, Content(text.encode(), media_type)


def _file(value: Any) -> Content:
    if not isinstance(value, dict):
        return Content(styles.as_text(value).encode())
    if ("text" in value) == ("base64" in value):
        raise Unsendable("a file needs either `text` or `base64`")
    media_type = value.get("media_type")
    if media_type is not None and not _MEDIA_TYPE.fullmatch(str(media_type)):
        raise Unsendable("a file's media_type must be one such as image/png")
    if "text" in value:
        return Content(str(value["text"]).encode(), media_type, value.get("filename"))
    try:
        data = base64.b64decode("".join(str(value["base64"]).split()), validate=True)
    except ValueError:
        raise Unsendable("a file's `base64` is not valid base64") from None
    return Content(data, media_type, value.get("filename"))


def _multipart(parts: list[tuple[str, Content]]) -> Content:
    boundary = secrets.token_hex(16)
    pieces = []
    for name, part in parts:
        head = f"--{boundary}\r\nContent-Disposition: form-data"
        head += f'; name="{name.translate(_IN_QUOTES)}"'
        if part.filename:
            head += f'; filename="{part.filename.translate(_IN_QUOTES)}"'
        if part.media_type:
            head += f"\r\nContent-Type: {part.media_type}"
        pieces += [head.encode(), b"\r\n\r\n", part.data, b"\r\n"]
    pieces.append(f"--{boundary}--\r\n".encode())
    return Content(b"".join(pieces), f"{MULTIPART}; boundary={boundary}")
