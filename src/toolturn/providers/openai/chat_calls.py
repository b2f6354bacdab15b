"""Assembling calls from Chat Completions fragments, whose indexes and ids cannot be trusted.

Comments quote the input that each branch is for. A fragment is written `(index, id, name,
arguments)`, with `-` for a missing field. A well-behaved server sends:

    (0, a, get, -) (0, -, -, '{"x"') (0, -, -, ':1}') (1, b, put, '{}')
"""

import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from toolturn._util.text import brackets_in, encode, is_object
from toolturn.core.messages import ToolCall
from toolturn.providers.echoes import Streamed, find_echoes
from toolturn.providers.names import Names

MAX_NAME_LENGTH = 1000  # far longer than any that is declared
MAX_REPEATED_OBJECTS = 100
_OPENS_OBJECT = re.compile(r'\s*\{\s*"')
_WITHOUT_SPACE = str.maketrans("", "", " \t\r\n")


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class Fragment(Struct, gc=False):
    """One item of a message's or a delta's `tool_calls`."""

    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None
    custom: Any = None


class _ArgumentScanner(Struct):
    """Tells when a call's arguments are complete, in linear time however often it is asked."""

    complete: bool = False
    scanned: int = 0
    """How many pieces the fields below account for."""
    depth: int = 0
    in_string: bool = False
    invalid: bool = False
    """The braces have closed on something that is not an object."""
    cumulative: bool = True
    """Each piece begins with the one before."""
    size: int = 0

    def scan(self, pieces: list[str]) -> bool:
        if self.scanned == len(pieces):
            return self.complete
        last = pieces[-1]
        if last.rstrip()[-1:] not in ("}", ""):  # '{"x":' cannot end an object
            return False
        new_text = "".join(pieces[self.scanned :])
        if self.cumulative:
            self.cumulative = _is_cumulative(pieces[max(self.scanned - 1, 0) :])
        self.scanned = len(pieces)
        if new_text.isspace():  # '{"x":1}' '\n'
            return self.complete
        open_quote = '"' if self.in_string else ""
        brackets, self.in_string = brackets_in(open_quote + new_text)
        self.depth += brackets.count("{") - brackets.count("}")
        self.size += len(_without_space(new_text))
        closed = not (self.depth or self.in_string or self.invalid)
        # '{"x"' '{"x":1}': a piece that is half of all the text may be all of it, sent again.
        may_restate = self.cumulative or 2 * len(_without_space(last)) >= self.size
        restated = may_restate and is_object(last)
        self.complete = (closed or restated) and is_object(join_arguments(pieces))
        if closed and not self.complete:  # '{x}': do not parse it again for each later piece
            self.invalid = True
        return self.complete


class PartialCall(Struct):
    """The fragments of one call, so far."""

    position: int
    index: int | None
    id: str
    chunk: int
    """The number of the chunk in which it began."""
    name: str = ""
    """Whichever of the next two is meant."""
    joined_name: str = ""
    merged_name: str = ""
    """With the pieces that repeat or restate it counted once."""
    pieces: list[str] = field(default_factory=list)
    opaque: Any = None
    repeats: "PartialCall | None" = None
    """The call that this one may turn out only to repeat."""
    call: ToolCall | None = None
    """What the fragments so far amount to, once that has been asked."""
    scanner: _ArgumentScanner | None = None
    shown: int = 0
    """How many of the pieces have been passed on live."""

    def is_complete(self) -> bool:
        """Whether the arguments so far are a whole JSON object."""
        self.scanner = self.scanner or _ArgumentScanner()
        return self.scanner.scan(self.pieces)

    def add_to_name(self, piece: str, declared: Names) -> None:
        self.joined_name = (self.joined_name + piece)[:MAX_NAME_LENGTH]
        if piece.startswith(self.merged_name):  # get, get; or get, get_time
            self.merged_name = piece[:MAX_NAME_LENGTH]
        else:  # get, _time
            self.merged_name = (self.merged_name + piece)[:MAX_NAME_LENGTH]
        # go, go: the tool `gogo` if there is one, and otherwise `go`
        self.name = self.joined_name if self.joined_name in declared else self.merged_name


class CallAssembly:
    """Sorts one reply's fragments into calls."""

    def __init__(self, declared: Names) -> None:
        self.partials: list[PartialCall] = []
        self._regular = True
        """No call so far may turn out to be a copy, which would shift the places of later ones."""
        self._declared = declared
        self._chunks = 0
        self._by_index: dict[int | None, PartialCall] = {}
        """Under None is the latest call, for fragments with no index."""
        self._by_id: dict[str, PartialCall] = {}
        self._changed: dict[int, PartialCall] = {}
        """By position, the calls that got a fragment since arguments were last shown."""

    def add(self, fragments: list[Fragment], *, unstreamed: bool) -> bool:
        """Add one chunk's fragments, and say whether a call began."""
        before = len(self.partials)
        self._chunks += 1
        for fragment in fragments:
            if function := fragment.function:
                name, arguments = function.name, function.arguments
            elif fragment.custom:
                continue  # {"custom": {...}}: a free-text tool, which toolturn never declares
            else:
                name = arguments = None
            partial = None if unstreamed else self._by_index.get(fragment.index)
            # The usual fragment, (0, -, -, ':1}'), continues the call at its index and skips this.
            if partial is None or name or fragment.id:
                call_id = str(fragment.id or "")
                if unstreamed:  # each item is a whole call, whatever its index and id
                    partial = self._begin(fragment.index, call_id)
                elif partial and self._is_renamed_piece(partial, call_id, name, arguments):
                    pass  # (0, a, get, '{"x"') (0, b, get, ':1}')
                elif call_id or name or arguments or fragment.extra_content:
                    partial = self._continue_or_begin(fragment.index, call_id, name, before)
                else:  # (1, -, -, ''): padding
                    continue
                self._by_index[fragment.index] = self._by_index[None] = partial
                self._by_id[call_id] = partial
                if name:
                    partial.add_to_name(name, self._declared)
            partial.call = None
            self._changed[partial.position] = partial
            if type(arguments) is not str and arguments is not None:  # {"x": 1}, not as text
                arguments = encode(arguments).decode()
            if arguments:
                partial.pieces.append(arguments)
            if fragment.extra_content:  # {"google": {"thought_signature": ...}}
                partial.opaque = {"extra_content": fragment.extra_content}
        return len(self.partials) > before

    def new_arguments(self) -> Iterator[tuple[int, str, str]]:
        """A call's place, its name and more of its arguments, for all that is new to listeners."""
        changed, self._changed = self._changed, {}
        for partial in changed.values():
            if not partial.shown and partial.position:
                earlier = self.partials[partial.position - 1]
                after_its_echo = earlier.index == partial.index and not earlier.pieces
                self._regular = self._regular and not (partial.repeats or after_its_echo)
            if partial.name in self._declared and (self._regular or partial.shown):
                for text in _runs(partial.pieces[partial.shown :]):
                    yield partial.position, partial.name, text
                partial.shown = len(partial.pieces)

    def _begin(self, index: int | None, call_id: str) -> PartialCall:
        partial = PartialCall(len(self.partials), index, call_id, self._chunks)
        self.partials.append(partial)
        return partial

    def _is_renamed_piece(
        self, partial: PartialCall, call_id: str, name: str | None, arguments: Any
    ) -> bool:
        """Whether a fragment with a fresh id, and the name again, continues these arguments."""
        if call_id in self._by_id or name != partial.name or not partial.id:
            return False
        if not partial.pieces or partial.is_complete():
            return False
        opens_object = not isinstance(arguments, str | None) or _OPENS_OBJECT.match(arguments or "")
        # (0, a, get, '{"x"') (0, b, get, '{"x"'): no object can begin there, so it is another call.
        return not opens_object or partial.pieces[-1].rstrip()[-1:] in ":[,"

    def _continue_or_begin(
        self, index: int | None, call_id: str, name: str | None, chunk_start: int
    ) -> PartialCall:
        """The call of a streamed fragment. Calls from `chunk_start` on began in this chunk."""
        known = self._candidate(index, call_id, name)
        if known and not self._begins_another(known, call_id, name):
            known.id = known.id or call_id  # (0, -, get, -) (0, a, -, '{}')
            return known
        if known is None and call_id:  # (0, a, get, -) (1, a, get, '{}')
            known = self._by_id.get(call_id)
        partial = self._begin(index, call_id)
        # (0, a, get, '{}') (0, a, get, '{}'): `finish` decides whether it is the same call.
        # Two fragments of one chunk are two calls, however alike.
        if known and known.position < chunk_start and name == known.name:
            partial.repeats = known.repeats or known
        return partial

    def _candidate(self, index: int | None, call_id: str, name: str | None) -> PartialCall | None:
        """The call that a fragment would continue, going by its index and id."""
        at_index = self._by_index.get(index)
        if call_id and not (at_index and at_index.id == call_id):
            return self._candidate_by_id(at_index, index, call_id, name)
        if at_index is None and not name and self.partials:
            latest = self.partials[-1]
            if not latest.is_complete():  # (0, a, get, '{"x"') (1, -, -, ':1}')
                return latest
        return at_index

    def _candidate_by_id(
        self, at_index: PartialCall | None, index: int | None, call_id: str, name: str | None
    ) -> PartialCall | None:
        """As `_candidate`, where the fragment's id is not that of the call at its index."""
        same_id = self._by_id.get(call_id)
        # (0, a, get, -) (0, b, put, -) (0, a, -, '{}'): calls interleaved on one index
        if same_id and (not name or index is None or index == same_id.index):
            return same_id
        if at_index is None:  # (0, a, get, '{}') (1, b, put, -)
            return None
        if name and (at_index.id or at_index.name):  # (0, a, get, '{}') (0, b, put, -)
            return None
        if at_index.id and at_index.is_complete():  # (0, a, get, '{}') (0, b, -, '{')
            return None
        # (0, -, get, -) (0, a, -, '{}'): the id comes late
        # (0, a, get, '{"x"') (0, b, -, ':1}'): each fragment has a new id
        return at_index

    def _begins_another(self, partial: PartialCall, call_id: str, name: str | None) -> bool:
        """Whether a fragment that points to `partial` is nevertheless the start of a new call."""
        if not name or not partial.name:  # (0, a, -, -) (0, a, get, -)
            return False
        if partial.is_complete():  # (0, -, get, '{}') (0, -, put, -)
            return True
        current = partial.name
        if name == current:  # (0, a, get, '{"x"') (0, a, get, ':1}')
            return False
        if current + name in self._declared:  # (0, a, get, -) (0, -, _time, -)
            return False
        if name.startswith(current) and call_id == partial.id and not partial.pieces:
            return False  # (0, a, get, -) (0, a, get_time, -)
        if current not in self._declared:  # (0, a, ge, -) (0, -, t_ti, -)
            return False
        # (0, -, get, -) (0, -, put, -): the first call has no arguments
        return name in self._declared or not partial.pieces

    def call(self, partial: PartialCall) -> ToolCall:
        """What a call's fragments amount to so far."""
        if partial.call is None:
            arguments = join_arguments(partial.pieces)
            partial.call = ToolCall(partial.id, partial.name, arguments, partial.opaque)
        return partial.call

    def finish(self) -> list[ToolCall]:
        """The calls, less those that only repeat or complete an earlier one."""
        calls: dict[int, ToolCall] = {}
        fields_of = None
        for partial in self.partials:
            call = self.call(partial)
            original = partial.repeats
            if original is None or original.position not in calls:
                calls[partial.position] = call
                continue
            fields_of = fields_of or functools.cache(_comparable)
            first = calls[original.position]
            moved = original.index is not None and partial.index not in (None, original.index)
            match _judge_repeat(first, call, moved, fields_of):
                case "separate":
                    calls[partial.position] = call
                case "replaces":
                    calls[original.position] = call if moved else replace(call, id=first.id)
                case "duplicate":
                    pass
        if len(calls) > 1 and not all(call.arguments.strip() for call in calls.values()):
            return self._without_echoes(calls)
        return list(calls.values())

    def _without_echoes(self, calls: dict[int, ToolCall]) -> list[ToolCall]:
        """(0, a, get, '') (0, b, get, '{"x":1}') is one call, unless both came in one chunk."""
        partials = [self.partials[position] for position in calls]
        began = Counter((partial.chunk, partial.index) for partial in partials)
        streamed = [
            Streamed(
                (partial.index, call.name),
                has_arguments=bool(call.arguments.strip()),
                closed=began[partial.chunk, partial.index] > 1,
            )
            for partial, call in zip(partials, calls.values(), strict=True)
        ]
        echoes = find_echoes(streamed)
        return [call for position, call in enumerate(calls.values()) if position not in echoes]


def _judge_repeat(
    first: ToolCall, second: ToolCall, index_moved: bool, fields_of: Callable[[str], frozenset[str]]
) -> Literal["separate", "replaces", "duplicate"]:
    """What `second` is to `first`, an earlier call of the same tool with the same index or id."""
    has_arguments = bool(second.arguments.strip())
    if index_moved:
        if has_arguments and not first.arguments.strip():  # (0, a, get, -) (1, a, get, '{"x":1}')
            return "replaces"
        return "separate"  # (0, a, get, '{"x":1}') (1, a, get, '{"x":1}')
    if not has_arguments:  # (0, a, get, '{"x":1}') (0, a, get, '')
        return "duplicate"
    if not first.id:  # (0, -, get, '{"x":1}') (0, -, get, '{"x":1}')
        return "separate"
    earlier = fields_of(first.arguments)
    later = fields_of(second.arguments)
    same_id = second.id == first.id
    if later == earlier:  # (0, a, get, '{"x":1}') (0, a, get, '{"x": 1}')
        return "duplicate"
    if same_id and not later:  # (0, a, get, '{"x":1}') (0, a, get, '{}')
        return "duplicate"
    if not earlier:  # (0, a, get, '{}') (0, a, get, '{"x":1}')
        return "replaces"
    if same_id and later > earlier:  # (0, a, get, '{"x":1}') (0, a, get, '{"x":1,"y":2}')
        return "replaces"
    return "separate"  # (0, a, get, '{"x":1}') (0, a, get, '{"x":2}')


def join_arguments(pieces: list[str]) -> str:
    """Concatenation wins if it parses. Failing that, snapshots and restatements count once."""
    joined = "".join(pieces)
    if len(pieces) < 2 or is_object(joined):  # '{"x"' ':1}'
        return joined
    pieces = [piece for piece in pieces if not piece.isspace()] or pieces
    last = pieces[-1]
    if is_object(last):
        if _is_cumulative(pieces):  # '{' '{"x"' '{"x":1}'
            return last
        earlier = _without_space("".join(pieces[:-1]))
        if _without_space(last).startswith(earlier):  # '{"x"' ':1}' '{"x": 1}'
            return last
    return _one_of_equal_objects(joined) or joined  # '{"x"' ':1}' '{"x"' ':1}'


def _runs(pieces: list[str]) -> Iterator[str]:
    """The pieces joined, but cut before each that could start the arguments over."""
    cuts = [place for place, piece in enumerate(pieces) if not place or "{" in piece]
    for start, end in itertools.pairwise([*cuts, len(pieces)]):
        yield "".join(pieces[start:end])


def _is_cumulative(pieces: list[str]) -> bool:
    return all(later.startswith(earlier) for earlier, later in itertools.pairwise(pieces))


def _without_space(text: str) -> str:
    return text.translate(_WITHOUT_SPACE)


def _one_of_equal_objects(text: str) -> str | None:
    scan = json.JSONDecoder().raw_decode
    rest = text.strip()
    found: list[str] = []
    try:
        while rest and len(found) < MAX_REPEATED_OBJECTS:
            end = scan(rest)[1]
            found.append(rest[:end])
            rest = rest[end:].lstrip()
    except (ValueError, RecursionError):
        return None
    if rest or len(set(map(_comparable, found))) != 1:
        return None
    return found[0]


def _comparable(text: str) -> frozenset[str]:
    """An object's fields, each spelt one way. Any other text stands for itself."""
    try:
        value = json.loads(text, parse_float=lambda digits: [None, digits])
        return frozenset(json.dumps(field, sort_keys=True) for field in value.items())
    except (ValueError, RecursionError, AttributeError):
        return frozenset([text])
