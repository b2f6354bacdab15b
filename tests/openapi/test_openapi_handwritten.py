"""Descriptions as people type them."""

import pytest
from support.openapi import describe, one, parameter

from toolturn.errors import UsageError
from toolturn.openapi import connect

TYPED = """\
openapi: 3.0
paths:
  /x:
    POST:
      operationId: op
      tags: [2024]
      parameters:
        - {name: 2, in: query, required: yes, schema: {type: string, enum: [1.10, 2, true, no]}}
        - {name: ids, in: query, explode: no, type: array, items: {type: integer}}
        - {name: all, in: query, required: no, schema: {type: boolean, default: off}}
      requestBody:
        required: "true"
        content:
          application/json:
            schema:
              additionalProperties: no
              required: [id, 404]
              properties:
                id: {type: integer, readOnly: yes}
                404: {type: string, nullable: Yes}
  /y:
    GET: {operationId: 7}
"""


@pytest.fixture
def typed(tmp_path):
    (tmp_path / "api.yaml").write_text(TYPED, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "api.yaml"


def test_slips_are_read_as_they_were_meant(api, typed):
    tools = api.tools(typed)
    assert tools["7"].effect == "read"
    assert list(api.tools(typed, allow="tag:2024")) == ["op"]
    schema = tools["op"].schema
    assert schema["required"] == ["2", "body"]
    assert schema["properties"]["2"]["enum"] == ["1.10", "2", "true", "no"]
    assert schema["properties"]["all"]["default"] is False
    sent = api.sent(typed, {"2": "1.10", "ids": [1, 2], "body": {"404": None}})
    assert sent.path == "/x?2=1.10&ids=1,2"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ids": ["a"]}, "ids[0]"),
        ({"body": {}}, "404"),
        ({"body": {"404": "", "id": 1}}, "read-only"),
        ({"body": {"404": "", "more": 1}}, "more"),
    ],
)
def test_what_a_slip_meant_is_enforced(api, typed, change, words):
    assert words in api.refusal(typed, {"2": "2", "body": {"404": ""}} | change)


def test_numbers_in_the_enum_of_a_string(api):
    spec = one(parameter("year", "query", {"type": "string", "enum": [2023, 2024]}))
    assert api.sent(spec, {"year": "2024"}).path == "/x?year=2024"


@pytest.mark.parametrize("path", ["/x/:id", "/x/<id>", "/x/<int:id>"])
def test_a_frameworks_spelling_of_a_path_is_not_sent_as_it_stands(api, caplog, path):
    assert api.tools(one(parameter("id", "path"), path=path)) == {}
    assert "as {id}" in caplog.text


def test_a_repeated_key_is_reported_with_its_line(api, typed, caplog):
    api.tools(typed)
    assert not caplog.text
    typed.write_text("openapi: 3.0.0\npaths:\n  /a: {get: {}}\n  /a: {post: {}}\n")
    assert list(api.tools(typed)) == ["post_a"]
    assert 'line 4: "/a" is repeated' in caplog.text


def test_errors_name_the_cause(api, tmp_path, caplog):
    for text, words in [('{"a": 1,\n\n}', "line 3"), ("<!DOCTYPE html>\na: b: c", "web page")]:
        (tmp_path / "api").write_text(text)
        with pytest.raises(UsageError, match=words):
            api.tools(tmp_path / "api")
    with pytest.raises(UsageError, match="not a description's text"):
        connect(TYPED, base_url=None)
    assert api.tools(describe({})) == {} and "no operations" in caplog.text
