import json

import pytest

from toolturn import UsageError
from toolturn.quality import evaluate, load_cases
from toolturn.testing import Scripted, calls

PROPERTIES = {
    "city": {"type": "string"},
    "nights": {"type": "integer"},
    "budget": {"type": "float", "optional": True},
    "room": {"type": "dict"},
}
FUNCTION = {
    "name": "hotel.book",
    "description": "Book a hotel.",
    "parameters": {"type": "dict", "properties": PROPERTIES, "required": ["city"]},
}
TRUTH = {"city": ["New York, NY"], "nights": [2], "budget": [99.0, ""], "room": [{"beds": [1]}, ""]}


def write(folder, category, truth=None):
    question = [[{"role": "user", "content": "Book it."}]]
    path = folder / f"BFCL_v4_{category}.json"
    path.write_text(
        json.dumps({"id": f"{category}_0", "question": question, "function": [FUNCTION]})
    )
    if truth:
        (folder / "possible_answer").mkdir()
        answer = {"id": f"{category}_0", "ground_truth": [{"hotel.book": truth}]}
        (folder / "possible_answer" / path.name).write_text(json.dumps(answer))
    return path


@pytest.mark.parametrize(
    ("more", "accuracy"),
    [
        ({"nights": 2}, 1),
        ({"nights": 2, "budget": 99, "room": {"beds": 1}}, 1),
        ({}, 0),
        ({"nights": "2"}, 0),
        ({"nights": 2.0}, 0),
        ({"nights": 2, "pool": True}, 0),
        ({"nights": 2, "room": {"beds": 2}}, 0),
    ],
)
def test_calls_are_scored_by_bfcls_rules(tmp_path, more, accuracy):
    model = Scripted(calls("hotel.book", city="new york ny", **more))
    report = evaluate(write(tmp_path, "simple_python", TRUTH), model)
    assert report.tags == {"simple_python": {"cases": 1, "accuracy": accuracy}}
    assert model.requests[0].tools[0].schema["properties"]["budget"] == {"type": "number"}


def test_irrelevance_expects_no_call(tmp_path):
    model = Scripted("I cannot.", calls("hotel.book", city="Oslo"))
    assert evaluate(write(tmp_path, "irrelevance"), model, repeats=2).accuracy == 0.5


@pytest.mark.parametrize(
    ("category", "said"), [("parallel", "answers are missing"), ("simple_java", "cannot be scored")]
)
def test_what_cannot_be_scored_is_refused(tmp_path, category, said):
    with pytest.raises(UsageError, match=said):
        load_cases(write(tmp_path, category))
