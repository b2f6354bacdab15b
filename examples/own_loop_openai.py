"""Your own loop and the official OpenAI client. toolturn declares and runs the tools.

Needs `pip install openai` and OPENAI_API_KEY.
"""

from openai import OpenAI

from toolturn import Toolbox, tool


@tool(effect="read")
def get_weather(city: str) -> dict[str, object]:
    """Look up today's weather in a city."""
    return {"city": city, "sky": "clear", "celsius": 21}


client, toolbox = OpenAI(), Toolbox([get_weather])
tools = toolbox.declare("openai-responses")
items = [{"role": "user", "content": "How is the weather in Taipei?"}]

for _ in range(10):
    reply = client.responses.create(model="gpt-6.1-sol", input=items, tools=tools, store=False)
    items += toolbox.execute(reply, "openai-responses")
    if not any(item.type == "function_call" for item in reply.output):
        break

print(reply.output_text)
