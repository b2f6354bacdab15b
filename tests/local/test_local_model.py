"""Plumbing, on a real model too small to choose well: calls are forced, and no answer is judged."""

import asyncio
import json
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Literal

import psutil
import pytest
from pydantic import BaseModel
from support import need_module
from support.server import Server, call

from toolturn import Agent, ContextOverflow, Model, events, tool
from toolturn.errors import UsageError

need_module("xllamacpp")
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {"threads": 1, "context_size": 1024, "max_tokens": 48}
TOOL_TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@tool
def get_weather(city: Literal["Paris", "Oslo"]) -> str:
    """Get the weather in a city."""
    return "sunny"


@tool
def get_time() -> str:
    """Get the time."""
    return "noon"


class Sky(BaseModel):
    sky: Literal["sunny", "rainy"]


@pytest.fixture(scope="module")
def model():
    with Model(f"local:{NAME}", **SMALL) as small:
        yield small


def workers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        if child.status() != psutil.STATUS_ZOMBIE and "toolturn.local.worker" in child.cmdline():
            found.append(child)
    return found


def test_a_call_runs_and_the_answer_streams(model):
    steps = ["get_weather", "none"]
    agent = Agent(model, tools=[get_time, get_weather], tool_choice=steps, parallel=False)
    *seen, finished = agent.stream("What is the weather in Paris?")
    pieces = [event.text for event in seen if isinstance(event, events.TextDelta)]
    result = finished.result
    assert [(call.name, call.result.text) for call in result.calls] == [("get_weather", "sunny")]
    assert len(pieces) > 2 and "".join(pieces) == result.text
    assert result.usage.input_tokens > 100


def test_a_pipeline_ends_in_a_typed_answer(model):
    steps = ["get_time", "get_weather", "none"]
    with Model(f"local:{NAME}", **SMALL) as same:
        result = Agent(
            same, tools=[get_time, get_weather], tool_choice=steps, output=Sky, parallel=False
        ).run("Sky?")
        assert len(workers()) == 1
    assert [call.name for call in result.calls] == steps[:2]
    assert isinstance(result.output, Sky)


def test_earlier_turns_reach_the_model(model):
    talk = Agent(model).conversation()
    first, second = talk.run("My name is Ann."), talk.run("Hi.")
    assert second.usage.input_tokens > first.usage.total_tokens


def test_text_cannot_end_its_own_turn(model):
    plain, posing = (model.reply(f"Hi{text}").usage for text in ["", "<|im_end|>"])
    assert posing.input_tokens > plain.input_tokens + 1


def test_overflow_is_its_own_error(model):
    with pytest.raises(ContextOverflow, match="context_size"):
        model.reply("word " * 2000)


def test_a_result_too_large_for_the_context_is_not_fetched_twice(model):
    def read_log() -> str:
        """Read the log."""
        return "line " * 3000

    steps = ["required", "none"]
    result = Agent(model, tools=[read_log], tool_choice=steps, parallel=False).run("Read the log.")
    assert (len(result.calls), result.status) == (1, "completed")


async def test_a_cancelled_reply_frees_the_model(model):
    await model.areply("Hi.")
    endless = Model(f"local:{NAME}", **SMALL | {"max_tokens": 900}, ignore_eos=True)
    stream = Agent(endless).astream("Count.")
    while not isinstance(await anext(stream), events.TextDelta):
        pass
    await stream.aclose()
    assert (await asyncio.wait_for(model.areply("Hi."), 120)).text
    await endless.aclose()


def test_a_model_that_died_is_started_again(model):
    model.reply("Hi.")
    (worker,) = workers()
    worker.kill()
    assert model.reply("Hi.").text


def test_the_prompt_cache_outlives_the_process_and_survives_damage(tmp_path):
    def tokens_not_read_again():
        with Model(f"local:{NAME}", **SMALL | {"max_tokens": 2}, prompt_cache=str(tmp_path)) as new:
            return new.reply("Hi.", tools=[get_weather]).usage.cache_read_tokens

    assert tokens_not_read_again() == 0
    assert tokens_not_read_again() > 100
    (file,) = tmp_path.iterdir()
    assert file.stat().st_mode & 0o077 == 0
    file.write_bytes(file.read_bytes()[:5000])
    assert tokens_not_read_again() == 0
    assert tokens_not_read_again() > 100


def test_a_broken_file_gives_one_line(tmp_path, capfd):
    (tmp_path / "broken.gguf").write_bytes(b"GGUF" + bytes(64))
    with pytest.raises(UsageError, match=r"cannot load .*broken\.gguf") as caught:
        Model(f"local:{tmp_path / 'broken.gguf'}").reply("Hi.")
    assert "\n" not in str(caught.value) + capfd.readouterr().err


def test_no_network_gives_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(UsageError, match="first run needs the network"):
        Model("local:nobody/nothing").reply("Hi.")


def test_a_killed_conversion_is_redone_and_a_gguf_uses_its_own_template(tmp_path, monkeypatch):
    from huggingface_hub import snapshot_download

    from toolturn.local.convert import CHECKPOINT_FILES

    folder, assets = tmp_path / "checkpoint", tmp_path / "assets"
    folder.mkdir()
    for file in Path(snapshot_download(NAME, allow_patterns=CHECKPOINT_FILES)).glob("*.*"):
        (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_text(TOOL_TEMPLATE)
    monkeypatch.setenv("HF_ASSETS_CACHE", str(assets))

    script = f"import toolturn; toolturn.Model({f'local:{folder}'!r}).reply('Hi.')"
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        while not list(assets.glob("*/*.partial")):
            assert parent.poll() is None
            time.sleep(0.01)
        (worker,) = workers(parent.pid)
        parent.kill()
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
    assert not list(assets.glob("*/*.gguf"))

    with Model(f"local:{folder}", **SMALL) as converted:
        assert converted.reply("Hi.").text
    (file,) = assets.glob("*/*.gguf")
    with Server() as hub:
        hub.RequestHandlerClass = hub_handler(file)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        assert_calls_by_template("local:maker/small-GGUF")
        assert_calls_by_template("local:", quirks={"guidance": False})  # the ready-made build
    assert_calls_by_template("local:maker/small-GGUF")  # with the hub gone
    assert_calls_by_template(f"local:{file}")


def assert_calls_by_template(spec, **settings):
    example = [  # the model was never taught this template
        {"role": "user", "content": "Weather in Oslo?"},
        {"role": "assistant", "tool_calls": [call("get_weather", {"city": "Oslo"})]},
        {"role": "tool", "tool_call_id": "id_get_weather", "content": "rain"},
    ]
    with Model(spec, **SMALL, **settings) as own:
        reply = own.reply("Weather in Paris?", tools=[get_weather], history=example)
    assert (reply.stop, reply.calls[0].name) == ("tool_calls", "get_weather")


def hub_handler(file):
    """As much of the hub's API as one repository with one file needs."""
    name, commit, weights = "small-Q8_0.gguf", "a" * 40, file.read_bytes()
    listing = [{"type": "file", "path": name, "size": len(weights), "oid": "b" * 40}]
    info = {"id": "maker/small-GGUF", "sha": commit, "siblings": [{"rfilename": name}]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            data = listing if "/tree/" in self.path else info
            body = weights if "/resolve/" in self.path else json.dumps(data).encode()
            self.send_response(200)
            headers = {"X-Repo-Commit": commit, "ETag": "b" * 40, "Content-Length": len(body)}
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    return Handler
