import asyncio
import dataclasses
import json
import threading
from typing import Literal

import pytest
from pydantic import BaseModel
from support.server import assert_sendable, call, completion, respond

from toolturn import (
    Agent,
    ContextOverflow,
    LimitExceeded,
    Media,
    Model,
    ProviderError,
    UsageError,
    events,
    tool,
)
from toolturn.testing import Scripted, calls


def find(n: int = 0):
    return "found " + "x" * 500


@tool(effect="write")
def save(n: int = 0):
    return f"receipt-{n}"


def choices(server):
    return [request.body.get("tool_choice") for request in server.requests]


def named(name):
    return {"type": "function", "function": {"name": name}}


def test_forcing_applies_to_the_first_step(server):
    server.says(completion(call("find")), completion("done"))
    Agent(server.model(), tools=[find], tool_choice="required").run("go")
    assert choices(server) == ["required", None]


def test_a_pipeline_waits_for_each_step_to_be_taken(server):
    server.says(
        *(completion(c) for c in (call("find", {"n": "x"}), call("find"), call("save"), "done"))
    )
    Agent(server.model(), tools=[find, save], tool_choice=["find", save, "none"]).run("go")
    assert choices(server) == [named("find"), named("find"), named("save"), "none"]


def test_an_ignored_choice_is_enforced_then_raises(server):
    server.says(completion(call("save")))
    server.fallback = completion("I would rather talk.")
    with pytest.raises(LimitExceeded, match="must call find") as raised:
        Agent(server.model(), tools=[find, save], tool_choice="find").run("go")
    assert (len(server.requests), raised.value.result.calls[0].error) == (4, "permission")


def test_a_refused_choice_becomes_an_instruction(server):
    refusal = respond({"error": {"message": "tool_choice is not supported while thinking"}}, 400)
    server.says(refusal, completion(call("find")), completion("done"))
    assert Agent(server.model(), tools=[find], tool_choice="find").run("go").text == "done"
    assert choices(server) == [named("find"), None, None]
    assert "must call find" in server.requests[1].body["messages"][-1]["content"]


def test_a_subset_holds_for_the_whole_run(server):
    server.says(completion(call("find")), completion(call("save")), completion("done"))
    result = Agent(server.model("openai-chat:m"), tools=[find, save], tool_choice={"find"}).run(
        "go"
    )
    assert [made.error for made in result.calls] == [None, "permission"]
    assert choices(server)[2]["allowed_tools"] == {"mode": "auto", "tools": [named("find")]}


def test_a_choice_of_no_known_tool_raises():
    with pytest.raises(UsageError, match="'fnd'"):
        Agent(Scripted(), tools=[find], tool_choice="fnd").run("go")


def test_parallel_false_reaches_the_wire(server):
    Agent(server.says(completion("ok")).model(), tools=[find], parallel=False).run("go")
    assert server.requests[0].body["parallel_tool_calls"] is False


class City(BaseModel):
    name: str
    people: int


@dataclasses.dataclass
class Pair:
    a: int


OSLO = {"name": "Oslo", "people": 7}


def test_a_native_answer_combines_with_tools(server, reply):
    server.says(reply(call("find")), reply(f"```json\n{json.dumps(OSLO)}\n```"))
    assert Agent(server.model("openai-chat:m"), tools=[find], output=City).run("go").output == City(
        **OSLO
    )
    assert server.requests[0].body["response_format"]["type"] == "json_schema"


def test_elsewhere_a_tool_carries_the_answer_and_its_neighbours_run(server, reply):
    server.says(
        reply(call("final_answer", {"name": "Oslo"})),
        reply(call("final_answer", OSLO), call("save")),
    )
    result = Agent(server.model(), tools=[save], output=City).run("go")
    assert (result.output, result.calls[-1].value) == (City(**OSLO), "receipt-0")
    assert "response_format" not in server.requests[0].body
    assert len(result.messages[-1].results) == 2


@pytest.mark.parametrize(
    ("wanted", "text", "value"),
    [
        (list[int], "[1]", [1]),
        (list[int], '{"value": ["1"]}', [1]),
        (bool, "false", False),
        (Literal["spam", "1"], "spam\n", "spam"),
        (Literal["spam", "1"], "1", "1"),
        (Pair, '{"a": 1}', Pair(1)),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (Pair | None, '{"value": null}', None),
    ],
)
def test_any_type_can_be_the_answer(wanted, text, value, tmp_path):
    agent = Agent(Scripted(text), output=wanted, store=tmp_path / "runs.db")
    result = agent.run("go")
    assert result.output == agent.resume(result.id).output == value


def test_words_before_the_answer_are_passed_over_only_before_an_object():
    assert Agent(Scripted(["Searching.", '{"a": 1}']), output=Pair).run("go").output == Pair(1)
    assert Agent(Scripted(["It is not ", "5"], "6"), output=int).run("go").output == 6


def test_invalid_answers_go_back_a_limited_number_of_times():
    model = Scripted(*['{"name": "Oslo", "people": true}'] * 9)
    with pytest.raises(LimitExceeded, match="people: expected an integer"):
        Agent(model, output=City).run("go")
    assert len(model.requests) == 4


OVERFLOW = respond({"error": {"message": "too long", "code": "context_length_exceeded"}}, 400)


def test_an_overflow_is_compacted_and_the_run_goes_on(server):
    script = [call("save", {"n": 7}), *(call("find", {"n": n}) for n in range(15))]
    turns = iter([*(completion(c, reasoning_content="hm") for c in script), completion("done")])
    server.fallback = lambda request: OVERFLOW if len(request.raw) > 6000 else next(turns)
    agent = Agent(server.model(), tools=[find, save], instructions="Be kind.")
    seen = list(agent.stream("the task"))
    assert sum(isinstance(event, events.Compacted) for event in seen) > 1
    result, last = seen[-1].result, server.requests[-1]
    assert (result.text, len(result.calls)) == ("done", 16)
    assert_sendable(last.body["messages"])
    assert [m["content"] for m in last.body["messages"][:2]] == ["Be kind.", "the task"]
    assert last.raw.count(b"receipt-7") == 1


def test_an_unknown_outcome_survives_compaction():
    @tool(effect="write")
    def pay():
        raise TimeoutError

    script = [calls("pay"), *[calls("find")] * 4, ContextOverflow("full"), calls("pay")]
    assert Agent(Scripted(*script), tools=[pay, find]).run("go").status == "paused"


@pytest.mark.parametrize("options", [{}, {"compact": False}])
def test_an_overflow_that_cannot_shrink_is_not_retried(server, options):
    server.fallback = OVERFLOW
    with pytest.raises(ContextOverflow) as raised:
        Agent(server.model(retries=3), **options).run("x" * 9000)
    assert (len(server.requests), len(raised.value.result.messages)) == (1, 1)


def picture(content: str):
    return Media(content.encode(), "image/png")


def refusing(server, is_bad, *replies):
    replies = list(replies)
    refusal = respond({"error": {"message": "The image is not valid."}}, 400)
    server.fallback = lambda request: refusal if is_bad(request.raw) else replies.pop(0)
    return Agent(server.model(), tools=[picture]).conversation()


def attachments(messages):
    results = [result for message in messages for result in getattr(message, "results", ())]
    return [media.data for result in results for media in result.media]


@pytest.mark.parametrize(("refused", "kept"), [([b"YmFk"], [b"good"]), ([b"Z29vZA", b"bad"], [])])
def test_an_attachment_that_is_refused_is_removed(server, refused, kept):
    def is_bad(raw):
        return all(mark in raw for mark in refused)

    asks = [completion(call("picture", {"content": content})) for content in ("good", "bad")]
    result = refusing(server, is_bad, *asks, completion("done")).run("go")
    assert (result.text, attachments(result.messages)) == ("done", kept)
    assert b"the provider refused it" in server.requests[-1].raw


def test_a_refused_prompt_raises_and_does_not_break_the_next(server):
    chat = refusing(server, lambda raw: b"YmFk" in raw, completion("done"))
    with pytest.raises(ProviderError, match="image"):
        chat.run(["Look.", picture("bad")])
    assert chat.run("Never mind.").text == "done"


def test_the_next_model_is_asked_before_an_attachment_is_removed(server):
    server.fallback = respond({"error": {"message": "This model takes no images."}}, 400)
    seeing = Scripted(calls("picture", content="good"), "done")
    result = Agent([server.model(), seeing], tools=[picture]).run("go")
    assert attachments(result.messages) == attachments(seeing.requests[-1].messages) == [b"good"]


@pytest.mark.parametrize(("status", "said"), [(400, "Invalid."), (500, "image input unsupported")])
def test_a_text_only_server_is_recognised_whatever_it_says(server, status, said):
    server.says(completion(call("picture", {"content": "good"})))
    refusal = respond({"error": {"message": said}}, status)
    server.fallback = lambda request: refusal if b"base64" in request.raw else completion("done")
    assert Agent(server.model(retries=0), tools=[picture]).run("go").text == "done"


def test_a_bare_number_that_was_cut_off_is_no_answer(server):
    server.says(completion("12", finish="length"), completion("1250"))
    assert Agent(server.model("openai-chat:m"), output=int).run("go").output == 1250


def test_attachments_stay_when_they_were_not_the_cause(server):
    ask = completion(call("picture", {"content": "good"}))
    chat = refusing(server, lambda raw: b"tool_call_id" in raw, ask)
    with pytest.raises(ProviderError):
        chat.run("go")
    assert (attachments(chat.messages), len(server.requests)) == ([b"good"], 3)


def test_old_screenshots_are_evicted_in_batches():
    def look():
        return Media(b"png", "image/png", screenshot=True)

    model = Scripted(*[calls("look")] * 30, "done")
    seen = list(Agent(model, tools=[look], max_rounds=40).stream("go"))
    shown = [
        sum(len(r.media) for m in q.messages for r in getattr(m, "results", ()))
        for q in model.requests
    ]
    assert max(shown) == 9 and min(shown[1:]) > 0
    assert sum(isinstance(event, events.ScreenshotsEvicted) for event in seen) == 3


@pytest.mark.parametrize(("count", "each"), [(12, 1), (1, 12)])
def test_a_screenshot_is_seen_before_it_is_evicted(count, each):
    def look():
        return [Media(b"png", "image/png", screenshot=True)] * each

    model = Scripted(*[[calls("look")] * count] * 2, "done")
    Agent(model, tools=[look]).run("go")
    for request in model.requests[1:]:
        assert sum(len(r.media) for m in request.messages for r in getattr(m, "results", ())) == 12
        assert sum(len(result.media) for result in request.messages[-1].results) == 12


async def test_concurrent_runs_all_survive_a_refused_choice(server):
    together = threading.Barrier(3, timeout=10)

    def answer(request):
        if "tool_choice" in request.body:
            together.wait()
            return respond({"error": {"message": "tool_choice is not supported"}}, 400)
        return completion("done" if b'"tool"' in request.raw else call("find"))

    server.fallback = answer
    agent = Agent(server.model(), tools=[find], tool_choice="find")
    assert [r.text for r in await asyncio.gather(*map(agent.arun, "abc"))] == ["done"] * 3


def test_text_cannot_skip_a_later_forced_step():
    model = Scripted("No need to look.", calls("save"), "done")
    result = Agent(model, tools=[find, save], tool_choice=[{"find"}, "save"]).run("go")
    assert (result.text, result.calls[0].value) == ("done", "receipt-0")


def test_cut_off_calls_are_corrected_a_limited_number_of_times(server):
    server.fallback = completion(call("find", '{"n": '))
    with pytest.raises(LimitExceeded, match="cut off"):
        Agent(server.model(), tools=[find]).run("go")
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("make", "option", "value"),
    [
        *((Agent, name, None) for name in ("max_rounds", "max_corrections", "max_concurrency")),
        (Agent, "max_result_bytes", 1000.0),
        (Agent, "tool_timeout", 0),
        (Agent, "instructions", ["Be brief.", 5]),
        (Agent, "hooks", print),
        (Agent, "approver", True),
        (Agent, "approver", lambda name, arguments: True),
        (Agent, "listeners", "calls.log"),
        (Agent, "secrets", [b"key"]),
        (Agent, "scopes", [1]),
        (Model, "retries", None),
        (Model, "retries", 1.5),
        (Model, "timeout", None),
    ],
)
def test_a_wrong_option_is_named_at_once(make, option, value):
    with pytest.raises(UsageError, match=f"^{option} "):
        make("ollama:m", **{option: value})
