"""Valid arguments give a request that openapi-core accepts, and reads the same values from."""

import random
from urllib.parse import parse_qsl, unquote, urlsplit

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import need_module
from support.openapi import INTEGER, STRING, Api, obj, one, parameter, posting, real_data
from support.schemas import some_value

from toolturn._util.blocking import block
from toolturn.errors import ToolError

need_module("openapi_core")
pytestmark = pytest.mark.slow
FORM = "application/x-www-form-urlencoded"


@pytest.fixture(scope="module")
def api():
    with Api() as started:
        yield started


def judge_for(spec):
    from openapi_core import Config, OpenAPI

    return OpenAPI.from_dict(spec | {"servers": [{"url": "/"}]}, Config(spec_validator_cls=None))


def judged(judge, method, sent):
    """The request as Werkzeug and openapi-core read it."""
    from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest
    from werkzeug.test import EnvironBuilder

    path, _, query = sent.path.partition("?")
    headers = list(sent.headers.items())
    request = EnvironBuilder(path, None, query, method.upper(), headers=headers, data=sent.raw)
    return judge.unmarshal_request(WerkzeugOpenAPIRequest(request.get_request()))


WORD = st.text("abcXYZ019-_~", min_size=1, max_size=6)
TEXT = st.text(st.characters(codec="utf-8"), min_size=1, max_size=12)
IN_PATH = TEXT.filter(lambda text: not set(text) & set("/\\.;,=\n?#{}"))
NUMBER = st.integers(-(2**53), 2**53)
SCALARS = [(INTEGER, NUMBER), ({"type": "boolean"}, st.booleans())]


def shapes(text, item):
    """Schemas of each shape, each with its values."""
    return {
        "scalar": [(STRING, text), *SCALARS],
        "array": [
            ({"type": "array", "items": schema}, st.lists(values, min_size=1, max_size=4))
            for schema, values in [(STRING, item), *SCALARS]
        ],
        "object": [(obj(a=STRING, b=INTEGER), st.fixed_dictionaries({"a": item, "b": NUMBER}))],
    }


# openapi-core splits after it decodes, so only an exploded query is given any text in its items.
CASES = [
    ("query", "form", True, shapes(TEXT, TEXT), "scalar array"),
    ("query", "form", False, shapes(TEXT, WORD), "scalar array object"),
    ("query", "pipeDelimited", False, shapes(TEXT, WORD), "array object"),
    ("query", "deepObject", True, shapes(TEXT, TEXT), "object"),
    ("path", "simple", False, shapes(IN_PATH, WORD), "scalar array object"),
    ("path", "simple", True, shapes(IN_PATH, WORD), "scalar array object"),
    ("header", "simple", False, shapes(WORD, WORD), "scalar array object"),
    ("header", "simple", True, shapes(WORD, WORD), "scalar array object"),
    ("cookie", "form", False, shapes(WORD, WORD), "scalar array object"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case[:3])))
@settings(max_examples=25)
@given(data=st.data())
def test_parameters(api, case, data):
    place, style, explode, by_shape, kinds = case
    choices = [choice for kind in kinds.split() for choice in by_shape[kind]]
    schema, values = data.draw(st.sampled_from(choices))
    value = data.draw(values)
    declared = parameter("p", place, schema, style=style, explode=explode)
    spec = one(declared, path="/x/{p}" if place == "path" else "/x")
    result = judged(judge_for(spec), "get", api.sent(spec, {"p": value}))
    assert not result.errors and getattr(result.parameters, place) == {"p": value}


@pytest.mark.parametrize(
    ("place", "style", "explode", "start", "separator"),
    [
        ("path", "label", False, "/x/.", ","),
        ("path", "label", True, "/x/.", "."),
        ("path", "matrix", False, "/x/;p=", ","),
        ("path", "matrix", True, "/x/;p=", ";p="),
        ("query", "spaceDelimited", False, "/x?p=", "%20"),
        ("query", "form", False, "/x?p=", ","),
    ],
)
@settings(max_examples=25)
@given(st.lists(TEXT.filter(lambda text: not set(text) & set(". /\\;")), min_size=1, max_size=4))
def test_lists_that_openapi_core_misreads(api, place, style, explode, start, separator, items):
    """It looks for `{.p}` and `{;p}` in the template, and for `%20` in decoded text."""
    declared = parameter("p", place, {"type": "array"}, style=style, explode=explode)
    sent = api.sent(one(declared, path="/x/{p}" if place == "path" else "/x"), {"p": items}).path
    assert sent.startswith(start)
    assert [unquote(item) for item in sent[len(start) :].split(separator)] == items


@given(TEXT)
def test_any_text_in_a_path_is_refused_or_stays_one_segment(api, text):
    spec = one(parameter("p", "path"), path="/x/{p}/y")
    if api.call(spec, {"p": text}).result.error:
        assert "." in text
    else:
        steps = urlsplit(api.requests[-1].path).path.split("/")
        assert list(map(unquote, steps)) == ["", "x", text, "y"]


@pytest.mark.parametrize("media_type", ["application/json", FORM, "multipart/form-data"])
@settings(max_examples=25)
@given(st.fixed_dictionaries({"a": TEXT, "n": NUMBER, "tags": st.lists(WORD, min_size=1)}))
def test_bodies(api, media_type, body):
    if media_type.startswith("multipart"):  # openapi-core does not read a part as a number
        del body["n"]
    spec = posting(obj(a=STRING, n=INTEGER, tags={"type": "array", "items": STRING}), media_type)
    result = judged(judge_for(spec), "post", api.sent(spec, {"body": body}))
    assert not result.errors and result.body == body


@given(
    st.dictionaries(WORD, st.lists(st.dictionaries(WORD, TEXT, min_size=1), min_size=1), min_size=1)
)
def test_deep_forms_which_openapi_core_wrongly_rejects(api, value):
    spec = posting(obj(p=obj()), FORM, {"p": {"style": "deepObject", "explode": True}})
    assert parse_qsl(api.sent(spec, {"body": {"p": value}}).raw.decode()) == [
        (f"p[{key}][{index}][{name}]", text)
        for key, items in value.items()
        for index, item in enumerate(items)
        for name, text in item.items()
    ]


@pytest.mark.parametrize("name", ["petstore.yaml", "kratos.json", "adyen.json"])
def test_real_operations(api, name):
    """Values are drawn from the declarations, so these too are held to the description."""
    spec, rng = real_data(name), random.Random(0)
    spec.pop("security", None)
    for item in spec["paths"].values():
        for operation in item.values():
            operation.pop("security", None)
    judge, accepted = judge_for(spec), set()
    tools = [tool for tool in api.tools(spec).values() if not tool.pinned]
    for tool in tools:
        method = tool.description.rpartition("\n")[2].split()[0]
        for _ in range(8):
            try:
                drawn = some_value(rng, tool.schema, tool.schema)
                values, problems = tool.validator.check(drawn)
            except ToolError:
                continue
            # We send an empty query value as it is, and openapi-core refuses one.
            if not problems and "" not in values.values():
                assert jsonschema_rs.is_valid(tool.schema, values)
                block(lambda: tool(**values))  # noqa: B023
                errors = judged(judge, method, api.requests.pop()).errors
                assert not errors, (tool.name, values, [e.__cause__ for e in errors])
                accepted.add(tool.name)
    assert len(accepted) >= 0.7 * len(tools)
