"""Rules about a set of tools: those that a model may confuse, and how many there are."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from toolturn.quality.linting.findings import EVERY_TOOL, Finding, Subject, finding
from toolturn.quality.linting.language import WHEN_NOT, canonical, is_verb, name_words, terms

MAX_TOOLS = 15

_IDLE_WORDS = ("information", "a", "the", "by", "v")
_SAME_TEXT = 0.75
_CLOSE_TEXT = 0.4
_COMPARED_CHARACTERS = 400
# A tool is compared with the last few that share each of its rarest terms, so the work is linear.
_RARE_TERMS, _WINDOW = 6, 8


class _Profile:
    """What a tool is compared by."""

    def __init__(self, tool: Subject) -> None:
        self.tool = tool
        opening = map(canonical, name_words(tool.description[:40])[:1])
        self.verb = canonical(tool.verb) if tool.verb else next(filter(is_verb, opening), None)
        words = (word for word in tool.name_words if word != tool.verb and not word.isdigit())
        nouns = [noun for noun in map(canonical, words) if noun not in _IDLE_WORDS]
        self.nouns = frozenset(nouns)
        self.head = nouns[-1] if nouns else ""
        self.text = terms(tool.description[:_COMPARED_CHARACTERS])
        self.sets_itself_apart = bool(WHEN_NOT.search(tool.description))

    def names(self, other: "_Profile") -> bool:
        name = re.escape(other.tool.name)
        compound = len(other.tool.name_words) > 1
        return compound and bool(re.search(rf"\b{name}\b", self.tool.description, re.ASCII))


def check(tools: Sequence[Subject]) -> Iterator[Finding]:
    count = sum(tool.upfront for tool in tools)
    if count > MAX_TOOLS:
        message = f"{count} tools are offered at once, and models choose worse past {MAX_TOOLS}."
        fix = "Merge or drop some, put them in groups, or use tool_search=True."
        yield finding("too-many-tools", EVERY_TOOL, "tools", message, fix)
    for name, times in Counter(tool.name for tool in tools).items():
        if times > 1:
            message = f"{times} tools have this name."
            yield finding("duplicate-name", name, "name", message, "Rename or prefix one.")
    yield from _confusable(tools)


def _confusable(tools: Sequence[Subject]) -> Iterator[Finding]:
    alike: dict[_Profile, _Profile] = {}
    close: dict[_Profile, tuple[float, _Profile]] = {}
    for one, other in _candidates([_Profile(tool) for tool in tools]):
        overlap = _jaccard(one.text, other.text)
        if _look_alike(one, other, overlap):
            alike.setdefault(one, other)
        elif not _are_close(one, other, overlap):
            continue
        for this, that in (one, other), (other, one):
            if this.sets_itself_apart or this.names(that):
                continue
            if this not in close or overlap > close[this][0]:
                close[this] = overlap, that
    for one, other in alike.items():
        message = f"A model can hardly tell it from {other.tool.name}."
        fix = "Merge them, or make the names and descriptions say how they differ."
        yield one.tool.found("lookalike", "description", message, fix)
    for one, (_, other) in close.items():
        message = (
            f"{other.tool.name} is close, and the description does not say when not to use it."
        )
        fix = f'Add "Not for ...; use {other.tool.name} for that."'
        twins = alike.get(one) is other or alike.get(other) is one
        yield one.tool.found("no-when-not", "description", message, fix, certain=twins)


def _candidates(profiles: Sequence[_Profile]) -> Iterator[tuple[_Profile, _Profile]]:
    frequency = Counter(term for profile in profiles for term in profile.text | profile.nouns)
    holders: dict[object, list[_Profile]] = defaultdict(list)
    for profile in profiles:
        shared = (term for term in profile.text if frequency[term] > 1)
        rarest = sorted(shared, key=lambda term: (frequency[term], term))[:_RARE_TERMS]
        keys = [(profile.verb, profile.nouns), profile.text, *rarest]
        keys += [(profile.verb, noun) for noun in sorted(profile.nouns)]
        for other in dict.fromkeys(other for key in keys for other in holders[key][-_WINDOW:]):
            if other.tool.name != profile.tool.name:
                yield profile, other
        for key in keys:
            holders[key].append(profile)


def _jaccard(one: frozenset[str], other: frozenset[str]) -> float:
    shared = len(one & other)
    return shared / (len(one) + len(other) - shared) if shared else 0.0


def _look_alike(one: _Profile, other: _Profile, overlap: float) -> bool:
    if one.text and one.tool.description == other.tool.description:
        return True
    if one.names(other) or other.names(one):
        return False
    if one.nouns and one.nouns == other.nouns and _same_action(one, other):
        plural = {p.tool.name_words[-1].endswith("s") for p in (one, other)}
        apart = len(plural) > 1 or one.sets_itself_apart or other.sets_itself_apart
        numbered = any(word.isdigit() for word in one.tool.name_words + other.tool.name_words)
        synonyms = one.tool.verb and other.tool.verb and one.verb == other.verb and not numbered
        return not apart and bool(synonyms or overlap >= _CLOSE_TEXT)
    if one.head != other.head and {one.head, other.head} <= one.text & other.text:
        return False  # "Create a reminder list" and "Create a reminder in a list"
    # Texts from one template differ just where the names do.
    in_names = (one.nouns | {one.verb}) ^ (other.nouns | {other.verb})
    return (
        overlap >= _SAME_TEXT
        and not in_names & (one.text ^ other.text)
        and _same_action(one, other)
    )


def _same_action(one: _Profile, other: _Profile) -> bool:
    verbs = {one.verb, other.verb} - {None}
    return len(verbs) < 2 or verbs == {"get", "search"}


def _are_close(one: _Profile, other: _Profile, overlap: float) -> bool:
    """They do the same to related things, as get_current_weather and get_weather_forecast do."""
    shared = one.nouns & other.nouns
    mostly_shared = 2 * len(shared) >= min(len(one.nouns), len(other.nouns))
    return bool(shared) and mostly_shared and _same_action(one, other) and overlap >= _CLOSE_TEXT
