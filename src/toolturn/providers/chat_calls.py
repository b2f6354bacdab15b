"""Assembling calls from Chat Completions fragments, whose indexes and ids cannot be trusted."""

import itertools
import json
from typing import Any

from msgspec import Struct, field

from toolturn.core.jsontext import encode, is_object
from toolturn.core.messages import ToolCall
from toolturn.providers.names import Names


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class Fragment(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None
    custom: Any = None


class Draft(Struct):
    index: int | None
    id: str
    names: list[str] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    opaque: Any = None
    echoes: "Draft | None" = None
    """The call that this one may turn out only to repeat."""
    call: ToolCall | None = None
    """What the fragments so far amount to, once that has been asked."""

    def is_whole(self) -> bool:
        if not self.pieces or self.pieces[-1].rstrip()[-1:] not in ("}", ""):
            return False
        return is_object(join_arguments(self.pieces))


class CallAssembly:
    def __init__(self, declared: Names) -> None:
        self.drafts: list[Draft] = []
        self._declared = declared
        self._by_index: dict[int | None, Draft] = {}
        self._by_id: dict[str, Draft] = {}

    def take(self, fragments: list[Fragment], *, whole: bool) -> bool:
        """Add one chunk's fragments, and say whether a call began."""
        began = False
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
                    draft = Draft(fragment.index, call_id)
                    if known and known.id and not began and name == self._name(known):
                        draft.echoes = known.echoes or known
                    self.drafts.append(draft)
                    began = True
                self._by_index[fragment.index] = self._by_index[None] = self._by_id[call_id] = draft
                if name:
                    draft.names.append(name)
            draft.call = None
            if arguments is not None and arguments != "":
                draft.pieces.append(
                    arguments if type(arguments) is str else encode(arguments).decode()
                )
            if fragment.extra_content:
                draft.opaque = {"extra_content": fragment.extra_content}
        return began

    def _candidate(self, index: int | None, call_id: str, name: str | None) -> Draft | None:
        """The call that a fragment would continue, going by its index and id."""
        at_index = self._by_index.get(index)
        if call_id and not (at_index and at_index.id == call_id):
            same_id = self._by_id.get(call_id)
            if same_id and (not name or index is None or index == same_id.index):
                return same_id
            # An id that comes late, or a fresh one on each fragment.
            if at_index and not (name and (at_index.id or at_index.names)):
                return None if at_index.id and at_index.is_whole() else at_index
            return None
        if at_index is None and not name and self.drafts and not self.drafts[-1].is_whole():
            return self.drafts[-1]  # a fresh index on each fragment
        return at_index

    def _begins_another(self, draft: Draft, call_id: str, name: str | None) -> bool:
        if not name or not draft.names:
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
        joined = "".join(draft.names)
        if len(draft.names) < 2 or joined in self._declared:
            return joined
        name = ""
        for piece in draft.names:  # repeated, growing or split
            name = piece if piece.startswith(name) else name + piece
        return name

    def call(self, draft: Draft) -> ToolCall:
        if draft.call is None:
            arguments = join_arguments(draft.pieces)
            draft.call = ToolCall(draft.id, self._name(draft), arguments, draft.opaque)
        return draft.call

    def finish(self) -> list[ToolCall]:
        calls = []
        for draft in self.drafts:
            call = self.call(draft)
            first = draft.echoes and join_arguments(draft.echoes.pieces)
            if not first or (draft.pieces and not _equal(first, call.arguments)):
                calls.append(call)
        return calls


def join_arguments(pieces: list[str]) -> str:
    """Concatenation wins if it parses. Failing that, snapshots and restatements count once."""
    joined = "".join(pieces)
    if len(pieces) < 2 or is_object(joined):
        return joined
    last = pieces[-1]
    if is_object(last):
        squeezed = "".join(last.split())
        if squeezed.startswith("".join("".join(pieces[:-1]).split())):
            return last
        if all(b.startswith(a) for a, b in itertools.pairwise(pieces)):
            return last
    return _one_of_equal_objects(joined) or joined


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
    return found[0] if found and not rest and all(_equal(found[0], f) for f in found) else None


def _equal(first: str, second: str) -> bool:
    def canonical(text: str) -> str:
        return json.dumps(
            json.loads(text, parse_float=lambda digits: [None, digits]), sort_keys=True
        )

    try:
        return first == second or canonical(first) == canonical(second)
    except (ValueError, RecursionError):
        return False
