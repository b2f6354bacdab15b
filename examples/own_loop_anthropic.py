"""Your own loop and the official Anthropic client. toolturn declares and runs the tools.

Needs `pip install anthropic` and ANTHROPIC_API_KEY.
"""

from anthropic import Anthropic

from toolturn import Toolbox, tool


@tool(effect="read")
def get_weather(city: str) -> dict[str, object]:
    """Look up today's weather in a city."""
    return {"city": city, "sky": "clear", "celsius": 21}


client, toolbox = Anthropic(), Toolbox([get_weather])
tools = toolbox.declare("anthropic")
messages = [{"role": "user", "content": "How is the weather in Taipei?"}]

for _ in range(10):
    reply = client.messages.create(
        model="claude-sonnet-5-6", max_tokens=4096, messages=messages, tools=tools
    )
    messages += toolbox.execute(reply, "anthropic")
    if not any(block.type == "tool_use" for block in reply.content):
        break

print("".join(block.text for block in reply.content if block.type == "text"))
