import json
from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict
from support.server import call, completion

from toolturn import Agent, ToolDefinitionError, tool
from toolturn.testing import Scripted
from toolturn.tools.output import Output


class Approved(BaseModel):
    """The claim is paid."""

    reason: str


class Rejected(BaseModel):
    model_config = ConfigDict(strict=True)
    reason: str


class Review(BaseModel):
    verdicts: list[Approved | Rejected]


class Flight(BaseModel):
    number: int


REJECTED = {"type_name": "Rejected", "type_fields": {"reason": "forged"}}


def answer(wanted, *replies):
    texts = [reply if isinstance(reply, str) else json.dumps(reply) for reply in replies]
    return Agent(Scripted(*texts), output=wanted).run("go").output


def test_members_of_one_shape_are_named_at_any_depth():
    rejected = Rejected(reason="forged")
    unnamed = {"value": {"reason": "unclear"}}
    assert answer(Approved | Rejected, unnamed, {"value": REJECTED}) == rejected
    assert answer(Approved | Rejected | None, REJECTED) == rejected
    assert answer(Review, {"verdicts": [REJECTED]}) == Review(verdicts=[rejected])
    assert "The claim is paid." in json.dumps(Output(Approved | Rejected).schema)


def test_members_that_differ_need_no_name():
    class Cat(BaseModel):
        kind: Literal["cat"]

    class Dog(BaseModel):
        kind: Literal["dog"]

    assert answer(Approved | Flight, {"number": 7}) == Flight(number=7)
    assert answer(Cat | Dog, {"kind": "dog"}) == Dog(kind="dog")


def test_a_parameter_with_members_of_one_shape_is_refused():
    def record(claim: int, verdict: Approved | Rejected): ...

    with pytest.raises(ToolDefinitionError, match=r"'verdict'.*Approved and Rejected"):
        tool(record)


@pytest.mark.parametrize("prose", ["No flight.", "42", "[1] says no", '"A" or "B"?', "{name} is"])
def test_prose_is_an_answer_where_str_is_a_member(prose):
    assert answer(Flight | str, prose) == prose
    assert answer(Flight | str, {"value": prose}) == prose


@pytest.mark.parametrize("faulty", ['{"number": "x"}', '{"number": 7', '```json\n{"n": 1}\n```'])
def test_faulty_json_is_not_taken_for_prose(faulty):
    assert answer(Flight | str, faulty, {"number": 7}) == Flight(number=7)


def test_prose_is_an_answer_beside_the_answer_tool(server):
    def look() -> str:
        return "nothing"

    server.says(completion(call("look")), completion("There is none."))
    agent = Agent(server.model(), tools=[look], output=Flight | str)
    assert agent.run("go").output == "There is none."


def test_a_partial_answer_has_no_wrapping():
    verdict = Output(Approved | Rejected)
    for nothing in {}, {"value": {}}, {"value": {"type_name": "Rej"}}:
        assert verdict.partial(nothing) is None
    assert verdict.partial({"value": REJECTED}) == {"reason": "forged"}
    assert Output(Review).partial({"verdicts": [REJECTED]}) == {"verdicts": [{"reason": "forged"}]}
    assert Output(list[int]).partial({"value": [1]}) == [1]


@pytest.mark.parametrize(
    "wanted, text, data",
    [
        (Flight, '```json\n{"number": 7,}\n```', {"number": 7}),
        (Flight | str, "No flight.", "No flight."),
        (Literal["yes", "no"], "yes", "yes"),
        (list[float], '{"value": [0.5]}', [0.5]),
        (list[int], "[1]", [1]),
        (Approved | Rejected, json.dumps({"value": REJECTED}), {"reason": "forged"}),
    ],
)
def test_a_reader_without_the_type_gets_the_answer_as_plain_data(wanted, text, data, tmp_path):
    agent = Agent(Scripted(text), store=tmp_path / "runs.db")
    result = agent.conversation("chat").run("go", output=wanted)
    assert agent.conversation("chat").transcript()[-1]["output"] == data
    assert agent.get(result.id).output == data
