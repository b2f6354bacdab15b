"""The extension points of `toolturn.providers`, used as a user would."""

import inspect
import json
import subprocess
import sys

import pytest
from support.server import respond

from toolturn import (
    SERVICES,
    Agent,
    Model,
    ProviderError,
    Reply,
    Service,
    Usage,
    UsageError,
    providers,
)
from toolturn.core.messages import Assistant, Results, Text, ToolCall
from toolturn.providers import DIALECTS, Backend, Codec, Decoder, Outgoing


class Adder(Backend):
    def __init__(self, config=None, failures=0):
        self.config = config
        self.failures = failures

    async def respond(self, request):
        if self.failures:
            self.failures -= 1
            raise ProviderError("Dropped.", kind="connection")
        last = request.messages[-1]
        if isinstance(last, Results):
            yield [Reply(Assistant((Text(last.results[0].text),)))]
        else:
            yield [Reply(Assistant((ToolCall("1", "add", '{"a": 2, "b": 3}'),)))]


def add(a: int, b: int) -> int:
    return a + b


def test_a_back_end_needs_only_respond_and_is_retried():
    model = Model("mine", backend=Adder(failures=1))
    assert Agent(model, tools=[add]).run("Add").text == "5"


def test_a_service_names_its_back_end_factory(monkeypatch):
    monkeypatch.setitem(SERVICES, "adder", Service(None, backend=f"{__name__}:Adder"))
    assert Agent("adder:", tools=[add]).run("Add").text == "5"
    config = Model("adder:big", timeout=7, seed=1).backend.config
    assert (config.model, config.timeout, config.settings) == ("big", 7, {"seed": 1})


def test_a_factory_must_return_a_back_end(monkeypatch):
    monkeypatch.setitem(SERVICES, "wrong", Service(None, backend="builtins:id"))
    with pytest.raises(UsageError, match="must return a Backend, not int"):
        Model("wrong:any")


class PlainDecoder(Decoder):
    def read_event(self, data):
        raise ValueError("this dialect does not stream")

    def read_body(self, body):
        self.text = self.load(body)["output"]

    def reply(self):
        return self.build([Text(self.text)], Usage(), None)


class PlainCodec(Codec):
    dialect = "plain"

    def declare(self, tools, names):
        return []

    def user(self, parts, history):
        return [{"user": part.text} for part in parts]

    def assistant(self, message, history):
        return [{"model": message.text}]

    def results(self, message, history):
        return [{"result": result.text} for result in message.results]

    def assemble(self, request, history):
        turns = [json.loads(bytes(item)) for item in history.items]
        return Outgoing("/generate", json.dumps({"turns": turns}).encode())

    def decoder(self, history, content_type):
        return PlainDecoder(self.producer, history.names, content_type)


def test_a_user_adds_a_dialect(server, monkeypatch):
    monkeypatch.setitem(DIALECTS, "plain", f"{__name__}:PlainCodec")
    monkeypatch.setitem(SERVICES, "acme", Service(server.url, dialect="plain", needs_key=False))
    server.says(respond({"output": "Hello."}))
    assert Model("acme:one").reply("Hi").text == "Hello."
    assert server.requests[0].body == {"turns": [{"user": "Hi"}]}


@pytest.mark.parametrize("name", sorted(set(providers.__all__) - {"DIALECTS", "Delta"}))
def test_public_classes_and_methods_have_docstrings(name):
    public = getattr(providers, name)
    methods = [v for k, v in vars(public).items() if inspect.isfunction(v) and k[0] != "_"]
    assert [item for item in (public, *methods) if not item.__doc__] == []


def test_importing_the_package_loads_none_of_its_modules():
    code = "import sys, toolturn.providers; print([m for m in sys.modules if '.providers.' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
