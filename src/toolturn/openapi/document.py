"""A description and the files that it refers to."""

import gzip
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from toolturn._util.limits import MAX_NESTING, MAX_SCHEMA_NODES
from toolturn._util.schemas import nodes
from toolturn._util.text import preview
from toolturn.errors import UsageError
from toolturn.openapi.errors import Malformed
from toolturn.openapi.parsing import MAX_DESCRIPTION_BYTES, decoded, parse

MAX_FILES = 5000
_DEFAULT_PORTS = {"http": 80, "https": 443}


def origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)


class Document:
    """Follows references. `read` gives the data of another file by its URI, or refuses to."""

    def __init__(self, root: Any, source: str, uri: str, read: Callable[[str], Any]) -> None:
        version = root.get("openapi", root.get("swagger")) if isinstance(root, dict) else None
        if not str(version).startswith(("2", "3")):
            raise UsageError(f"{source} is not an OpenAPI 3 or Swagger 2.0 description.")
        self.root: dict[str, Any] = root
        self.uri = uri
        self.is_swagger = str(version).startswith("2")
        self.ignores_beside_ref = self.is_swagger or str(version).startswith("3.0")
        self._read = read
        self._files: dict[str, Any] = {uri: root}
        self._targets: dict[str, Any] = {}
        self._checked: set[str] = set()
        try:
            self.paths = self.follow(root.get("paths") or {}, "`paths`")
        except Malformed as error:
            raise UsageError(f"{source} cannot be used: {error}.") from None

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Document":
        def refuse(uri: str) -> Any:
            raise UsageError("a description that is given as a dict has no files beside it")

        return cls(dict(data), "The dict", "", refuse)

    @classmethod
    def from_file(cls, path: Path) -> "Document":
        folder = path.absolute().parent.resolve()

        def read_beside(uri: str) -> Any:
            from urllib.request import url2pathname

            parts = urlsplit(uri)
            if parts.scheme != "file" or parts.netloc:
                raise UsageError("a description in a file may refer only to other files")
            other = Path(url2pathname(parts.path)).resolve()
            if not other.is_relative_to(folder):
                raise UsageError("it is outside the description's folder")
            return _read_file(other)

        return cls(
            _read_file(path, lazily=True), str(path), (folder / path.name).as_uri(), read_beside
        )

    @classmethod
    def from_url(cls, url: str, source: str, fetch: Callable[[str], bytes]) -> "Document":
        def read_beside(uri: str) -> Any:
            if origin(uri) != origin(url):
                raise UsageError("it is not on the description's own origin")
            return parse(fetch(uri), uri.partition("?")[0])

        return cls(parse(fetch(url), source, lazily=True), source, url, read_beside)

    def target(self, reference: str) -> Any:
        """What a reference names. It is the same object each time."""
        if reference not in self._targets:
            address, _, pointer = reference.partition("#")
            try:
                file = self._file(urljoin(self.uri, address)) if address else self.root
            except ValueError as error:
                raise Malformed(f"{preview(reference)} is not read: {error}") from None
            found = _at(file, pointer)
            if found is None:
                raise Malformed(f"{preview(reference)} refers to nothing")
            self._targets[reference] = found
        return self._targets[reference]

    def follow(self, node: Any, what: str) -> dict[str, Any]:
        """The object itself, where `node` may be a reference to it."""
        node = decoded(node)
        for _ in range(MAX_NESTING):
            if not isinstance(node, dict):
                raise Malformed(f"{what} must be an object, not {type(node).__name__}")
            if not isinstance(node.get("$ref"), str):
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = self.target(node["$ref"])
            if beside and isinstance(node, dict):
                node = node | beside
        raise Malformed(f"{what} refers only to itself")

    def check_schema(self, schema: Any) -> None:
        """Raises unless every reference that a schema leads to can be followed."""
        seen: set[str] = set()
        for start in (waiting := [schema]):
            if not isinstance(start, dict | bool):
                raise Malformed(f"a schema must be an object, not {type(start).__name__}")
            for count, (node, depth) in enumerate(nodes(start)):
                if count > MAX_SCHEMA_NODES or depth > MAX_NESTING:
                    raise Malformed("a schema is too large or nested too deeply")
                reference = node.get("$ref")
                is_new = isinstance(reference, str) and reference not in self._checked
                if is_new and reference not in seen:
                    seen.add(node["$ref"])
                    waiting.append(self.target(node["$ref"]))
        self._checked |= seen

    def _file(self, uri: str) -> Any:
        if uri not in self._files:
            if len(self._files) > MAX_FILES:
                raise UsageError(f"the description has over {MAX_FILES} files")
            try:
                self._files[uri] = _with_absolute_references(self._read(uri), uri)
            except UsageError as error:  # kept, so that each operation does not try again
                self._files[uri] = error
        if isinstance(found := self._files[uri], UsageError):
            raise UsageError(str(found))
        return found


def _at(node: Any, pointer: str) -> Any:
    """What a JSON pointer names, or None. The parts on the way are decoded, once."""
    anchor, *steps = unquote(pointer).split("/")
    for step in steps:
        key: Any = step.replace("~1", "/").replace("~0", "~")
        try:
            key = int(key) if isinstance(node, list) else key
            part = node[key]
        except (LookupError, TypeError, ValueError):
            return None
        if (data := decoded(part)) is not part:
            node[key] = data
        node = data
    return None if anchor else node


def _read_file(path: Path, *, lazily: bool = False) -> Any:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(MAX_DESCRIPTION_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}.") from None
    return parse(data, str(path), lazily=lazily)


def _with_absolute_references(data: Any, uri: str) -> Any:
    """So that a part means the same wherever it is used."""
    seen: set[int] = set()  # YAML's aliases share nodes
    for node in (waiting := [data]):
        if isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            waiting += node.values() if isinstance(node, dict) else node
            if isinstance(node, dict) and isinstance(node.get("$ref"), str):
                address, pointer = urldefrag(node["$ref"])
                node["$ref"] = f"{urljoin(uri, address)}#{pointer}"
    return data
