"""Requests to one service with one credential share their back-off."""

import asyncio
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.server import completion, respond

from toolturn import Agent, ProviderError
from toolturn.providers import pacing


@pytest.fixture
def key(request):
    """A later test's server may get the same port."""
    return request.node.name


def refusal(seconds):
    return respond({"error": {"message": "Slow down."}}, 429, retry_after=str(seconds))


def batch(agent, runs):
    async def together():
        return await asyncio.gather(*map(agent.arun, ["go"] * runs), return_exceptions=True)

    return asyncio.run(together())


def meet_limit(server, key, seconds):
    with pytest.raises(ProviderError):
        server.says(refusal(seconds)).model(api_key=key).reply("go")


def test_other_models_threads_and_loops_keep_to_the_wait(server, key):
    opens = time.monotonic() + 0.3
    meet_limit(server, key, 0.3)
    server.fallback = lambda _: completion("in turn" if time.monotonic() >= opens else "early")

    def ask(_):
        return asyncio.run(server.model(api_key=key, retries=1).areply("go")).text

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(ask, range(3))) == ["in turn"] * 3


def test_a_wait_is_bounded_and_holds_up_no_other_credential(server, key, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_QUEUED", 0.05)
    meet_limit(server, key, 50)
    server.fallback = completion("ok")
    assert server.model(api_key="another", retries=1).reply("go").text == "ok"
    with pytest.raises(ProviderError, match="for its turn"):
        server.model(api_key=key, retries=1).reply("go")
    assert len(server.requests) == 2


def test_a_service_that_always_refuses_fails_the_whole_queue(server, key):
    server.fallback = refusal(0.01)
    results = batch(Agent(server.model(api_key=key, retries=3)), 50)
    assert {error.kind for error in results} == {"rate_limit"}
    assert len(server.requests) < 100


def test_a_fallback_on_the_same_account_is_reached(server, key):
    server.fallback = lambda got: refusal(0.01) if got.body["model"] == "a" else completion("ok")
    models = [server.model(f"compatible:{name}", api_key=key, retries=2) for name in "ab"]
    assert [result.text for result in batch(Agent(models), 8)] == ["ok"] * 8


@pytest.mark.slow
def test_a_batch_gets_through_a_limit(server, key):
    accepted = deque([0.0] * 40, maxlen=40)

    def limited(_):
        if time.monotonic() < accepted[0] + 1:
            return refusal(1)
        accepted.append(time.monotonic())
        return completion("ok")

    server.fallback = limited
    results = batch(Agent(server.model(api_key=key, retries=3)), 200)
    assert [result.text for result in results] == ["ok"] * 200
