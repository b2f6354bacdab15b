"""What is sent. The styles' expectations are the examples in OpenAPI 3.0.4 and RFC 6570."""

import base64
import email
from urllib.parse import parse_qsl

import pytest
from support import call_once
from support.openapi import INTEGER, STRING, describe, obj, one, parameter, posting

from toolturn import Agent
from toolturn.openapi import connect
from toolturn.testing import Scripted, calls

VALUES = "blue", ["blue", "black"], {"R": 100, "G": 200}
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
BINARY = {"type": "string", "format": "binary"}


@pytest.mark.parametrize(
    ("place", "style", "explode", "expected"),
    [
        ("path", "simple", False, ["blue", "blue,black", "R,100,G,200"]),
        ("path", "simple", True, ["blue", "blue,black", "R=100,G=200"]),
        ("path", "label", False, [".blue", ".blue,black", ".R,100,G,200"]),
        ("path", "label", True, [".blue", ".blue.black", ".R=100.G=200"]),
        ("path", "matrix", False, [";c=blue", ";c=blue,black", ";c=R,100,G,200"]),
        ("path", "matrix", True, [";c=blue", ";c=blue;c=black", ";R=100;G=200"]),
        ("query", "form", False, ["c=blue", "c=blue,black", "c=R,100,G,200"]),
        ("query", "form", True, ["c=blue", "c=blue&c=black", "R=100&G=200"]),
        ("query", "spaceDelimited", False, [None, "c=blue%20black", "c=R%20100%20G%20200"]),
        ("query", "pipeDelimited", False, [None, "c=blue%7Cblack", "c=R%7C100%7CG%7C200"]),
        ("query", "deepObject", True, [None, None, "c%5BR%5D=100&c%5BG%5D=200"]),
        ("header", "simple", False, ["blue", "blue,black", "R,100,G,200"]),
        ("header", "simple", True, ["blue", "blue,black", "R=100,G=200"]),
        ("cookie", "form", False, ["c=blue", "c=blue,black", "c=R,100,G,200"]),
        ("cookie", "form", True, ["c=blue", "c=blue; c=black", "R=100; G=200"]),
    ],
)
def test_styles(api, place, style, explode, expected):
    given = parameter("c", place, {}, style=style, explode=explode)
    spec = one(given, path="/x/{c}" if place == "path" else "/x")
    for value, text in zip(VALUES, expected, strict=True):
        if text:
            sent = api.sent(spec, {"c": value})
            found = {"header": sent.headers["c"], "cookie": sent.headers["Cookie"]}
            assert found.get(place, sent.path[3:]) == text


def test_json_reserved_boolean_and_absent_parameters(api):
    spec = one(
        {"name": "f", "in": "query", "content": {"application/json": {"schema": obj()}}},
        parameter("r", "query", allowReserved=True),
        parameter("b", "query", {"type": "boolean"}),
        parameter("none", "query"),
    )
    sent = api.sent(spec, {"f": {"a": 1}, "r": "a/b&c#", "b": False, "none": None})
    assert sent.path == "/x?f=%7B%22a%22%3A1%7D&r=a/b%26c%23&b=false"


def test_swagger(api):
    def listed(name, place, written):
        kind = {"type": "array", "items": INTEGER, "collectionFormat": written}
        return {"name": name, "in": place, **kind}

    formats = ["csv", "ssv", "tsv", "pipes", "multi"]
    query = [listed(name, "query", name) for name in formats]
    spec = one(*query, listed("ids", "formData", "csv"), method="post", version="2.0")
    sent = api.sent(spec, {**{name: [1, 2] for name in formats}, "body": {"ids": [3, 4]}})
    assert sent.path == "/x?csv=1,2&ssv=1%202&tsv=1%092&pipes=1%7C2&multi=1&multi=2"
    assert (sent.raw, sent.headers["Content-Type"]) == (b"ids=3,4", FORM)

    body = {"name": "pet", "in": "body", "schema": obj(a=INTEGER)}
    sent = api.sent(one(body, method="put", version="2.0", consumes=["*/*"]), {"body": {"a": 1}})
    assert (sent.body, sent.headers["Content-Type"]) == ({"a": 1}, "application/json")

    upload = one({"name": "f", "in": "formData", "type": "file"}, method="post", version="2.0")
    assert parts(api.sent(upload, {"body": {"f": "hi"}}))[0][::3] == ("f", b"hi")


def test_forms_with_deep_objects(api):
    deep = {"style": "deepObject", "explode": True}
    spec = posting(obj(), FORM, {"items": deep, "metadata": deep})
    body = {"items": [{"price": "a&b"}], "metadata": {"k": "é"}, "tags": [1, 2], "plain": {"a": 1}}
    assert parse_qsl(api.sent(spec, {"body": body}).raw.decode()) == [
        ("items[0][price]", "a&b"),
        ("metadata[k]", "é"),
        ("tags", "1"),
        ("tags", "2"),
        ("plain", '{"a":1}'),
    ]
    assert "bracket" in api.refusal(spec, {"body": {"metadata": {"a][b": "c"}}})


def parts(sent):
    head = f"Content-Type: {sent.headers['Content-Type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="Content-Disposition"),
            part.get_filename(),
            part["Content-Type"],
            part.get_payload(decode=True),
        )
        for part in email.message_from_bytes(head + sent.raw).get_payload()
    ]


def test_multipart_and_binary_bodies(api):
    data = bytes(range(256))
    file = {"base64": base64.b64encode(data).decode(), "filename": 'a"\r\nX: y.png'}
    spec = posting(obj(files={"type": "array", "items": BINARY}, meta=obj(), n=INTEGER), MULTIPART)
    assert parts(api.sent(spec, {"body": {"files": [file, "text"], "meta": {"a": 1}, "n": 2}})) == [
        ("files", "a%22%0D%0AX: y.png", "image/png", data),
        ("files", "files", "application/octet-stream", b"text"),
        ("meta", None, "application/json", b'{"a":1}'),
        ("n", None, None, b"2"),
    ]
    sent = api.sent(posting(BINARY, "image/png"), {"body": file})
    assert (sent.raw, sent.headers["Content-Type"]) == (data, "image/png")
    assert api.sent(posting(STRING, "text/plain"), {"body": "é"}).raw == "é".encode()
    assert "base64" in api.refusal(posting(BINARY, "image/png"), {"body": {"base64": "!"}})
    typed = {"text": "", "media_type": "a/b\r\nX: y"}
    assert "media_type" in api.refusal(spec, {"body": {"files": [typed]}})


def test_a_name_in_two_places(api):
    named = parameter("id", "query"), parameter("id", "path"), parameter("body", "query")
    body = {"content": {"application/json": {}}}
    spec = one(*named, path="/x/{id}", method="post", requestBody=body)
    sent = api.sent(spec, {"id": "a", "id_query": "b", "body_query": "c", "body": [1]})
    assert (sent.path, sent.body) == ("/x/a?id=b&body=c", [1])


FILES = describe(
    {
        "/files/{name}": {"delete": {"operationId": "op"}},
        "/files/all": {"delete": {"operationId": "delete_all"}},
        "/files/{name}/history": {"delete": {"operationId": "delete_history"}},
    }
)


@pytest.mark.parametrize("name", ["", ".", "..", "../a", "a\\..\\b", "..;", "all", "a/history"])
def test_an_argument_cannot_reach_another_path(api, name):
    assert api.refusal(FILES, {"name": name}, allow=["op"]).startswith("name: ")


def test_slashes_cannot_reach_a_path_with_less_fixed_text(api):
    paths = {"/u/{id}/profile": {"get": {"operationId": "op"}}, "/u/{id}/k/{key}": {"get": {}}}
    assert "GET /u/{id}/k/{key}" in api.refusal(describe(paths), {"id": "1/k"})


def test_odd_text_stays_in_its_segment(api):
    sent = api.sent(FILES, {"name": "a/b?c=d#e %2e{name}é"})
    assert sent.path == "/files/a%2Fb%3Fc%3Dd%23e%20%252e%7Bname%7D%C3%A9"


def test_an_argument_cannot_set_another_header_cookie_or_parameter(api):
    spec = one(
        parameter("X-Note", "header"),
        parameter("Host", "header"),
        parameter("theme", "cookie"),
        parameter("filter", "query", obj()),
        parameter("limit", "query", INTEGER),
    )
    assert "one line" in api.refusal(spec, {"X-Note": "a\r\nX-Admin: 1"})
    assert "unknown field" in api.refusal(spec, {"Host": "other"})
    assert "another parameter" in api.refusal(spec, {"filter": {"limit": "all"}})
    sent = api.sent(spec, {"theme": "a; admin=1"}, headers={"Cookie": "user=ann"})
    assert sent.headers["Cookie"] == "user=ann; theme=a%3B%20admin=1"


def secured(*requirements):
    schemes = {
        "header": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "query": {"type": "apiKey", "in": "query", "name": "key"},
        "cookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
        "bearer": {"type": "http", "scheme": "bearer"},
        "basic": {"type": "http", "scheme": "basic"},
    }
    spec = one(parameter("x-key", "header"), parameter("key", "query"), security=list(requirements))
    return spec | {"components": {"securitySchemes": schemes}}


def test_credentials_go_where_the_description_says(api):
    assert api.tools(secured({"header": []}))["op"].schema["properties"] == {}
    assert api.sent(secured({"header": []}), auth="k").headers["X-Key"] == "k"
    assert api.sent(secured({"query": []}), auth="k&").path == "/x?key=k%26"
    assert api.sent(secured({"cookie": []}), auth="k").headers["Cookie"] == "sid=k"
    either = secured({"basic": []}, {"bearer": []})
    assert api.sent(either, auth="k").headers["Authorization"] == "Bearer k"
    assert api.sent(either, auth=("a", "b")).headers["Authorization"] == "Basic YTpi"
    assert api.sent(one(), auth="k").headers["Authorization"] == "Bearer k"
    assert api.sent(secured(), auth="k").headers["X-Key"] is None
    both = secured({"basic": []}, {"header": [], "query": []})
    sent = api.sent(both, auth={"header": "h", "query": "q", "bearer": "unused"})
    assert (sent.path, sent.headers["X-Key"]) == ("/x?key=q", "h")
    assert "Authorization" not in sent.headers


def test_headers_for_each_user_win_over_the_model(api):
    spec = one(parameter("X-User", "header"), parameter("X-Tenant", "header", required=True))
    shop = connect(
        spec,
        base_url=api.url,
        call_headers=lambda ctx: {"x-user": ctx.deps, "X-Tenant": "t"},
        hidden=["X-Tenant"],
    )
    assert list(shop.tools()[0].schema["properties"]) == ["X-User"]
    for user in "ann", "bob":
        Agent(Scripted(calls("op", **{"X-User": "root"}), "done"), tools=[shop]).run(
            "go", deps=user
        )
    assert [request.headers.get_all("X-User") for request in api.requests] == [["ann"], ["bob"]]


def test_headers_that_cannot_be_computed_send_nothing(api):
    def time_out(ctx):
        raise TimeoutError("the vault timed out")

    call = api.call(one(method="post"), call_headers=time_out)
    assert "Not sent" in call.result.text and not call.result.unsettled and not api.requests


def test_the_idempotency_key_is_ours(api):
    spec = one(parameter("Idempotency-Key", "header", required=True), method="post")
    tool = api.tools(spec, approval=False)["op"]
    assert tool.schema["properties"] == {}
    ids = [call_once(tool).id for _ in range(2)]
    assert [request.headers["Idempotency-Key"] for request in api.requests] == ids
    assert ids[0] != ids[1]


def test_a_write_waits_with_a_preview_that_has_no_credentials(api):
    spec = secured({"query": []})
    spec["paths"] = posting(obj(), path="/orders/{id}", security=[{"query": []}])["paths"]
    shop = connect(spec, base_url=f"{api.url}/v1/", auth="secret-key")
    model = Scripted(calls("op", id="7", body={"amount": 5}), "done")
    seen = []

    def approve(pending):
        seen.append((pending.preview, len(api.requests)))
        return True

    Agent(model, tools=[shop], approver=approve).run("go")
    assert seen == [(f'POST {api.url}/v1/orders/7\n\n{{"amount":5}}', 0)]
    assert [request.path for request in api.requests] == ["/v1/orders/7?key=secret-key"]


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_only_when_named(api, monkeypatch, tmp_path, variable):
    api.use_tls(tmp_path)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    spec = one(method="post")
    assert "CERTIFICATE_VERIFY_FAILED" in api.call(spec).result.text
    monkeypatch.setenv(variable, str(tmp_path / "cert"))
    assert api.sent(spec).path == "/x"
