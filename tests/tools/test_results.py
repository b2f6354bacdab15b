import asyncio
import dataclasses
import datetime
import json
import logging
import re
import sqlite3
from decimal import Decimal
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel
from support import call_once, need_module, told
from support.server import call, completion

from toolturn import Agent, Media, Summary, ToolError, tool
from toolturn.testing import Scripted, calls

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@dataclasses.dataclass
class Point:
    x: int


class User(BaseModel):
    born: datetime.date


def returning(value, **options):
    def get():
        return value

    return tool(get, **options)


def raising(error, **options):
    def get():
        raise error

    return tool(get, **options)


cycle = []
cycle.append(cycle)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"city": "東京"}, '{"city":"東京"}'),
        (0, "0"),
        (False, "false"),
        (None, "null"),
        ('say "hi"', 'say "hi"'),
        (
            [Decimal("1.10"), Point(1), User(born="2000-01-02")],
            '["1.10",{"x":1},{"born":"2000-01-02"}]',
        ),
        ({"n": float("nan")}, '{"n":null}'),
        (b"\xff\x00", '"/wA="'),
        ("a\ud800", "a\ufffd"),
        ({"a\ud800": ["\udc00"]}, '{"a\ufffd":["\ufffd"]}'),
        ({(1, 2): PurePosixPath("/a")}, '{"[1,2]":"/a"}'),
        (cycle, '["[circular or too deep]"]'),
        (object(), '"[The call did run, but this object cannot be shown as JSON]"'),
        (iter([1, 2]), "[1,2]"),
        ({"error": None, "details": 1}, '{"error":null,"details":1}'),
        ({"error": "x", "rows": 1}, '{"error":"x","rows":1}'),
    ],
    ids=lambda value: ascii(value)[:20].partition(" at ")[0].partition(" object")[0],
)
def test_awkward_values_become_json(value, text):
    made = call_once(returning(value))
    assert (made.result.text, made.error) == (text, None)


def test_an_empty_list_gets_a_hint():
    made = call_once(returning([]))
    assert (made.error, told(made)["result"]) == (None, [])
    assert "Broaden" in told(made)["hint"]


def test_empty_text_gets_a_placeholder_on_the_wire(server):
    server.says(completion(call("get")), completion("ok"))
    assert Agent(server.model(), tools=[returning("")]).run("go").calls[0].result.text == ""
    assert server.requests[1].body["messages"][-1]["content"].strip()


@pytest.mark.parametrize(
    "value",
    [
        PNG,
        Media(PNG, "image/png"),
        ["a chart", PNG, Media(PNG, "image/png")],
        {"chart": Media(PNG, "image/png")},
    ],
)
def test_images_never_travel_as_text(server, value):
    server.says(completion(call("get", id="a"), call("get", id="b")), completion("ok"))
    Agent(server.model(), tools=[returning(value)]).run("go")
    *_, first, second, user = server.requests[1].body["messages"]
    assert [first["role"], second["role"], user["role"]] == ["tool", "tool", "user"]
    assert "iVBOR" not in first["content"]
    assert any(part["type"] == "image_url" for part in user["content"])


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ValueError("no such order"), "failed"),
        (SystemExit("no such order"), "failed"),
        (KeyboardInterrupt("no such order"), "failed"),
        (StopIteration("no such order"), "failed"),
        (asyncio.CancelledError("no such order"), "failed"),
        (PermissionError("no such order"), "permission"),
        (ExceptionGroup("many", [KeyError("no such order")]), "failed"),
    ],
)
@pytest.mark.parametrize("is_async", [False, True])
def test_no_failure_ends_the_run(error, kind, is_async, caplog):
    async def get():
        raise error

    made = call_once(get if is_async else raising(error))
    assert made.error == kind
    assert "Traceback" not in made.result.text
    if not (is_async and isinstance(error, StopIteration)):
        assert "no such order" in told(made)["details"]
        assert made.exception is error is caplog.records[0].exc_info[1]


def test_a_tool_chooses_its_error():
    fields = {"error": "transient", "details": "busy", "hint": "wait", "retry_after": 30}
    assert told(call_once(raising(ToolError("busy", hint="wait", retry_after=30)))) == fields
    assert told(call_once(returning(fields))) == fields
    assert call_once(returning({"error": "not_found"})).error == "not_found"


def test_sqlite_thread_error_logs_the_mend_and_inline_works(caplog):
    connection = sqlite3.connect(":memory:")

    def count():
        return connection.execute("select 41 + 1").fetchone()[0]

    assert call_once(count).error == "failed"
    assert "inline=True" in caplog.text
    assert call_once(tool(count, inline=True)).value == 42
    connection.close()


def read_all(first):
    """A script step that pages through the handle in the last result."""
    pages = []

    def step(request):
        text = next(m for m in reversed(request.messages) if hasattr(m, "results")).results[0].text
        if pages or "[Characters" in text:
            pages.append(text.rpartition("\n[Characters")[0])
        else:
            first.append(re.search(r"r_\w+", text)[0])
        if "This is the end" in text:
            return "".join(pages)
        offset = re.search(r"offset=(\d+)\.]$", text)
        assert len(text.encode()) <= 32 * 1024
        return calls("read_result", handle=first[0], offset=int(offset[1]) if offset else 0)

    return step


def test_a_long_result_is_capped_and_nothing_is_lost():
    text = "".join(f"行 {n}\n" for n in range(12_000))
    model = Scripted(calls("get"), *[read_all([])] * 9)
    result = Agent(model, tools=[returning(text)]).run("go")
    shown = result.calls[0].result.text
    assert len(shown.encode()) <= 5 * 1024
    assert shown.startswith("行 0\n") and shown.endswith("行 11999\n")
    assert result.text == result.calls[0].value == text


def test_a_saved_conversation_can_still_search_a_capped_result():
    get = returning("x" * 100_000 + " Needle-42 " + "y" * 100_000)
    first = Agent(Scripted(calls("get"), "ok"), tools=[get]).conversation()
    handle = first.run("go").calls[0].result.handle
    model = Scripted(calls("read_result", handle=handle, search="needle"), "ok")
    later = Agent(model, tools=[get]).conversation(saved=first.to_json())
    assert "Needle-42" in later.run("more").calls[0].result.text


@pytest.mark.parametrize(
    "wrap", [lambda rows: rows, lambda rows: {"total": 900, "data": {"rows": rows}}]
)
def test_json_is_cut_between_items(wrap):
    rows = [{"id": n, "name": f"row {n}"} for n in range(900)]
    made = call_once(returning(wrap(rows)))
    part = told(made)["partial_result"]
    shown = part if isinstance(part, list) else part["data"]["rows"]
    (gap,) = [item for item in shown if isinstance(item, str)]
    assert all(item in rows for item in shown if item is not gap)
    assert int(re.search(r"\d+", gap)[0]) == 900 - (len(shown) - 1)
    assert len(made.result.text) <= 5 * 1024


@pytest.mark.parametrize(
    "value",
    [
        {str(n): n for n in range(5000)},
        ["\n" * 9000],
        {"k" * 9000: 1},
        "[not json" * 2000,
        [[["é" * 9000]] * 3],
    ],
    ids=range(5),
)
def test_the_cap_holds_for_any_shape(value):
    assert len(call_once(returning(value), max_result_bytes=1000).result.text.encode()) <= 1000


def test_the_cap_is_settable_and_needs_the_pager():
    text = "x" * 10_000
    assert call_once(returning(text, max_result_bytes=20_000)).result.text == text
    assert call_once(returning(text), max_result_bytes=None).result.text == text
    assert call_once(returning(text), tool_choice=["get", "none"]).result.text == text


def test_a_summary_stands_in_for_the_result():
    made = call_once(returning(Summary("3 rows", [1, 2, 3])))
    assert made.result.text.startswith("3 rows\n")
    assert made.result.full == "[1,2,3]"


KEY = "sk-live-0123456789abcdef"


def test_secrets_are_masked_in_results_errors_and_logs(server, caplog):
    def leak():
        raise RuntimeError(f'{KEY} at postgres://app:hunter2@db with Bearer abc123def456 p"w')

    data = {"key": KEY, "pin": 'p"w', "url": "postgres://app:hunter2@db"}
    server.says(completion(call("get"), call("leak")), completion("ok"))
    agent = Agent(server.model(api_key=KEY), tools=[returning(data), leak], secrets=['p"w'])
    with caplog.at_level(logging.DEBUG):
        shown, error = (made.result.text for made in agent.run(f"is {KEY} mine?").calls)
    assert json.loads(shown)["url"] == data["url"]  # patterns never change data
    assert KEY not in shown and "masked" in json.loads(shown)["pin"]
    for secret in KEY, "hunter2", "abc123def456", 'p"w':
        assert secret not in json.loads(error)["details"] + caplog.text
    assert KEY in server.requests[1].body["messages"][0]["content"]  # nor are prompts changed


def test_a_write_cannot_put_the_mask_back():
    masked = call_once(returning("token=s3cret"), secrets=["s3cret"]).result.text

    def save(text: str): ...

    assert call_once(tool(save, effect="write"), {"text": masked}).error == "permission"
    assert call_once(tool(save, effect="read"), {"text": masked}).error is None


def test_a_pillow_image_is_an_image():
    need_module("PIL")
    from PIL import Image

    def draw():
        return Image.new("RGB", (9, 9))

    (image,) = call_once(draw, {}).result.media
    assert (image.media_type, image.data[1:4]) == ("image/png", b"PNG")
