import json
import runpy
import sys

import pytest
from support import ROOT, need_module
from support.server import call, completion

from toolturn import ToolError
from toolturn.builtin import search_documents

POLICY = """# Shop policy

## Shipping
Parcels leave within two days.

## Refunds

```
# not a heading
```
A purchase is refunded within 30 days.
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "handbook" / "shop").mkdir(parents=True)
    (folder / "policy.md").write_text(POLICY, encoding="utf-8-sig")
    (folder / "假期.txt").write_text("员工每年有十五天带薪年假。", encoding="utf-8")
    return folder.parent


def test_the_best_passage_comes_first_with_its_source(folder):
    search = search_documents(folder, about="the shop's rules")
    assert "the shop's rules" in search.description and search.effect == "read"
    assert search("How many days do I have for refunding?")[0] == {
        "source": "shop/policy.md",
        "lines": "6-11",
        "heading": "Refunds",
        "text": POLICY[POLICY.index("## Refunds") :].strip(),
    }
    assert search("年假有几天")[0]["source"] == "shop/假期.txt"
    assert search("zebra") == []


@pytest.mark.parametrize("filler", ["Some words here.\n\n", "unbroken", "很长的句子。", "line\r\n"])
def test_a_long_file_is_cut_into_small_passages_whose_lines_are_true(tmp_path, filler):
    text = f"{filler * 400} needle {filler * 400}"
    (tmp_path / "long.txt").write_bytes(text.encode())
    (found,) = search_documents(tmp_path)("needle")
    first, last = map(int, found["lines"].split("-"))
    assert "needle" in found["text"] and len(found["text"].encode()) <= 800
    assert first <= text.count("\n", 0, text.index("needle")) + 1 <= last
    assert found["text"] in "\n".join(text.split("\n")[first - 1 : last])


def test_changes_to_the_folder_are_seen(folder):
    search = search_documents(folder)
    assert search("parcels") and not search("warranty")
    (folder / "new.md").write_text("The warranty lasts a year.")
    (folder / "shop" / "policy.md").unlink()
    assert search("warranty") and not search("parcels")


def test_links_hidden_files_and_other_bytes_are_passed_over(folder, caplog):
    (folder.parent / "outside.md").write_text("private")
    (folder / "link.md").symlink_to(folder.parent / "outside.md")
    (folder / "up").symlink_to(folder.parent)
    (folder / ".hidden.md").write_text("private")
    (folder / "latin.txt").write_bytes(b"private \xe9")
    assert search_documents(folder)("private") == []
    assert "latin.txt" in caplog.text


def test_a_folder_with_no_documents_says_so(folder):
    with pytest.raises(ToolError, match=r"\*\.org"):
        search_documents(folder, suffixes=[".org"])("anything")


@pytest.mark.slow
def test_embeddings_find_a_passage_that_shares_no_word(folder):
    need_module("onnxruntime")
    query = "Can I get my money back?"
    assert search_documents(folder)(query) == []
    assert search_documents(folder, embeddings=True)(query)[0]["heading"] == "Refunds"


def test_the_retrieval_example_searches_first_and_answers_from_the_source(
    folder, server, monkeypatch, capsys
):
    def cite(request):
        best = json.loads(request.body["messages"][-1]["content"])[0]
        return completion(f"{best['text'].splitlines()[-1]} ({best['source']})")

    server.says(completion(call("search_documents", {"query": "refund deadline"})), cite)
    options = ["--model", "compatible:mock", "--base-url", server.url]
    monkeypatch.setattr(sys, "argv", ["retrieval.py", str(folder), "Refunds?", *options])
    runpy.run_path(str(ROOT / "examples" / "retrieval.py"), run_name="__main__")
    assert capsys.readouterr().out == "A purchase is refunded within 30 days. (shop/policy.md)\n"
    assert server.requests[0].body["tool_choice"] != "auto"
