from support.server import call, completion
from typer.testing import CliRunner

from toolturn.cli.demo import app


def test_the_demo_shows_calls_results_and_the_answer(server):
    costs = {"people": 3, "cost_each": 12.5, "budget": 30}
    cities = [call("get_weather", {"city": city}, id=city) for city in ("london, UK", "Atlantis")]
    server.says(completion(*cities, call("check_budget", costs)), completion("Stay in."))
    options = ["Picnic?", "--model", "compatible:mock", "--base-url", server.url]
    shown = CliRunner().invoke(app, options, catch_exceptions=False).output

    assert server.requests[0].body["messages"][-1]["content"] == "Picnic?"
    for text in ["sample data, not a forecast", "raining", "no weather for Atlantis", "7.5 short"]:
        assert text in shown
    assert shown.endswith("Stay in.\n")
