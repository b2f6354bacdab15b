import contextlib
import http.client
import json
import subprocess
import sys
from urllib.parse import urlencode, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.dialects import SPECS, Thought, Use, answer
from support.server import respond
from typer.testing import CliRunner

from toolturn import Agent, ProviderError, Toolbox, UsageError, tool
from toolturn.cli.view import app
from toolturn.quality import evaluate
from toolturn.testing import Scripted, calls
from toolturn.viewer.changes import change


@tool(effect="read")
def get_tide(port: str = "Hull"):
    return f"high at {port}"


@tool(max_result_bytes=600)
def get_log():
    return "line\n" * 5000


@tool(approval=True)
def refund(order: str):
    return "refunded"


def fetch(url, path="/", method="GET", host=None, **query):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as connection:
        address = f"{path}?{parts.query}&{urlencode(query)}"
        connection.request(method, address, headers={"Host": host or parts.netloc})
        response = connection.getresponse()
        return response.status, response.read()


def get(url, path, **query):
    status, body = fetch(url, path, **query)
    assert status == 200, body
    return json.loads(body)["data"]


def requests_shown(url, run_id):
    steps = get(url, "/run", name=run_id)["steps"]
    numbers = [number for number, step in enumerate(steps) if step["kind"] == "request"]
    # Backwards, so that nothing depends on the order in which steps are looked at.
    shown = [get(url, "/step", name=run_id, number=n)["request"] for n in reversed(numbers)]
    return [(request["path"], request["body"].encode()) for request in reversed(shown)]


@pytest.mark.parametrize("dialect", SPECS)
def test_each_request_is_rebuilt_byte_for_byte(server, store, serve, dialect):
    server.says(
        answer(dialect, Thought("Hmm.", "c2ln"), Use("get_tide"), Use("get_log", id="c2")),
        answer(dialect, "High."),
    )
    tools = [get_tide, get_log]
    agent = Agent(server.model(SPECS[dialect]), tools=tools, instructions="Be.", store=store)
    result = agent.run("Tide in 東京?", tool_choice="required")
    assert requests_shown(serve(store), result.id) == [(r.path, r.raw) for r in server.requests]


def test_the_agents_settings_and_a_request_that_failed_are_shown(server, store, serve):
    server.says(answer("gemini", Use("get_tide")), respond({"error": {"message": "No."}}, 400))
    agent = Agent(server.model(SPECS["gemini"], max_tokens=7), tools=[get_tide], store=store)
    with pytest.raises(ProviderError):
        agent.run("Tide?", run_id="r")
    sent = [(request.path, request.raw) for request in server.requests]
    assert requests_shown(serve(store, agent=agent), "r") == sent
    assert requests_shown(serve(store), "r") != sent


def test_a_paused_run_is_followed(any_store, serve):
    store = any_store
    script = Scripted([calls("get_tide"), calls("nothing"), calls("refund", order="A7")], "Done.")
    agent = Agent(script, tools=[get_tide, refund], store=store)
    paused, url = agent.run("Refund", run_id="it's"), serve(store)
    [pending] = get(url, "/index")["pending"]
    assert pending["id"] == paused.pending[0].id
    version = json.loads(fetch(url, "/run", name="it's")[1])["version"]
    assert get(url, "/run", name="it's", known=version) is None
    agent.resume("it's", approve=[paused.pending[0].id])
    steps = get(url, "/run", name="it's", known=version)["steps"]
    assert [(step["actor"], step["title"]) for step in steps[-5:]] == [
        ("application", "Approved"),
        ("tool", "refund"),
        ("application", "Request"),
        ("model", "Replies"),
        ("application", "Completed"),
    ]
    assert [step["error"] for step in steps if "error" in step] == ["unknown_tool"]
    assert all(get(url, "/step", name="it's", number=n) for n in range(len(steps)))
    assert get(url, "/index")["pending"] == []


def test_a_toolboxs_run_has_no_request(store, serve):
    reply = {"tool_calls": [{"id": "a", "function": {"name": "get_tide", "arguments": "{}"}}]}
    Toolbox([get_tide], store=store).execute(reply, "openai-chat")
    url = serve(store)
    steps = get(url, "/run", name=get(url, "/index")["runs"][0]["id"])["steps"]
    assert [step["kind"] for step in steps] == ["prompt", "reply", "call", "ended"]


def test_only_a_get_with_the_token_and_our_host_is_answered(store, serve):
    Agent(Scripted("Hi."), store=store).run("Hi", run_id="r")
    url, before = serve(store), store.read("r")
    bare = url.partition("?")[0]
    assert urlsplit(url).hostname == "127.0.0.1"
    assert fetch(url, host="localhost:9")[0] == 200
    for path in "/", "/index", "/run":
        assert fetch(bare, path, name="r")[0] == fetch(bare, path, token="é")[0] == 403
        for host in "example.test", "127.0.0.1.example.test", "localhost@example.test":
            assert fetch(url, path, host=host, name="r")[0] == 403
    assert fetch(url, "/run", "DELETE", name="r")[0] == fetch(url, "/run", "POST")[0] == 501
    for path, query in (
        ("/../runs.db", {}),
        ("/run", {"name": "other"}),
        ("/report", {"name": "../runs.db"}),
        *(("/step", {"name": "r", "number": number}) for number in ("-1", "99", "x")),
    ):
        assert fetch(url, path, **query)[0] == 404
    assert store.read("r") == before


def test_a_folder_of_reports_is_read_again_when_it_changes(tmp_path, serve):
    (tmp_path / "other.json").write_text("{}")
    url = serve(None, [tmp_path])
    assert get(url, "/index")["reports"] == []
    cases = [{"input": "Tide?", "expect": "get_tide"}]
    evaluate(cases, Scripted(calls("get_tide")), [get_tide]).save(tmp_path / "new.json")
    assert [report["name"] for report in get(url, "/index")["reports"]] == ["new.json"]
    assert get(url, "/report", name="new.json")["accuracy"] == 1


@given(st.text("ab😀"), st.text("ab😀"))
def test_a_change_turns_one_request_into_the_next(old, new):
    start, middle, end = change(old, new)
    units = old.encode("utf-16-le")
    joined = units[: 2 * start] + middle.encode("utf-16-le") + units[len(units) - 2 * end :]
    assert joined.decode("utf-16-le") == new


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--store", "missing.db"], "no store"),
        (["other"], "other"),
        (["--report", "missing.json"], "missing.json"),
        (["--export", "runs.db"], ".html"),
        (["--export", "no/run.html"], "Cannot write"),
        (["--agent", "json:loads"], "not an Agent"),
    ],
)
def test_bad_options_are_told(store, tmp_path, monkeypatch, arguments, told):
    monkeypatch.chdir(tmp_path)
    Agent(Scripted("Hi."), store=store).run("Hi")
    error = CliRunner().invoke(app, ["--store", "runs.db", "--no-open", *arguments]).exception
    assert isinstance(error, UsageError)
    assert told in str(error)


@pytest.mark.slow
def test_the_command_prints_an_address_that_works(store, tmp_path):
    Agent(Scripted("Hi."), store=store).run("Hi", run_id="r")
    program = [sys.executable, "-c", "from toolturn.cli.main import main; main()"]
    command = [*program, "view", "r", "--store", tmp_path / "runs.db", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.endswith("#run=r")
            assert [run["id"] for run in get(url, "/index")["runs"]] == ["r"]
        finally:
            process.terminate()
