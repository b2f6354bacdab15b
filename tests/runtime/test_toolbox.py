import json

import pytest
from support.server import call, completion

from toolturn import ApprovalRequired, Context, ProviderError, Tool, Toolbox, UsageError, tool

CHAT = "openai-chat"


def add(a: int, ctx: Context):
    return a + (ctx.deps or 0)


def test_execute_takes_a_completion_or_its_message():
    reply = completion("Adding.", call("add", {"a": "1"}), call("nope"))
    for given in reply, reply["choices"][0]["message"]:
        turn, good, bad = Toolbox([add]).execute(given, CHAT, deps=2)
        assert (turn["content"], good["content"], good["tool_call_id"]) == (
            "Adding.",
            "3",
            "id_add",
        )
        assert json.loads(bad["content"])["error"] == "unknown_tool"


def test_a_reply_with_no_calls_gives_only_the_turn():
    assert Toolbox([add]).execute(completion("Hi."), CHAT) == [
        {"role": "assistant", "content": "Hi."}
    ]


def test_a_capped_result_is_paged_in_a_later_call():
    box = Toolbox([tool(lambda: "x" * 9000 + "END", name="files.read")])
    assert [t["function"]["name"] for t in box.declare(CHAT)] == ["files_read", "read_result"]
    text = box.execute(completion(call("files_read")), CHAT)[1]["content"]
    handle = text.split('"')[1]
    page = box.execute(completion(call("read_result", {"handle": handle})), CHAT)[1]["content"]
    assert len(text) < 5200 and page.startswith("x" * 9000 + "END")


def test_nothing_runs_if_a_call_needs_an_approver():
    ran = []
    box = Toolbox(
        [
            tool(lambda: ran.append("log"), name="log"),
            tool(lambda: ran.append("pay"), name="pay", approval=True),
        ]
    )
    reply = completion(call("log"), call("pay"))
    with pytest.raises(ApprovalRequired) as raised:
        box.execute(reply, CHAT)
    assert (ran, raised.value.pending[0].name) == ([], "pay")
    box.execute(reply, CHAT, approver=lambda pending: True)
    assert ran == ["log", "pay"]


def test_an_unknown_outcome_gates_writes_until_it_is_settled():
    paid = []

    @tool(effect="write")
    def pay():
        paid.append(True)
        raise TimeoutError

    box = Toolbox([pay])
    box.execute(completion(call("pay", id="a"), call("pay", id="b")), CHAT)
    with pytest.raises(ApprovalRequired, match="may have taken effect"):
        box.execute(completion(call("pay")), CHAT)
    assert len(paid) == 1
    box.settle(box.unsettled[0].id)
    box.execute(completion(call("pay")), CHAT)
    box.execute(completion(call("pay")), CHAT, conversation="another user")
    assert len(paid) == 3


def test_scopes_and_secrets_apply(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789abcdef")
    box = Toolbox(
        [tool(add, scopes=["math"]), tool(lambda: "sk-0123456789abcdef pin", name="env")],
        secrets=["pin"],
    )
    assert [t["name"] for t in box.declare("mcp")] == ["env"]
    _, refused, masked = box.execute(completion(call("add", {"a": 1}), call("env")), CHAT)
    assert "permission" in refused["content"]
    assert "sk-" not in masked["content"] and "pin" not in masked["content"]


@pytest.mark.parametrize(
    ("reply", "dialect"),
    [
        (completion("x"), "opnai"),
        (None, CHAT),
        ({"id": "x"}, "anthropic"),
        (
            {"content": [{"type": "tool_use", "name": "add", "input": {}}], "role": "assistant"},
            CHAT,
        ),
    ],
)
def test_a_wrong_reply_or_dialect_is_an_error(reply, dialect):
    with pytest.raises((UsageError, ProviderError)):
        Toolbox([add]).execute(reply, dialect)


def test_an_external_tool_is_refused_and_leaves_no_doubt():
    box = Toolbox([Tool.from_schema("ask", "", None, external=True)])
    with pytest.raises(ApprovalRequired, match="cannot wait for an external tool"):
        box.execute(completion(call("ask")), "openai-chat")
    assert box.unsettled == []
