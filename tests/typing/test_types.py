import subprocess
import sys

import pytest
from support import ROOT, need_module

USAGE = str(ROOT / "tests" / "typing" / "usage.py")


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_users_get_precise_types(checker, monkeypatch):
    need_module(checker[0])
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # which also stops its update check
    done = subprocess.run(
        [sys.executable, "-m", *checker, USAGE], capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stdout
