import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import need_module, need_program
from support.dialects import PNG, SPECS, Use, answer
from typer.testing import CliRunner

from toolturn import Agent, Media, tool
from toolturn.cli.view import app
from toolturn.quality import evaluate
from toolturn.testing import Scripted, calls

need_module("playwright")
from playwright.sync_api import expect, sync_playwright  # noqa: E402

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

MARKUP = "</script><!--<img src=x onerror=alert(1)><b id=made>$data"


@tool(effect="read")
def echo(text: str = ""):
    return [text, Media(PNG, "image/png"), Media(b"<svg onload=alert(1)/>", "image/svg+xml")]


@tool(approval=True)
def refund(order: str):
    return "refunded"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need_program("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test on any script error, dialog or breach of the page's policy."""
    faults = []
    with browser.new_page(viewport={"width": 1440, "height": 900}) as opened:
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        opened.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        yield opened
    assert faults == []


@pytest.fixture(params=["served", "exported"])
def address(request, store, serve, tmp_path):
    """Gives the address of the page, once the test has filled the store."""

    def get():
        if request.param == "served":
            return serve(store, [tmp_path])
        file = tmp_path / "runs.html"
        options = ["--store", tmp_path / "runs.db", "--report", tmp_path, "--export", file]
        CliRunner().invoke(app, list(map(str, options)), catch_exceptions=False)
        return file.as_uri()

    return get


def at_step(page, number):
    expect(page.locator(".place")).to_contain_text(f"Step {number:,} of")
    expect(page.locator(".body")).to_have_attribute("aria-busy", "false")


def test_next_back_and_the_keys_step_through_a_run(page, server, store, address):
    replies = [Use("echo", {"text": "😀"})], [Use("echo", id="c2")], ["Done."]
    server.says(*(answer("gemini", *reply) for reply in replies))
    Agent(server.model(SPECS["gemini"]), tools=[echo], store=store).run("Echo 😀")
    page.goto(address())
    acting = []
    for number in range(1, 6):
        at_step(page, number)
        acting.append(page.inner_text(".actor[aria-current]"))
        page.get_by_role("button", name="Next").click()
    assert acting == ["Application", "Application", "Model", "Tool", "Application"]
    page.get_by_role("button", name="Back").click()
    at_step(page, 5)
    for key, number in ("End", 10), ("ArrowRight", 10), ("[", 8), ("Home", 1), ("]", 2), ("]", 5):
        page.keyboard.press(key)
        at_step(page, number)
    page.reload()
    at_step(page, 5)
    page.keyboard.press("]")
    at_step(page, 8)
    expect(page.locator(".fresh")).to_contain_text("functionResponse")
    expect(page.locator(".fresh")).not_to_contain_text("Echo 😀")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_bytes() == server.requests[2].raw
    expect(page.locator(".usage tbody tr")).to_have_count(3)


def test_text_stays_text_everywhere(page, store, address, tmp_path):
    script = Scripted(
        [MARKUP, calls("echo", text=MARKUP), calls(MARKUP)], calls("refund", order=MARKUP)
    )
    Agent(script, tools=[echo, refund], instructions=MARKUP, store=store).run(MARKUP, run_id=MARKUP)
    cases = [{"input": MARKUP, "expect": "echo", "tag": MARKUP}]
    evaluate(cases, Scripted(calls(MARKUP)), [echo]).save(tmp_path / "report.json")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(url := address())
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".body .prose").first).to_have_text(MARKUP)
    pictures = 0
    for number in range(1, page.locator(".row").count() + 1):
        at_step(page, number)
        assert page.locator("#made").count() == 0
        pictures += page.locator("img").count()
        page.keyboard.press("j")
    assert pictures == 1
    page.get_by_role("link", name="Approvals").click()
    expect(page.locator(".page .pending .code")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Evals").click()
    expect(page.locator(".stat").first).to_contain_text("0%")
    page.locator("summary").click()
    expect(page.locator("details .prose").first).to_have_text(MARKUP)
    assert page.locator("#made, img").count() == 0
    assert all(other.startswith((url.partition("?")[0], "data:")) for other in asked)


def test_a_live_run_is_followed_and_its_parallel_calls_overlap(page, store, serve):
    go_on = threading.Event()

    def wait(n: int):
        return go_on.wait(60)

    script = Scripted([calls("wait", n=1), calls("wait", n=2)], calls("refund", order="A7"))
    page.goto(serve(store))
    expect(page.locator("h1")).to_have_text("No runs yet")
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(Agent(script, tools=[wait, refund], store=store).run, "Wait")
            expect(page.locator(".bar.tool")).to_have_count(2)
            expect(page.locator(".head .chip")).to_have_text("running")
        finally:
            go_on.set()
    expect(page.locator(".body h3")).to_contain_text("Paused")
    expect(page.locator(".command")).to_contain_text("toolturn approve")
    first, second = (bar.bounding_box() for bar in page.locator(".bar.tool").all())
    assert first["y"] < second["y"]
    assert first["x"] <= second["x"] < first["x"] + first["width"]


def test_a_long_run_draws_only_what_is_in_sight(page, store, address):
    async def tick():
        return "tock"

    script = Scripted(*[[calls("tick")] * 20] * 100, "Done.")
    Agent(script, tools=[tick], store=store, max_rounds=101).run("Go")
    page.goto(f"{address()}#step=last")
    at_step(page, 2204)
    expect(page.locator(".row[aria-selected=true]")).to_be_in_viewport()
    assert page.locator("*").count() < 2000


def test_the_theme_follows_the_system_and_the_filter_opens_a_run(page, store, serve):
    for prompt in "Apples", "Pears":
        Agent(Scripted("Yes."), store=store).run(prompt)
    page.goto(serve(store))
    at_step(page, 1)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", re.compile(r"rgb\(14, "))
    page.get_by_role("button", name="Theme").click()
    expect(page.locator("body")).to_have_css("background-color", re.compile(r"rgb\(245, "))
    page.keyboard.type("/app\n")
    expect(page.locator("h1")).to_have_text("Apples")
    expect(page.locator("#list a")).to_have_count(1)
