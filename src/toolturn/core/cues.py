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

    def about(self, **values: str) -> "Cue":
        """The cue with its blanks filled."""
        return Cue(self.thought.format(**values), self.note.format(**values))


FIND_ID = Cue(
    "I don't know the {parameter} yet, so I cannot call {tool}. "
    "I first call the function that finds it, with a value that I was given.",
    "Do not guess the {parameter}. First call the function that finds it, or ask me for it.",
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
FOLLOW_ID = Cue(
    "Unless this result already answers the user, I call the next function with its id now.",
    "Unless this result answers me, call the next function with its id now.",
)
GO_ON = Cue(
    "Now I have the id. If the user wants more than this result says, "
    "I call the function that takes this id.",
    "If I asked for more than this result says, call the function that takes its id.",
)
REPORT_FAILURE = Cue(
    "That call failed, so I say sorry, say what went wrong, and claim nothing else.",
    "That call failed. Tell me what went wrong, and claim nothing else.",
)
MAKE_CALL = Cue(
    "I make the next function call now, without describing it.",
    "If you need a function, call it now. Do not describe the call.",
)
ANSWER_UNAIDED = Cue(
    "I answer this myself, in a sentence, if it is general knowledge. Private data I don't know.",
    "If this is general knowledge, answer it yourself. Never make up private data.",
)

# Each is in its own language, and is a note: a model ignores a thought about its language.
ANSWER_IN = {
    "Japanese": "日本語で答えてください。",
    "Korean": "한국어로 답해 주세요.",
    "Chinese": "请用中文回答。",
    "Traditional Chinese": "請用繁體中文回答。",
}
