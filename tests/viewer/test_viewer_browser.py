import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import need_module
from support.dialects import PNG, SPECS, Use, answer
from typer.testing import CliRunner

from toolturn import Agent, Media, ToolError, tool
from toolturn.cli.view import app
from toolturn.quality import evaluate
from toolturn.testing import Scripted, calls

need_module("playwright")
from playwright.sync_api import expect  # noqa: E402

pytestmark = pytest.mark.slow

MARKUP = "</script><!--<img src=x onerror=alert(1)><b id=made>$data"


@tool(effect="read")
def echo(text: str = ""):
    return [text, Media(PNG, "image/png"), Media(b"<svg onload=alert(1)/>", "image/svg+xml")]


@tool(approval=True, preview=lambda order, cents: f"Refund ${cents // 100} for {order}")
def refund(order: str, cents: int = 100):
    return "refunded"


@pytest.fixture(params=["served", "exported"])
def address(request, any_store, location, serve, tmp_path):
    """Gives the address of the page, once the test has filled the store."""

    def get():
        if request.param == "served":
            return serve(any_store, [tmp_path])
        file = tmp_path / "runs.html"
        options = ["--store", location, "--report", tmp_path, "--export", file]
        CliRunner().invoke(app, list(map(str, options)), catch_exceptions=False)
        return file.as_uri()

    return get


def at_step(page, number):
    expect(page.locator(".place")).to_contain_text(f"Step {number:,} of")
    expect(page.locator(".body")).to_have_attribute("aria-busy", "false")


def test_next_back_and_the_keys_step_through_a_run(page, server, any_store, address):
    replies = [Use("echo", {"text": "😀"})], [Use("echo", id="c2")], ["Done."]
    server.says(*(answer("gemini", *reply) for reply in replies))
    Agent(server.model(SPECS["gemini"]), tools=[echo], store=any_store).run("Echo 😀")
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
    expect(page.locator(".messages .said")).to_contain_text(["Echo 😀"])
    expect(page.locator(".messages .call")).to_have_count(2)


def test_text_stays_text_everywhere(page, any_store, address, tmp_path):
    def fail():
        raise ToolError(MARKUP)

    first = [MARKUP, calls("echo", text=MARKUP), calls(MARKUP), calls("fail")]
    refunds = [calls("refund", order=MARKUP)] * 2
    script = Scripted(first, *refunds)
    agent = Agent(script, tools=[echo, refund, fail], instructions=MARKUP, store=any_store)
    paused = agent.conversation(MARKUP).run(MARKUP, run_id=MARKUP, metadata={MARKUP: MARKUP})
    agent.resume(paused.id, deny={paused.pending[0].id: MARKUP}, by=MARKUP)
    cases = [{"input": MARKUP, "expect": "echo", "tag": MARKUP}]
    evaluate(cases, Scripted(calls(MARKUP)), [echo]).save(tmp_path / "<b id=made>.json")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(url := address())
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".said .prose")).to_have_text([MARKUP, MARKUP])
    for call in page.locator("summary").all():
        call.click()
    expect(page.locator(".decision")).to_contain_text(f"Denied by {MARKUP}")
    assert page.locator("#made, img").count() == 0
    page.get_by_role("link", name="Steps").click()
    expect(page.locator(".body .prose").first).to_have_text(MARKUP)
    pictures = 0
    for number in range(1, page.locator(".row").count() + 1):
        at_step(page, number)
        assert page.locator("#made").count() == 0
        pictures += page.locator("img").count()
        page.keyboard.press("j")
    assert pictures == 1
    page.get_by_role("link", name="Time and cost").click()
    expect(page.locator(".fall .name").nth(1)).to_contain_text("<img")
    assert page.locator("#made, img").count() == 0
    page.get_by_role("link", name="Approvals").click()
    expect(page.locator(".page .question .code")).to_contain_text(MARKUP)
    expect(page.locator(".page .question .prose")).to_contain_text(MARKUP)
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
    expect(page.locator(".body > h3")).to_contain_text("Paused")
    expect(page.locator(".command")).to_contain_text(
        ["toolturn approve", "toolturn deny", "resume"]
    )
    first, second = (bar.bounding_box() for bar in page.locator(".bar.tool").all())
    assert first["y"] < second["y"]
    assert first["x"] <= second["x"] < first["x"] + first["width"]


def test_a_long_run_draws_only_what_is_in_sight(page, store, serve):
    async def tick():
        return "tock"

    script = Scripted(*[[calls("tick")] * 20] * 100, "Done.")
    Agent(script, tools=[tick], store=store, max_rounds=101).run("Go")
    page.goto(f"{serve(store)}#step=last")
    at_step(page, 2204)
    expect(page.locator(".row[aria-selected=true]")).to_be_in_viewport()
    assert page.locator(".row").count() < 100


def test_the_theme_follows_the_system_until_it_is_chosen_and_then_stays(page, store, serve):
    page.goto(serve(store))
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", re.compile(r"rgb\(14, "))
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", re.compile(r"rgb\(245, "))


def test_a_conversation_is_one_thread_in_order(page, any_store, address):
    chat = Agent(Scripted(*(f"A{n}" for n in range(35))), store=any_store).conversation("chat-7")
    for number in range(35):
        chat.run(f"Q{number}")
    page.goto(address())
    expect(page.locator("#list > a")).to_contain_text(["35 turns"])
    page.get_by_role("button", name="Show earlier turns").click()
    said = [f"{who}{number}" for number in range(35) for who in "QA"]
    expect(page.locator(".said .prose")).to_have_text(said)
    page.get_by_role("link", name="Raw request").nth(2).click()
    expect(page.locator(".request")).to_contain_text("A1")
    page.get_by_role("link", name="Turn 3 of chat-7").click()
    expect(page.locator("h1")).to_have_text("chat-7")


def test_a_call_that_may_pay_twice_says_so(page, any_store, address):
    @tool(effect="write")
    def pay(cents: int):
        raise TimeoutError

    Agent(Scripted(*[calls("pay", cents=500)] * 2), tools=[pay], store=any_store).run("Pay")
    page.goto(address())
    expect(page.locator(".question .warning")).to_contain_text('may repeat it.pay {"cents": 500}')
    expect(page.locator(".question .chip")).to_have_text(["approval", "unsettled"])


def test_cards_and_decisions_tell_calls_apart(page, any_store, serve):
    refunds = [calls("refund", order="A7", cents=cents) for cents in (100, 99900)]
    agent = Agent(Scripted(refunds, "Done."), tools=[refund], store=any_store)
    paused = agent.run("Refund")
    page.goto(serve(any_store))
    expect(page.locator(".question .prose")).to_have_text(
        ["Refund $1 for A7", "Refund $999 for A7"]
    )
    small, large = paused.pending
    agent.resume(paused.id, approve=[small], deny={large.id: "Too much."}, by="Ada")
    for title, told in ("Approved", ["$1 for", "100"]), ("Denied", ["$999", "99900", "Too much."]):
        page.locator(".row", has_text=f"{title} by Ada").click()
        for text in f"{title} by Ada", "refund", "needs approval", *told:
            expect(page.locator(".body .question")).to_contain_text(text)


def test_any_value_can_be_read_in_full_and_copied(page, any_store, address):
    @tool(max_result_bytes=600)
    def get_log():
        return "line\n" * 60_000 + "the end"

    @tool
    def get_name():
        return '{"name": "\\u4e2d\\u6587", "id": 12345678901234567890, "long": "%sz"}' % (
            "y" * 5000
        )

    order = "x" * 23_000 + "\u202eend"
    script = Scripted([calls("get_log"), calls("get_name")], calls("refund", order=order))
    tools = [get_log, get_name, refund]
    Agent(script, tools=tools, store=any_store).run("Go")
    page.goto(address())
    expect(page.locator(".question .code")).to_contain_text("x" * 23_000 + "⟨U+202E⟩end")
    page.get_by_role("button", name="Copy Arguments").click()
    expect(page.get_by_role("button", name="Copy Arguments")).to_have_text("Copied")
    assert json.loads(page.evaluate("navigator.clipboard.readText()"))["order"] == order
    page.locator(".row.tool", has_text="get_log").click()
    expect(page.locator(".body")).to_contain_text("Result, capped")
    page.get_by_role("button", name="Show all 300,007 characters").click()
    assert page.locator(".body .prose").last.text_content() == get_log()
    page.locator(".row.tool", has_text="get_name").click()
    expect(page.locator(".body")).to_contain_text('"中文",')
    expect(page.locator(".body")).to_contain_text("12345678901234567890")
    page.get_by_role("button", name="Show all 5,003 characters").click()
    expect(page.locator(".body")).to_contain_text("y" * 5000 + "z")


def test_the_list_is_paged_and_the_search_sees_the_whole_store(page, any_store, serve):
    def look_up(city: str):
        return "Drizzle"

    script = Scripted([calls("look_up", city="Tromsø"), calls("nothing")], "Take a coat.")
    Agent(script, tools=[look_up], store=any_store).run(
        "Oldest " + "." * 300 + " needle", run_id="r1"
    )
    for number in range(6):
        Agent(Scripted("Yes."), store=any_store).run(f"Newer {number}")
    page.goto(serve(any_store, limit=3))
    items = page.locator("#list a")
    for listed in 3, 6:
        expect(items).to_have_count(listed)
        page.get_by_role("button", name="Show older runs").click()
    expect(items.last).to_contain_text(re.compile(r"Oldest.* m?s · [\d,]+ tokens.* 1 failed"))
    for text in "look_up", "TROMSØ", "drizzle", "a coat", "needle", "r1":
        page.fill("#filter", "no such text")
        expect(page.locator("#list")).to_have_text("No run matches.")
        page.fill("#filter", text)
        expect(items).to_contain_text(["Oldest"])
        expect(items).to_have_count(1)
    page.fill("#filter", "")
    page.keyboard.press("Escape")
    page.keyboard.type("/newer 2\n")
    expect(page.locator("h1")).to_have_text("Newer 2")
    page.select_option("#status", "paused")
    expect(items).to_have_count(0)


def test_every_round_and_the_slowest_call_are_shown(page, store, serve):
    go_on = threading.Semaphore(0)

    @tool(effect="read")
    def work(n: int):
        if n == 7:
            for _ in range(7):
                go_on.acquire(timeout=30)
            time.sleep(0.4)
        go_on.release()
        if n == 99:
            raise ToolError("No.")

    parallel = [calls("work", n=n) for n in range(8)]
    script = Scripted(parallel, *[calls("work", n=99)] * 2, *[calls("work", n=8)] * 10, "Done.")
    Agent(script, tools=[work], store=store).run("Go")
    page.goto(serve(store))
    expect(page.locator(".bar.model")).to_have_count(14)
    for bar in page.locator(".bar").all():
        expect(bar).to_be_in_viewport()
    page.get_by_role("button", name="Slowest call").click()
    expect(page.locator(".body .code").first).to_contain_text('"n": 7')
    page.get_by_role("link", name="Time and cost").click()
    expect(page.locator(".usage tbody tr")).to_have_count(14)
    expect(page.locator("a.fall")).to_have_count(14 + 20)
    expect(page.locator("a.fall", has_text="retry 1")).to_contain_text('{"n": 99}')


def test_eval_cases_are_filtered_by_the_outcome_of_any_trial(page, serve, tmp_path):
    cases = [{"input": text, "expect": "echo"} for text in ("Steady", "Flaky")]
    flaky = iter([calls("echo"), "No."])

    def reply(request):
        return next(flaky) if request.messages[0].text == "Flaky" else calls("echo")

    evaluate(cases, Scripted(*[reply] * 4), [echo], repeats=2).save(tmp_path / "report.json")
    page.goto(serve(None, [tmp_path]))
    for outcome, shown in ("missed call", 1), ("right", 2), ("mixed", 1):
        page.get_by_role("button", name=f"{outcome} {shown}").click()
        expect(page.locator("summary")).to_have_count(shown)
    assert sorted(page.locator("summary .chip").all_inner_texts()) == [
        "missed call \u00d7 1",
        "right \u00d7 1",
    ]


def test_the_keyboard_reaches_the_steps_and_the_list_quickly(page, store, serve):
    for number in range(30):
        Agent(Scripted("Yes."), store=store).run(f"Run {number}")
    page.goto(serve(store))
    at_step(page, 1)
    for key in "Tab", "Enter", "ArrowDown":
        page.keyboard.press(key)
    at_step(page, 2)
    for key in "/", "ArrowDown", "ArrowDown", "Enter":
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("Run 28")
    page.keyboard.press("Tab")
    expect(page.locator("main :focus")).to_have_count(1)


@pytest.mark.parametrize("width", [390, 800, 1280])
def test_the_detail_begins_on_the_first_screen_and_nothing_overflows(page, store, serve, width):
    script = Scripted([calls("echo", text="w" * 500)] * 8, calls("refund", order="w" * 500))
    Agent(script, tools=[echo, refund], store=store).conversation("c" * 200).run("w" * 500)
    page.set_viewport_size({"width": width, "height": 800})
    url = serve(store)
    for place, drawn in ("run&step=2", ".request"), ("run", ".turn"), ("pending", ".narrow h1"):
        page.goto(f"{url}#{place}")
        expect(page.locator(drawn)).to_be_in_viewport()
        assert page.evaluate("main.scrollWidth <= main.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") == width
    if width < 1000:
        page.get_by_role("button", name="List").click()
    page.locator("#list a").click()
    expect(page.locator(".body h3").first).to_be_in_viewport()
