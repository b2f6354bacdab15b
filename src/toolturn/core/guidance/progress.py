"""How far a model has come since the latest prompt."""

import functools
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from toolturn._util.patterns import lazy_pattern
from toolturn.core.guidance.guesses import Given
from toolturn.core.guidance.languages import Language, language_of, names_a_language
from toolturn.core.guidance.lookups import Round, is_lookup
from toolturn.core.messages import (
    Assistant,
    Declaration,
    Note,
    Request,
    Results,
    ToolCall,
    ToolResult,
    User,
)

MAX_QUESTION_CHARS = 300

# Two more kinds of error, which only the guidance sees.
NOT_FOUND, EMPTY = "not found", "empty"
MISSES = frozenset({NOT_FOUND, EMPTY})

CORRECTABLE = frozenset({"validation", "unknown_tool"})
_NOT_WORKED_AROUND = CORRECTABLE | {"permission", "timeout", "transient"}
_MAX_EXCUSE_CHARS = 160
_EMPTY = lazy_pattern(r'\[\]|\{\}|null|""||\{"\w+": ?\[\](?:,"hint":"[^"]*"|,"\w+":0)?\}')
_RETURNED_FAILURE = lazy_pattern(
    r'(?i)^\{"error": ?"|^error\b|not.found|does not exist|找不到|查[無无]'
)
_RAISED_MISS = lazy_pattern(
    r"(?i)\bno\b|not.found|unknown|invalid|n[o']t (?:exist|find|an?\b)|KeyError"
    r"|找不到|不存在|查[無无]"
)


class Progress:
    """The latest prompt, and each round of calls and results since."""

    def __init__(self, request: Request, tools: Mapping[str, Declaration]) -> None:
        self.request, self.tools = request, tools
        self.prompt = ""
        self.english = ""
        """The prompt's translation, if it has one. Tools are matched by English words."""
        self.rounds: list[Round] = []
        results: Sequence[ToolResult] = ()
        for message in reversed(request.messages):
            if isinstance(message, User):
                self.prompt = message.text
                break
            if isinstance(message, Results):
                results = [self._with_miss(result) for result in message.results]
            elif isinstance(message, Assistant) and message.calls:
                self.rounds.append(list(zip(message.calls, results, strict=False)))
        self.rounds.reverse()
        self.language = language_of(self.prompt)

    @property
    def question(self) -> str:
        """The start of the prompt, in English if that is to be had."""
        return self.english or self.prompt[:MAX_QUESTION_CHARS]

    @property
    def answer_language(self) -> Language | None:
        """The language to hold the answer to, unless the user has chosen one."""
        if self.language and not names_a_language(f"{self.request.instructions} {self.prompt}"):
            return self.language
        return None

    @property
    def steps(self) -> Round:
        """The calls and results of all rounds."""
        return [step for one_round in self.rounds for step in one_round]

    @property
    def latest_errors(self) -> list[str | None]:
        return [result.error for _, result in self.rounds[-1]] if self.rounds else []

    @property
    def has_found_something(self) -> bool:
        return any(not result.error for _, result in self.steps)

    @functools.cached_property
    def given(self) -> Given:
        """The values in the request. Not those in failures, which quote guesses back."""
        texts = [self.request.instructions, self.english]
        for message in self.request.messages:
            if isinstance(message, User | Note):
                texts.append(message.text)
            elif isinstance(message, Results):
                texts += [r.text for r in map(self._with_miss, message.results) if not r.error]
        return Given(" ".join(texts))

    def looks_up(self, call: ToolCall | ToolResult) -> bool:
        return call.name in self.tools and is_lookup(self.tools[call.name])

    def _with_miss(self, result: ToolResult) -> ToolResult:
        """Tools say in many ways that they found nothing: by an exception, or by a value."""
        if result.error in _NOT_WORKED_AROUND or result.unsettled or result.unconfirmed:
            return result
        if result.error:
            missed = self.looks_up(result) or _RAISED_MISS.search(result.text)
            return replace(result, error=NOT_FOUND) if missed else result
        if len(result.text) > _MAX_EXCUSE_CHARS or result.media or not self.looks_up(result):
            return result
        if _EMPTY.fullmatch(result.text):
            return replace(result, error=EMPTY)
        return replace(result, error=NOT_FOUND) if _RETURNED_FAILURE.search(result.text) else result
