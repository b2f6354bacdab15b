"""toolturn on Chat Completions. The lookups are reads, and all are declared, as the peers do."""

from toolturn import Agent, Model, tool
from toolturn.events import Finished, TextDelta


def make(base_url, model, tools, effect="read", store=None, stream=None):
    agent = Agent(
        Model(f"compatible:{model}", base_url=base_url, api_key="unused", stream=stream),
        tools=[tool(function, effect=effect) for function in tools],
        max_rounds=1000,
        tool_search=False,
        store=store,
    )

    async def run(prompt, on_text):
        if not on_text:
            return (await agent.arun(prompt)).text
        text = None
        async for event in agent.astream(prompt):
            if isinstance(event, TextDelta):
                on_text(event.text)
            elif isinstance(event, Finished):
                text = event.result.text
        return text

    return run
