"""The `Store` protocol, alone and under an agent: on SQLite, PostgreSQL and a user's own store."""

import dataclasses

import pytest
from store.dict_store import DictStore
from store.shop import ONCE_ONLY, store_at

from toolturn import Agent, UsageError
from toolturn.events import CallStarted
from toolturn.store import Store, open_store
from toolturn.store.contract import StoreContract
from toolturn.testing import Scripted


@pytest.fixture(params=["dict", "sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def location(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_store()
    return DictStore() if request.param == "dict" else str(tmp_path / "runs.db")


@pytest.fixture
def store(location):
    opened = open_store(location)
    yield opened
    opened.close()


class TestContract(StoreContract):
    @pytest.fixture
    def other(self, location):
        opened = store_at(location) if isinstance(location, str) else location
        yield opened
        opened.close()


def test_a_run_paused_by_one_agent_is_finished_by_another(shop):
    paused = shop.agent().run("Settle order A7.", run_id="r")
    assert (paused.status, shop.keys("r", "refund")) == ("paused", [])
    done = shop.agent().resume("r", approve=paused.pending)
    again = shop.agent().resume("r", approve=paused.pending)
    assert (done.text, again.messages) == ("Done.", done.messages)
    assert [len(shop.keys("r", name)) for name in ONCE_ONLY] == [1, 1, 1]


def test_a_conversation_continues_in_another_agent(location):
    Agent(Scripted("Noted."), store=location).conversation("chat").run("I am Ada.")
    model = Scripted("Ada.")
    Agent(model, store=location).conversation("chat").run("Who am I?")
    assert [m.text for m in model.requests[0].messages] == ["I am Ada.", "Noted.", "Who am I?"]


def test_a_used_run_id_runs_nothing_again(shop, store):
    done = shop.finish("r")
    before = shop.ledger.read_text()
    assert shop.agent().run("Settle order A7.", run_id="r").messages == done.messages
    with pytest.raises(UsageError, match="another prompt"):
        shop.agent().run("Settle order B8.", run_id="r")
    store.delete("r")
    with pytest.raises(UsageError, match="deleted"):
        shop.agent().run("Settle order A7.", run_id="r")
    assert shop.ledger.read_text() == before


def test_a_write_whose_result_was_not_stored_is_not_repeated(shop):
    paused = shop.agent().run("Settle order A7.", run_id="r")
    shop.agent().resume("r", approve=paused.pending)
    entries = shop.agent().store.read("r")
    refund_started = max(n for n, entry in enumerate(entries) if isinstance(entry, CallStarted))
    crashed = DictStore()
    lease = crashed.create(entries[0])
    crashed.append(lease, entries[1 : refund_started + 1])
    lease.given_up = True
    resumed = dataclasses.replace(shop, location=crashed).agent().resume("r")
    assert [pending.reason for pending in resumed.pending] == ["outcome_unknown"]
    assert len(shop.keys("r", "refund")) == 1


def altered(**members):
    return type("Mine", (DictStore,), members)()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (7, "a path, a postgresql:// URL or an object"),
        (DictStore, "not the class DictStore"),
        (altered(append=None, runs=None), r"Mine lacks: append\(\), runs\(\)\.$"),
        (altered(connections=0), "lacks: connections"),
        (altered(__len__=lambda self: 0), "__len__"),
        (altered(__hash__=None), "hashable"),
    ],
    ids=["number", "class", "methods", "connections", "false", "unhashable"],
)
def test_what_is_not_a_store_is_refused_with_the_reason(given, message):
    with pytest.raises(UsageError, match=message):
        Agent(Scripted(), store=given)


def test_a_subclass_cannot_inherit_a_method_that_does_nothing():
    with pytest.raises(TypeError, match="append"):
        type("Mine", (Store,), {})()
