from support.server import call, completion, respond

from toolturn import Agent, ToolError, tool
from toolturn.viewer.outline import Outline


def test_automatic_retries_are_shown_on_their_steps(server):
    failures = [ToolError("Busy.", kind="transient", retry_after=0)] * 2

    @tool(effect="read")
    def stock() -> int:
        """Count the stock."""
        if failures:
            raise failures.pop()
        return 3

    overloaded = respond({"error": {"message": "Overloaded"}}, 503, **{"Retry-After": "0"})
    server.says(overloaded, completion(call("stock")), completion("Three."))
    entries = []
    listeners = [lambda state, entry: entries.append(entry)]
    Agent(server.model(retries=1), tools=[stock], listeners=listeners).run("How many?")

    retried = [(step.kind, step.retry) for step in Outline(entries).steps if step.retry]
    assert retried == [("reply", 1), ("call", 2)]
