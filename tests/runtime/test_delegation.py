"""An agent that a plain tool runs is paid for by that tool's run."""

import asyncio

import pytest
from support.server import call, completion

from toolturn import Agent, LimitExceeded

TOKENS = 15  # the mock counts this many for each request


def delegating(server, is_async, **options):
    inner = Agent(server.model())

    def ask():
        return inner.run("Help").text

    async def ask_async():
        return (await inner.arun("Help")).text

    ask_async.__name__ = "ask"
    replies = call("ask"), "Helped.", "Done."
    server.says(*map(completion, replies))
    return Agent(server.model(), tools=[ask_async if is_async else ask], **options)


def run(agent, blocking):
    return agent.run("Go") if blocking else asyncio.run(agent.arun("Go"))


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
class TestDelegation:
    def test_its_tokens_are_in_the_usage(self, server, is_async, blocking):
        assert run(delegating(server, is_async), blocking).usage.total_tokens == 3 * TOKENS

    def test_they_count_against_the_budget(self, server, is_async, blocking):
        with pytest.raises(LimitExceeded, match=f"{2 * TOKENS} tokens used"):
            run(delegating(server, is_async, token_budget=TOKENS + 1), blocking)
