"""openai-agents with its Chat Completions model, tracing off."""

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled

from . import _sdk

set_tracing_disabled(True)


def make(base_url, model, tools):
    agent = Agent(
        name="bench",
        model=OpenAIChatCompletionsModel(model, _sdk.client(base_url)),
        tools=[function_tool(fn) for fn in tools],
    )

    async def run(prompt, on_text):
        if not on_text:
            return (await Runner.run(agent, prompt, max_turns=1000)).final_output
        result = Runner.run_streamed(agent, prompt, max_turns=1000)
        async for event in result.stream_events():
            if (
                event.type == "raw_response_event"
                and event.data.type == "response.output_text.delta"
            ):
                on_text(event.data.delta)
        return result.final_output

    return run
