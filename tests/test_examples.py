import contextlib
import json
import runpy
import sqlite3
import sys
import threading

import pytest
from support import ROOT, need_module
from support.server import Response, Server, call, completion, respond

from toolturn import Refused
from toolturn.testing import Scripted, calls


@pytest.fixture
def example(server, monkeypatch, capsys):
    def run(name, *arguments):
        options = ["--model", "compatible:m", "--base-url", server.url]
        monkeypatch.setattr(sys, "argv", [name, *arguments, *options])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_weather_in_chinese(example, server):
    asked = completion(
        call("get_weather", {"city": "台北"}), call("calculate", {"expression": "5*140"})
    )
    server.says(asked, completion("適合，共 700 元。"))
    assert example("weather_zh.py") == "適合，共 700 元。\n"
    weather, total = (m["content"] for m in server.requests[1].body["messages"][-2:])
    assert '"天氣":"晴"' in weather and "700" in total


def test_pubmed_reads_abstracts_at_once(example, server):
    together = threading.Barrier(2, timeout=10)

    def abstract(request):
        return Response([together.wait, b"Abstract of " + request.path.encode()], "text/plain")

    reads = [call("get_abstract", {"pmid": pmid}, id=pmid) for pmid in ("11", "22")]
    server.says(
        completion(call("search_articles", {"query": "a & b"})),
        completion(*reads),
        completion("Yes."),
    )
    with Server() as eutils:
        eutils.says(respond({"esearchresult": {"idlist": ["11", "22"]}}), abstract, abstract)
        assert example("pubmed.py", "Does it?", "--eutils", f"{eutils.url}/") == "Yes.\n"
    assert "term=a+%26+b" in eutils.requests[0].path
    first, second = (m["content"] for m in server.requests[2].body["messages"][-2:])
    assert "id=11" in first and "id=22" in second


def test_extraction_sends_a_wrong_total_back(example, server):
    invoice = {
        "supplier_id": "S-17",
        "day": "2027-03-03",
        "lines": [{"item": "Paper", "amount": 24}],
    }
    answers = (completion(call("final_answer", {**invoice, "total": total})) for total in (25, 24))
    server.says(completion(call("find_supplier", {"name": "paper"})), *answers)
    assert json.loads(example("extraction.py"))["total"] == "24"
    assert "add up to 24" in server.requests[2].body["messages"][-1]["content"]


def test_support_desk_refunds_once_and_only_with_a_supervisors_approval(tmp_path):
    need_module("starlette")
    from starlette.testclient import TestClient

    desk = runpy.run_path(str(ROOT / "examples" / "support_desk.py"))
    refund = calls("refund_order", order="A7", cents=3900)
    model = Scripted(refund, "Not yours.", calls("get_order", order="A7"), refund, "Refunded.")
    users = {"t1": "c1", "t2": "c2", "s": "supervisor"}
    app = desk["make_app"](model, str(tmp_path / "desk.db"), users)
    owner, stranger, supervisor = (
        TestClient(app, headers={"Authorization": f"Bearer {token}"}) for token in users
    )
    message = {"role": "user", "parts": [{"type": "text", "text": "Refund A7"}]}
    for customer in stranger, owner:
        customer.post("/chat", json={"id": "1", "messages": [message]}).raise_for_status()
    (pending,) = supervisor.get("/approvals").json()
    assert pending["preview"] == "Refund $39.00 for the kettle of order A7."
    path, approval = f"/approvals/{pending['id']}", {"approved": True}
    assert owner.post(path, json=approval).status_code == 403
    assert not desk["PAYMENTS"]
    for _ in range(2):
        assert supervisor.post(path, json=approval).json()["text"] == "Refunded."
    assert list(desk["PAYMENTS"].values()) == [("A7", 3900)]


def load(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_instructions_depend_on_the_user():
    names, model = load("per_user.py"), Scripted(calls("get_balance"), "$5.")
    with names["agent"].override(model=model) as agent:
        result = agent.run("Balance?", deps=names["Customer"]("Ada", 5.0))
    assert (result.calls[0].value, model.requests[0].instructions[-4:]) == (5.0, "Ada.")


def test_sql_that_the_database_refuses_goes_back():
    names = load("sql.py")
    queries = "DROP TABLE orders", "SELECT total FROM orders", "SELECT cents FROM orders"
    model = Scripted(*(json.dumps({"sql": sql}) for sql in queries))
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.execute(names["SCHEMA"])
    with contextlib.closing(database), names["agent"].override(model=model, deps=database) as agent:
        assert agent.run("Spending?").output.sql == queries[-1]
    assert "no such column: total" in model.requests[-1].messages[-1].text


def test_triage_hands_over_a_clean_history():
    names, billing = load("triage.py"), Scripted("One charge was a hold.")
    with (
        names["triage"].override(model=Scripted(calls("transfer", team="billing"))),
        names["specialists"]["billing"].override(model=billing),
    ):
        assert names["answer"]("Charged twice?") == "One charge was a hold."
    assert [message.text for message in billing.requests[0].messages] == ["Charged twice?"]


def test_the_input_guard_refuses_homework():
    names = load("input_guard.py")
    with (
        names["screen"].override(model=Scripted("true", "false")),
        names["agent"].override(model=Scripted("It has shipped.")) as agent,
    ):
        with pytest.raises(Refused, match="homework"):
            agent.run("Solve for x")
        assert agent.run("Where is A7?").text == "It has shipped."


def test_the_table_is_streamed(capsys):
    names = load("streamed_table.py")
    whales = [{"name": "Blue whale", "metres": 30}, {"name": "[red]Orca", "metres": 8}]
    with names["agent"].override(model=Scripted(json.dumps({"value": whales}))):
        names["show"]("Whales")
    shown = capsys.readouterr().out
    assert "Blue whale" in shown and "[red]Orca" in shown
