"""When a small model is asked again, and when it must be left alone."""

import pytest
from msgspec.structs import replace

from toolturn import Agent, Model, ToolError, events, tool
from toolturn.core import cues
from toolturn.providers import Backend
from toolturn.providers.guided import guided
from toolturn.testing import Scripted, calls

ID = {"parameter": "member_id"}


class Guided(Backend):
    """A scripted model behind the guidance, which notes the cue of each request."""

    def __init__(self, *replies):
        self.inner, self.cues, self.requests = Scripted(*replies).backend, [], []

    def respond(self, request):
        def ask(sent, cue):
            self.cues.append(cue)
            self.requests.append(replace(sent, messages=list(sent.messages)))
            return self.inner.respond(sent)

        return guided(request, ask)


@tool(effect="read")
def find_member(name: str) -> str:
    """Find a member's id."""
    return "M-55"


@tool(effect="read")
def get_fines(member_id: str, currency_code: str = "") -> int:
    """Get a member's fines."""
    if member_id != "M-55":
        raise ToolError(f"There is no member {member_id}.")
    return 7


@tool(effect="write")
def waive_fines(member_id: str) -> str:
    """Waive a member's fines."""
    if member_id != "M-55":
        raise ToolError("Not allowed.", kind="permission")
    return "waived"


def run(prompt, *replies, **options):
    backend = Guided(*replies)
    options.setdefault("tools", [find_member, get_fines, waive_fines])
    *seen, finished = Agent(Model("small", backend=backend), **options).stream(prompt)
    streamed = "".join(event.text for event in seen if isinstance(event, events.TextDelta))
    assert streamed == finished.result.text
    return finished.result, backend


def test_a_guessed_id_never_reaches_its_tool():
    steps = [calls("find_member", name="Ada"), calls("get_fines", member_id="M-55"), "Seven."]
    result, model = run("Ada's debt?", calls("waive_fines", member_id="M123"), *steps)
    assert [call.name for call in result.calls] == ["find_member", "get_fines"]
    assert model.cues == [None, cues.FIND_ID.about(tool="waive_fines", **ID), cues.FOLLOW_ID, None]


def test_with_one_tool_the_user_is_asked_for_the_id():
    _, model = run("My fines?", calls("get_fines", member_id="1"), "Your id?", tools=[get_fines])
    assert model.cues == [None, cues.ASK_FOR_ID.about(**ID)]


def test_an_id_from_the_user_and_a_standard_code_are_not_guesses():
    call = calls("get_fines", member_id="M-55", currency_code="EUR")
    assert run("Fines of m55, in euros?", call, "Seven.")[1].cues == [None, None]


@pytest.mark.parametrize(
    ("draft", "cue"),
    [
        ("To do that, I need to look her up. " * 9, cues.MAKE_CALL),
        ("Use find_member for that.", cues.MAKE_CALL),
        ("The functions provided cannot say.", cues.ANSWER_UNAIDED),
        ("I'm unable to say. Please ask an expert.", cues.ANSWER_UNAIDED),
    ],
)
def test_a_draft_that_only_talks_is_dropped_unseen_and_only_once(draft, cue):
    result, model = run("Hello", draft, "I will not.")
    assert (result.text, model.cues) == ("I will not.", [None, cue])


@pytest.mark.parametrize("answer", ["Ottawa. " * 40, "Shall I use waive_fines?", "Let me know."])
def test_an_answer_or_a_question_stands(answer):
    result, model = run("Hello", answer)
    assert (result.text, model.cues) == (answer, [None])


def test_a_model_is_not_urged_on_after_a_write():
    answer = "I used waive_fines, and I will write to her."
    result, model = run("Waive M-55's.", calls("waive_fines", member_id="M-55"), answer)
    assert (result.text, model.cues) == (answer, [None, None])


def test_a_wrong_id_gets_one_more_try_and_then_its_failure_is_reported():
    tries = [calls("get_fines", member_id=member) for member in ("Ada", "Byrne")]
    _, model = run("Ada Byrne's fines?", *tries, "I cannot get_fines.")
    assert model.cues == [
        None,
        cues.FIND_RIGHT_ID.about(tool="get_fines", **ID),
        cues.REPORT_FAILURE,
    ]


def test_a_refusal_is_reported_and_not_worked_around():
    _, model = run("Waive M-1's.", calls("waive_fines", member_id="M-1"), "I will not.")
    assert model.cues == [None, cues.REPORT_FAILURE]


@pytest.mark.parametrize(
    ("prompt", "cue"), [("Ada's fines?", cues.GO_ON), ("Is Ada a member?", cues.FOLLOW_ID)]
)
def test_a_chain_is_urged_on_only_towards_what_the_prompt_asks(prompt, cue):
    assert run(prompt, calls("find_member", name="Ada"), "Yes.")[1].cues == [None, cue]


@pytest.mark.parametrize(
    ("prompt", "instructions", "language"),
    [
        ("林美玲是會員嗎", "", "Traditional Chinese"),
        ("林美玲是会员吗", "", "Chinese"),
        ("林さんは会員ですか", "", "Japanese"),
        ("Is 林美玲 one of our members?", "", None),
        ("林美玲是會員嗎", "Answer in English.", None),
    ],
)
def test_the_prompts_language_is_asked_for_after_results(prompt, instructions, language):
    result, model = run(
        prompt, calls("find_member", name="林"), "是會員", instructions=instructions
    )
    assert getattr(model.requests[1].messages[-1], "text", None) == cues.ANSWER_IN.get(language)
    assert len(result.messages) == 4


def test_an_answer_in_the_wrong_language_is_asked_for_again():
    result, _ = run(
        "林美玲是會員嗎", calls("find_member", name="林"), "Yes, 林美玲 is a member.", "是會員"
    )
    assert result.text == "是會員"


def test_the_users_instructions_come_last():
    _, model = run("Hello", "Bonjour.", instructions="Answer in French.")
    assert model.requests[0].instructions.startswith(cues.INSTRUCTIONS)
    assert model.requests[0].instructions.endswith("Answer in French.")
