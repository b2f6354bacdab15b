"""What `local:` decides without a model: names, settings, grammars, prompts and follow-ups."""

import json

import psutil
import pytest
from support import need_module

from toolturn import Model, tool
from toolturn.core.messages import Declaration, ToolCall, ToolResult
from toolturn.errors import UsageError
from toolturn.local.grammar import calls_grammar
from toolturn.local.planner import follows_from
from toolturn.local.prompts import Turn

need_module("xllamacpp")


def test_making_a_model_starts_nothing():
    before = psutil.Process().children()
    assert Model("local:").spec == "local:"
    assert Model("local:nobody/nothing:Q4_0").spec == "local:nobody/nothing:Q4_0"
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        ("local:absent.gguf", {}, "No such file"),
        ("local:models/absent.gguf", {}, "No such file"),
        ("local:qwen", {}, "OWNER/REPOSITORY"),
        (f"local:{__file__}", {}, "not a GGUF file"),
        ("local:", {"threads": 0}, "threads"),
        ("local:", {"context_size": "big"}, "context_size"),
        ("local:", {"profile": {"plann": ""}}, "plann"),
        ("local:", {"base_url": "http://127.0.0.1:1"}, "no base_url"),
    ],
)
def test_a_mistake_is_named_at_once(spec, settings, message):
    with pytest.raises(UsageError, match=message):
        Model(spec, **settings)


def test_a_build_is_chosen_by_tag_or_file_with_all_its_parts():
    from toolturn.local.weights import choose_build

    parts = ["f16/m-f16-00001-of-00002.gguf", "f16/m-f16-00002-of-00002.gguf"]
    files = [*parts, "m-bf16.gguf", "m-q4_k_m.gguf", "m-q8_0.gguf"]
    assert choose_build("a/b", files, "") == ["m-q4_k_m.gguf"]
    assert choose_build("a/b", files, "Q8_0") == ["m-q8_0.gguf"]
    assert choose_build("a/b", files, "F16") == choose_build("a/b", files, parts[0]) == parts
    with pytest.raises(UsageError, match=r"m-q8_0\.gguf"):
        choose_build("a/b", files, "Q2_K")


def accepts(grammar, text):
    import llguidance

    class Bytes:
        tokens = (*(bytes([byte]) for byte in range(256)), b"\xff<end>")
        eos_token_id, bos_token_id = 256, None

        def __call__(self, data):
            return list(data)

    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Bytes()))
    matcher = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def written(*calls):
    listed = [{"name": name, "arguments": arguments} for name, arguments in calls]
    return f"<tool_call>{json.dumps(listed, ensure_ascii=False)}</tool_call>"


def test_the_grammar_allows_only_valid_calls_or_the_refusal():
    @tool
    def book(city: str, nights: int = 1) -> str:
        """Book a room."""
        return "booked"

    good = ("book", {"city": "台北", "nights": 2})
    grammar = calls_grammar([book.declaration], 2, "No.")
    assert all(accepts(grammar, text) for text in [written(good), written(good, good), "No."])
    bad = [{}, {"city": 1}, {"city": "a", "pets": 1}]
    for text in [written(), written(good, good, good), *(written(("book", b)) for b in bad)]:
        assert not accepts(grammar, text)
    assert not accepts(calls_grammar([book.declaration], 1, None), "No.")


def test_a_schema_with_no_grammar_loosens_only_its_own_tool(caplog):
    odd = {"properties": {"a": {"type": "string", "pattern": "(?=x)y"}}, "required": ["a"]}
    plain = {"properties": {"a": {"type": "integer"}}}
    grammar = calls_grammar([Declaration("odd", "", odd), Declaration("plain", "", plain)], 1, None)
    assert accepts(grammar, written(("odd", {"b": 1})))
    assert not accepts(grammar, written(("plain", {"a": "x"})))
    assert "odd has no grammar" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "error", "follows"),
    [
        ({"id": "C-7731"}, None, True),
        ({"id": "C-77"}, None, False),
        ({"id": "Ann"}, None, False),
        ({"id": "C-7731"}, "failed", False),
        ({"id": "anything"}, "validation", True),
    ],
)
def test_a_later_call_must_use_a_result_or_mend_a_call(arguments, error, follows):
    result = ToolResult("1", "find", '{"name": "Ann", "id": "C-7731"}', error=error)
    turn = Turn("What did Ann order?", [[(ToolCall("1", "find", "{}"), result)]])
    assert follows_from(ToolCall("2", "find", json.dumps(arguments)), turn) is follows
