import json

import pytest

from toolturn import UsageError
from toolturn.quality import evaluate, load_cases
from toolturn.testing import Scripted

CLEAN = [
    {"input": "Weather in Taipei, please", "expect": "get_weather"},
    {"input": "no", "expect": None},
    {"input": "42", "expect": ["get_weather", "get_time"]},
    {"input": "訂位", "expect": {"sequence": ["find", "book"]}},
]
ROWS = [
    ['"Weather in Taipei, please"', "get_weather"],
    ["no", "none"],
    ["42", '"get_weather, get_time"'],
    ["訂位", "find > book"],
]


def table(delimiter=",", header=("input", "expect"), between="\n", rows=ROWS):
    return between.join(delimiter.join(row) for row in [header, *rows]) + "\n"


YAML = """\
- input: Weather in Taipei, please
  expect: get_weather
- Input: no
  Expect: no
- {input: 42, expect: [get_weather, get_time]}
- input: 訂位
  expect: {sequence: [find, book]}
"""
LINES = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in CLEAN)
SAVED = {
    "plain.csv": table(),
    "excel.CSV": "\ufeff" + table(";").replace("\n", "\r\n"),
    "old-mac.csv": table().replace("\n", "\r"),
    "tabs.txt": table("\t"),
    "header.csv": table(", ", (" INPUT ", '"Expect "')),
    "gaps.csv": table(between="\n\n,\n"),
    "title.csv": 'sep=;\nInput\n"Cases, for 5" screens;\n;\n' + table(";"),
    "own-columns.csv": table(
        header=("input", "expect", "Owner", ""), rows=[[*r, "a"] for r in ROWS]
    ),
    "draft.csv": "[Draft] cases\nid,tag,note\n" + table(),
    "padded.csv": table(" , "),
    "python-on-windows.csv": table().replace("\n", "\r\r\n"),
    "numbered.csv": table(header=("", "input", "expect"), rows=[*(["1", *r] for r in ROWS), "5"]),
    "bars.txt": table("|"),
    "arrows.csv": table().replace(">", "->"),
    "empty-cell.csv": table().replace("none", ""),
    "plain.yaml": YAML,
    "windows.yml": "\ufeff" + YAML.replace("\n", "\r\n").replace("Expect: no", "expect: null"),
    "wrapped.yaml": "# Mine\ntitle: My cases\ncases:\n" + YAML.replace("Expect: no", "expect:"),
    "nulls.yaml": YAML + "  instructions: null\n  id: ~\n",
    "plain.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "wrapped.json": json.dumps({"cases": CLEAN}),
    "capitals.json": json.dumps({"Title": "Mine", "Cases": CLEAN}),
    "array.json": json.dumps(CLEAN, indent=2),
}


def load(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_cases(folder / name)


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_cases(tmp_path, name):
    def essence(cases):
        return [(case.id, case.input, case.expect, case.instructions) for case in cases]

    assert essence(load(tmp_path, name, SAVED[name])) == essence(load_cases(CLEAN))


GOOD = '{"input": "a", "expect": "b"}\n'
BOMB = "- a0: &a0 [x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99))


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl", GOOD + '\n{"input": "a", "expect": "b"\n' + GOOD, "line 3: this is not JSON"),
        ("a.jsonl", GOOD + '{"input": "a"}', "line 2: there is no expect"),
        ("a.jsonl", GOOD + '{"input": "a", "expct": "b"}', "line 2: .*Did you mean 'expect'"),
        ("a.jsonl", '{"input": "a", "expect": {"tool": "b", "argumens": {}}}', "'arguments'"),
        ("a.jsonl", '{"input": "a", "expect": {"b": {"c": {"$regx": "d"}}}}', r"'\$regex'"),
        ("a.jsonl", '{"input": "a", "expect": {"b": {"c": {"$regex": "("}}}}', "not a pattern"),
        ("a.jsonl", '{"input": "a", "expect": "b", "expect": "c"}', "appears twice"),
        ("a.jsonl", '{"input": ' + "[" * 100_000, "nested too deeply"),
        ("a.csv", 'Title\ninput,expect\n"two\nlines",b\n,b\n', "line 5: the input is empty"),
        ("a.csv", "input,expect\nHello, there,b\n", "line 2: 'b' is under no column"),
        ("a.csv", 'input,expect\na,b\n"open,b\nc,d\n', "line 3: a quotation mark is never"),
        ("a.csv", "input,expect,argumnts\na,b,{}\n", "line 1: .*Did you mean 'arguments'"),
        ("a.csv", 'input,expect\n"open,b\nc,d\n"e f",g\n', "line 2: a quotation mark is never"),
        ("a.csv", 'input,expect\n"Hi" in French?,b\n', "line 2: .*double each mark"),
        ("a.csv", "input,expect,Arguments as JSON\na,b,{}\n", "line 1: .*Did you mean 'arguments'"),
        ("a.csv", 'input,expect,args\na,b,"{""c"": 1, ""c"": 2}"', "line 2: .*appears twice"),
        ("a.csv", b"\xef\xbb\xbfinput,expect\r\xe9,b", "line 2: this is not UTF-8"),
        ("a.csv", "input,expect\na,b\n".encode("utf-16"), "line 1: .*CSV UTF-8"),
        ("a.csv", "input,expect\na,b\n".encode("utf-16-le"), "not UTF-8"),
        ("a.jsonl", '{"id": 1, "question": "a", "expect": "b"}', "unknown key 'question'"),
        (
            "a.yaml",
            "- expect: b\n  input: Where is order #12?\n",
            "line 2: .*'#12\\?' for a comment",
        ),
        ("a.yaml", "- input: {{city}}\n  expect: b\n", "line 1: a key is text"),
        ("a.csv", "a,b\nc,d\n", "no header row"),
        ("a.txt", "| input | expect |\n|---|---|\n| a | b |\n", "line 2: .*delete the row"),
        ("a.csv", "input,expect\nThanks,-\n", "line 2: .*write none"),
        ("a.jsonl", GOOD + "// " + GOOD, "line 2: this is not JSON"),
        ("a.csv", "input,expect\n", "holds no cases"),
        ("a.csv", "input,expect\ncafé,b\n".encode("latin-1"), "line 2: this is not UTF-8"),
        ("a.yaml", "- input: a\n  expect: b\n- input: c: d\n", "line 3: this is not YAML"),
        ("a.yaml", "- input: a\n  expect: b\n  input: c\n", "line 3: the key 'input' appears"),
        ("a.yaml", "- input: a\n  expect: b\n- just text\n", "line 3: a case has an input"),
        pytest.param("a.yaml", BOMB, "1,000,000 values", marks=pytest.mark.slow),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, name, content, said):
    with pytest.raises(UsageError, match=said):
        load(tmp_path, name, content)


@pytest.mark.parametrize("spelling", ["(none)", "nothing", "no tool"])
def test_another_word_for_no_call_is_refused_and_none_is_suggested(spelling):
    def get_weather(city: str): ...

    with pytest.raises(UsageError, match=r"not one of the tools.*none"):
        evaluate({"input": "Thanks", "expect": spelling}, Scripted(), [get_weather])


def test_a_turn_in_yaml_is_text(tmp_path):
    turns = "[{role: user, content: 42}, {role: assistant, content: no}]"
    (case,) = load(tmp_path, "a.yaml", f"{{input: a, expect: b, arguments: ~, history: {turns}}}")
    assert [turn.text for turn in case.history] == ["42", "no"]


def test_expected_arguments_are_not_a_column_of_ones_own(tmp_path):
    (case,) = load(tmp_path, "a.csv", 'Input,Expected tool,Expected arguments\na,b,"{""c"": 1}"')
    assert case.expect[0][0].arguments == {"c": 1}


def test_no_two_cases_share_an_id():
    cases = load_cases({"id": id, "input": "a", "expect": None} for id in ("x", "x", "x#2"))
    assert len({case.id for case in cases}) == 3


def test_a_case_keeps_its_id_when_cases_are_reordered():
    cases = [{"input": "a", "expect": None, "instructions": text} for text in ("Ask.", "Act.")]
    assert [c.id for c in load_cases(cases)] == [c.id for c in load_cases(cases[::-1])][::-1]


def test_a_sample_is_fixed_by_its_seed():
    cases = [{"input": str(number), "expect": None} for number in range(50)]
    first, again, other = (load_cases(cases, sample=5, seed=seed) for seed in (1, 1, 2))
    assert len(first) == 5 and first == again != other
