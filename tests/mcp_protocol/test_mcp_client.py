"""The client, against a stdio server that can misbehave."""

import asyncio
import base64
import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import told

from toolturn import Agent, Media, Toolbox, ToolDefinitionError, UsageError, events
from toolturn.mcp import ServerError, connect
from toolturn.testing import Scripted, calls

slow = pytest.mark.slow
KEY = "sk-fake-0123456789abcdef"
PNG = b"\x89PNG\r\n\x1a\n"


def declared(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


def text(words):
    return {"type": "text", "text": words}


def names(connection):
    return [tool.name for tool in connection.tools()]


@pytest.fixture(scope="module")
def shared(kit):
    with connect(kit.fake_command()) as connection:
        yield connection


def test_a_tool_needs_approval_unless_it_is_hinted_read_only(shared):
    model = Scripted(calls("echo", a=1), calls("write", b=2), "Done.")
    agent = Agent(model, tools=[shared])
    paused = agent.run("Go")
    assert [pending.name for pending in paused.pending] == ["write"]
    done = agent.resume(paused, approve=paused.pending)
    assert [told(call) for call in done.calls] == [{"a": 1}, ["write", {"b": 2}]]
    echo = shared.tools()[0]
    assert (echo.effect, echo.retries, echo.approval) == (None, 0, False)


@slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"approval": False}, [(None, False), ("write", False)]),
        ({"approval": True}, [("write", True), ("write", True)]),
        ({"approval": {"*": True, "wr*": False}}, [("write", True), ("write", False)]),
        ({"effect": "hints"}, [("read", False), ("write", True)]),
        ({"effect": {"write": "read"}}, [(None, False), ("read", False)]),
    ],
)
def test_one_argument_says_otherwise_for_a_server_or_a_tool(fake, options, expected):
    tools = fake(allow=["echo", "write"], **options).tools()
    assert [(tool.effect, tool.approval) for tool in tools] == expected


def test_allow_deny_and_prefix(fake, kit, caplog):
    connection = fake(allow=["e*", "say", "typo"], deny="env", prefix="fs")
    assert names(connection) == ["fs_echo", "fs_say"]
    assert kit.json(connection, "fs_echo", self=1, ctx=2.5) == {"self": 1, "ctx": 2.5}
    assert kit.call(connection, "fs_env").error == "unknown_tool"
    assert "no tool that matches typo" in caplog.text


@slow
def test_a_name_on_two_servers_is_an_error_that_names_both(fake):
    with pytest.raises(ToolDefinitionError, match=r"'left'.*'right'.*prefix"):
        Toolbox([fake(name="left"), fake(name="right")]).declare("openai-chat")


@slow
def test_names_are_mapped_to_the_wire_and_back_and_arguments_are_coerced(fake):
    schema = {
        "type": "object",
        "properties": {"ids": {"type": "array"}, "limit": {"type": "number"}},
        "required": ["ids"],
    }
    tools = [declared(name, inputSchema=schema) for name in ("files.read", "files/read")]
    toolbox = Toolbox([fake({"tools": tools}, approval=False)])
    wire = [item["function"]["name"] for item in toolbox.declare("openai-chat")][:2]
    made = [
        {"id": name, "function": {"name": name, "arguments": '{"ids": "[1.5]", "limit": null}'}}
        for name in wire
    ]
    _, *results = toolbox.execute({"role": "assistant", "tool_calls": made}, "openai-chat")
    assert [json.loads(result["content"]) for result in results] == [
        ["files.read", {"ids": [1.5]}],
        ["files/read", {"ids": [1.5]}],
    ]


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("npx -y server", {}, "list of strings"),
        ([], {}, "list of strings"),
        ("ftp://localhost/", {}, "http or https"),
        (["x"], {"headers": {"a": "b"}}, "for a URL"),
        (["x"], {"env": {"PORT": 80}}, "PORT must be a string"),
        (["x"], {"cwd": "/no/such/folder"}, "cwd"),
        (["x"], {"aproval": False}, "Unknown option 'aproval'"),
        (["x"], {"approval": "never"}, "true, false or a function"),
        (["x"], {"effect": {"a": "reads"}}, "effect is"),
        ("http://localhost/", {"headers": {"X-Key": f"{KEY}\r\nX: y"}}, "one line"),
        ("http://localhost/", {"auth": KEY}, "BearerAuth"),
    ],
)
def test_bad_arguments_are_refused_at_once(target, options, cause):
    with pytest.raises(UsageError, match=cause) as refused:
        connect(target, **options)
    assert KEY not in str(refused.value)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": []}, ""),
        ({"content": [], "structuredContent": {"a": 1}}, '{"a":1}'),
        ({"structuredContent": [1]}, '{"result":[1]}'),
        ({"content": [text('{\n "a": 1}')], "structuredContent": {"a": 1}}, '{"a":1}'),
        ({"content": [text("hi")], "structuredContent": {"result": "hi"}}, "hi"),
        ({"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}}, "1\n2"),
        ({"content": [text("Found.")], "structuredContent": {"a": 1}}, 'Found.\n{"a":1}'),
        ({"content": [], "structuredContent": {"error": "E42"}}, '{"error":"E42"}'),
        ({"content": [text("a"), {"type": "video"}]}, 'a\n{"type":"video"}'),
    ],
)
def test_nothing_in_a_result_is_lost_or_said_twice(shared, kit, result, expected):
    call = kit.call(shared, "say", result=result)
    assert (call.result.text, call.error) == (expected, None)


def test_mixed_blocks_keep_their_text_and_media(shared, kit):
    encoded = base64.b64encode(PNG).decode()
    blocks = [
        text("Look:"),
        {"type": "image", "data": encoded, "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "inside"}},
        {"type": "resource", "resource": {"uri": "file:///b.bin", "blob": encoded}},
        {"type": "resource_link", "uri": "file:///c.txt", "name": "c"},
    ]
    result = kit.call(shared, "say", result={"content": blocks}).result
    assert result.media == (
        Media(PNG, "image/png"),
        Media(PNG, "application/octet-stream", "b.bin"),
    )
    assert all(part in result.text for part in ("Look:", "a.txt", "inside", "b.bin", "c.txt"))


@pytest.mark.parametrize(
    ("encoded", "expected"),
    [
        ("-_-_", b"\xfb\xff\xbf"),
        ("iVBO\r\nRw0K\nGgo", PNG),
        ("data:image/png;base64,iVBORw0KGgo=", PNG),
        ("see /tmp/a.png", "[image/png that is not valid base64]"),
        ("", "[image/png that is empty]"),
    ],
)
def test_an_image_arrives_as_it_was_meant_or_not_at_all(shared, kit, encoded, expected):
    image = {"type": "image", "data": encoded, "mimeType": "image/png"}
    result = kit.call(shared, "say", result={"content": [image]}).result
    assert (result.media[0].data if result.media else result.text) == expected


@slow
@pytest.mark.parametrize(
    ("name", "options", "kept"),
    [
        ("browser_take_screenshot", {}, 3),
        ("browser_take_screenshot", {"screenshots": ()}, 10),
        ("get_screenshot", {}, 10),
        ("get_screenshot", {"screenshots": "get_*"}, 3),
    ],
)
def test_only_old_images_of_a_screenshot_tool_leave_the_history(fake, name, options, kept):
    connection = fake({"tools": [declared(name)]}, approval=False, prefix="web", **options)
    image = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    shots = [calls(f"web_{name}", result={"content": [text(str(n)), image]}) for n in range(10)]
    model = Scripted(*shots, "Done.")
    Agent(model, tools=[connection]).run("Go")
    results = [r for m in model.requests[-1].messages for r in getattr(m, "results", ())]
    assert [len(result.media) for result in results] == [0] * (10 - kept) + [1] * kept
    assert [result.text[0] for result in results] == list("0123456789")


@pytest.mark.parametrize(
    ("name", "said", "unknown"),
    [
        ("write", "The bank's API timed out.", True),
        ("write", "Error executing tool write", True),
        ("write", "Error executing tool write: no such order", False),
        ("say", "The bank's API timed out.", False),
    ],
)
def test_a_writes_error_may_mean_an_unknown_outcome(shared, kit, name, said, unknown):
    failed = kit.call(shared, name, result={"content": [text(said)], "isError": True})
    assert (told(failed)["details"], bool(failed.result.unsettled)) == (said, unknown)


def test_only_a_failure_of_the_server_itself_makes_an_outcome_unknown(shared, kit):
    failed = kit.call(shared, "say", result={"content": [text("No such file")], "isError": True})
    assert (told(failed)["details"], failed.result.unsettled) == ("No such file", None)
    refused = kit.call(shared, "write", error={"code": -32602, "message": "Bad", "data": ["x"]})
    assert (refused.error, refused.result.unsettled) == ("validation", None)
    assert '["x"]' in told(refused)["details"]
    assert kit.call(shared, "write", error={"code": -32603, "message": "Timeout"}).result.unsettled


def test_long_lines_a_flood_on_stderr_and_a_ping(shared, kit):
    assert len(kit.json(shared, "big")) == 2_000_000
    assert kit.json(shared, "ping")["result"] == {}


def test_progress_is_streamed(shared):
    stream = Agent(Scripted(calls("steps"), "Done."), tools=[shared]).stream("Go")
    steps = [(e.done, e.total) for e in stream if isinstance(e, events.CallProgress)]
    assert steps == [(1, 2), (2, 2)]


def test_one_connection_serves_many_loops_at_once(shared, kit):
    async def burst(thread):
        asked = [{"n": [thread, n], "seconds": (5 - n) / 200} for n in range(5)]
        made = await asyncio.gather(*(kit.acall(shared, "echo", **item) for item in asked))
        assert [told(call) for call in made] == asked
        return told(await kit.acall(shared, "pids"))[0]

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda n: asyncio.run(burst(n)), range(8)))) == 1


async def test_blocking_calls_work_inside_a_loop(shared):
    assert shared.tools() is await shared.list_tools()


@slow
def test_a_timeout_cancels_the_call_and_its_late_reply_is_dropped(fake, kit):
    connection = fake(timeout={"sleep": 0.05})
    late = kit.call(connection, "sleep", seconds=0.3)
    assert (late.error, bool(late.result.unsettled)) == ("timeout", False)
    assert kit.json(connection, "echo", seconds=0.4) == {"seconds": 0.4}
    seen = kit.json(connection, "seen")
    [sent] = [m["id"] for m in seen if m.get("params", {}).get("name") == "sleep"]
    cancelled = [m["params"]["requestId"] for m in seen if m["method"].endswith("/cancelled")]
    assert cancelled == [sent]


@slow
@pytest.mark.parametrize("modern", [False, True])
def test_a_changed_list_is_declared_before_the_next_request(fake, modern):
    model = Scripted(calls("grow"), calls("grown"), "Done.")
    result = Agent(model, tools=[fake({"modern": modern})]).run("Go")
    assert [call.error for call in result.calls] == [None, None]


@slow
def test_a_stateless_server_is_asked_to_announce_changes(kit):
    with connect([sys.executable, kit.programs / "growing_server.py"]) as connection:
        assert kit.call(connection, "grow").result.text == "grew"
        kit.eventually(lambda: names(connection) == ["grow", "grown"])


@slow
def test_a_stateless_server_is_asked_again_once_its_list_expires(fake, kit):
    connection = fake({"modern": True})
    first = connection.tools()

    def listed_twice():
        seen = [message["method"] for message in kit.json(connection, "seen")]
        assert "initialize" not in seen
        return seen.count("tools/list") > 1

    kit.eventually(listed_twice)
    assert connection.tools() is first


@slow
def test_pages_are_followed_until_a_cursor_repeats_and_a_bad_tool_hides_no_other(fake, caplog):
    bad = [7, {"description": "nameless"}, declared("array", inputSchema={"type": "array"})]
    bad.append(declared("unusable", inputSchema={"properties": {"a": {"type": "strng"}}}))
    odd = [{"name": "bare"}, declared("hinted", annotations={"readOnlyHint": "false"}, icons=3)]
    pages = {
        "first": {"tools": [declared("a"), *bad], "nextCursor": ""},
        "": {"tools": [declared("a"), declared("b")], "nextCursor": "last"},
        "last": {"tools": odd, "nextCursor": "last"},
    }
    connection = fake({"pages": pages})
    assert names(connection) == ["a", "b", "bare", "hinted"]
    assert all(tool.approval for tool in connection.tools())
    assert caplog.text.count("left out") == 4


@slow
def test_a_banner_is_skipped_and_env_values_stay_out_of_errors_and_logs(fake, kit, caplog):
    caplog.set_level(logging.DEBUG)
    connection = fake({"banner": f"Starting with {KEY}\n{{}}\n\n"}, env={"API_KEY": KEY})
    echoed = kit.call(connection, "say", result={"content": [text(KEY)], "isError": True})
    assert [r for r in caplog.records if r.levelno > logging.INFO] == []
    crashed = kit.call(connection, "write", exit=3)
    assert "lost the database" in told(crashed)["details"]
    assert "status 3" in told(crashed)["details"]
    assert KEY[:12] not in echoed.result.text + crashed.result.text + caplog.text + repr(connection)


@slow
@pytest.mark.parametrize("status", [0, 1])
def test_an_exit_fails_the_call_which_is_not_resent_and_the_next_starts_afresh(fake, kit, status):
    connection = fake({"children": True})  # they hold its stdout open
    pids = kit.json(connection, "pids")
    crashed = kit.call(connection, "write", exit=status)
    assert crashed.result.unsettled and "lost the database" in crashed.result.text
    seen = kit.json(connection, "seen")
    assert [m["params"]["name"] for m in seen if m["method"] == "tools/call"] == ["seen"]
    kit.eventually(lambda: not kit.alive(pids))


@slow
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-program-here"], "Cannot run no-such-program-here"),
        ([sys.executable, "-Sc", "import sys; sys.exit('DATABASE_URL is unset')"], "URL is unset"),
        ([sys.executable, "-Sc", "import sys; sys.stdin.read()"], "start_timeout"),
    ],
)
def test_a_server_that_does_not_start_says_why(command, cause):
    limit = 0.5 if cause == "start_timeout" else 60
    with (
        connect(command, start_timeout=limit) as connection,
        pytest.raises(ServerError, match=cause),
    ):
        Agent(Scripted("Hi"), tools=[connection]).run("Go")


@slow
def test_a_server_that_exits_on_the_probe_gets_the_handshake(fake):
    assert "echo" in names(fake({"exit_on_probe": True}))


@slow
def test_a_child_gets_only_the_given_environment_and_the_safe_minimum(fake, kit, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    env = kit.json(fake(env={"GIVEN": "yes", "PYTHONCOERCECLOCALE": "0"}), "env")
    minimum = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"}
    assert env.keys() - minimum == {"GIVEN", "PYTHONCOERCECLOCALE"}


@slow
def test_elicitation(fake, kit):
    answers = [{"name": "Ada"}, True, False, None, {"name": object()}]
    asked = []

    def elicit(question):
        asked.append(question)
        return answers.pop(0)

    connection = fake(elicit=elicit, name="people")
    fields = {"name": {"type": "string"}, "age": {"type": "integer", "default": 30}}
    form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": fields}}
    page = {"message": "Sign in", "mode": "url", "url": "http://localhost/", "elicitationId": "1"}
    assert [kit.json(connection, "ask", **q) for q in (form, page, form, form, form)] == [
        {"action": "accept", "content": {"name": "Ada", "age": 30}},
        {"action": "accept"},
        {"action": "decline"},
        {"action": "cancel"},
        {"action": "cancel"},
    ]
    assert (asked[0].server, asked[0].message, asked[1].url) == ("people", "Who?", page["url"])


@pytest.mark.slow
@pytest.mark.parametrize("result", [None, "paid", [1]])
def test_a_reply_that_is_no_object_fails_its_call_at_once(fake, kit, result):
    call = kit.call(fake(effect="write", timeout=20), "say", result=result)
    assert "not valid MCP" in call.result.text and call.result.unsettled
