import json
import statistics
from pathlib import Path

import pytest
from support import need_module, told
from support.schemas import real_tools
from support.server import call, completion

from toolturn import Agent, Group, Tool, Toolbox, ToolDefinitionError
from toolturn.core.messages import ToolsAdded
from toolturn.testing import Scripted, calls

REQUESTS = json.loads(Path(__file__).with_name("requests.json").read_bytes())["requests"]


@pytest.fixture(scope="module")
def real():
    return [Tool.from_declaration(found, lambda **values: "ran") for found in real_tools()]


def make(name, description="", **options):
    return Tool.from_schema(name, description, None, lambda: f"{name} ran", **options)


def filler(count):
    return [make(f"widget_{number}", "Adjust a widget.") for number in range(count)]


def declared(request):
    added = [t for m in request.messages if isinstance(m, ToolsAdded) for t in m.tools]
    return [tool.name for tool in (*request.tools, *added)]


def on_the_wire(received):
    return [tool["function"]["name"] for tool in received.body["tools"]]


@pytest.mark.slow
def test_the_first_request_is_fifteen_times_smaller_and_has_the_ten_best_matches(real, server):
    server.fallback = completion("Done.")
    Agent(server.model(), tools=real, tool_search=False).run("Hello")
    agent, toolbox = Agent(server.model(), tools=real), Toolbox(real)
    for prompt in REQUESTS.values():
        agent.run(prompt)
        best = [tool.name.replace(".", "_") for tool in toolbox.search(prompt)]
        assert on_the_wire(server.requests[-1]) == ["search_tools", *best]
    everything, *firsts = (len(request.raw) for request in server.requests)
    ratios = sorted(everything / size for size in firsts)
    print(
        f"{everything} bytes; ratio: median {statistics.median(ratios):.1f}, least {ratios[0]:.1f}"
    )
    assert min(ratios) >= 15


@pytest.mark.slow
@pytest.mark.parametrize(("embeddings", "least"), [(False, 0.8), (True, 0.9)])
def test_recall_at_ten_on_the_real_tools(real, embeddings, least):
    need_module("onnxruntime")
    search = Toolbox(real, embeddings=embeddings).search
    found = sum(name in [t.name for t in search(prompt)] for name, prompt in REQUESTS.items())
    print(f"found {found} of {len(REQUESTS)}")
    assert found / len(REQUESTS) >= least


def test_any_real_tool_is_found_by_its_name_and_by_its_description(real):
    search = Toolbox(real).search
    assert [search(tool.name, 1)[0] for tool in real] == real
    assert all(tool in search(tool.description[:200]) for tool in real)


@pytest.mark.slow
def test_any_real_tool_can_be_found_and_then_called(real):
    reached = []
    for tool in real:
        script = calls("search_tools", query=tool.name), calls(tool.name), "Done."
        result = Agent(model := Scripted(*script), tools=real).run("Hello")
        assert tool.name in declared(model.requests[1])
        text = result.calls[1].result.text
        assert text == "ran" or json.loads(text)["error"] == "validation"
        reached.append(text == "ran")
    assert sum(reached) == sum(not tool.schema.get("required") for tool in real)


def test_what_search_finds_is_added_without_changing_what_was_sent(server):
    tools = [*filler(50), make("tides.today", "The times of high tide.")]
    server.says(
        completion(call("search_tools", {"query": "tides"})),
        completion(call("tides_today")),
        completion("At noon."),
        completion("You are welcome."),
    )
    conversation = Agent(server.model(), tools=tools).conversation()
    assert conversation.run("Adjust a widget").calls[1].result.text == "tides.today ran"
    conversation.run("Thanks")
    assert len(on_the_wire(server.requests[0])) == 11
    assert on_the_wire(server.requests[1])[11:] == ["tides_today"]
    for earlier, later in zip(server.requests, server.requests[1:], strict=False):
        for key in "tools", "messages":
            assert later.body[key][: len(earlier.body[key])] == earlier.body[key]


@pytest.mark.parametrize(
    ("count", "tool_search", "expected"),
    [(40, None, 40), (41, None, 11), (41, False, 41), (12, True, 11)],
)
def test_search_begins_above_forty_tools_unless_told(count, tool_search, expected):
    Agent(model := Scripted("Done."), tools=filler(count), tool_search=tool_search).run("widget")
    assert len(declared(model.requests[0])) == expected


def test_a_pinned_tool_is_always_declared_and_takes_no_matchs_place():
    tools = [make("widget", "Adjust a widget.", pinned=True), make("x", pinned=True), *filler(50)]
    Agent(model := Scripted("Done."), tools=tools).run("widget")
    names = declared(model.requests[0])
    assert names[:3] == ["widget", "x", "search_tools"] and len(names) == 13


def test_a_search_that_finds_nothing_says_what_to_do():
    model = Scripted(calls("search_tools", query="zebra"), "Done.")
    assert "hint" in told(Agent(model, tools=filler(50)).run("Hello").calls[0])


@pytest.mark.parametrize("others", [0, 50])
def test_a_group_is_declared_once_the_model_opens_it(others):
    billing = Group("billing", "Invoices and refunds.", [make("refund"), make("invoice")])
    model = Scripted(calls("open_tools", group="billing"), calls("refund"), "Done.")
    result = Agent(model, tools=[billing, *filler(others)]).run("I want a refund")
    before, after, _ = map(declared, model.requests)
    assert "refund" not in before and after == [*before, "refund", "invoice"]
    assert "billing: Invoices and refunds." in model.requests[0].tools[-1].description
    assert result.calls[1].result.text == "refund ran"


def test_tools_mounted_for_one_run_are_gone_in_the_next():
    model = Scripted(calls("extra"), "Done.", calls("extra"), "Done.")
    agent = Agent(model, tools=[make("base")])
    assert agent.run("Go", tools=[make("extra")]).calls[0].result.text == "extra ran"
    assert "error" in told(agent.run("Go").calls[0])
    assert (declared(model.requests[0]), declared(model.requests[2])) == (
        ["base", "extra"],
        ["base"],
    )


def test_a_tool_cannot_take_the_search_tools_name():
    with pytest.raises(ToolDefinitionError, match="search_tools"):
        Agent(Scripted(), tools=[make("search_tools"), *filler(50)]).run("Go")


def test_searches_past_a_providers_limit_evict_the_stalest_tools(server, tmp_path):
    topics = ["apple", "brick", "cloud", "dune", "ember", "fern"]
    tools = [make(f"{topic}_{number}", topic) for topic in topics for number in range(10)]
    model = server.model(quirks={"max_tools": 25})
    agent = Agent(model, tools=tools, store=tmp_path / "runs.db")
    for topic in *topics, "apple":
        server.says(
            completion(call("search_tools", {"query": topic})),
            completion(call(f"{topic}_3")),
        )
    server.fallback = completion("Done.")
    chat = agent.conversation("chat")
    result = chat.run("Hello")
    for topic, request in zip([*topics, "apple"], server.requests[1::2], strict=True):
        assert {f"{topic}_{number}" for number in range(10)} <= set(on_the_wire(request))
    assert agent.get(result.id).messages == result.messages
    for topic in topics * 2:
        agent.conversation("chat").run(topic)
        assert f"{topic}_3" in on_the_wire(server.requests[-1])
    assert max(len(on_the_wire(request)) for request in server.requests) <= 25


def test_many_searches_at_once_fit_and_an_evicted_tool_keeps_its_wire_name(server):
    topics = ["apple", "brick", "cloud"]
    tools = [make(f"{topic}.{number}", topic) for topic in topics for number in range(10)]
    tools.append(make("cloud_9", "zebra"))
    server.says(
        completion(*(call("search_tools", {"query": topic}, id=topic) for topic in topics)),
        completion(call("search_tools", {"query": "zebra"})),
        completion(*(call(f"cloud_{number}", id=str(number)) for number in range(10))),
        completion("Done."),
    )
    agent = Agent(server.model(quirks={"max_tools": 15}), tools=tools, tool_search=True)
    ran = {made.value for made in agent.run("Hello").calls[-10:]}
    assert ran == {f"cloud.{number} ran" for number in range(10)}
    assert max(len(on_the_wire(request)) for request in server.requests) <= 15
