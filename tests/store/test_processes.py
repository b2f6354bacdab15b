"""Real processes that are killed, frozen and raced, on each kind of store."""

import itertools
import os
import random
import signal
import time

import psutil
import pytest
from store import shop as shops
from store.shop import ONCE_ONLY, assert_sendable
from support.servers import until

from toolturn import RunBusy, UsageError
from toolturn.core.state import RunState
from toolturn.store import open_store

slow = pytest.mark.slow


def journal_after_a_kill(shop, store, run_id):
    try:
        entries = store.read(run_id)
    except UsageError:  # killed before the run was recorded
        assert not shop.keys(run_id, "look_up")
        return []
    state = RunState.replay(entries)
    assert_sendable(state.history())
    for name in *ONCE_ONLY, "look_up", "sync":
        assert set(shop.keys(run_id, name)) <= {call.id for call in state.calls if call.attempt}
    assert set(shop.keys(run_id, "announced")) <= {call.id for call in state.calls if call.result}
    return entries


def finish_and_check(shop, store, run_id, entries):
    finished = [call for call in RunState.replay(entries).calls if call.result] if entries else []
    before = [shop.keys(run_id, call.name) for call in finished]
    result = shop.finish(run_id)
    assert (result.status, result.text) == ("completed", "Done.")
    assert store.read(run_id)[: len(entries)] == entries
    assert [shop.keys(run_id, call.name) for call in finished] == before
    assert [len(shop.keys(run_id, name)) for name in ONCE_ONLY] == [1, 1, 1]
    assert len(set(shop.keys(run_id, "sync"))) == 1
    assert [call.result.text for call in result.calls] == [f"{c.name} done" for c in result.calls]
    assert_sendable(result.messages)


def wait_until_frozen(process):
    until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def thaw(process):
    os.kill(process.pid, signal.SIGCONT)
    process.join()
    assert process.exitcode == 0


def once_free(attempt):
    def tried():
        try:
            return attempt()
        except RunBusy:
            return None

    return until(tried)


@slow
def test_a_kill_at_every_boundary_and_inside_every_tool(shop, spawn):
    shop.parallel = False  # so that the places always come in the same order
    store, places = open_store(shop.location), set()
    for number in itertools.count():
        run_id = f"r{number}"
        (process := spawn(shops.finish_or_die, shop, run_id, number)).join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        places.update(shop.keys(run_id, "died"))
        # There is no waiting for the lease, since its holder is dead.
        finish_and_check(shop, store, run_id, journal_after_a_kill(shop, store, run_id))
    print(f"{number} kills")
    assert places >= {"before_a_transaction", "before_a_commit", "after_a_commit"}
    assert places >= {"before_charge", "after_charge", "before_refund", "after_refund"}


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
def test_kills_at_seeded_random_moments(shop, spawn):
    store, dice = open_store(shop.location), random.Random(4)

    def attempt(run_id, seconds):
        ours, theirs = spawn.context.Pipe()
        process = spawn(shops.finish_slowly, shop, run_id, theirs)
        ours.recv()
        began = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode != 0, time.monotonic() - began

    whole_run = min(attempt(f"timing{number}", None)[1] for number in range(3))
    kills, lengths = 0, set()
    for number in itertools.count():
        run_id, entries = f"r{number}", []
        for _ in range(3):  # so that recoveries are killed too
            killed, _ = attempt(run_id, dice.uniform(0, whole_run))
            earlier, entries = entries, journal_after_a_kill(shop, store, run_id)
            assert entries[: len(earlier)] == earlier
            if killed and entries and not RunState.replay(entries).final:
                kills += 1
                lengths.add(len(entries))
        finish_and_check(shop, store, run_id, entries)
        if kills >= 200:
            break
    print(f"{kills} kills in {number + 1} runs, at {len(lengths)} lengths of journal")
    assert len(lengths) >= 8


@slow
@pytest.mark.parametrize(
    ("place", "answer", "status"),
    [
        ("after charge", "receipt 7", "completed"),
        ("before charge", False, "completed"),
        ("after charge", None, "paused"),
        ("after charge", OSError("the bank is down"), "paused"),
    ],
)
def test_reconcile_after_a_dead_first_attempt(shop, spawn, place, answer, status):
    shop.script, asked = (("charge",),), []
    spawn(shops.run_until, shop, place, signal.SIGKILL).join()

    def reconcile(key):
        asked.append(key)
        if isinstance(answer, Exception):
            raise answer
        return answer

    result = shop.agent(reconcile=reconcile).resume("r")
    assert result.status == status
    assert shop.keys("r", "charge") == asked == [result.calls[0].id]
    if status == "paused":
        assert [pending.reason for pending in result.pending] == ["outcome_unknown"]
    else:
        assert result.calls[0].result.text == (answer or "charge done")


@slow
@pytest.mark.parametrize(
    ("place", "answer", "status"),
    [
        ("after charge", True, "completed"),
        ("before charge", False, "paused"),
        ("before charge", None, "paused"),
    ],
)
def test_reconcile_while_the_first_attempt_is_frozen(shop, spawn, place, answer, status):
    shop.script, shop.lease_seconds = (("charge",),), 0.5
    wait_until_frozen(first := spawn(shops.run_until, shop, place, signal.SIGSTOP))
    agent = shop.agent(reconcile=lambda key: answer)
    result = once_free(lambda: agent.resume("r"))
    assert result.status == status
    thaw(first)
    assert len(shop.keys("r", "charge")) == 1
    assert shop.keys("r", "outcome") == ["busy"]
    assert agent.store.read("r") == result.journal.entries


@slow
def test_a_frozen_holder_keeps_its_run_until_it_dies(shop, spawn):
    shop.script, shop.lease_seconds = (("charge",),), 600
    wait_until_frozen(first := spawn(shops.run_until, shop, "before charge", signal.SIGSTOP))
    agent = shop.agent(reconcile=lambda key: False)
    with pytest.raises(RunBusy):
        agent.resume("r")
    first.kill()
    first.join()
    assert agent.resume("r").status == "completed"
    assert len(shop.keys("r", "charge")) == 1


@slow
def test_a_stale_worker_starts_no_call(shop, spawn):
    shop.script, shop.lease_seconds = (("charge",),), 1
    # Its second transaction would record the start of the charge.
    stale = spawn(shops.run_until, shop, "before a transaction", signal.SIGSTOP, 1)
    wait_until_frozen(stale)
    agent = shop.agent()
    result = once_free(lambda: agent.resume("r"))
    thaw(stale)
    assert (result.status, len(shop.keys("r", "charge"))) == ("completed", 1)
    assert shop.keys("r", "outcome") == ["busy"]
    assert agent.store.read("r") == result.journal.entries


@slow
def test_eight_processes_race_to_resume_one_approval(shop, spawn):
    paused = shop.agent().run("Settle order A7.", run_id="r")
    barrier = spawn.context.Barrier(8)
    arguments = shop, "r", paused.pending[0].id, barrier
    for process in [spawn(shops.race_to_approve, *arguments) for _ in range(8)]:
        process.join()
    outcomes = shop.keys("r", "outcome")
    assert len(shop.keys("r", "refund")) == 1
    assert len(outcomes) == 8
    assert {"Done."} <= set(outcomes) <= {"Done.", "busy"}


@slow
def test_eight_processes_race_to_set_up_a_store_and_use_one_run_id(shop, spawn):
    barrier = spawn.context.Barrier(8)
    for process in [spawn(shops.race_to_start, shop, "r", barrier) for _ in range(8)]:
        process.join()
        assert process.exitcode == 0
    assert len(shop.keys("r", "charge")) == 1


@slow
@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_a_worker_frozen_inside_a_transaction_loses_its_locks(shop, spawn):
    shop.script, shop.lease_seconds = (("charge",),), 1
    wait_until_frozen(first := spawn(shops.run_until, shop, "before a commit", signal.SIGSTOP, 1))
    agent = shop.agent()
    result = once_free(lambda: agent.resume("r"))
    thaw(first)
    assert (result.status, len(shop.keys("r", "charge"))) == ("completed", 1)
    assert shop.keys("r", "outcome") == ["busy"]


@slow
@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_a_disk_that_fills_at_any_point_lets_no_tool_run_unrecorded(shop, spawn, tmp_path):
    charged = set()
    for number in itertools.count():
        run_id, shop.location = f"r{number}", str(tmp_path / f"{number}.db")
        process = spawn(shops.finish_on_a_small_disk, shop, run_id, 20_000 + 12_000 * number)
        process.join()
        assert process.exitcode == 0
        if shop.keys(run_id, "outcome") != ["refused"]:
            break
        charged.add(len(shop.keys(run_id, "charge")))
        store = open_store(shop.location)
        finish_and_check(shop, store, run_id, journal_after_a_kill(shop, store, run_id))
    assert charged == {0, 1}
