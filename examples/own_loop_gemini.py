"""Your own loop and the official Gemini client. toolturn declares and runs the tools.

Needs `pip install google-genai` and GEMINI_API_KEY.
"""

from google import genai

from toolturn import Toolbox, tool


@tool(effect="read")
def get_weather(city: str) -> dict[str, object]:
    """Look up today's weather in a city."""
    return {"city": city, "sky": "clear", "celsius": 21}


client, toolbox = genai.Client(), Toolbox([get_weather])
config = {"tools": toolbox.declare("gemini")}
contents = [{"role": "user", "parts": [{"text": "How is the weather in Taipei?"}]}]

for _ in range(10):
    reply = client.models.generate_content(
        model="gemini-3.8-flash", contents=contents, config=config
    )
    contents += toolbox.execute(reply, "gemini")
    if not reply.function_calls:
        break

print(reply.text)
