"""`mcpServers` files, as people save them."""

import json
import re
import sys

import pytest

from toolturn import UsageError
from toolturn.mcp import load

SERVER = '{"command": "a"}'


@pytest.fixture
def saved(tmp_path):
    def save(content, name="mcp.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        f'\ufeff{{\r\n"mcpServers": {{"天気": {SERVER}}}\r\n}}\r\n',
        f'{{"inputs": [], "servers": {{"天気": {SERVER},}}, /* old */}} // end',
        f'{{"editor.tabSize": 2, "mcp": {{"servers": {{"天気": {SERVER}}}}}}}',
        f'{{"天気": {SERVER}}}',
        '{"mcpServers": {"天気": {"type": "streamable-http", "serverUrl": "http://localhost//a,}"}}}',
        f'{{"mcpServers": {{"天気": {SERVER}, "off": {{"disabled": true, "url": "${{UNSET}}"}}}}}}',
    ],
)
def test_each_usual_shape_is_read(saved, content):
    assert [connection.name for connection in load(saved(content))] == ["天気"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('{"command": "a" "args": []}', "not valid JSON: Expecting ','"),
        (r'{"command": "C:\Users"}', r"In a path, write"),
        ("{}", 'either a "command" or a "url"'),
        ('"npx"', "expected an object"),
        ('{"command": "a", "args": "-y b"}', '"args" must be a list'),
        ('{"command": "a", "env": {"A": []}}', '"env" may hold only'),
        ('{"command": "a", "disabled": "false"}', "true or false"),
        ('{"command": "a", "approval": "no"}', "approval is"),
        ('{"command": "a", "env": {"A": "${NOT_SET_HERE}"}}', "variable NOT_SET_HERE"),
        ('{"command": "a", "args": ["${input:db-key}"]}', "variable DB_KEY"),
        ('{"url": "localhost:80"}', "http or https"),
        ('{"type": "ws", "url": "ws://localhost"}', "its type is 'ws'"),
        (f'{SERVER}, "bad": {SERVER}', "two servers"),
    ],
)
def test_a_bad_entry_gets_its_line_and_cause(saved, entry, cause):
    content = f'{{"mcpServers": {{ /* a\r\n b */ "good": {SERVER},\r\n "bad": {entry}\r\n}}}}'
    with pytest.raises(UsageError, match=rf"mcp.json, line 3: .*{cause}"):
        load(saved(content))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "line 1: not valid JSON"),
        (b"[]", "lists no MCP servers"),
        ("{}".encode("utf-16"), "Save it as UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=["empty", "list", "utf-16", "deep"],
)
def test_a_bad_file_gets_its_cause(saved, content, cause):
    with pytest.raises(UsageError, match=cause):
        load(saved(content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"Cannot read .*none\.json"):
        load(tmp_path / "none.json")


def test_references_and_options_reach_the_server(saved, kit, monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_KEY", 'a"b\\c')
    saved('# keys\r\nexport A="one two"\r\nB=three # why\r\n', ".env")
    command, *args = kit.fake_command()
    env = {"C": "${SHOP_KEY}", "D": "${env:SHOP_KEY}", "E": "${NONE:-x}", "F": 80, "G": "$5"}
    entry = {"command": command, "args": args, "env": env, "envFile": "${workspaceFolder}/.env"}
    entry |= {"disabledTools": ["echo"], "approval": False}
    [connection] = load(saved(json.dumps({"servers": {"x": entry}}), ".vscode/m.json"), prefix=True)
    with connection:
        got = kit.json(connection, "x_env")
        approvals = {tool.name: tool.approval for tool in connection.tools()}
    assert [got[key] for key in "ABCDEFG"] == ["one two", "three", *['a"b\\c'] * 2, "x", "80", "$5"]
    assert "x_echo" not in approvals and approvals["x_write"] is False


@pytest.mark.slow
def test_what_a_file_leaves_open_or_may_not_undo_is_the_callers(saved, kit):
    command, *args = kit.fake_command()
    local = {"command": command, "args": args, "disabledTools": ["echo"], "approval": None}
    file = saved(json.dumps({"local": local, "remote": {"url": "http://localhost/mcp"}}))
    options = {"env": {"A": "b"}, "headers": {"X-Team": "c"}, "approval": True}
    connection, _ = load(file, deny="write", secrets=["hunter2"], **options)
    with connection:
        tools = {tool.name: tool for tool in connection.tools()}
        assert not tools.keys() & {"echo", "write"} and tools["say"].approval
        assert kit.json(connection, "env")["A"] == "b"
        failed = kit.call(connection, "say", error={"code": -32602, "message": "Bad hunter2"})
    assert "Bad [masked" in failed.result.text


REPORTER = """
import json, os, sys
sys.path.insert(0, {programs!r})
import fake_server
os.environ.update(CWD=os.getcwd(), ARGS=json.dumps(sys.argv[1:]))
fake_server.main({{}})
"""


@pytest.fixture
def started(saved, kit, tmp_path, monkeypatch):
    """What the server of a file finds when it starts."""
    for folder in "home", "elsewhere":
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SHOP", "shop.db")
    monkeypatch.chdir(tmp_path / "elsewhere")
    script = saved(f"#!{sys.executable} -S" + REPORTER.format(programs=str(kit.programs)), "my app")
    script.chmod(0o700)

    def start(name, entry=None, **options):
        servers = {"x": {"command": str(script), "args": ["-"], **(entry or {})}}
        [connection] = load(saved(json.dumps({"mcpServers": servers}), name), **options)
        with connection:
            env = kit.json(connection, "env")
        return env | {"ARGS": json.loads(env["ARGS"])}

    return start


@pytest.mark.parametrize(
    "name", [".vscode/mcp.json", ".cursor/mcp.json", ".gemini/settings.json", ".mcp.json"]
)
def test_a_projects_server_starts_in_its_root(started, tmp_path, name):
    assert started(name, {"command": "./my app", "args": []})["CWD"] == str(tmp_path)


@pytest.mark.parametrize("name", ["claude_desktop_config.json", "home/.cursor/mcp.json"])
def test_any_other_starts_in_the_current_folder(started, tmp_path, name):
    assert started(name)["CWD"] == str(tmp_path / "elsewhere")


def test_a_given_folder_outranks_the_root(started, tmp_path):
    assert started(".mcp.json", cwd=tmp_path / "home")["CWD"] == str(tmp_path / "home")
    assert started(".gemini/settings.json", {"cwd": "home"})["CWD"] == str(tmp_path / "home")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (".vscode/mcp.json", ["$SHOP", "{root}/home/a"]),
        (".cursor/mcp.json", ["$SHOP", "{root}/home/a"]),
        (".gemini/settings.json", ["shop.db", "~/a"]),
        (".mcp.json", ["$SHOP", "~/a"]),
    ],
)
def test_text_is_expanded_as_its_editor_does(started, tmp_path, name, expected):
    kept = ["~5 items", "echo $unset_here", "${open"]
    args = ["$SHOP", "~/a", "${workspaceFolder}${/}b", *kept]
    found = started(name, {"args": args, "env": {"A": "$SHOP"}})
    assert found["ARGS"] == [*(e.format(root=tmp_path) for e in expected), f"{tmp_path}/b", *kept]
    assert found["A"] == expected[0]


@pytest.mark.parametrize(
    "text", ["${config:python.path}", "${command:pick}", "${}", "${A:-${B}}", "${file}", "$UNSET_A"]
)
def test_what_cannot_be_expanded_is_an_error(saved, text):
    servers = {"mcpServers": {"x": {"command": "a", "env": {"A": text}}}}
    with pytest.raises(UsageError, match=f"it uses {re.escape(text[:7])}"):
        load(saved(json.dumps(servers), ".gemini/settings.json"))
