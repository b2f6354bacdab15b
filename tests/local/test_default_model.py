"""The real default model, which is a download of several gigabytes."""

import re
import subprocess
import sys

import pytest
from support import ROOT, need_module

from toolturn import Agent

need_module("xllamacpp")
pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]


def test_the_demo_finds_the_order_and_refunds_it(tmp_path, monkeypatch):
    monkeypatch.delenv("TOOLTURN_MODEL", raising=False)
    command = [sys.executable, "-m", "toolturn", "demo", "--store", str(tmp_path / "runs.db")]
    shown = subprocess.check_output(command, stdin=subprocess.DEVNULL, encoding="utf-8")

    steps = ["← find_customer", "← get_order", "Pay $42.50", "Approved by the demo", "← refund"]
    positions = [shown.find(step) for step in [*steps, "toolturn view"]]
    assert -1 not in positions and positions == sorted(positions), shown
    assert shown.count("← refund") == 1


def test_the_tutorial_pays_one_refund(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")

    def run(name):
        return subprocess.check_output([sys.executable, name], cwd=tmp_path, encoding="utf-8")

    shown = {}
    for name, code in re.findall(r'(?ms)^```python title="(.*?)"\n(.*?)^```', page):
        with open(tmp_path / name, "a", encoding="utf-8") as file:
            file.write(code)
        shown[name] = run(name)

    assert "kettle" in shown["ask.py"]
    assert shown["request.py"] == "Pay back 4900 cents.\n"
    assert shown["approve.py"] == "PAID A7\n" + run("approve.py")


def get_weather(city: str) -> dict:
    """Get today's weather in a city."""
    return {"sky": "cloudy", "celsius": 17}


def test_the_users_instructions_override_the_default_brevity():
    question = "What is the weather in Oslo?"
    style = "Answer in three full sentences, with advice on what to wear."
    with Agent("local:", tools=[get_weather]) as agent:
        brief = agent.run(question).text
    with Agent("local:", tools=[get_weather], instructions=style) as agent:
        full = agent.run(question).text
    assert "17" in brief and "17" in full
    assert len(brief.split()) < 15 < len(full.split())


def test_a_question_in_chinese_is_answered_in_chinese():
    with Agent("local:", tools=[get_weather]) as agent:
        answer = agent.run("台北今天幾度？").text
    assert "17" in answer and re.search("[\u4e00-\u9fff]", answer)
