import json
import os
import subprocess
import sys

import pytest
from fuzz.targets import TARGETS_AND_SEEDS, decode
from support import ROOT, need_module
from support.server import chunk

RUNS = {"fragments": 800, "adaptation": 15_000, "capping": 30_000, "text": 15_000}
RUNS |= {"arguments": 10_000, "history": 15_000, "saved": 10_000}


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", TARGETS_AND_SEEDS)
def test_fuzzing_finds_nothing(name, tmp_path):
    need_module("atheris")
    runs = RUNS.get(name, 6000)
    options = ["-seed=1", f"-runs={runs}", "-timeout=30", "-rss_limit_mb=1024"]
    done = subprocess.run(
        [sys.executable, "-m", "fuzz.targets", name, *options],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests"), "PYTHONHASHSEED": "0"},
        capture_output=True,
        text=True,
    )
    found = [crash.read_text() for crash in tmp_path.glob("*-*")]
    assert not done.returncode, f"{found}\n{done.stdout[-3000:]}\n{done.stderr[-1000:]}"
    assert f"Done {runs} runs" in done.stderr


@pytest.mark.parametrize("name", TARGETS_AND_SEEDS)
def test_the_seeds_and_earlier_finds_pass(name):
    target, seeds = TARGETS_AND_SEEDS[name]
    finds = json.loads((ROOT / "tests/fuzz/finds.json").read_text("utf-8"))
    for value in [*seeds(), *finds.get(name, ())]:
        target(value)


def test_a_count_that_cannot_be_true_is_left_out():
    usage = {"prompt_tokens": 10**30, "completion_tokens": 5, "cost": float("nan")}
    *_, reply = decode("openai-chat", [{**chunk("stop", content="Hi"), "usage": usage}])
    assert (reply.text, reply.usage.total_tokens, reply.usage.cost) == ("Hi", 5, None)
