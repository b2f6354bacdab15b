"""Each provider's own computer tool, from its wire format to a real program and back."""

import json

import pytest
from support.dialects import SPECS, Use, answer, message, walk

from toolturn import Agent
from toolturn.computer import Desktop

pytestmark = pytest.mark.slow

CLICK = [("down", 1, 640, 400, 0), ("up", 1, 640, 400, 0)]


def members(*uses):
    block = {"type": "tool_use", "toolset_name": "computer"}
    return message(
        *({**block, "id": f"t{i}", "name": n, "input": given} for i, (n, given) in enumerate(uses))
    )


def test_anthropic(server, program):
    server.says(
        members(
            ("left_click", {"coordinate": [100, 20]}),
            ("type", {"text": "hello!!"}),
            ("key", {"text": "BackSpace", "repeat": 2}),
            ("hold_key", {"text": "Return", "duration": 0}),
            ("mouse_move", {"coordinate": [640, 400]}),
            ("left_mouse_down", {}),
            ("left_mouse_up", {}),
            ("cursor_position", {}),
            ("double_click", {"coordinate": None, "text": "ctrl"}),
            ("left_click_drag", {"start_coordinate": [9, 200], "coordinate": [99, 300]}),
            ("scroll", {"scroll_direction": "down", "scroll_amount": 1}),
            ("key", {"text": "ctrl+s"}),
            ("zoom", {"region": [0, 0, 320, 200]}),
            ("screenshot", {}),
        ),
        message("Done."),
    )
    with Desktop([program.command], native="anthropic") as desktop:
        run = Agent(server.model("anthropic:claude-sonnet-5-6"), tools=[desktop]).run("Go.")
        assert program.events("saved") == [
            ("entered", "hello"),
            *CLICK,
            *[("down", 1, 640, 400, 4), ("up", 1, 640, 400, 4)] * 2,
            *[("down", 1, 9, 200, 0), ("up", 1, 99, 300, 0)],
            *[("down", 5, 99, 300, 0), ("up", 5, 99, 300, 0)],
            ("saved",),
        ]
    assert [tool["type"] for tool in server.requests[0].body["tools"]] == [
        "computer_toolset_20260801"
    ]
    assert run.calls[7].result.text == "X=640, Y=400"
    assert sum(item.get("type") == "image" for item in walk(server.requests[1].body)) == 2


def computer_call(call_id, *actions, checks=()):
    item = {
        "type": "computer_call",
        "id": f"cu_{call_id}",
        "call_id": call_id,
        "status": "completed",
    }
    output = [{**item, "actions": actions, "pending_safety_checks": checks}]
    return {"object": "response", "status": "completed", "output": output}


def test_openai(server, program):
    check = {"id": "s1", "code": "malicious_instructions", "message": "The screen gives orders."}
    click = {"type": "click", "button": "left", "x": 640, "y": 400}
    server.says(
        computer_call("outside", click, {**click, "x": 5000}),
        computer_call(
            "flagged",
            click,
            {"type": "drag", "path": [{"x": 9, "y": 200}, {"x": 99, "y": 300}], "keys": None},
            {"type": "scroll", "x": 9, "y": 200, "scroll_x": 0, "scroll_y": -40},
            {**click, "y": 20},
            {"type": "type", "text": "hello"},
            {"type": "keypress", "keys": ["ENTER"]},
            checks=[check],
        ),
        answer("openai-responses", "Done."),
    )
    with Desktop([program.command], native="openai") as desktop:
        agent = Agent(server.model(SPECS["openai-responses"]), tools=[desktop])
        paused = agent.run("Go.")
        assert paused.calls[0].error == "validation"
        assert check["message"] in paused.pending[0].preview and not program.log.exists()
        assert agent.resume(paused, approve=paused.pending).text == "Done."
        assert program.events("entered") == [
            *CLICK,
            *[("down", 1, 9, 200, 0), ("up", 1, 99, 300, 0)],
            *[("down", 4, 9, 200, 0), ("up", 4, 9, 200, 0)],
            ("entered", "hello"),
        ]
    assert server.requests[0].body["tools"] == [{"type": "computer"}]
    output = server.requests[-1].body["input"][-1]
    assert output["acknowledged_safety_checks"] == [check]
    assert len(output["output"]["image_url"]) > 1000


@pytest.mark.parametrize("dialect", ["gemini", "gemini-interactions"])
def test_gemini(server, program, dialect):
    flag = {"decision": "require_confirmation", "explanation": "This accepts terms."}
    server.says(
        answer(
            dialect, Use("click", {"x": 1, "y": 999, "safety_decision": {"decision": "blocked"}})
        ),
        answer(
            dialect,
            Use("click", {"x": 500, "y": 500, "intent": "Agree", "safety_decision": flag}, "a"),
            Use("drag_and_drop", {"start_x": 0, "start_y": 250, "end_x": 999, "end_y": 999}, "b"),
            Use("click", {"x": 500, "y": 20}, "c"),
            Use("type", {"text": "hello", "press_enter": True}, "d"),
            Use("hotkey", {"keys": ["Control", "s"]}, "e"),
        ),
        answer(dialect, "Done."),
    )
    with Desktop([program.command], native="gemini") as desktop:
        agent = Agent(server.model(SPECS[dialect]), tools=[desktop])
        paused = agent.run("Go.")
        assert paused.calls[0].error == "permission"
        assert flag["explanation"] in paused.pending[0].preview and not program.log.exists()
        assert agent.resume(paused, approve=paused.pending).text == "Done."
        assert program.events("saved") == [
            *CLICK,
            *[("down", 1, 0, 200, 0), ("up", 1, 1278, 799, 0)],
            *[("entered", "hello"), ("saved",)],
        ]
    (declared,) = server.requests[0].body["tools"]
    assert "desktop" in json.dumps(declared).lower()
    assert '"safety_acknowledgement":true' in server.requests[-1].raw.decode().replace("\\", "")
