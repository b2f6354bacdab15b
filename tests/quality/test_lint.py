import datetime
import json
import sys
from collections import Counter
from functools import reduce
from typing import Literal

import pytest
from support import need_module, need_shared
from typer.testing import CliRunner

from toolturn import Group, Tool, Toolbox, UsageError, tool
from toolturn.cli.lint import app
from toolturn.quality import lint
from toolturn.quality.declarations import SHAPES

FINE = "Look up a city's weather. Use when asked about rain or heat."
CITY = {"type": "string", "description": "The city's name."}


def made(name="get_weather", description=FINE, required=(), options=None, **properties):
    fields = {
        key: {"type": "string", "description": value} if isinstance(value, str) else value
        for key, value in (properties or {"city": CITY}).items()
    }
    schema = {"type": "object", "properties": fields, "required": list(required)}
    return Tool.from_schema(name, description, schema, print, **options or {})


def failing(tools, **options):
    return {found.rule for found in lint(tools, **options) if found.fails}


@tool(effect="read")
def get_forecast(city: str, day: datetime.date, unit: Literal["c", "f"] = "c") -> str:
    """Get the forecast for one day. Use when the user asks about the coming days, not for today.

    Args:
        city: City name, such as "Taipei" or "Oslo".
        day: The day to forecast.
    """


WELL_DESCRIBED = [
    get_forecast,
    made("get_weather", "Get current weather. Call this if the user wants conditions right now."),
    made("geocode_address", "Turn an address into coordinates. Use before a map search."),
    made("get_task", "Fetch one task. Use it to see its owner.", id="As returned by list_tasks."),
    made("list_orders", "List orders. Use for order history.", limit="How many to return."),
    made("search_flights", "Find flights. Use when planning a trip.", date="As YYYY-MM-DD."),
    made("delete_file", "Delete a file. Use only when asked to.", options={"approval": True}),
    made("get_user", "Get a user. Useful for profiles.", who="Their name or email."),
    made("send_email", "Send an email. Use when asked to write.", to="Address, e.g. a@b.c."),
    made("calculate", "Evaluate arithmetic. Use for any sum.", expression="Such as 2 + 2."),
    made(
        "get_stock", "查詢商品庫存。當使用者詢問是否有貨時使用；不要用於查詢價格。", sku="商品代碼"
    ),
    made("查询订单", "查询一笔订单的状态，适用于用户询问物流的场景。", order_id="订单号，例如 A12"),
    made("book_table", "預訂餐廳。使用者想訂位時呼叫。", date="日期，格式為 YYYY-MM-DD"),
    made("get_tide", "Get the tide. Use\u00a0when asked.", port_id="A code such\nas TPE."),
    made("run_report", "Build the sales report. Use when asked for totals.", team="Team name."),
]


def test_well_described_tools_lint_clean():
    findings = lint(WELL_DESCRIBED)
    assert [str(found) for found in findings if found.fails] == []
    assert sum(found.rule == "token-cost" for found in findings) == len(WELL_DESCRIBED)


@pytest.mark.parametrize(
    ("rule", "bad"),
    [
        *(("vague-name", made(name)) for name in ("do_stuff", "tool1", "processData", "f")),
        *(("not-verb-noun", made(name)) for name in ("weather", "weather_info", "天氣")),
        ("no-description", made(description=" ")),
        ("no-when-to-use", made(description="Gets the weather.")),
        ("no-when-to-use", made(description="查詢天氣。")),
        ("marketing", made(description=f"A powerful, seamless tool! {FINE}")),
        ("marketing", made(description="业界领先的天气查询。当用户问天气时使用。")),
        ("undescribed-parameter", made(city={"type": "string"})),
        ("missing-enum", made(unit="One of: metric, imperial.")),
        ("missing-enum", made(unit="Temperature unit, celsius or fahrenheit")),
        ("missing-enum", made(state="The state: 'open', 'closed', 'all'")),
        ("missing-enum", made(level="Priority (low, medium, high)")),
        ("missing-enum", made(level="Priority: low, medium or high. Defaults to low.")),
        ("missing-enum", made(unit="溫度單位，攝氏或華氏")),
        ("missing-enum", made(state="状态，可选值：待付款、已发货、已完成")),
        ("date-format", made(start_date="When the trip starts.")),
        ("date-format", made(day="出發日期")),
        ("id-format", made(orderId="The order's id.")),
        ("id-format", made(order_id="訂單編號")),
        ("required-unknown", made(required=["town"])),
        ("required-mismatch", made(required=["city"], city={**CITY, "default": "Oslo"})),
        ("required-mismatch", made(required=["city"], city="Optional. The city.")),
        ("required-mismatch", made(city="城市名稱，必填")),
        ("destructive-without-approval", made("delete_account")),
        ("destructive-without-approval", made("close_account", "永久刪除帳號。用於註銷。")),
        ("shell-tool", made("run_shell", command="What to run.")),
        ("shell-tool", made("use_computer", "執行任意系統命令。用於維護。")),
        ("no-limit", made("list_customers")),
        ("no-limit", made("get_all_orders")),
        (
            "strict-refused",
            made(options={"strict": True}, tags={"type": "object", "description": "Any tags."}),
        ),
    ],
)
def test_each_fault_draws_its_rule_and_no_other(rule, bad):
    assert failing(bad) == {rule}


@pytest.mark.parametrize(
    "pair",
    [
        [made("get_user", "Get a user. Use for profiles."), made("fetch_user", "Use to see who.")],
        [made("get_weather"), made("check_sky")],
        [
            made("search_docs", "Search the documents for a phrase. Use for questions."),
            made("find_files", "Search the documents for a given phrase. Use for questions."),
        ],
        [
            made("get_order", "查詢訂單的狀態與物流資訊。用於訂單問題。"),
            made("query_purchase", "查詢訂單的狀態和物流資訊，用於訂單的問題。"),
        ],
    ],
)
def test_lookalikes_are_found_among_other_tools(pair):
    others = [made(f"get_{n}", f"Get part {n}, number {n * 7}.") for n in range(100, 130)]
    findings = lint([pair[0], *others, pair[1]])
    assert [found.tool for found in findings if found.rule == "lookalike"] == [pair[1].name]
    assert {f.tool for f in findings if f.rule == "no-when-not" and f.fails} == {
        t.name for t in pair
    }


def test_a_close_neighbour_needs_a_when_not():
    now = made("get_current_weather", "Get the current weather in a city. Use when asked.")
    later = "Get the weather forecast in a city. Use when asked. Not for current conditions."
    findings = lint([now, made("get_weather_forecast", later)])
    assert [found.tool for found in findings if found.rule == "no-when-not"] == [now.name]


def test_a_language_that_the_rules_cannot_read_does_not_fail():
    assert failing(made(description="天気を調べます。聞かれたときに使ってください。")) == set()


def test_only_tools_offered_at_once_count():
    many = [made(f"get_{n}") for n in range(16)]
    assert "too-many-tools" in failing(many)
    assert "too-many-tools" not in failing(many[:15])
    assert "too-many-tools" not in failing([*many[:5], Group("rest", "The rest.", many[5:])])


@pytest.mark.parametrize("dialect", SHAPES)
def test_what_toolturn_declares_lints_clean(dialect):
    declared = Toolbox([get_forecast], max_result_bytes=None).declare(dialect)
    assert failing(declared) == failing({"tools": declared}, dialect=dialect) == set()


def nested(inner, _):
    return {"type": "object", "properties": {"a": inner}}


SCHEMA = {"type": "object", "properties": {"city": CITY}}
NAMED = {"name": "get_weather", "description": FINE}


@pytest.mark.parametrize(
    ("rule", "declaration"),
    [
        ("wrong-dialect", {"type": "function", "function": {**NAMED, "input_schema": SCHEMA}}),
        ("wrong-dialect", {"type": "function", **NAMED, "input_schema": SCHEMA}),
        ("wrong-dialect", {"function": {**NAMED, "parameters": SCHEMA}}),
        ("wrong-dialect", {"type": "function", "function": NAMED, "strict": True}),
        ("wrong-dialect", {"toolSpec": {**NAMED, "inputSchema": SCHEMA}}),
        ("wrong-dialect", {**NAMED, "input_schema": {**SCHEMA, "type": "OBJECT"}}),
        ("wrong-dialect", {**NAMED, **SCHEMA}),
        ("wrong-dialect", {"description": FINE}),
        ("invalid-schema", {**NAMED, "parameters": {"properties": {"city": {"type": "str"}}}}),
        ("invalid-schema", {**NAMED, "parameters": {"properties": {"city": "string"}}}),
        ("invalid-schema", {**NAMED, "parameters": {"properties": {"a": {"$ref": "#/nowhere"}}}}),
        ("invalid-schema", {**NAMED, "parameters": {**SCHEMA, "required": True}}),
        ("invalid-schema", {**NAMED, "parameters": {"type": "string"}}),
        ("invalid-schema", {**NAMED, "parameters": ["city"]}),
        ("invalid-schema", {"toolSpec": {**NAMED, "inputSchema": {"json": None}}}),
        ("invalid-schema", {**NAMED, "parameters": {"city": CITY}}),
        ("invalid-schema", {**NAMED, "parameters": reduce(nested, range(900), CITY)}),
        ("strict-refused", {"type": "function", **NAMED, "parameters": SCHEMA, "strict": True}),
    ],
)
def test_broken_declarations(rule, declaration):
    assert failing(declaration) == {rule}


def test_an_invalid_schemas_place_and_message_are_of_one_fault():
    schema = {"type": "object", "properties": {"b": {"description": None}}, "required": "a"}
    [found] = [f for f in lint([{**NAMED, "parameters": schema}]) if f.rule == "invalid-schema"]
    wrong = {"parameters.b.description": "null", "parameters.required": '"a"'}
    assert f"{wrong[found.place]} is not of type" in found.message


def test_the_odd_dialect_out_is_blamed():
    odd = {**NAMED, "name": "get_rain", "parameters": SCHEMA}
    usual = [{**NAMED, "name": name, "input_schema": SCHEMA} for name in ("get_sun", "get_wind")]
    assert [f.tool for f in lint([odd, *usual]) if f.rule == "wrong-dialect"] == ["get_rain"]
    assert failing(odd, dialect="anthropic") == {"wrong-dialect"}


def test_rules_can_be_silenced():
    tools = [made("delete_user", "Use to delete a user."), made("drop_table")]
    kept = lint(tools, ignore=["destructive-without-approval:delete_*", "token-cost"])
    assert [(found.rule, found.tool) for found in kept] == [
        ("destructive-without-approval", "drop_table")
    ]
    with pytest.raises(UsageError, match="Did you mean 'marketing'"):
        lint(tools, ignore=["marketting"])


def test_real_tools_draw_the_figures_in_the_docs():
    files = sorted(need_shared("tool-schemas").glob("*.json"))
    findings = [found for path in files for found in lint(path)]
    assert sum(found.rule == "token-cost" for found in findings) == 416
    assert Counter(found.rule for found in findings if found.fails) == {
        "no-when-to-use": 334,
        "undescribed-parameter": 52,
        "id-format": 22,
        "not-verb-noun": 22,
        "too-many-tools": 7,
        "no-when-not": 4,
        "required-mismatch": 5,
        "shell-tool": 4,
        "lookalike": 2,
        "date-format": 1,
        "missing-enum": 1,
        "no-limit": 1,
    }


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return result.exit_code, {(found["tool"], found["rule"]) for found in json.loads(result.stdout)}


SOURCE = "from toolturn import tool\nprint('noise')\n@tool\ndef get_rain({}): ...\n"


def test_the_command_fails_on_warnings_and_not_on_notes(tmp_path):
    (path := tmp_path / "lint_me.py").write_text(SOURCE.format(""))
    assert run(path) == (1, {("get_rain", "no-description"), ("get_rain", "token-cost")})
    assert run(path, "--ignore", "no-description") == (0, {("get_rain", "token-cost")})
    (path := tmp_path / "lint_broken.py").write_text(SOURCE.format("untyped"))
    assert run(path) == (1, {("get_rain", "invalid-schema")})


def test_half_an_emoji_in_a_file_is_reported_on(tmp_path):
    (path := tmp_path / "tools.json").write_text(json.dumps({"name": "get_\ud83d"}))
    assert ("get_\ufffd", "no-description") in run(path)[1]


@pytest.mark.slow
@pytest.mark.parametrize("form", ['{"mcpServers": %s, /* c */}', '{"mcp": {"servers": %s}}', "%s"])
def test_the_command_lints_an_mcp_server(tmp_path, form):
    need_module("mcp")
    server = tmp_path / "server.py"
    server.write_text(SOURCE.format("").replace("print('noise')", "from toolturn.mcp import serve"))
    server.write_text(server.read_text() + "serve([get_rain])\n")
    config = {"sky": {"command": sys.executable, "args": [str(server)]}}
    (tmp_path / "mcp.json").write_text(form % json.dumps(config))
    status, found = run(tmp_path / "mcp.json")
    assert status == 1 and {rule for _, rule in found} == {"no-description", "token-cost"}
