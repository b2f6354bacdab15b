"""How a model without a tool template is prompted. The defaults suit SmolLM2-Instruct."""

from typing import Annotated

from msgspec import Meta, Struct

_PLAN = """\
You are an expert in calling functions. You get a question and a set of functions.
Make the one or more function calls that the question needs.
If none of the functions can be used, say so and refuse to answer.
If the question lacks a parameter that a function requires, say so too.

You have access to the following tools:
{tools}

Your output MUST follow this format, with NO other text. Give each parameter its correct type. \
If no call is needed, give the empty list '[]'.
<tool_call>[
{"name": "function_name", "arguments": {"parameter1": "value1", "parameter2": "value2"}},
... (more calls as needed)
]</tool_call>"""


class Profile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The model is asked twice: to plan calls, and, in a conversation of its own, to answer."""

    plan: str = _PLAN
    """The system prompt for planning."""
    refusal: Annotated[str, Meta(min_length=1)] = (
        "The query cannot be answered with the provided tools."
    )
    """The way out of calling. Offered only an empty list, the model invents calls."""
    most_calls: Annotated[int, Meta(ge=1, le=64)] = 8
    follow_ups: Annotated[int, Meta(ge=0)] = 2
    """How many more times the model may plan once it has seen results."""
    follow_up: str = (
        "{question}\n\nThese calls are done:\n{results}\n\nMake the next call, using these results."
    )
    chat: str = "You are a helpful assistant."
    """The system prompt for answering where no tool has run."""
    answer: str = (
        "You are a helpful assistant. Answer in English, using the tool results. For each part of "
        "the question, first state the result, then the conclusion."
    )
    findings: str = "Question: {question}\n\nTool results:\n{results}"
    result: str = "{call} returned {result}"
    failure: str = "{call} failed: {result}"
    opening: str = "According to the tool results,"
    """The start of an answer from results, which the model goes on from."""
    answer_tokens: Annotated[int, Meta(ge=1)] | None = None
    """A limit on the answer alone, in place of `max_tokens`."""
    typed: str = "Answer with one JSON object that fits this schema:\n{schema}"
