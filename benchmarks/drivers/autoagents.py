"""autoagents-py, whose loop is in Rust. It runs only the `anchor` case."""

import json

from autoagents_py import AgentBuilder, LLMBuilder, ReActAgent, SlidingWindowMemory, Tool

from . import _floor


def declare(function):
    """It reads no parameter's description from a docstring, so the schema is given."""
    spec = _floor.define(function)[0]["function"]

    async def call(arguments):
        return await function(**arguments)

    return Tool(spec["name"], spec["description"], json.dumps(spec["parameters"]), call, None)


def make(base_url, model, tools):
    # This back end speaks Chat Completions, and honours the address.
    llm = LLMBuilder("groq").api_key("unused").base_url(f"{base_url}/").model(model).build()
    executor = ReActAgent("bench", "Answer.").tools([declare(t) for t in tools]).max_turns(1000)

    async def run(prompt, on_text):
        # The history belongs to the built agent, so each conversation needs its own.
        builder = AgentBuilder(executor).llm(llm).memory(SlidingWindowMemory(10_000))
        agent = await builder.build()
        return (await agent.run(prompt))["response"]

    return run
