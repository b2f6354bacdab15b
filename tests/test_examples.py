import json
import runpy
import sys
import threading

import pytest
from support import ROOT, need_module
from support.server import Response, Server, call, completion, respond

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
