import asyncio
import io
import json
import subprocess
import sys
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.server import call, completion, respond

from toolturn import Agent, CallLog, ProviderError, Spans, Toolbox, UsageError, tool
from toolturn.testing import Scripted, calls

SECRET = "hunter2-hunter2"


@tool(effect="read")
def get_tide(port: str):
    return f"high at {port}"


@tool(approval=True)
def refund(order: str):
    return "refunded"


def lines(stream):
    return [json.loads(line) for line in stream.getvalue().splitlines()]


def test_each_call_is_one_line_without_its_contents(tmp_path):
    path = tmp_path / "calls.jsonl"
    script = Scripted([calls("get_tide", port="Ayr"), calls("get_tied")], "High.")
    result = Agent(script, tools=[get_tide], listeners=CallLog(path)).run("Tide?")
    logged = {line["tool"]: line for line in map(json.loads, path.read_text().splitlines())}
    ran, refused = logged["get_tide"], logged["get_tied"]
    assert (ran["run"], ran["call"], ran["effect"]) == (result.id, result.calls[0].id, "read")
    assert (ran["ran"], ran["error"], ran["result_bytes"]) == (True, None, 11)
    assert (refused["ran"], refused["error"]) == (False, "unknown_tool")
    assert "Ayr" not in path.read_text()
    assert sys.platform == "win32" or path.stat().st_mode & 0o077 == 0


def test_logged_contents_are_masked_and_stay_on_their_line():
    stream = io.StringIO()
    port = f"Ayr\n\u2028\x1b\x9b東京 {SECRET} https://me:pw@host"
    log = CallLog(stream, contents=True)
    script = Scripted(calls("get_tide", port=port), "High.")
    Agent(script, tools=[get_tide], listeners=log, secrets=[SECRET]).run("Tide?")
    [line] = lines(stream)
    assert line["arguments"]["port"].startswith("Ayr\n\u2028\x1b\x9b東京 [masked")
    assert line["result"].startswith("high at Ayr")
    assert not any(text in stream.getvalue() for text in (SECRET, ":pw@", "\x1b", "\x9b"))


def test_a_held_call_is_logged_once_when_it_has_run():
    stream = io.StringIO()
    script = Scripted(calls("refund", order="A7"), "Done.")
    agent = Agent(script, tools=[refund], listeners=CallLog(stream))
    paused = agent.run("Refund")
    assert lines(stream) == []
    agent.resume(paused, approve=[paused.pending[0].id])
    assert [(line["approved"], line["ran"]) for line in lines(stream)] == [(True, True)]


def test_a_log_that_cannot_be_written_is_refused_at_once(tmp_path):
    for target in tmp_path / "no" / "calls.jsonl", io.BytesIO(), 3:
        with pytest.raises(UsageError):
            CallLog(target)


class Traces:
    def __init__(self):
        self.exporter, self.provider = (
            InMemorySpanExporter(),
            TracerProvider(shutdown_on_exit=False),
        )
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("test")

    def named(self, start):
        return [s for s in self.exporter.get_finished_spans() if s.name.startswith(start)]

    @property
    def text(self):
        return "".join(span.to_json() for span in self.named(""))


@pytest.fixture
def traces():
    return Traces()


def test_spans_nest_from_the_callers_to_the_tools_own(server, traces):
    def get_depth():
        with traces.tracer.start_as_current_span("sounding"):
            return "private depth"

    server.says(completion(call("get_depth"), call("nothing")), completion("private answer"))
    model = server.model("mistral:small")
    agent = Agent(model, tools=[get_depth], listeners=Spans(traces.provider))
    with traces.tracer.start_as_current_span("handler"):
        agent.conversation("chat-1").run("private prompt")
    chain = [traces.named(n)[0] for n in ("handler", "invoke_agent", "execute_tool get", "sound")]
    assert [span.parent for span in chain[1:]] == [span.context for span in chain[:-1]]
    first, second = traces.named("chat small")
    assert (first.kind, first.parent) == (trace.SpanKind.CLIENT, chain[1].context)
    assert first.start_time < first.end_time <= chain[2].start_time <= second.start_time
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "mistral_ai",
        "gen_ai.conversation.id": "chat-1",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.response.finish_reasons": ("tool_calls",),
    }.items() <= dict(first.attributes).items()
    assert chain[2].attributes["gen_ai.tool.call.id"] == "id_get_depth"
    assert traces.named("execute_tool nothing")[0].attributes["error.type"] == "unknown_tool"
    assert "private" not in traces.text


def test_contents_are_recorded_on_request_and_masked(traces):
    script = Scripted(calls("get_tide", port=SECRET), "High.")
    spans = Spans(traces.provider, contents=True)
    Agent(script, tools=[get_tide], listeners=spans, secrets=[SECRET]).run(f"Tide at {SECRET}?")
    chats = traces.named("chat")
    sent = [json.loads(span.attributes["gen_ai.input.messages"]) for span in chats]
    assert [[m["role"] for m in of] for of in sent] == [["user"], ["user", "assistant", "tool"]]
    assert "High." in chats[1].attributes["gen_ai.output.messages"]
    assert "masked" in traces.named("execute_tool")[0].attributes["gen_ai.tool.call.arguments"]
    assert SECRET not in traces.text


def test_a_failed_request_has_a_span(server, traces):
    server.says(respond({"error": {"message": "private words"}}, 400))
    with pytest.raises(ProviderError):
        Agent(server.model(), listeners=Spans(traces.provider)).run("Hi")
    failed = [(span.name, span.attributes["error.type"]) for span in traces.named("")]
    assert failed == [("chat mock", "ProviderError"), ("invoke_agent", "ProviderError")]
    assert "private" not in traces.text


def test_a_pause_ends_one_span_and_resuming_starts_another(traces):
    script = Scripted(calls("refund", order="A7"), "Done.")
    agent = Agent(script, tools=[refund], listeners=Spans(traces.provider))
    paused = agent.run("Refund")
    agent.resume(paused, approve=[paused.pending[0].id])
    runs = traces.named("invoke_agent")
    assert [span.attributes["toolturn.run.status"] for span in runs] == ["paused", "completed"]
    assert [span.parent for span in traces.named("execute_tool")] == [runs[1].context]


def test_parallel_calls_each_parent_their_own_spans(traces, tmp_path):
    both = threading.Barrier(2)

    def sound(port: str):
        both.wait(10)
        traces.tracer.start_span(f"sounding {port}").end()

    script = Scripted([calls("sound", port="a"), calls("sound", port="b")], "Deep.")
    spans = Spans(traces.provider, contents=True)
    with Agent(script, tools=[sound], listeners=spans, store=tmp_path / "runs.db") as agent:
        agent.run("Depth?")
    for span in traces.named("execute_tool"):
        port = json.loads(span.attributes["gen_ai.tool.call.arguments"])["port"]
        assert traces.named(f"sounding {port}")[0].parent == span.context


async def test_a_cancelled_call_is_reported_as_interrupted(traces):
    began, stream = asyncio.Event(), io.StringIO()

    @tool(effect="read")
    async def wait():
        began.set()
        await asyncio.Event().wait()

    listeners = [Spans(traces.provider), CallLog(stream)]
    agent = Agent(Scripted(calls("wait")), tools=[wait], listeners=listeners)
    task = asyncio.create_task(agent.arun("Wait"))
    await began.wait()
    task.cancel()
    await asyncio.wait([task])
    assert traces.named("execute_tool")[0].attributes["error.type"] == "interrupted"
    assert [line["error"] for line in lines(stream)] == ["interrupted"]


def test_a_toolbox_has_only_its_calls_spans(traces):
    toolbox = Toolbox([get_tide], listeners=Spans(traces.provider))
    toolbox.execute(completion(call("get_tide", {"port": "Ayr"})), "openai-chat")
    assert [span.name for span in traces.named("")] == ["execute_tool get_tide"]


AUTOMATIC = """
import sys
from toolturn import Agent
from toolturn.testing import Scripted

agent = Agent(Scripted("One.", "Two.", "Three."))
agent.run("Hi")
assert "opentelemetry" not in sys.modules

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

agent.run("Hi")
assert "toolturn.telemetry.spans" not in sys.modules

provider = TracerProvider()
exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name + " ")
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
agent.run("Hi")
"""


@pytest.mark.slow
def test_spans_begin_by_themselves_once_a_provider_is_set_up():
    done = subprocess.run([sys.executable, "-c", AUTOMATIC], capture_output=True, text=True)
    assert (done.stderr, done.stdout.split()) == ("", ["chat", "invoke_agent"])
