"""Ranking documents against a query: BM25 over weighted fields, plus embeddings if asked for."""

import functools
import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from toolturn._util.schemas import nodes
from toolturn.core.messages import Declaration
from toolturn.search.embeddings import Embeddings, encoder
from toolturn.search.terms import WEAK, spaced, terms

_SATURATION, _LENGTH_PENALTY = 1.8, 0.75  # BM25's k1 and b
_WEAK_WEIGHT = 0.3
_COSINE_WEIGHT = 20
"""A cosine 0.2 higher counts for about as much as one rare word."""
_LONG_DOCUMENT = 2000
"""In characters. A longer one holds some word of almost any query, so its matches count less."""
_QUERY_END = 2000
"""Of a longer query, this much of each end counts: a request stands before or after its data."""


class Ranker:
    """A fixed list of documents, each a text for every field."""

    def __init__(
        self,
        documents: Sequence[Sequence[str]],
        weights: Sequence[float],
        embeddings: Embeddings = False,
    ) -> None:
        self._size = len(documents)
        self._frequencies: dict[str, dict[int, float]] = defaultdict(dict)
        self._scores: dict[str, list[tuple[int, float]]] = {}
        lengths = (max(sum(map(len, document)), _LONG_DOCUMENT) for document in documents)
        self._trust = [(_LONG_DOCUMENT / length) ** 0.3 for length in lengths]
        for field, weight in enumerate(weights):
            self._index([terms(document[field]) for document in documents], weight)
        self._cosines: Callable[[str], list[float]] | None = None
        if embeddings and documents:
            self._cosines = encoder(embeddings).index([" ".join(d) for d in documents])

    def _index(self, field: list[list[str]], weight: float) -> None:
        average = sum(map(len, field)) / (sum(map(bool, field)) or 1) or 1
        for position, found in enumerate(field):
            share = weight / (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * len(found) / average)
            for term in found:
                frequencies = self._frequencies[term]
                frequencies[position] = frequencies.get(position, 0) + share

    def _scored(self, term: str) -> list[tuple[int, float]]:
        """Worked out on first use, since most terms are never searched for."""
        if term not in self._scores:
            found = self._frequencies[term]
            rarity = math.log(1 + (self._size - len(found) + 0.5) / (len(found) + 0.5))
            rarity *= _WEAK_WEIGHT if term.startswith(WEAK) else 1
            self._scores[term] = [
                (p, self._trust[p] * rarity * f / (f + _SATURATION)) for p, f in found.items()
            ]
        return self._scores[term]

    def search(self, query: str, k: int) -> list[int]:
        """The positions of the best matches, best first. Ties go to the earlier document."""
        query = _ends(query)
        by_meaning = self._cosines is not None and bool(query.strip())
        scores = [0.0] * self._size
        if self._cosines and by_meaning:
            scores = [cosine * _COSINE_WEIGHT for cosine in self._cosines(query)]
        for term, times in Counter(terms(query)).items():
            if term in self._frequencies:
                stress = 1 + math.log(times) / 2
                for position, score in self._scored(term):
                    scores[position] += stress * score
        best = heapq.nlargest(k, range(self._size), key=scores.__getitem__)
        return [position for position in best if by_meaning or scores[position]]


def _ends(query: str) -> str:
    return query if len(query) <= 2 * _QUERY_END else f"{query[:_QUERY_END]} {query[-_QUERY_END:]}"


_NAME_IN_TEXT = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_./:-]*")
_SEPARATORS = re.compile(r"[\W_]+")


class ToolRanker:
    """Ranks tools by everything that they declare. One that the query names comes first."""

    def __init__(self, tools: Sequence[Declaration], embeddings: Embeddings = False) -> None:
        self._names = [tool.name for tool in tools]
        self._by_letters: dict[str, list[int]] = {}
        for position, name in enumerate(self._names):
            self._by_letters.setdefault(_letters(name) or name, []).append(position)
        self._ranker = _shared_ranker(tuple(map(_fields, tools)), embeddings)

    def search(self, query: str, k: int) -> list[int]:
        # Inside a sentence, only what looks like an identifier is a name: "search" is just a word.
        words = (word.rstrip("./:-") for word in _NAME_IN_TEXT.findall(_ends(query)))
        mentions = [_ends(query).strip(), *(word for word in words if " " in spaced(word))]
        named = [position for mention in mentions for position in self._named(mention)]
        return list(dict.fromkeys(named + self._ranker.search(query, k)))[:k]

    def _named(self, text: str) -> list[int]:
        """Case and punctuation may differ, as they do between a name and its form on the wire."""
        alike = self._by_letters.get(_letters(text) or text, ())
        return sorted(alike, key=lambda position: self._names[position] != text)


def _letters(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()


def _fields(tool: Declaration) -> tuple[str, ...]:
    about, values, names = [], [], []
    for node, _ in nodes(tool.schema):
        about += [node.get("title"), node.get("description")]
        values += [*node.get("enum", ()), node.get("const")]
        names += node.get("properties", ())
    texts = (
        " ".join(dict.fromkeys(item for item in items if isinstance(item, str)))
        for items in (about, values, names)
    )
    return spaced(tool.name), tool.description, *texts


@functools.lru_cache(maxsize=8)
def _shared_ranker(tools: tuple[tuple[str, ...], ...], embeddings: Embeddings) -> Ranker:
    """Tools that are mounted per run make a new catalogue each time, mostly of the same text."""
    return Ranker(tools, (3, 2, 0.5, 1, 1), embeddings)
