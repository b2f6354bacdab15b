import runpy
from pathlib import Path

import platformdirs
import pytest
from support import ROOT, need_module

from toolturn import Tool, Toolbox, UsageError


def make(name, description="", **properties):
    return Tool.from_schema(name, description, {"properties": properties}, print)


TOOLS = [
    make("getStockQuote", "The latest price of a share."),
    make("list_movies", "What is showing in a cinema."),
    make("convert", "Change a quantity.", unit={"enum": ["fahrenheit", "kelvin"]}),
    make("ship", "Send a parcel.", to={"properties": {"postalCode": {"description": "A ZIP."}}}),
    make("open_issue", "Report a bug on GitHub."),
    make("upload", "Put a file in an S3 bucket."),
    make("reserve", "Book a table at a café."),
    make("t1", "查询指定城市的天气预报"),
    make("t2", "预订从一个城市到另一个城市的机票"),
    make("t3", "カレンダーに新しい予定を追加します"),
    make("t4", "メールを送信します"),
    make("t5", "환율을 조회합니다"),
    make("t6", "Найти ближайшую аптеку"),
]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("stock quotes", "getStockQuote"),
        ("Which movie should I see?", "list_movies"),
        ("shipping", "ship"),
        ("reservations", "reserve"),
        ("300 in Kelvin", "convert"),
        ("postal code", "ship"),
        ("zip", "ship"),
        ("github", "open_issue"),
        ("s3", "upload"),
        ("CAFE", "reserve"),
        ("ｐａｒｃｅｌ", "ship"),
        ("明天台北的天气怎么样？", "t1"),
        ("帮我订一张去上海的机票", "t2"),
        ("明日の予定をカレンダーに入れて", "t3"),
        ("田中さんにメールして", "t4"),
        ("오늘 환율 알려줘", "t5"),
        ("где аптека", "t6"),
        ("在GitHub上", "open_issue"),
    ],
)
def test_every_part_of_a_declaration_is_searched_in_any_script(query, name):
    assert Toolbox(TOOLS).search(query)[0].name == name


def test_a_tool_that_is_named_comes_first():
    rival = make("files_read_many", "Read files. Files read: files.read, search, do.")
    tools = [rival, make("files_read"), make("files.read"), make("search"), make("do")]
    search = Toolbox(tools).search
    assert [search(tool.name)[0] for tool in tools] == tools
    assert search("Use files.read to read many files.")[0].name == "files.read"
    assert search("search many files")[0] is rival


def test_no_match_gives_nothing_and_k_is_a_limit():
    search = Toolbox(TOOLS).search
    assert search("") == search("the of and") == search("zebra") == search("stock", 0) == []
    assert len(search("stock movie parcel", 2)) == 2
    assert Toolbox([]).search("anything") == []
    with pytest.raises(UsageError, match="0 or more"):
        search("stock", -1)


def test_a_request_after_a_long_paste_is_still_read():
    assert Toolbox(TOOLS).search("lorem ipsum " * 100_000 + "ship this parcel")[0].name == "ship"


def test_a_tool_outside_the_grant_is_never_found():
    wipe = make("wipe_disk").replace(scopes=["admin"])
    assert Toolbox([wipe]).search("wipe_disk") == []
    assert Toolbox([wipe], scopes=["admin"]).search("wipe") == [wipe]


@pytest.mark.slow
def test_embeddings_find_a_tool_that_shares_no_word_and_a_name_still_wins(tmp_path):
    need_module("onnxruntime")
    query = "Any good films tonight?"
    assert Toolbox(TOOLS).search(query) == []
    search = Toolbox(TOOLS, embeddings=True).search
    assert search(query)[0].name == "list_movies"
    assert [search(tool.name)[0] for tool in TOOLS] == TOOLS
    assert search(" ") == [] and search("half a pair \ud83d")

    from huggingface_hub import hf_hub_download

    with pytest.raises(UsageError, match=r"no tokenizer\.json"):
        Toolbox(TOOLS, embeddings=str(tmp_path)).search(query)
    for name, own in ("tokenizer.json",) * 2, ("onnx/model_quantized.onnx", "model.onnx"):
        (tmp_path / own).symlink_to(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name)))
    assert Toolbox(TOOLS, embeddings=str(tmp_path)).search(query) == search(query)


@pytest.mark.long
@pytest.mark.parametrize(("embeddings", "least"), [(False, 0.92), (True, 0.96)])
def test_recall_at_ten_on_the_berkeley_leaderboards_functions(embeddings, least):
    need_module("onnxruntime")
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "search.py"))
    archive = benchmark["wheel"](platformdirs.user_cache_path("toolturn") / "bfcl")
    tools, questions = benchmark["pool"](archive, ["multiple", "live_multiple"])
    assert (len(tools), len(questions)) == (894, 1253)
    search = Toolbox(tools, embeddings=embeddings).search
    found = sum(needed <= {tool.name for tool in search(text)} for text, needed in questions)
    assert found / len(questions) >= least
