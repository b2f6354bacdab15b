"""The built package in empty environments: the base install, and each extra alone."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile

import pytest
from support import ROOT, missing, need_program
from support.server import Response, call, completion
from support.servers import Postgres, Temporal

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

PRELUDE = '''
import asyncio, os, sys
from toolturn import *
from toolturn.testing import Scripted, calls

@tool
def list_movies(city: str) -> str:
    """List the movies that are showing."""
    return "Alien"

def answering(**options):
    model = Scripted(calls("list_movies", city="Hull"), "Alien.")
    return Agent(model, tools=[list_movies], **options)

url = os.environ.get("SERVICE_URL")
'''

USES = {
    "local": """
model = Model("local:HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=100, threads=1)
forced = {"tool_choice": "list_movies", "parallel": False}  # so small a model repeats its call
reply = model.reply("What is on in Hull?", tools=[list_movies], **forced)
assert reply.calls[0].name == "list_movies"
""",
    "mcp": """
from toolturn.mcp import connect
shop = connect([sys.executable, "-m", "toolturn", "mcp", "serve", "shop.py"], approval=False)
with Agent(Scripted(calls("list_movies", city="Hull"), "Alien."), tools=[shop]) as agent:
    assert agent.run("What is on?").calls[0].result.text == "Alien"
""",
    "web": """
from toolturn import web
web.app(Agent(Scripted(), store="web.db"), user=lambda request: "ada")
""",
    "code": """
from toolturn.code import code_mode
model = Scripted(calls("run_code", code="await list_movies(city='Hull')"), "Alien.")
assert Agent(model, tools=[code_mode([list_movies])]).run("What is on?").calls[0].value == "Alien"
""",
    "embeddings": """
others = [Tool.from_schema(name, name, None, print) for name in ("pay_bill", "get_weather")]
assert Toolbox([*others, list_movies], embeddings=True).search("films", k=1) == [list_movies]
""",
    "computer": """
from toolturn.computer import Browser
model = Scripted(calls("browser_navigate", url=url), "Seen.")
with Browser(allow=[url]) as browser:
    assert "Open today" in Agent(model, tools=[browser]).run("Look").calls[0].result.text
""",
    "bedrock": """
os.environ.update(AWS_ACCESS_KEY_ID="id", AWS_SECRET_ACCESS_KEY="secret")
assert Model("bedrock:amazon.nova-pro-v1:0", base_url=url).reply("Hi").text == "Hello."
""",
    "vertex": """
try:
    from google.oauth2.credentials import Credentials
    credentials = Credentials(None, "r", token_uri=url, client_id="c", client_secret="s")
except ImportError:
    credentials = None
model = Model("vertex:gemini-2.5-flash", base_url=url, project="p", credentials=credentials)
assert model.reply("Hi").text == "Hello."
""",
    "prices": """
model = Model("openai-chat:gpt-4o", base_url=url, api_key="test")
assert Agent(model, cost_budget=1).run("Hi").usage.cost > 0
""",
    "otel": """
Spans()
from opentelemetry import trace
names = []

class Recording(trace.NoOpTracerProvider, trace.NoOpTracer):
    def get_tracer(self, *arguments, **options):
        return self

    def start_span(self, name, *arguments, **options):
        names.append(name)
        return trace.INVALID_SPAN

answering(listeners=Spans(Recording())).run("What is on?")
assert "execute_tool list_movies" in names
""",
    "postgres": """
agent = answering(store=url)
assert agent.get(agent.run("What is on?").id).text == "Alien."
""",
    "temporal": """
import subprocess
from toolturn.temporal import Client
from shop import agent

async def main():
    client = Client(agent, url)
    return await client.result(await client.start("What is on?"))

command = [sys.executable, "-m", "toolturn", "worker", "shop:agent", "--address", url]
worker = subprocess.Popen(command)
try:
    assert asyncio.run(asyncio.wait_for(main(), 120)).text == "Alien."
finally:
    worker.kill()
""",
}

REPLIES = {
    "bedrock": [
        {
            "output": {"message": {"role": "assistant", "content": [{"text": "Hello."}]}},
            "stopReason": "end_turn",
        }
    ],
    "vertex": [
        {"access_token": "token", "expires_in": 3600},
        {"candidates": [{"content": {"parts": [{"text": "Hello."}]}, "finishReason": "STOP"}]},
    ],
    "prices": [completion("Hello.")],
}


def uv(*arguments):
    command = [need_program("uv"), "--quiet", *map(str, arguments)]
    subprocess.run(command, check=True)


def install(folder, requirement):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", ROOT, "--out-dir", folder)  # the wheel is built from the source distribution
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def base(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("base") / "venv", wheel)


@pytest.fixture
def execute(tmp_path):
    (tmp_path / "shop.py").write_text(f"{PRELUDE}\nagent = answering(store='runs.db')\n")
    foreign = ("PYTHON", "TOOLTURN_", "AWS_", "GOOGLE_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}

    def execute(*command, url=""):
        own = {"SERVICE_URL": url, "TOOLTURN_STORE": "runs.db", "AWS_EC2_METADATA_DISABLED": "true"}
        return subprocess.run(
            command, cwd=tmp_path, env=kept | own, input="", capture_output=True, text=True
        )

    return execute


def test_the_wheel_holds_every_data_file(wheel):
    source = ROOT / "src"
    files = {
        path.relative_to(source).as_posix()
        for path in (source / "toolturn").rglob("*.*")
        if path.suffix != ".pyc"
    }
    assert "toolturn/py.typed" in files
    with zipfile.ZipFile(wheel) as archive:
        assert files <= set(archive.namelist())


def test_the_base_install_has_at_most_30_packages(base):
    assert 1 < len(list(base.parent.glob("lib/*/site-packages/*.dist-info"))) <= 30


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_base_install_runs_a_tool(source, base, execute, server, tmp_path):
    if source == "git":
        if not (ROOT / ".git").exists():
            missing("the git repository")
        base = install(tmp_path / "venv", f"git+{ROOT.as_uri()}")
    server.says(completion(call("list_movies", {"city": "Hull"})), completion("Alien."))
    model = ("--model", "compatible:m", "--base-url", server.url)
    done = execute(base / "toolturn", "run", "What is on?", "-t", "shop.py", "--json", *model)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["calls"][0]["result"] == "Alien"


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("demo", "local"),
        ("run Hi", "local"),
        ("chat", "local"),
        ("tools --mcp mcp.json", "mcp"),
        ("lint mcp.json", "mcp"),
        ("mcp serve shop.py", "mcp"),
        ("worker shop:agent", "temporal"),
        ("runs --store postgresql:///runs", "postgres"),
    ],
)
def test_a_command_names_its_missing_extra(base, execute, tmp_path, command, extra):
    (tmp_path / "mcp.json").write_text('{"mcpServers": {"notes": {"command": "notes"}}}')
    done = execute(base / "toolturn", *command.split())
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and f"{extra!r} extra" in line


def test_every_extra_has_a_use():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert USES.keys() == project["optional-dependencies"].keys() - {"all"}


@pytest.mark.parametrize("extra", USES)
def test_a_feature_names_its_missing_extra(base, execute, server, extra):
    url = "postgresql:///runs" if extra == "postgres" else server.url
    errors = execute(base / "python", "-c", PRELUDE + USES[extra], url=url).stderr
    last = errors.splitlines()[-1]
    assert "UsageError" in last and f"{extra!r} extra" in last, errors


@pytest.fixture
def service(extra, server):
    """The address of what the extra talks to."""
    if extra == "postgres":
        with Postgres() as postgres:
            yield postgres.url()
    elif extra == "temporal":
        with Temporal() as temporal:
            yield temporal.address
    else:
        if extra == "computer":
            need_program("chromium")
            server.fallback = Response([b"<h1>Open today</h1>"], "text/html")
        yield server.says(*REPLIES.get(extra, ())).url


@pytest.mark.parametrize("extra", USES)
def test_an_extra_works_alone(wheel, execute, service, tmp_path, extra):
    programs = install(tmp_path / "venv", f"{wheel}[{extra}]")
    done = execute(programs / "python", "-c", PRELUDE + USES[extra], url=service)
    assert done.returncode == 0, done.stderr
