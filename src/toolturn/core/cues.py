"""What a small model is told. The wording was chosen on SmolLM3, with benchmarks/local_jobs.py."""

from typing import NamedTuple

INSTRUCTIONS = (
    "You are a helpful assistant. Answer briefly, in plain sentences and in the user's language. "
    "Never make up an id: first call the function that returns it."
)


class Cue(NamedTuple):
    """What to do next, in two wordings. A small model heeds its own thought far better."""

    thought: str
    note: str
    brings_a_call: bool = False
    """So the reminder of the user's language, which invites an answer, is left out."""

    def about(self, **values: str) -> "Cue":
        """The cue with its blanks filled."""
        return self._replace(thought=self.thought.format(**values), note=self.note.format(**values))


FIND_ID = Cue(
    "I don't know the {parameter} yet, so I cannot call {tool}. "
    "I first call the function that finds it, with a value that I was given.",
    "Do not guess the {parameter}. First call the function that finds it, or ask me for it.",
)
START_WITH = Cue(
    "I must find that value first. I call {tool}, with what the user gave me.",
    "Find that value first. Call {tool}, with what I gave you.",
    brings_a_call=True,
)
USE_GIVEN = Cue(
    "I must not make up a value. The user gave me {values}, so I call the function that takes "
    "exactly this, once for each value.",
    "Do not make up a value. Call the function that takes exactly {values}, once for each value.",
    brings_a_call=True,
)
CORRECT_CALL = Cue(
    "That call was wrong. I correct it, or call the function that takes what the user gave me.",
    "That call was wrong. Correct it, or call the function that takes what I gave you.",
    brings_a_call=True,
)
ASK_FOR_ID = Cue(
    "I don't know the {parameter} and must not make it up, so I ask the user for it.",
    "Do not guess the {parameter}. Ask me for it.",
)
FIND_RIGHT_ID = Cue(
    "That was not a {parameter}, so {tool} was the wrong function. "
    "I first call the function that finds the {parameter}.",
    "If another function can find the right {parameter}, call it. If not, tell me what failed.",
)
LOOK_UP = Cue(
    "I need more details, so I call {tool} now, with the value from this result.",
    "Call {tool} now, with the value from this result.",
    brings_a_call=True,
)
FINISH_THE_TASK = Cue(
    "If the user asked me to do more than I have done, I call the function for it now.",
    "If I asked you to do more than you have done, call the function for it now.",
)
ANSWER_NOW = Cue(
    'The user asked: "{prompt}" I answer exactly that now, from all the results above.',
    'Answer exactly this now, from all the results above: "{prompt}"',
)
REPORT_FAILURE = Cue(
    "That call failed, so I say sorry and what went wrong, in one sentence, "
    "and claim nothing else.",
    "That call failed. Tell me what went wrong, and claim nothing else.",
)
MAKE_CALL = Cue(
    "I make the next function call now, without describing it.",
    "If you need a function, call it now. Do not describe the call.",
)
CALL_FOR_IT = Cue(
    "I cannot know this myself. If a function gives it, I call that function now.",
    "You cannot know this yourself. If a function gives it, call that function now.",
    brings_a_call=True,
)
ANSWER_UNAIDED = Cue(
    "I answer this myself, in a sentence, if it is general knowledge. Private data I don't know.",
    "If this is general knowledge, answer it yourself. Never make up private data.",
)

IS_COMMON_KNOWLEDGE = (
    "Question: {prompt}\n\n"
    "Is the answer a well-known fact or a simple sum, which any educated person can give? "
    "Reply yes or no."
)

# Each is in its own language, and is sent as a note: a model ignores it as a thought alone.
ANSWER_IN = {
    "Japanese": "日本語で答えてください。",
    "Korean": "한국어로 답해 주세요.",
    "Chinese": "请用中文回答。",
    "Traditional Chinese": "請用繁體中文回答。",
}
