import shlex

import pytest
from support.server import call, completion
from typer.testing import CliRunner

from toolturn.cli import demo, view

REFUND = [
    completion(call("find_customer", {"name": "Mei Lin"})),
    completion(call("get_order", {"customer_id": "C-204"})),
    completion(call("refund", {"order_id": "A-7731"})),
    completion("Done."),
]


@pytest.fixture
def run_demo(server, tmp_path):
    def run(*question, typed=None):
        options = ["-m", "compatible:mock", "--base-url", server.url]
        options += ["--store", str(tmp_path / "runs.db")]
        shown = CliRunner().invoke(demo.app, [*question, *options], typed, catch_exceptions=False)
        return shown.output

    return run


def test_without_a_terminal_the_demo_approves_says_so_and_names_its_run(server, run_demo, tmp_path):
    server.says(*REFUND)
    shown = run_demo()

    steps = ["C-204", "Pay $42.50 back to Mei Lin", "Approved by the demo", "refunded_usd", "Done."]
    positions = [shown.index(step) for step in steps]
    assert positions == sorted(positions)
    words = shlex.split(shown.splitlines()[-1].partition("toolturn view ")[2])
    page = tmp_path / "run.html"
    CliRunner().invoke(view.app, [*words, "--export", str(page)], catch_exceptions=False)
    assert "A-7731" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(("typed", "refunded"), [("y\n", True), ("n\n", False), ("", False)])
def test_at_a_terminal_the_person_decides(server, run_demo, monkeypatch, typed, refunded):
    monkeypatch.setattr(demo, "at_terminal", lambda: True)
    server.says(*REFUND)
    shown = run_demo(typed=typed)
    assert ("refunded_usd" in shown) is refunded
    assert ("To resume" in shown) is (not typed)
    assert "Approved by the demo" not in shown


def test_the_demo_takes_a_question_about_the_weather(server, run_demo):
    cities = [call("get_weather", {"city": city}, id=city) for city in ("london, UK", "Atlantis")]
    server.says(completion(*cities), completion("Stay in."))
    shown = run_demo("Picnic?")

    assert server.requests[0].body["messages"][-1]["content"] == "Picnic?"
    for text in ["made-up weather", "raining", "no weather for Atlantis", "Stay in.\n"]:
        assert text in shown
