"""Weather and a calculator, asked in Traditional Chinese. The weather is sample data.

The embedded model picks the calls but answers Chinese poorly, so give it a larger one:

    python examples/weather_zh.py --model anthropic:claude-sonnet-5-6
"""

import argparse
from typing import Literal

from toolturn import Agent, Model, tool
from toolturn.builtin import calculate

QUESTION = "台北今天的天氣適合野餐嗎？五個人每人花 140 元，總共多少錢？"
SAMPLE_WEATHER = {"台北": (24, "晴"), "台中": (27, "多雲"), "高雄": (30, "午後雷陣雨")}


@tool(effect="read")
def get_weather(city: Literal["台北", "台中", "高雄"]) -> dict:
    """查詢城市今天的天氣。當使用者問到目前的天氣時使用；不要用來查過去的氣候。

    Args:
        city: 城市名稱。
    """
    celsius, sky = SAMPLE_WEATHER[city]
    return {"城市": city, "攝氏": celsius, "天氣": sky, "來源": "範例資料"}


def make_agent(model: Model) -> Agent:
    instructions = "請用繁體中文回答。先用工具查詢，查不到就直說，不要猜。"
    return Agent(model, tools=[get_weather, calculate], instructions=instructions)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ask about the weather in Traditional Chinese.")
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--model", default="local:")
    parser.add_argument("--base-url")
    given = parser.parse_args()
    print(make_agent(Model(given.model, base_url=given.base_url)).run(given.question).text)
