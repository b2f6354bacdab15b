"""strands with its Chat Completions model."""

from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models.openai import OpenAIModel

from . import _sdk


def make(base_url, model, tools):
    client = _sdk.client(base_url)
    models = {
        stream: OpenAIModel(client=client, model_id=model, stream=stream)
        for stream in (False, True)
    }
    tools = [tool(fn) for fn in tools]

    async def run(prompt, on_text):
        agent = Agent(
            model=models[bool(on_text)],
            tools=tools,
            callback_handler=None,
            conversation_manager=NullConversationManager(),  # the default trims the history
        )
        if not on_text:
            return (await agent.invoke_async(prompt)).message["content"][0]["text"]
        async for event in agent.stream_async(prompt):
            if "data" in event:
                on_text(event["data"])
            elif "result" in event:
                result = event["result"]
        return result.message["content"][0]["text"]

    return run
