"""`toolturn serve` as a real process, in a real browser."""

import contextlib
import getpass
import http.client
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from support import need_module
from support.dialects import SPECS, Use, answer
from typer.testing import CliRunner

from toolturn import UsageError
from toolturn.cli.serve import app
from toolturn.events import CallDecided, RunResumed, RunState
from toolturn.store import open_store

need_module("playwright")
need_module("uvicorn")
from playwright.sync_api import expect  # noqa: E402

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=alert(1)><b id=made>"
APP = """
import asyncio, os
from toolturn import Agent, Context, tool
from toolturn.testing import Scripted, calls

@tool(approval=True, preview=lambda order, cents: f"Refund {cents} for {order}")
def refund(order: str, cents: int):
    with open("paid.txt", "a") as file:
        print(cents, file=file)
    return "refunded"

@tool(effect="read")
async def wait(ctx: Context):
    while not os.path.exists("go"):
        await asyncio.sleep(0.02)
    return ctx.deps

@tool(effect="write")
def pay(how: str):
    if how == "crash":
        os._exit(1)
    raise TimeoutError

def reply(request):
    last = request.messages[-1]
    if hasattr(last, "results"):
        return "Told: " + " ".join(result.text for result in last.results)
    verb, _, rest = last.text.partition(" ")
    if verb == "refund":
        return [calls("refund", order=rest, cents=cents) for cents in (100, 200, 99900)]
    if verb == "wait":
        return ["One moment.", calls("wait")]
    if verb == "fail":
        raise RuntimeError("hunter2")
    return calls("pay", how=rest) if verb == "pay" else "You said: " + last.text

agent = Agent(Scripted(*[reply] * 50), tools=[refund, wait, pay])
other = Agent(Scripted(), tools=[refund])
"""


@pytest.fixture
def start(tmp_path):
    """Starts the command, and gives its address."""
    (tmp_path / "app.py").write_text(APP)
    program = [sys.executable, "-c", "from toolturn.cli.main import main; main()", "serve"]
    with contextlib.ExitStack() as stack:

        def started(*arguments, store="runs.db"):
            command = [*program, *arguments, "--store", store, "--no-open"]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path)
            stack.enter_context(process)
            stack.callback(process.kill)
            started.process = process
            return process.stdout.readline().strip()

        yield started


def say(page, text):
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def test_a_chat_streams_survives_a_reload_and_links_to_the_viewer(page, start, tmp_path):
    page.goto(start("app.py:agent", "--deps", '"shop-1"'))
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    page.keyboard.type("j/k]\n")  # the viewer's keys are only letters here
    expect(page.locator(".said .prose")).to_have_text(["j/k]", "You said: j/k]"])
    say(page, "wait")
    expect(page.get_by_role("log")).to_contain_text("One moment.")
    expect(page.locator(".live .chip")).to_have_text("running")
    page.reload()
    (tmp_path / "go").touch()
    expect(page.locator(".said .prose").last).to_have_text("Told: shop-1")
    expect(page.locator(".said")).to_have_count(5)
    page.get_by_role("link", name="Raw request").last.click()
    expect(page.locator(".request")).to_contain_text("You said")
    page.get_by_role("link", name="Earlier turns").click()
    page.get_by_role("link", name="Continue the chat").click()
    say(page, "fail")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_role("link", name="New chat").click()
    expect(page.locator(".said")).to_have_count(0)
    page.locator("#list a", has_text="j/k]").click()
    expect(page.locator("h1")).to_have_text("j/k]")
    start.process.send_signal(signal.SIGINT)
    assert start.process.wait(30) == 0


def test_the_inbox_approves_edits_and_denies(page, start, location, tmp_path):
    page.goto(start("app.py:agent", store=location))
    say(page, f"refund {MARKUP}")
    expect(page.locator(".turn > .question")).to_have_count(3)
    page.get_by_role("link", name="Inbox").click()
    small, middle, large = (
        page.locator(".question", has_text=f"Refund {cents} for {MARKUP}")
        for cents in (100, 200, 99900)
    )
    large.get_by_role("button", name="Deny").click()
    page.keyboard.type(MARKUP)
    small.get_by_role("button", name="Approve").dblclick()
    expect(small).to_have_count(0)
    expect(large.get_by_label("Reason")).to_have_value(MARKUP)
    middle.get_by_role("button", name="Edit").press("Enter")
    for wrong, told in ("{", "JSON object"), ('{"order": "A", "cents": "x"}', "invalid"):
        middle.get_by_label("Arguments as JSON").fill(wrong)
        middle.get_by_role("button", name="Approve as edited").click()
        expect(middle.get_by_role("status")).to_contain_text(told)
    middle.get_by_label("Arguments as JSON").fill('{"order": "A", "cents": 9007199254740993}')
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(middle).to_have_count(0)
    large.get_by_role("button", name="Deny the call").click()
    expect(page.locator("h1")).to_have_text("Nothing waits")
    page.go_back()
    expect(page.locator(".said .prose").last).to_contain_text(f"denied: {MARKUP}")
    assert (tmp_path / "paid.txt").read_text().split() == ["100", "9007199254740993"]
    for call in page.locator("summary").all():
        call.click()
    expect(page.locator(".decision")).to_contain_text([f"by {getpass.getuser()}"] * 3)
    assert page.locator("#made, img").count() == 0


def test_unknown_outcomes_are_settled_also_after_a_crash(page, start):
    page.goto(start("app.py:agent"))
    say(page, "pay slowly")
    page.get_by_role("button", name="It had no effect").click()
    expect(page.locator(".call > summary .chip")).to_have_text("settled")
    say(page, "pay crash")
    start.process.wait(30)
    page.goto(f"{start('app.py:agent')}#pending")
    page.get_by_role("button", name="It took effect").click()
    page.keyboard.type("Receipt 7")
    page.get_by_role("button", name="Record the result").click()
    expect(page.locator("h1")).to_have_text("Nothing waits")
    page.get_by_role("link", name="Runs").click()
    expect(page.locator(".said .prose").last).to_have_text("Told: Receipt 7")


def test_an_approval_that_a_crash_stalled_is_resumed_from_the_inbox(page, start, tmp_path):
    page.goto(url := start("app.py:agent"))
    say(page, "refund A7")
    expect(page.get_by_role("button", name="Approve")).to_have_count(3)
    with contextlib.closing(open_store(tmp_path / "runs.db")) as store:
        lease, entries = store.acquire(store.runs()[0].id)
        made = [CallDecided(1.0, p.id, "approve") for p in RunState.replay(entries).pending]
        store.append(lease, [RunResumed(1.0), *made], release=True)
    page.goto(f"{url}#pending")
    expect(page.get_by_role("button", name="Resume the run")).to_have_count(3)
    page.get_by_role("button", name="Resume the run").first.click()
    expect(page.locator("h1")).to_have_text("Nothing waits")
    expect(page.locator("#list a")).to_have_count(0)
    assert request(url, f"/approvals/{made[0].id}", {"resume": True}) == 200
    assert (tmp_path / "paid.txt").read_text().split() == ["100", "200", "99900"]


def test_another_agents_calls_cannot_be_decided(page, start):
    page.goto(start("app.py:agent"))
    say(page, "refund A7")
    expect(page.get_by_role("button", name="Approve")).to_have_count(3)
    key = page.locator(".question").first.get_attribute("data-id")
    page.goto(f"{(url := start('app.py:other'))}#pending")
    expect(page.locator(".question .commands")).to_have_count(3)
    assert page.locator(".decide").count() == 0
    assert request(url, f"/approvals/{key}", {"approved": True}) == 404


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ([], Use("refund", {"order": "A7", "cents": 1})),
        (["--code"], Use("run_code", {"code": "await refund(order='A7', cents=1)"})),
    ],
)
def test_tools_are_served_with_the_named_model(page, start, server, monkeypatch, options, call):
    if options:
        need_module("pydantic_monty")
    server.says(answer("gemini", call), answer("gemini", "Done."))
    monkeypatch.setenv("GEMINI_API_KEY", "unused")
    model = "--model", SPECS["gemini"], "--base-url", server.url
    page.goto(start("--tools", "app.py", *model, *options))
    say(page, "Refund it")
    expect(page.locator(".question .prose")).to_have_text("Refund 1 for A7")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".said .prose").last).to_have_text("Done.")
    expect(page.locator(".call > summary .chip")).to_have_text(["succeeded"] * (1 + len(options)))


def request(url, path, body=None, **headers):
    parts = urlsplit(url)
    headers = {"Content-Type": "application/json"} | headers
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as connection:
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, f"{path}?{parts.query}", data, headers)
        return connection.getresponse().status


def test_only_the_page_itself_with_its_token_is_answered(start):
    url = start("app.py:agent")
    assert urlsplit(url).hostname == "127.0.0.1"
    prompt = {"id": "c", "message": {"role": "user", "parts": [{"type": "text", "text": "Hi"}]}}
    for path, body in ("/", None), ("/index", None), ("/approvals", None), ("/chat", prompt):
        assert request(url.partition("?")[0], path, body) == 403
        assert request(url, path, body, Host="example.test") == 403
        for origin in "http://example.test", "http://127.0.0.1:1", "null":
            assert request(url, path, body, Origin=origin) == 403
        assert request(url, path, body, **{"Sec-Fetch-Site": "same-site"}) == 403
        assert request(url, path, body) == 200
    assert request(url, "/chat", prompt, **{"Content-Type": "text/plain"}) == 415


def test_an_agent_takes_no_other_settings():
    error = CliRunner().invoke(app, ["app.py:agent", "--max-rounds", "3"]).exception
    assert isinstance(error, UsageError)
    assert "Leave out --max-rounds" in str(error)


def test_a_message_to_a_stopped_server_is_kept_and_explained(page, start):
    page.goto(start("--agent", "app.py:agent"))
    say(page, "one")
    expect(page.get_by_role("link", name="Raw request")).to_be_visible()
    start.process.kill()
    start.process.wait()
    say(page, "two")
    expect(page.get_by_role("alert")).to_contain_text("Start `toolturn serve` again")
    expect(page.get_by_label("Message", exact=True)).to_have_value("two")
    expect(page.get_by_role("log")).to_be_empty()
