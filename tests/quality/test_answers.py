import pytest

from toolturn.errors import UsageError
from toolturn.quality import Report, evaluate, load_cases
from toolturn.testing import Scripted, calls


def get_weather(city: str) -> str:
    """Look up the weather."""
    raise AssertionError("no tool runs")


ASK = calls("get_weather", city="Oslo")


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ("SNOW", "right"),
        (["snow", 3, {"$not": "rain"}], "right"),
        ({"$one_of": ["rain", "snow"]}, "right"),
        ({"$regex": r"\d degrees$"}, "right"),
        (["snow", "rain"], "wrong_answer"),
        ({"$not": "snow"}, "wrong_answer"),
        ({"$equals": "snow"}, "wrong_answer"),
        (lambda text: len(text) < 5, "wrong_answer"),
    ],
)
def test_the_answer_after_the_results_is_checked(answer, outcome):
    results = {"get_weather": "Snow, 3 degrees"}
    case = {"input": "Oslo?", "expect": "get_weather", "results": results, "answer": answer}
    model = Scripted(["Rain? I will look.", ASK], lambda r: r.messages[-1].results[0].text)
    assert evaluate(case, model, [get_weather]).outcomes[outcome] == 1


@pytest.mark.parametrize(
    ("script", "outcome"), [(["Snow"], "missed_call"), ([ASK, ASK], "needless_call")]
)
def test_a_right_answer_excuses_no_wrong_call(script, outcome):
    case = {"input": "Oslo?", "expect": "get_weather", "answer": "snow"}
    assert evaluate(case, Scripted(*script), [get_weather]).outcomes[outcome] == 1


def test_answers_come_from_files_and_the_report_is_private(tmp_path):
    (tmp_path / "a.csv").write_text('input,expect,answer\nA,none,\nB,none,"[""no"", ""sorry""]"\n')
    (tmp_path / "b.yaml").write_text("- {input: C, expect: none, answer: no}")
    files = [tmp_path / "a.csv", tmp_path / "b.yaml"]
    evaluate(files, Scripted("Any", "No.", "No."), [get_weather]).save(path := tmp_path / "r.json")
    assert [case.accuracy for case in Report.load(path).cases] == [1, 0, 1]
    assert "sorry" in Report.load(path).failures[0].first_fault.why
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("answer", [{"$min": 1}, {"contains": "a"}, {"$regex": "("}, [""], {}])
def test_a_matcher_that_cannot_judge_text_is_refused(answer):
    with pytest.raises(UsageError, match="Case 1"):
        load_cases({"input": "Hi", "expect": None, "answer": answer})
