"""What `local:` decides without a model: names, settings, downloads and grammars."""

import json
import shutil

import psutil
import pytest
from support import need_module

from toolturn import Model, tool
from toolturn.core.messages import Declaration
from toolturn.errors import UsageError
from toolturn.local.grammar import calls_grammar, opening_grammar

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
        ("local:", {"profile": {"follow_ups": 0}}, "instructions="),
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
    listed = [json.dumps({"name": n, "arguments": given}, ensure_ascii=False) for n, given in calls]
    return "\n".join(f"<tool_call>{call}</tool_call>" for call in listed)


def test_the_grammar_allows_only_valid_calls():
    @tool
    def book(city: str, nights: int = 1) -> str:
        """Book a room."""
        return "booked"

    good = ("book", {"city": "台北", "nights": 2})
    grammar = calls_grammar([book.declaration], 2)
    assert all(accepts(grammar, text) for text in [written(good), written(good, good)])
    bad = [{}, {"city": 1}, {"city": "a", "pets": 1}]
    for text in [written(), written(good, good, good), *(written(("book", b)) for b in bad)]:
        assert not accepts(grammar, text)
    assert not accepts(calls_grammar([book.declaration], 1), "No.")


def test_an_opening_is_followed_by_any_text():
    grammar = opening_grammar('答案是"')
    assert accepts(grammar, '答案是"七"，\n<b>對。')
    assert not any(accepts(grammar, text) for text in ['答案是"', "It is seven."])


def test_a_schema_with_no_grammar_loosens_only_its_own_tool(caplog):
    odd = {"properties": {"a": {"type": "string", "pattern": "(?=x)y"}}, "required": ["a"]}
    plain = {"properties": {"a": {"type": "integer"}}}
    grammar = calls_grammar([Declaration("odd", "", odd), Declaration("plain", "", plain)], 1)
    assert accepts(grammar, written(("odd", {"b": 1})))
    assert not accepts(grammar, written(("plain", {"a": "x"})))
    assert "odd has no grammar" in caplog.text


def test_a_download_that_cannot_fit_is_refused_first(tmp_path, monkeypatch, capsys):
    from toolturn.local import weights

    monkeypatch.setattr(weights, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(weights, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    most_of_it = int(shutil.disk_usage(tmp_path).free * 0.7)
    weights._announce("a/b", most_of_it)
    assert f"{most_of_it / 1e9:.1f} GB" in capsys.readouterr().err
    with pytest.raises(UsageError, match="HF_HOME"):
        weights._announce("a/b", most_of_it, most_of_it)
