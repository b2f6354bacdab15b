"""Ranking texts against a query."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from toolturn.core.messages import Declaration
from toolturn.core.schemas import nodes

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\x00-\x7f]")


class Ranker:
    """BM25 over a fixed list of texts."""

    def __init__(self, texts: Sequence[str]) -> None:
        counts = [Counter(_words(text)) for text in texts]
        average = sum(c.total() for c in counts) / max(len(counts), 1) or 1
        self._postings: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._size = len(counts)
        for position, count in enumerate(counts):
            damping = 1.2 * (0.25 + 0.75 * count.total() / average)
            for word, times in count.items():
                self._postings[word].append((position, times / (times + damping)))

    def search(self, query: str, k: int) -> list[int]:
        """The positions of the best matches, best first."""
        scores: dict[int, float] = defaultdict(float)
        for word in dict.fromkeys(_words(query)):
            postings = self._postings.get(word, ())
            rarity = math.log(1 + (self._size - len(postings) + 0.5) / (len(postings) + 0.5))
            for position, weight in postings:
                scores[position] += rarity * weight
        return sorted(scores, key=lambda position: (-scores[position], position))[:k]


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def rank_tools(tools: Sequence[Declaration]) -> Ranker:
    def text(tool: Declaration) -> str:
        words = [tool.name, tool.name, tool.description]
        for node, _ in nodes(tool.schema):
            words += [*node.get("properties", ()), node.get("description", "")]
            words += map(str, node.get("enum", ()))
        return " ".join(words)

    return Ranker([text(tool) for tool in tools])
