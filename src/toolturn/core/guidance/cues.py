"""What a small model is told. The wording was chosen on SmolLM3, with benchmarks/local_jobs.py."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

INSTRUCTIONS = (
    "You are a helpful assistant. Answer briefly, in plain sentences and in the user's language. "
    "Never make up an id: first call the function that returns it."
)
BE_BRIEF = "After the results come, answer in a few words, and use symbols for units."

_MAX_NAMED = 3


class Wants(Enum):
    """The reply that a cue is meant to bring."""

    EITHER = auto()
    CALL = auto()
    FORCED_CALL = auto()
    """A grammar allows nothing but calls of the cue's tools."""
    ANSWER = auto()
    OWN_ANSWER = auto()
    """The tools are taken away."""


class Cue(NamedTuple):
    """What to do next, in two wordings. A small model heeds its own thought far better."""

    thought: str
    note: str
    wants: Wants = Wants.EITHER
    tools: tuple[str, ...] = ()
    """The lookups that it presses on the model."""
    first_words: str = ""
    """A grammar makes the answer start with them."""

    def about(self, **values: str) -> "Cue":
        """The cue with its blanks filled."""
        return self._replace(thought=self.thought.format(**values), note=self.note.format(**values))

    def calling(self, *tools: str, **values: str) -> "Cue":
        """The cue to call one of these tools."""
        named = tools[:_MAX_NAMED]
        return self.about(tool=" or ".join(named), **values)._replace(tools=named)

    def quoting(self, values: Iterable[str]) -> "Cue":
        return self.about(values=" and ".join(f'"{value}"' for value in values))

    def forced(self) -> "Cue":
        return self._replace(wants=Wants.FORCED_CALL)


FIND_ID = Cue(
    "I don't know the {parameter} yet, so I cannot call {tool}. "
    "I first call the function that finds it, with a value that I was given.",
    "Do not guess the {parameter}. First call the function that finds it, or ask me for it.",
)
START_WITH = Cue(
    "I must find that value first. I call {tool}, with what the user gave me.",
    "Find that value first. Call {tool}, with what I gave you.",
    Wants.FORCED_CALL,
)
START_WITH_VALUE = Cue(
    'I must find that value first. I call {tool}, with just "{value}".',
    'Find that value first. Call {tool}, with just "{value}".',
    Wants.FORCED_CALL,
)
USE_GIVEN = Cue(
    "I must not make up a value. The user gave me {values}, so I call the function that takes "
    "exactly this, once for each value.",
    "Do not make up a value. Call the function that takes exactly {values}, once for each value.",
    Wants.CALL,
)
CORRECT_CALL = Cue(
    "That call was wrong. I correct it, or call the function that takes what the user gave me.",
    "That call was wrong. Correct it, or call the function that takes what I gave you.",
    Wants.CALL,
)
ASK_FOR_ID = Cue(
    "I don't know the {parameter} and must not make it up, so I ask the user for it.",
    "Do not guess the {parameter}. Ask me for it.",
    Wants.ANSWER,
)
LOOK_UP = Cue(
    "I need more details, so I call {tool} now, with the value from this result.",
    "Call {tool} now, with the value from this result.",
    Wants.CALL,
)
LOOK_UP_TOO = Cue(
    'The user also asked about "{value}", so I call {tool} for it now.',
    'I also asked about "{value}". Call {tool} for it now.',
    Wants.CALL,
)
FINISH_THE_TASK = Cue(
    "If the user asked me to do more than I have done, I call the function for it now.",
    "If I asked you to do more than you have done, call the function for it now.",
)
ANSWER_NOW = Cue(
    'The user asked: "{prompt}" I answer exactly that now, from all the results above.',
    'Answer exactly this now, from all the results above: "{prompt}"',
    Wants.ANSWER,
)
USE_WORDS = Cue(
    'The user asked: "{prompt}" I answer exactly that in one plain sentence.',
    'Answer exactly this in one plain sentence: "{prompt}"',
    Wants.ANSWER,
)
REPORT_FAILURE = Cue(
    "That call failed, so I say sorry and what went wrong, in one sentence, "
    "and claim nothing else.",
    "That call failed. Tell me what went wrong, and claim nothing else.",
    Wants.ANSWER,
)
REPORT_BOTH = Cue(
    "One call failed, so I have no result for it and must not make one up. "
    "I give the results that I have, and say which call failed.",
    "One call failed. Give me the results that you have, and say which call failed.",
)
REPORT_NOTHING = Cue(
    "The result is empty, so I say that none was found, in one sentence, and claim nothing else.",
    "The result is empty. Tell me that none was found, and claim nothing else.",
    Wants.ANSWER,
)
MAKE_CALL = Cue(
    "I make the next function call now, without describing it.",
    "If you need a function, call it now. Do not describe the call.",
)
CALL_FOR_IT = Cue(
    "I cannot know this myself. If a function gives it, I call that function now.",
    "You cannot know this yourself. If a function gives it, call that function now.",
    Wants.CALL,
)
ANSWER_UNAIDED = Cue(
    "I answer this myself, in a sentence, if it is general knowledge. Private data I don't know.",
    "If this is general knowledge, answer it yourself. Never make up private data.",
    Wants.OWN_ANSWER,
)

IS_COMMON_KNOWLEDGE = (
    "Question: {prompt}\n\n"
    "Is the answer a well-known fact or a simple sum, which any educated person can give? "
    "Reply yes or no."
)
TRANSLATE = "Translate into English. Reply with the translation only.\n\n{prompt}"
