"""The runtime's id formats, which `toolturn.web.ids` depends on."""

import itertools
import time

import pytest
from support.web import Shop

from toolturn import Agent, Preview, tool
from toolturn.events import CallDecided, CallStarted, RunResumed
from toolturn.testing import Scripted, calls
from toolturn.web.ids import call_of, interrupted_question, likely_run


@pytest.mark.parametrize("text", ["refund:1 refund:2", "pick:1", "program:1"])
def test_a_question_leads_to_its_call_and_its_run(tmp_path, text):
    paused = Shop(tmp_path / "runs.db").agent.conversation("chat").run(text)
    waiting = [call.id for call in paused.calls if call.name in ("refund", "pick")]
    assert [call_of(pending.id) for pending in paused.pending] == waiting != []
    assert {likely_run(pending.id) for pending in paused.pending} == {paused.id}


def test_a_call_that_is_asked_about_again_is_still_that_call():
    versions = itertools.count()

    @tool(approval=True, preview=lambda: Preview("Pay", str(next(versions))))
    def pay() -> None:
        """Pay."""

    agent = Agent(Scripted(calls("pay")), tools=[pay])
    paused, asked = agent.run("Pay"), set()
    for _ in range(2):
        asked.add(paused.pending[0].id)
        paused = agent.resume(paused, approve=paused.pending)
    asked.add(paused.pending[0].id)
    assert len(asked) == 3
    assert set(map(call_of, asked)) == {paused.calls[0].id}


def test_the_id_of_a_cut_off_write_is_known_before_its_run_is_resumed(tmp_path):
    agent = Shop(tmp_path / "runs.db").agent
    paused = agent.run("refund:5")
    call_id = paused.calls[0].id
    question, verdict = paused.pending[0].id, "approve"
    for attempts in 1, 2:
        now, (lease, _) = time.time(), agent.store.acquire(paused.id)
        started = CallStarted(now, call_id, "refund", {"n": 5}, "write")
        before_the_crash = [RunResumed(now), CallDecided(now, question, verdict), started]
        agent.store.append(lease, before_the_crash, release=True)
        question, verdict = agent.resume(paused.id).pending[0].id, "rerun"
        assert question == interrupted_question(call_id, attempts)
        assert (call_of(question), likely_run(question)) == (call_id, paused.id)
