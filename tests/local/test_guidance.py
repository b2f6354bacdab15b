"""When a small model is asked again, and when it must be left alone."""

import pytest
from msgspec.structs import replace

from toolturn import Agent, Model, Request, ToolError, events, tool
from toolturn.core.guidance import cues, languages
from toolturn.core.guidance.prompting import answer_style
from toolturn.messages import Text, User
from toolturn.providers import Backend
from toolturn.providers.guided import Guide
from toolturn.testing import Scripted, calls

ID = {"parameter": "member_id"}
START_WITH = cues.START_WITH.calling("find_member")
ANSWER_NOW = cues.ANSWER_NOW.about(prompt="Ada's fines?")
LOOK_UP = cues.LOOK_UP.calling("get_fines")


class Guided(Backend):
    """A scripted model behind the guidance, which notes the cue of each request."""

    def __init__(self, *replies, well_known="No.", english=""):
        self.inner, self.cues, self.requests = Scripted(*replies).backend, [], []
        self.verdict, self.doubts = Scripted(well_known).backend, 0
        self.translator, self.translations = Scripted(english or "?").backend, 0
        self.guide = Guide()

    def respond(self, request):
        def ask(sent, cue):
            if sent.messages[0].text.startswith("Translate"):
                self.translations += 1
                return self.translator.respond(sent)
            if not sent.instructions:
                self.doubts += 1
                return self.verdict.respond(sent)
            self.cues.append(cue)
            self.requests.append(replace(sent, messages=list(sent.messages)))
            return self.inner.respond(sent)

        return self.guide.respond(request, ask)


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


def run(prompt, *replies, well_known="No.", english="", **options):
    backend = Guided(*replies, well_known=well_known, english=english)
    options.setdefault("tools", [find_member, get_fines, waive_fines])
    *seen, finished = Agent(Model("small", backend=backend), **options).stream(prompt)
    streamed = "".join(event.text for event in seen if isinstance(event, events.TextDelta))
    assert streamed == finished.result.text
    return finished.result, backend


def test_a_guessed_id_never_reaches_its_tool():
    steps = [calls("find_member", name="Ada"), calls("get_fines", member_id="M-55"), "Seven."]
    result, model = run("Ada's fines?", calls("waive_fines", member_id="M123"), *steps)
    assert [call.name for call in result.calls] == ["find_member", "get_fines"]
    assert model.cues == [None, START_WITH, LOOK_UP, ANSWER_NOW]


@pytest.mark.parametrize("mangled", ["55", "M-55-fines", "M-5"])
def test_a_mangled_id_is_asked_for_again_with_what_the_user_wrote(mangled):
    drafts = (calls("get_fines", member_id=member) for member in (mangled, "M-55"))
    result, model = run("Fines of M-55?", *drafts, "Seven.")
    assert model.cues[1] == cues.USE_GIVEN.about(values='"M-55"')
    assert [call.value for call in result.calls] == [7]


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
        ("I cannot say. Please use find_member for that.", cues.MAKE_CALL),
        ("Let me call the function that finds her.", cues.MAKE_CALL),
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


def find_guest(name: str) -> str:
    """Find a guest's member id."""
    raise LookupError(f"No guest is called {name}.")


def shown_calls(request):
    return [call.name for message in request.messages for call in getattr(message, "calls", ())]


def test_a_value_given_to_the_wrong_tool_is_tried_elsewhere_and_the_wrong_turn_is_hidden():
    wrong_turn = calls("get_fines", member_id="Ada")
    steps = [calls("find_member", name="Ada"), calls("get_fines", member_id="M-55"), "Seven."]
    result, model = run("Ada's fines?", wrong_turn, *steps)
    assert model.cues[:3] == [None, START_WITH, LOOK_UP]
    assert shown_calls(model.requests[-1]) == ["find_member", "get_fines"]
    assert [call.name for call in result.calls] == ["get_fines", "find_member", "get_fines"]


@pytest.mark.parametrize("passed", ["Ada Byrne's card", "ada-byrne"])
def test_a_value_that_missed_is_tried_again_as_the_user_wrote_it(passed):
    drafts = calls("find_guest", name=passed), calls("find_member", name="Ada Byrne"), "M-55."
    _, model = run("Who has Ada Byrne's card?", *drafts, tools=[find_guest, find_member])
    assert model.cues[1].note.endswith('with just "Ada Byrne".')


@pytest.mark.parametrize(
    ("prompt", "answer"), [("Fines of M-55?", "Seven."), ("Fines of M-55, as JSON?", '{"a": 7}')]
)
def test_an_answer_in_json_stands_only_if_it_was_asked_for(prompt, answer):
    result, _ = run(prompt, calls("get_fines", member_id="M-55"), '{"a": 7}', "Seven.")
    assert result.text == answer


@pytest.mark.parametrize(
    ("prompt", "other"),
    [
        ("Are Ada and Bo Lee members?", "Bo Lee"),
        ("are ada and bob members?", "bob"),
        ("find ada and waive nothing", None),
        ("Find Ada and greet her.", None),
        ("find ada and tell me", None),
    ],
)
def test_the_second_of_a_pair_is_not_left_out(prompt, other):
    _, model = run(prompt, calls("find_member", name="Ada"), "Yes.")
    expected = cues.LOOK_UP_TOO.calling("find_member", value=str(other))
    assert (model.cues[1] == expected) if other else ("also" not in str(model.cues[1]))


def test_two_values_that_missed_as_one_are_asked_for_apart():
    drafts = calls("find_guest", name="Ada, Bo"), "Sorry."
    _, model = run("Are Ada and Bo guests?", *drafts, tools=[find_guest])
    assert model.cues[1].note == cues.USE_GIVEN.quoting(["Ada", "Bo"]).note


@pytest.mark.parametrize(
    ("second", "cue"), [({"member_id": "M-1"}, cues.REPORT_BOTH), ({}, cues.CORRECT_CALL)]
)
def test_a_failure_beside_a_success_is_not_passed_over(second, cue):
    both = [calls("get_fines", member_id="M-55"), calls("get_fines", **second)]
    _, model = run("Fines of M-55, M-1?", both, "M-55 owes seven.")
    assert model.cues == [None, cue]


def test_an_answer_after_a_failure_is_not_made_to_open_like_a_result():
    drafts = calls("get_fines", member_id="M-1"), "Sorry.", "抱歉，查無此人。"
    _, model = run("M-1 欠多少罰款", *drafts, tools=[get_fines])
    assert model.cues[-1].first_words == languages.TRADITIONAL_CHINESE.from_failure


@pytest.mark.parametrize(("well_known", "cue"), [("Yes.", []), ("No.", [cues.CALL_FOR_IT])])
def test_a_number_from_nowhere_is_doubted(well_known, cue):
    _, model = run("What does Ada owe?", "Ada owes 12.", "Unknown.", well_known=well_known)
    assert model.cues == [None, *cue]


@pytest.mark.parametrize(
    ("prompt", "draft", "cue"),
    [
        ("What does Ada owe?", "Ada owes 5 dollars. " + "Thanks. " * 20, [cues.CALL_FOR_IT]),
        ("Has Ada any fines?", "Ada is all clear.", [cues.CALL_FOR_IT]),
        ("Are there any fines?", "For which member?", []),
        ("When do you open?", "At 9.", []),
        ("How do I join?", "1. Come in.\n2. Sign.", []),
        ("Good morning", "Good morning to you.", []),
    ],
)
def test_instructions_on_how_to_answer_do_not_excuse_a_call(prompt, draft, cue):
    instructions = "Be polite. We open at 9."
    _, model = run(prompt, draft, "Unknown.", tools=[get_fines], instructions=instructions)
    assert model.cues == [None, *cue]


@pytest.mark.parametrize(("prompt", "cue"), [("Fines of Ada?", [START_WITH]), ("My fines?", [])])
def test_the_user_is_asked_for_an_id_only_if_it_cannot_be_found(prompt, cue):
    _, model = run(prompt, "I need the member id.", "No.")
    assert model.cues == [None, *cue]


def test_a_figure_that_no_result_holds_forces_the_missing_lookup():
    steps = [calls("get_fines", member_id="M-55"), "Seven."]
    result, model = run("Ada's fines?", calls("find_member", name="Ada"), "It is 25.", *steps)
    assert (result.text, model.cues[2]) == ("Seven.", LOOK_UP.forced())


def test_a_computed_figure_stands_if_no_lookup_can_be_made():
    drafts = "It is 25.", calls("get_fines", member_id="M-9"), "It is 25."
    result, _ = run("Ada's fines?", calls("find_member", name="Ada"), *drafts)
    assert (result.text, len(result.calls)) == ("It is 25.", 1)


def test_when_every_start_misses_the_failure_stays_in_sight_and_is_reported():
    drafts = calls("get_fines", member_id="Ada"), calls("find_guest", name="Ada"), "Sorry."
    _, model = run("Ada's fines?", *drafts, tools=[find_guest, get_fines])
    assert model.cues[-1] == cues.REPORT_FAILURE
    assert shown_calls(model.requests[-1]) == ["get_fines"]


def test_a_miss_is_not_hidden_by_a_hit_for_another_value():
    drafts = (calls("get_fines", member_id=member) for member in ("M-1", "M-55"))
    _, model = run("Fines of member M-1 and member M-55?", *drafts, "Only M-55 has fines.")
    assert shown_calls(model.requests[-1]) == ["get_fines", "get_fines"]


@pytest.mark.parametrize(
    ("value", "cue"),
    [
        (None, cues.REPORT_NOTHING),
        ([], cues.REPORT_NOTHING),
        ({"debts": [], "total": 0}, cues.REPORT_NOTHING),
        ({"error": "no such member"}, cues.REPORT_FAILURE),
        (0, None),
    ],
)
def test_a_lookup_may_report_its_miss_as_a_value(value, cue):
    def get_debt(name: str):
        """Get a member's debt."""
        return value

    _, model = run("Ada's debt?", calls("get_debt", name="Ada"), "None.", tools=[get_debt])
    assert model.cues == [None, cue]


def test_a_bare_number_is_not_tried_in_another_table():
    def get_book(book_id: int) -> str:
        """Get a book."""
        return "Emma"

    drafts = calls("get_fines", member_id="4410"), "Sorry."
    _, model = run("Fines for 4410?", *drafts, tools=[get_fines, get_book])
    assert model.cues == [None, cues.REPORT_FAILURE]


@pytest.mark.parametrize("talk", ["I will look.", LOOK_UP.thought])
def test_a_lookup_that_is_only_described_is_forced(talk):
    steps = [calls("get_fines", member_id="M-55"), "Seven."]
    _, model = run("Ada's fines?", calls("find_member", name="Ada"), talk, *steps)
    assert model.cues[1:3] == [LOOK_UP, LOOK_UP.forced()]


def test_a_refusal_is_reported_and_not_worked_around():
    _, model = run("Waive M-1's.", calls("waive_fines", member_id="M-1"), "I will not.")
    assert model.cues == [None, cues.REPORT_FAILURE]


def test_an_id_of_the_kind_that_the_user_named_is_not_tried_elsewhere():
    _, model = run("Fines of member M-1?", calls("get_fines", member_id="M-1"), "Sorry.")
    assert model.cues == [None, cues.REPORT_FAILURE]
    assert "hint" not in model.requests[1].messages[-1].results[0].text


@pytest.mark.parametrize(("prompt", "cue"), [("Ada's fines?", LOOK_UP), ("Is Ada a member?", None)])
def test_a_chain_is_urged_on_only_towards_what_the_prompt_asks(prompt, cue):
    assert run(prompt, calls("find_member", name="Ada"), "Yes.")[1].cues == [None, cue]


def find_card(name: str) -> dict:
    """Find a member's card."""
    return {"card_number": 4410}


@pytest.mark.parametrize(
    ("name", "description", "pressed"),
    [
        ("loans", "Return what is out on a card.", True),
        ("getLoans", "", True),
        ("card_loans", "Titles and due dates of the books on a card.", True),
        ("block", "Block a card.", False),
        ("freeze_card", "Freeze borrowing for a card.", False),
        ("card_fee", "Charge postage for a card.", False),
        ("card_end", "Terminate the membership of a card.", False),
        ("return_loans", "Return all that is out on a card.", False),
        ("refund_deposit", "Get the deposit back.", False),
        ("pin", "Look up the PIN and send it by post.", False),
    ],
)
def test_a_result_that_may_not_answer_leads_on_but_only_a_lookup_is_pressed(
    name, description, pressed
):
    def take(card_number: int) -> str:
        return ""

    tools = [find_card, tool(take, name=name, description=description or "Loans.")]
    _, model = run(
        "Tell me what Ada is reading.", calls("find_card", name="Ada"), "A.", tools=tools
    )
    assert model.cues[1] == (cues.LOOK_UP.calling(name) if pressed else cues.FINISH_THE_TASK)


def test_a_question_about_an_action_does_not_lead_to_it():
    def cancel_card(card_number: int) -> str:
        """Cancel a card."""
        return ""

    question, tools = "Was Ada's card cancelled?", [find_card, cancel_card]
    _, model = run(question, calls("find_card", name="Ada"), "I cannot see.", tools=tools)
    assert model.cues[1] == cues.ANSWER_NOW.about(prompt=question)


def test_a_pressed_lookup_with_a_made_up_value_is_dropped():
    drafts = calls("find_member", name="Ada"), calls("get_fines", member_id="M-9"), "Unknown."
    result, model = run("Ada's fines?", *drafts)
    assert (len(result.calls), model.cues) == (1, [None, LOOK_UP, ANSWER_NOW])


@pytest.mark.parametrize(("well_known", "made"), [("Yes, it is.", 0), ("No, it is not.", 1)])
def test_an_unrelated_call_is_dropped_if_anyone_could_answer(well_known, made):
    drafts = calls("find_member", name="Ann"), "Shakespeare."
    result, model = run("Who wrote Hamlet?", *drafts, well_known=well_known)
    assert (len(result.calls), model.doubts) == (made, 1)


@pytest.mark.parametrize(("well_known", "cue"), [("Yes.", []), ("No.", [cues.CALL_FOR_IT])])
def test_private_data_is_not_made_up_in_another_language(well_known, cue):
    _, model = run("林美玲欠多少罰款？", "五元。", "不知道。", well_known=well_known)
    assert model.cues == [None, *cue]


def test_a_code_is_not_left_unused_in_another_language():
    drafts = calls("find_member", name="會員"), calls("get_fines", member_id="M-55"), "七元。"
    result, _ = run("會員 M-55 欠多少罰款", *drafts)
    assert [call.value for call in result.calls] == [7]


def test_a_call_that_the_instructions_or_the_numbers_ask_for_is_not_doubted():
    def product(a: int, b: int) -> int:
        """Multiply."""
        return a * b

    _, sums = run("What is 17 times 23?", calls("product", a=17, b=23), "391.", tools=[product])
    drafts = calls("find_member", name="Ann"), "Nobody."
    _, told = run("Who is Hamlet?", *drafts, instructions="Speak only of our members.")
    assert sums.doubts == told.doubts == 0


@pytest.mark.parametrize(
    ("prompt", "instructions", "language"),
    [
        ("林美玲是會員嗎", "", languages.TRADITIONAL_CHINESE),
        ("林美玲是会员吗", "", languages.SIMPLIFIED_CHINESE),
        ("林さんは会員ですか", "", languages.JAPANESE),
        ("Is 林美玲 one of our members?", "", None),
        ("林美玲是會員嗎", "Answer in English.", None),
    ],
)
def test_the_prompts_language_is_asked_for_after_results(prompt, instructions, language):
    result, model = run(
        prompt, calls("find_member", name="林"), "她是的。", instructions=instructions
    )
    assert getattr(model.requests[1].messages[-1], "text", None) == (language and language.reminder)
    assert len(result.messages) == 4


@pytest.mark.parametrize("draft", ["Yes, 林美玲 is a member.", "林美玲"])
def test_an_answer_in_the_wrong_language_is_asked_for_again_with_its_first_words(draft):
    result, model = run("林美玲是會員嗎", calls("find_member", name="林"), draft, "她是的。")
    assert result.text == "她是的。"
    assert model.cues[-1].first_words == languages.TRADITIONAL_CHINESE.from_results


def test_a_chain_in_another_language_is_led_by_one_translation():
    drafts = calls("find_member", name="林美玲"), calls("get_fines", member_id="M-55"), "七元。"
    _, model = run("林美玲欠多少罰款", *drafts, english="What fines does Lin Meiling owe?")
    assert (model.cues[1], model.translations) == (LOOK_UP, 1)


def test_the_users_instructions_come_last():
    _, model = run("Hello", "Bonjour.", instructions="Answer in French.")
    assert model.requests[0].instructions.startswith(cues.INSTRUCTIONS)
    assert model.requests[0].instructions.endswith("Answer in French.")


@pytest.mark.parametrize(
    ("prompt", "instructions", "style"),
    [
        ("Who is Ada?", "", cues.BE_BRIEF),
        ("Who is Ada?", "Be thorough.", ""),
        ("Who is Ada? " * 10, "", ""),
        ("林美玲是誰", "", ""),
    ],
)
def test_brevity_is_only_for_a_short_prompt_with_no_instructions(prompt, instructions, style):
    assert answer_style(Request([User((Text(prompt),))], instructions)) == style
