"""Assembling calls from Chat Completions fragments, whose indexes and ids cannot be trusted."""

import functools
import itertools
import json
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from toolturn._util.text import brackets_in, encode, is_object
from toolturn.core.messages import ToolCall
from toolturn.providers.names import Names

_LONGEST_NAME = 1000  # far longer than any that is declared
_WITHOUT_SPACE = str.maketrans("", "", " \t\r\n")


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class Fragment(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None
    custom: Any = None


class _Progress(Struct):
    """Tells when a call's arguments are whole, in time that is linear however often it is asked."""

    whole: bool = False
    read: int = 0
    """How many pieces the fields below account for."""
    depth: int = 0
    in_string: bool = False
    spoilt: bool = False
    """The braces have closed on something that is no object."""
    growing: bool = True
    """Each piece begins with the one before."""
    size: int = 0

    def follow(self, pieces: list[str]) -> bool:
        if self.read == len(pieces) or pieces[-1].rstrip()[-1:] not in ("}", ""):
            return self.whole and self.read == len(pieces)
        fresh = "".join(pieces[self.read :])
        self.growing = self.growing and _grow(pieces[max(self.read - 1, 0) :])
        self.read = len(pieces)
        if fresh.isspace():
            return self.whole
        brackets, self.in_string = brackets_in('"' * self.in_string + fresh)
        self.depth += brackets.count("{") - brackets.count("}")
        self.size += len(_squeezed(fresh))
        closed = not (self.depth or self.in_string or self.spoilt)
        last = pieces[-1]
        # A piece that is half of all the text may be the whole of it, said again.
        restates = (self.growing or 2 * len(_squeezed(last)) >= self.size) and is_object(last)
        self.whole = (closed or restates) and is_object(join_arguments(pieces))
        self.spoilt |= closed and not self.whole
        return self.whole


class Draft(Struct):
    position: int
    index: int | None
    id: str
    joined_name: str = ""
    name: str = ""
    """With the pieces that repeat or restate it counted once."""
    pieces: list[str] = field(default_factory=list)
    opaque: Any = None
    echoes: "Draft | None" = None
    """The call that this one may turn out only to repeat."""
    call: ToolCall | None = None
    """What the fragments so far amount to, once that has been asked."""
    progress: _Progress | None = None

    def is_whole(self) -> bool:
        self.progress = self.progress or _Progress()
        return self.progress.follow(self.pieces)

    def add_to_name(self, piece: str) -> None:
        self.joined_name = (self.joined_name + piece)[:_LONGEST_NAME]
        self.name = (piece if piece.startswith(self.name) else self.name + piece)[:_LONGEST_NAME]


class CallAssembly:
    def __init__(self, declared: Names) -> None:
        self.drafts: list[Draft] = []
        self._declared = declared
        self._by_index: dict[int | None, Draft] = {}
        self._by_id: dict[str, Draft] = {}

    def take(self, fragments: list[Fragment], *, whole: bool) -> bool:
        """Add one chunk's fragments, and say whether a call began."""
        before = len(self.drafts)
        for fragment in fragments:
            function = fragment.function
            if function is None and fragment.custom:
                continue  # a free-text tool, which toolturn never declares
            name, arguments = (function.name, function.arguments) if function else (None, None)
            draft = None if whole else self._by_index.get(fragment.index)
            if draft is None or name or fragment.id:
                call_id = str(fragment.id or "")
                if not (whole or call_id or name or arguments or fragment.extra_content):
                    continue
                known = None if whole else self._candidate(fragment.index, call_id, name)
                if known and not self._begins_another(known, call_id, name):
                    draft = known
                    draft.id = draft.id or call_id
                else:
                    draft = Draft(len(self.drafts), fragment.index, call_id)
                    # Two fragments of one chunk are two calls, however alike.
                    known = known or (self._by_id.get(call_id) if call_id and not whole else None)
                    if known and known.position < before and name == self._name(known):
                        draft.echoes = known.echoes or known
                    self.drafts.append(draft)
                self._by_index[fragment.index] = self._by_index[None] = self._by_id[call_id] = draft
                if name:
                    draft.add_to_name(name)
            draft.call = None
            if type(arguments) is not str and arguments is not None:
                arguments = encode(arguments).decode()
            if arguments:
                draft.pieces.append(arguments)
            if fragment.extra_content:
                draft.opaque = {"extra_content": fragment.extra_content}
        return len(self.drafts) > before

    def _candidate(self, index: int | None, call_id: str, name: str | None) -> Draft | None:
        """The call that a fragment would continue, going by its index and id."""
        at_index = self._by_index.get(index)
        if call_id and not (at_index and at_index.id == call_id):
            same_id = self._by_id.get(call_id)
            if same_id and (not name or index is None or index == same_id.index):
                return same_id
            # An id that comes late, or a fresh one on each fragment.
            if at_index and not (name and (at_index.id or at_index.name)):
                return None if at_index.id and at_index.is_whole() else at_index
            return None
        if at_index is None and not name and self.drafts and not self.drafts[-1].is_whole():
            return self.drafts[-1]  # a fresh index on each fragment
        return at_index

    def _begins_another(self, draft: Draft, call_id: str, name: str | None) -> bool:
        if not name or not draft.name:
            return False
        if draft.is_whole():
            return True
        current = self._name(draft)
        if name == current or current + name in self._declared:
            return False
        if name.startswith(current) and call_id == draft.id and not draft.pieces:
            return False
        return current in self._declared and (name in self._declared or not draft.pieces)

    def _name(self, draft: Draft) -> str:
        return draft.joined_name if draft.joined_name in self._declared else draft.name

    def call(self, draft: Draft) -> ToolCall:
        if draft.call is None:
            arguments = join_arguments(draft.pieces)
            draft.call = ToolCall(draft.id, self._name(draft), arguments, draft.opaque)
        return draft.call

    def finish(self) -> list[ToolCall]:
        """The calls, less those that only repeat or complete an earlier one."""
        calls: dict[int, ToolCall] = {}
        read = None
        for draft in self.drafts:
            call, place = self.call(draft), draft.position
            if draft.echoes and (first := calls.get(draft.echoes.position)):
                read = read or functools.cache(_comparable)
                if draft.index not in (None, draft.echoes.index) and draft.echoes.index is not None:
                    if call.arguments.strip() and not first.arguments.strip():
                        place = draft.echoes.position  # the index moved after the name
                elif not call.arguments.strip():
                    continue
                elif first.id:
                    earlier, later = read(first.arguments), read(call.arguments)
                    same_id = call.id == first.id
                    if later == earlier or (same_id and not later):
                        continue
                    if not earlier or (same_id and later > earlier):  # it held the place, or grew
                        call, place = replace(call, id=first.id), draft.echoes.position
            calls[place] = call
        return list(calls.values())


def join_arguments(pieces: list[str]) -> str:
    """Concatenation wins if it parses. Failing that, snapshots and restatements count once."""
    joined = "".join(pieces)
    if len(pieces) < 2 or is_object(joined):
        return joined
    pieces = [piece for piece in pieces if not piece.isspace()] or pieces
    last = pieces[-1]
    if is_object(last):
        if _grow(pieces) or _squeezed(last).startswith(_squeezed("".join(pieces[:-1]))):
            return last
    return _one_of_equal_objects(joined) or joined


def _grow(pieces: list[str]) -> bool:
    return all(later.startswith(earlier) for earlier, later in itertools.pairwise(pieces))


def _squeezed(text: str) -> str:
    return text.translate(_WITHOUT_SPACE)


def _one_of_equal_objects(text: str) -> str | None:
    scan, rest = json.JSONDecoder().raw_decode, text.strip()
    found: list[str] = []
    try:
        while rest and len(found) < 100:
            end = scan(rest)[1]
            found.append(rest[:end])
            rest = rest[end:].lstrip()
    except (ValueError, RecursionError):
        return None
    return found[0] if not rest and len(set(map(_comparable, found))) == 1 else None


def _comparable(text: str) -> frozenset[str]:
    """An object's fields, each spelt one way. Any other text stands for itself."""
    try:
        value = json.loads(text, parse_float=lambda digits: [None, digits])
        return frozenset(json.dumps(field, sort_keys=True) for field in value.items())
    except (ValueError, RecursionError, AttributeError):
        return frozenset([text])
