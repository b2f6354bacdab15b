"""What errors, logs and the command line's files must not give away."""

import logging
import os
import subprocess
import sys
import traceback

import pytest

from toolturn import Agent, tool
from toolturn.testing import Scripted, calls

FORGED = "x\x1b[2J\rERROR:app:one\u2028ERROR:app:two\nERROR:app:three"


def told_of(error):
    @tool(effect="read")
    def look():
        raise error

    model = Scripted(calls("look"), ".")
    Agent(model, tools=[look]).run("go")
    return model.requests[-1].messages[-1].results[0].text


def caused_by(cause):
    error = RuntimeError("failed")
    error.__cause__ = cause
    return error


def assert_inert(records):
    assert records
    for record in records:
        text = logging.Formatter().format(record)
        if record.exc_info:  # as a handler that formats exceptions itself would
            text += "".join(traceback.format_exception(record.exc_info[1]))
        assert "\x1b" not in text
        assert not any(line.lstrip().startswith("ERROR") for line in text.splitlines())


@pytest.mark.parametrize("text", [FORGED, "x\nERROR:app:forged", f"/?k=v {FORGED}"])
@pytest.mark.parametrize(
    "wrap", [lambda error: error, caused_by, lambda error: ExceptionGroup("many", [error])]
)
def test_a_traceback_forges_no_line(caplog, text, wrap):
    told_of(wrap(ValueError(text)))
    assert_inert(caplog.records)
    assert "Traceback" in caplog.text


@pytest.mark.parametrize("name", ["toolturn", "toolturn.mcp", "toolturn.openapi"])
def test_a_message_stays_one_line(caplog, name):
    logging.getLogger(name).warning("The server said %s", FORGED)
    assert len(caplog.records[0].getMessage().splitlines()) == 1
    assert_inert(caplog.records)


@pytest.mark.parametrize(
    "url",
    [
        "https://x.example/?appid=s3cr3t",
        "/data?q=Oslo&X-Amz-Signature=s3cr3t",
        "https://x.example/?a=1&amp;sig=ab%2Fs3cr3t",
        "https://x.example/?id=s3cr3t",
        "https://x.example/?s3cr3t0123456789",
        "https://x.example/#access_token=s3cr3t",
    ],
)
def test_a_querys_values_are_masked(caplog, url):
    told = told_of(ValueError(f"401 for {url}"))
    assert "s3cr3t" not in told + caplog.text
    assert told.count("by toolturn]") == told.count("[masked") > 0


def test_harmless_values_stay():
    url = "https://x.example/?q=New+York&page=2&api-version=2024-10-21&debug=true"
    assert url in told_of(ValueError(f"404 ({url})."))


@pytest.mark.skipif(os.name != "posix", reason="file modes")
@pytest.mark.parametrize("exists", [False, True])
def test_an_export_is_private(tmp_path, exists):
    with Agent(Scripted("Hi."), store=tmp_path / "runs.db") as agent:
        agent.run("go")
    page = tmp_path / "runs.html"
    if exists:
        page.touch()
        page.chmod(0o644)
    command = [sys.executable, "-m", "toolturn", "view", "--store", "runs.db", "--export", page]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, umask=0o022)
    assert page.stat().st_mode & 0o777 == 0o600
