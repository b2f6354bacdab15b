"""The real default model, which is a download of several gigabytes."""

import subprocess
import sys

import pytest
from support import need_module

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
