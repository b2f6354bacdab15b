"""agno with its Chat Completions model; no database, telemetry off."""

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.run.agent import RunContentEvent

from . import _sdk


def make(base_url, model, tools):
    chat = OpenAIChat(
        id=model, base_url=base_url, api_key="unused", async_client=_sdk.client(base_url)
    )
    agent = Agent(model=chat, tools=tools, telemetry=False)

    async def run(prompt, on_text):
        if not on_text:
            return (await agent.arun(prompt)).content
        text = []
        async for event in agent.arun(prompt, stream=True):
            if isinstance(event, RunContentEvent) and event.content:
                text.append(event.content)
                on_text(event.content)
        return "".join(text)

    return run
