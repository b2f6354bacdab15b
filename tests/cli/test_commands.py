import json
import subprocess
import sys
import time

import pytest
from support import need_module
from support.server import call, completion, respond, streamed
from support.servers import until

from toolturn import Agent, tool
from toolturn.testing import Scripted, calls

pytestmark = pytest.mark.slow


def test_run_shows_calls_results_and_text_as_text(toolturn, server):
    server.says(streamed(call("look_up", {"order": "A7"})), streamed("It \x1b]0;x\x07shipped."))
    out = toolturn("run", "Where is A7?").stdout
    assert 'look_up(order="A7")' in out and "[bold]shipped" in out and out.endswith("shipped.\n")
    assert "\x1b" not in out and "\x07" not in out


def test_json_is_all_of_stdout(toolturn, server):
    server.says(streamed(call("look_up", {"order": "A7"})), streamed("東京\x9b"))
    result = json.loads(toolturn("run", "go", "--json").stdout)
    assert (result["text"], result["calls"][0]["arguments"]) == ("東京\x9b", {"order": "A7"})
    assert json.loads(toolturn("runs", "--json").stdout)[0]["id"] == result["id"]
    toolturn("runs", "prune", "--days", "0")
    assert toolturn("runs", "list").stdout == "No runs.\n"


def test_a_paused_run_is_approved_and_resumed_from_elsewhere(toolturn, server, tmp_path):
    server.says(
        completion(call("refund", {"cents": 5}, id="a"), call("refund", {"cents": 9}, id="b")),
        completion("Done."),
    )
    paused = json.loads(toolturn("run", "go", "--json").stdout)
    run, (five, nine) = paused["id"], [p["id"] for p in paused["pending"]]
    assert "Pays 5 cents." in toolturn("runs", "show", run).stdout
    assert "Several" in toolturn("approve", run, status=1).stderr
    assert "cents" in toolturn("approve", run, five, "--edit", '{"cents": "x"}', status=1).stderr
    toolturn("approve", run, five, "--edit", '{"cents": 4}')
    toolturn("deny", run, nine, "--reason", "too much")
    assert f"deny {nine} too much" in toolturn("runs", "show", run).stdout
    for _ in range(2):
        assert "Done." in toolturn("resume", run, cwd=tmp_path / "data").stdout
    assert (tmp_path / "ledger").read_text() == "4\n"
    assert "too much" in server.requests[1].body["messages"][-1]["content"]
    toolturn("runs", "delete", run)
    assert "deleted" in toolturn("resume", run, status=1).stderr


def test_denying_all_withdraws_an_approval_that_has_not_been_used(toolturn, server, tmp_path):
    server.says(completion(call("refund", {"cents": 5})), completion("Done."))
    run = json.loads(toolturn("run", "go", "--json").stdout)["id"]
    toolturn("approve", run)
    assert "Denied refund" in toolturn("deny", run, "--all").stdout
    assert "Done." in toolturn("resume", run).stdout
    assert not (tmp_path / "ledger").exists()


@pytest.mark.parametrize(("answer", "ran"), [("y", True), ("n", False)])
def test_an_mcp_servers_own_approval_is_asked_on_the_terminal(
    toolturn, server, tmp_path, answer, ran
):
    need_module("mcp")
    shop = {"command": sys.executable, "args": ["-m", "toolturn", "mcp", "serve", "shop.py"]}
    (tmp_path / "mcp.json").write_text(
        json.dumps({"mcpServers": {"shop": shop | {"approval": False}}})
    )
    server.says(completion(call("refund", {"cents": 5})), completion("Done."))
    model = "--model", "compatible:m", "--base-url", server.url
    shown = toolturn("run", "go", "--mcp", "mcp.json", *model, "--json", typed=f"{answer}\n")
    assert "Pays 5 cents." in shown.stderr and json.loads(shown.stdout)["text"] == "Done."
    assert (tmp_path / "ledger").exists() == ran


def test_a_crash_in_a_write_waits_for_a_person(toolturn, server, tmp_path):
    server.says(completion(call("refund", {"cents": 13})), completion("Done."))
    toolturn("run", "go", typed="y\n", status=9)
    (run,) = json.loads(toolturn("runs", "list", "--status", "interrupted", "--json").stdout)
    assert "interrupted" in toolturn("runs", "show", run["id"]).stdout
    (pending,) = json.loads(toolturn("resume", run["id"], "--json").stdout)["pending"]
    assert pending["reason"] == "outcome_unknown"
    assert f"--rerun {pending['id']}" in toolturn("approve", run["id"], status=1).stderr
    assert "Done." in toolturn("resume", run["id"], "--result", f"{pending['id']}=paid").stdout
    assert (tmp_path / "ledger").read_text() == "13\n"


def test_chat_prompts_and_outlasts_a_failure(toolturn, server, tmp_path):
    refund = completion(call("refund", {"cents": 5}))
    server.says(refund, completion("No."), respond({}, 400), refund, completion("Yes."))
    done = toolturn("chat", "--no-store", typed="one\n\ntwo\nthree\ny\n", status=1)
    assert "Yes." in done.stdout and "HTTP 400" in done.stderr
    assert (tmp_path / "ledger").read_text() == "5\n"
    assert not (tmp_path / "data").exists()


def test_the_json_of_a_chat_has_its_failed_runs_too(toolturn, server):
    pay = completion(call("refund", {"cents": 5}))
    server.says(pay, respond({}, 400), completion("Hi."), respond({}, 401))
    done = toolturn("chat", "--json", typed="one\ny\ntwo\nthree\n", status=1)
    first, *rest = json.loads(done.stdout)
    assert (first["calls"][0]["result"], "HTTP 400" in first["error"]) == ("refunded", True)
    assert [run["status"] for run in rest] == ["completed", "failed"]


def test_a_run_that_fails_after_a_call_says_how_to_resume(toolturn, server, tmp_path):
    server.says(completion(call("refund", {"cents": 5})), respond({}, 400), completion("Done."))
    advice = toolturn("run", "go", typed="y\n", status=1).stdout.partition("To resume: toolturn")[2]
    assert "Done." in toolturn(*advice.split()).stdout
    assert (tmp_path / "ledger").read_text() == "5\n"


def test_a_chat_that_ends_paused_says_how_to_resume(toolturn, server):
    server.says(completion(call("refund", {"cents": 5})))
    assert "To resume: toolturn approve run-" in toolturn("chat", typed="one\n").stdout


def test_an_expired_request_is_not_reported_as_approved(toolturn, tmp_path):
    pay = tool(lambda: "paid", name="pay", description="Pays.", approval=True)
    with Agent(Scripted(calls("pay")), tools=[pay], approval_ttl=0.2, store=tmp_path / "a.db") as a:
        (pending,) = a.run("Pay.", run_id="r").pending
    until(lambda: time.time() > pending.expires)
    assert "expired" in toolturn("approve", "r", "--store", "a.db", status=1).stderr
    assert "--agent" in toolturn("deny", "r", "--store", "a.db").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "hi", "--model", "groq:m", "--base-url", "http://127.0.0.1:1"], "GROQ_API_KEY"),
        (["run", "hi", "--model", "gpt"], "service:model"),
        (["run", "hi", "--model", "groq:m", "--tools", "nothing.py"], "nothing.py"),
        (["run", "hi", "--model", "groq:m", "--tools", "no_such.module"], "no_such"),
        (["run", "hi", "--model", "groq:m", "--tools", "errno"], "no public functions"),
        (["runs", "show", "x"], "no store"),
        (["runs", "--store", "~no-such-user/runs.db"], "no store"),
        (["resume", "x", "--agent", "shop.py:agent", "--max-rounds", "5"], "--max-rounds"),
    ],
)
def test_a_mistake_gets_one_line(toolturn, arguments, words):
    (line,) = toolturn(*arguments, status=1).stderr.splitlines()
    assert words in line


WITH_DEPS = """
from toolturn import Agent, Context, tool
from toolturn.testing import Scripted, calls

@tool(approval=True)
def refund(ctx: Context, cents: int):
    with open("ledger", "a") as ledger:
        ledger.write(f"{ctx.deps} ")

bank = {"user": "ann"}
def make(): return bank
async def amake(): return bank
def broken(): raise OSError("no database")

first = [calls("refund", cents=1)] if __name__ == "__main__" else []
agent = Agent(Scripted(*first, calls("refund", cents=2), "Done."), tools=[refund], store="runs.db")
if first:
    print(agent.run("Go", deps=bank).id)
"""


@pytest.fixture
def resume_with_deps(tmp_path):
    (tmp_path / "app.py").write_text(WITH_DEPS)
    run = subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path, text=True).strip()
    return "resume", run, "--agent", "app.py:agent"


@pytest.mark.parametrize(
    "deps", ['{"user": "ann"}', "app.py:bank", "app:make", "app:amake", "null"]
)
def test_resume_gives_deps_to_every_call(toolturn, resume_with_deps, tmp_path, deps):
    assert "Done." in toolturn(*resume_with_deps, "--deps", deps, typed="y\ny\n").stdout
    expected = None if deps == "null" else {"user": "ann"}
    assert (tmp_path / "ledger").read_text() == f"{expected} " * 2


def test_resume_without_usable_deps_is_refused(toolturn, resume_with_deps, tmp_path):
    assert "--deps DEPS" in toolturn("approve", resume_with_deps[1], "--store", "runs.db").stdout
    assert "--deps null" in toolturn(*resume_with_deps, status=1).stderr
    assert "valid JSON" in toolturn(*resume_with_deps, "--deps", "{user: ann}", status=1).stderr
    assert "no database" in toolturn(*resume_with_deps, "--deps", "app:broken", status=1).stderr
    assert not (tmp_path / "ledger").exists()
    toolturn(*resume_with_deps, "--deps", "7")
    assert (tmp_path / "ledger").read_text() == "7 "
