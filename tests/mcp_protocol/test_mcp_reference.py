"""The reference servers and the conformance suite. .ci/install-mcp-servers installs them."""

import os
import shlex
import socket
import subprocess
import sys

import pytest
from support import need_program, told

from toolturn import Agent, events
from toolturn.mcp import connect
from toolturn.testing import Scripted, calls

OLD, NEW = "2025-11-25", "2026-07-28"


@pytest.fixture
def on_loopback(kit):
    return os.environ | {"NODE_OPTIONS": f'--require "{kit.programs / "loopback.cjs"}"'}


@pytest.mark.slow
def test_everything(kit):
    command = [need_program("mcp-server-everything"), "stdio"]
    with connect(command, resources=True, elicit=lambda _: {"name": "Ada"}) as server:
        assert "5" in kit.call(server, "get-sum", a=2, b=3).result.text
        assert kit.call(server, "get-sum", a="two", b=3).error == "validation"
        assert kit.call(server, "get-tiny-image").result.media[0].data.startswith(b"\x89PNG")
        assert "humidity" in kit.call(server, "get-structured-content", location="Chicago").value
        assert "Ada" in kit.call(server, "trigger-elicitation-request").result.text

        model = Scripted(calls("trigger-long-running-operation", duration=0.1, steps=2), "Done.")
        stream = Agent(model, tools=[server]).stream("Go")
        assert [e.done for e in stream if isinstance(e, events.CallProgress)] == [1, 2]

        listed = server.resources()
        assert "uriTemplate" in listed[-1] and kit.json(server, "list_resources") == listed
        [document] = server.read(listed[0]["uri"])
        assert kit.call(server, "read_resource", uri=listed[0]["uri"]).result.text == document
        assert kit.call(server, "read_resource", uri="demo://none").error

        assert "args-prompt" in [prompt["name"] for prompt in server.prompts()]
        model = Scripted("Sunny.")
        Agent(model).run("Be brief.", history=server.prompt("args-prompt", city="Taipei"))
        assert "Taipei" in model.requests[0].messages[0].text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transport", "path", "protocol"), [("streamableHttp", "mcp", "auto"), ("sse", "sse", "sse")]
)
def test_everything_over_http(kit, on_loopback, transport, path, protocol):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [need_program("mcp-server-everything"), transport]
    env = on_loopback | {"PORT": str(port)}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if str(port) in line)
            with connect(f"http://127.0.0.1:{port}/{path}", protocol=protocol) as server:
                assert kit.call(server, "echo", message="天気").result.text == "Echo: 天気"
        finally:
            process.kill()


@pytest.mark.slow
def test_filesystem(tmp_path):
    path = str(tmp_path / "note.txt")
    model = Scripted(
        calls("write_file", path=path, content="héllo"),
        [calls("read_text_file", path=path), calls("read_text_file", path=path + ".missing")],
        "Done.",
    )
    with Agent(model, tools=[connect([need_program("mcp-server-filesystem"), tmp_path])]) as agent:
        paused = agent.run("Go")
        assert (paused.status, list(tmp_path.iterdir())) == ("paused", [])
        _, read, missing = agent.resume(paused, approve=paused.pending).calls
    assert read.result.text == "héllo"
    assert "ENOENT" in told(missing)["details"]


@pytest.mark.slow
def test_time(kit):
    with connect([need_program("mcp-server-time"), "--local-timezone", "UTC"]) as server:
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Taipei"}
        converted = kit.json(server, "convert_time", time="12:00", **zones)
        assert "T20:00" in converted["target"]["datetime"]
        assert kit.call(server, "get_current_time", timezone="Mars/Olympus").error


def passes(*arguments, env=None):
    command = [need_program("conformance"), *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, env=env)
    report = ended.stdout + ended.stderr
    assert ended.returncode == 0 and ", 0 failed" in report and "Passed: 0/" not in report, report


@pytest.fixture(scope="module")
def url(kit):
    with kit.served("conformance_tools.py") as address:
        yield address


CONTENT = "simple-text image audio embedded-resource mixed-content error with-progress"
IN_BOTH = ["tools-list", "json-schema-2020-12", "dns-rebinding-protection"]
IN_BOTH += [f"tools-call-{kind}" for kind in CONTENT.split()]


@pytest.mark.long
@pytest.mark.parametrize(
    ("scenario", "revision"),
    [
        *((scenario, revision) for scenario in IN_BOTH for revision in (OLD, NEW)),
        *((scenario, OLD) for scenario in ("server-initialize", "ping", "tools-call-elicitation")),
        ("http-header-validation", NEW),
    ],
)
def test_the_server_conforms(url, scenario, revision):
    passes("server", "--url", url, "--scenario", scenario, "--spec-version", revision)


@pytest.mark.long
@pytest.mark.parametrize(
    ("scenario", "revision"),
    [
        ("initialize", OLD),
        ("tools_call", OLD),
        ("elicitation-sep1034-client-defaults", OLD),
        ("sse-retry", OLD),
        ("auth/client-credentials-basic", None),
        ("tools_call", NEW),
        ("sep-2322-client-request-state", NEW),
        ("http-custom-headers", NEW),
        ("http-invalid-tool-headers", NEW),
    ],
)
def test_the_client_conforms(kit, on_loopback, scenario, revision):
    client = shlex.join([sys.executable, str(kit.programs / "conformance_client.py")])
    version = ["--spec-version", revision] if revision else []
    passes("client", "--command", client, "--scenario", scenario, *version, env=on_loopback)
