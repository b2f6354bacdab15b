"""pydantic-ai-slim with its Chat Completions model."""

from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits

from . import _sdk


def make(base_url, model, tools):
    provider = OpenAIProvider(openai_client=_sdk.client(base_url))
    agent = Agent(OpenAIChatModel(model, provider=provider), tools=tools, name="bench")
    limits = UsageLimits(request_limit=1000)

    async def run(prompt, on_text):
        if not on_text:
            return (await agent.run(prompt, usage_limits=limits)).output
        # Iterating the graph streams every round without an extra task or queue.
        async with agent.iter(prompt, usage_limits=limits) as agent_run:
            async for node in agent_run:
                if Agent.is_model_request_node(node):
                    async with node.stream(agent_run.ctx) as events:
                        async for event in events:
                            if isinstance(event, PartDeltaEvent) and isinstance(
                                event.delta, TextPartDelta
                            ):
                                on_text(event.delta.content_delta)
                            elif isinstance(event, PartStartEvent) and isinstance(
                                event.part, TextPart
                            ):
                                on_text(event.part.content)
        return agent_run.result.output

    return run
