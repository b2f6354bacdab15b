"""The demo's tools. The weather is made-up sample data, not a forecast."""

from typing import Annotated

from pydantic import Field

from toolturn import ToolError, tool

_SAMPLE_WEATHER = {
    "Taipei": ("sunny", 26),
    "Kaohsiung": ("sunny", 30),
    "Tokyo": ("cloudy", 18),
    "Seoul": ("snowing", -3),
    "Singapore": ("thunderstorms", 31),
    "Sydney": ("sunny", 24),
    "London": ("raining", 11),
    "Paris": ("cloudy", 17),
    "Berlin": ("raining", 9),
    "New York": ("sunny", 21),
    "San Francisco": ("cloudy", 16),
}
_DRY = ("sunny", "cloudy")
CITIES = tuple(_SAMPLE_WEATHER)


@tool(effect="read")
def get_weather(city: str) -> dict[str, object]:
    """Get today's weather in a city. Use when asked about weather or going outdoors.

    Args:
        city: The city's name in English.
    """
    name = city.partition(",")[0].strip().title()
    if name not in _SAMPLE_WEATHER:
        raise ToolError(f"The sample data has no weather for {city}.", hint="Tell the user.")
    sky, celsius = _SAMPLE_WEATHER[name]
    # Tools give the verdict, because a small model compares and multiplies badly.
    verdict = "good" if sky in _DRY else "bad"
    return {"sky": sky, "celsius": celsius, "outdoor_conditions": verdict}


@tool(effect="read")
def check_budget(
    people: Annotated[int, Field(ge=1)],
    cost_each: Annotated[float, Field(ge=0)],
    budget: Annotated[float, Field(ge=0)],
) -> dict[str, object]:
    """Check whether a budget covers a group's cost. Use when asked if the money is enough.

    Args:
        people: How many people there are.
        cost_each: The cost for one person.
        budget: The money available in total.
    """
    total = round(people * cost_each, 2)
    left = round(budget - total, 2)
    verdict = (
        f"the budget is enough, with {left:.15g} left over"
        if left >= 0
        else f"the budget is not enough, {-left:.15g} short"
    )
    return {"total_cost": int(total) if total % 1 == 0 else total, "verdict": verdict}
