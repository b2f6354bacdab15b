"""What a single-page app sends when the model acts needs approval; ordinary browsing does not."""

import asyncio
import json
import threading
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as SocketServer

from toolturn import Agent
from toolturn.computer import Browser
from toolturn.testing import Scripted, calls

pytestmark = pytest.mark.slow

PAY = "post('/pay', 'order=7')"
WAYS = {
    "fetch": PAY,
    "put": "fetch('/pay', {method: 'PUT', body: 'order=7'})",
    "delete": "fetch('/pay?order=7', {method: 'DELETE'})",
    "keepalive": "fetch('/pay', {method: 'POST', body: 'order=7', keepalive: true})",
    "xhr": "const x = new XMLHttpRequest(); x.open('POST', '/pay'); x.send('order=7')",
    "synchronous": "x = new XMLHttpRequest(); x.open('POST', '/pay', false); x.send('order=7')",
    "after a read": f"fetch('/token').then(() => {PAY})",
    "after a change of route": f"history.pushState(0, '', '/paying'); {PAY}",
    "after an empty reply": f"location = '/empty'; fetch('/token').then(() => {PAY})",
    "worker": "new Worker('/pay.js')",
}
QUERY = {"query": "query Orders { orders { id } }", "variables": {}}


def app(on_click, on_load=""):
    return f"""<button id=pay>Pay</button><button>Idle</button><a href=/next>Next</a><script>
        const post = (url, body, more) => fetch(url, {{method: 'POST', body, ...more}});
        pay.onclick = () => {{ {on_click} }}; {on_load}</script>"""


@pytest.mark.parametrize("way", WAYS)
def test_a_button_sends_nothing_when_denied_and_once_when_approved(visitor, site, way):
    site.pages["/empty"] = 204, {}, ""
    site.pages["/pay.js"] = "fetch('/pay', {method: 'POST', body: 'order=7'})"

    def pay():
        result = visitor.click("Pay")
        if way == "worker" and len(visitor.asked) < (2 if visitor.answer is True else 1):
            visitor.wait_for("Waiting")  # it took longer to start than the click did
            return visitor.do("submit")
        return result

    visitor.open(app(WAYS[way]))
    assert (pay().error, site.bodies("/pay")) == ("permission", [])
    assert "order=7" in visitor.asked[0].preview
    visitor.answer = True
    assert not pay().error
    assert site.bodies("/pay") == ["order=7"]


@pytest.mark.parametrize(
    "script", [f"setTimeout(() => {PAY}, 600)", "navigator.sendBeacon('/pay', 'order=7')"]
)
def test_a_late_request_or_a_beacon_waits_without_pausing_other_actions(visitor, site, script):
    visitor.open(app(script))
    visitor.click("Pay")
    visitor.wait_for(f"Waiting: Send a request: POST {site.url}/pay")
    assert not visitor.click("Idle").error
    assert (visitor.asked, site.bodies("/pay")) == ([], [])
    visitor.answer = True
    assert "Waiting" not in visitor.do("submit").text
    assert site.bodies("/pay") == ["order=7"]


@pytest.mark.parametrize("late", [False, True])
def test_an_approved_request_is_waited_for_and_reported(visitor, site, late):
    site.pages["/pay"] = lambda _: time.sleep(0.4) or "Paid"
    pay = f"{PAY}.then(r => r.text()).then(text => document.title = text)"
    visitor.open(app(f"setTimeout(() => {pay}, 600)" if late else pay))
    visitor.answer = True
    result = visitor.click("Pay")
    if late:
        visitor.wait_for("Waiting")
        assert not visitor.click("Idle").error
        result = visitor.do("submit")
    assert f"Title: Paid\nSent: POST {site.url}/pay" in result.text


def test_an_answer_that_the_page_never_reads_is_an_answer(visitor, site):
    site.pages["/pay"] = 200, {"Cache-Control": "no-store"}, "Paid"
    visitor.open(app(PAY))
    visitor.answer = True
    assert f"Sent: POST {site.url}/pay" in visitor.click("Pay").text


def test_an_approved_request_with_no_answer_is_reported_as_sent(chromium, visit, site):
    done = threading.Event()
    site.pages["/pay"] = lambda _: done.wait(30) and ""
    with Browser(allow=[site.url], timeout=3) as browser:
        visitor = visit(browser)
        visitor.open(app(PAY))
        visitor.answer = True
        text = visitor.click("Pay").text
        done.set()
    assert "do not send it again" in text and f"not answered yet: POST {site.url}/pay" in text


def test_a_denied_request_is_not_sent_by_the_next_page_that_loads(visitor, site):
    visitor.open(app("post('/pay', 'order=8')"))
    assert visitor.click("Pay").error == "permission"
    visitor.open(app("", "post('/pay', 'order=8')"))
    visitor.wait_for("Waiting")
    assert site.bodies("/pay") == []


def test_approving_one_request_does_not_let_the_next_through(visitor, site):
    visitor.open(app(f"post('/track').then(() => {PAY})"))
    visitor.answer = lambda pending: "/track" in pending.preview
    assert visitor.click("Pay").error == "permission"
    assert (site.bodies("/track"), site.bodies("/pay")) == ([""], [])


def test_a_request_whose_approval_was_never_answered_is_not_sent_later(browser, visitor, site):
    visitor.open(app(PAY))
    agent = Agent(Scripted(calls("browser_click", ref=visitor.ref("Pay")), "No."), tools=[browser])
    paused = agent.run("Pay.")
    visitor.answer = True
    visitor.click("Pay")
    assert "submitted nothing" in agent.resume(paused, approve=paused.pending).calls[0].result.text
    assert site.bodies("/pay") == ["order=7"]


def test_the_model_is_told_when_the_page_gave_up_on_an_approved_request(browser, visitor, site):
    on_load = "const stop = new AbortController(); pay.onmouseout = () => stop.abort()"
    visitor.open(app("post('/pay', '', {signal: stop.signal})", on_load))
    agent = Agent(Scripted(calls("browser_click", ref=visitor.ref("Pay")), "No."), tools=[browser])
    paused = agent.run("Pay.")
    visitor.do("hover", ref=visitor.ref("Idle"))
    assert "submitted nothing" in agent.resume(paused, approve=paused.pending).calls[0].result.text
    assert site.bodies("/pay") == []


def test_a_pages_chatter_does_not_keep_out_the_request_that_matters(visitor, site):
    visitor.open(app(PAY, "onkeyup = () => { for (let n = 50; n--;) navigator.sendBeacon(n) }"))
    visitor.do("press", key="a")
    visitor.answer = True
    visitor.click("Pay")
    assert site.bodies("/pay") == ["order=7"]


def test_pages_load_poll_and_are_left_without_approval(visitor, site):
    site.pages["/load.js"] = "fetch('/data', {method: 'POST', body: 'worker'}).then(postMessage(1))"
    site.pages["/next"] = app("", "post('/data', 'next').then(() => document.title = 'Loaded')")
    on_load = """new Worker('/load.js').onmessage = () => document.title = 'Ready';
        post('/poll', 'any news?'); pay.onblur = () => post('/poll', 'any news?');
        document.links[0].onclick = () => { post('/track') }"""
    visitor.open(app("", on_load))
    visitor.wait_for("Ready")
    visitor.click("Pay")
    visitor.click("Idle")
    assert "Not done, since the page was left first" in visitor.click("Next").text
    assert "Waiting" not in visitor.wait_for("Loaded").text
    assert (visitor.asked, site.bodies("/track")) == ([], [])
    assert (site.bodies("/data"), len(site.bodies("/poll"))) == (["worker", "next"], 2)


@pytest.mark.parametrize(
    ("body", "pauses"),
    [
        (QUERY, False),
        ([QUERY, {"query": "{ me { name } }"}], False),
        ([QUERY, {"query": "mutation { pay }"}], True),
        ({"query": "query A { me } mutation B { pay }", "operationName": "B"}, True),
        ({"query": "query about my bill"}, True),
        ({**QUERY, "save": True}, True),
    ],
)
def test_a_graphql_query_is_a_read(visitor, site, body, pauses):
    visitor.open(app(f"post('/graphql', JSON.stringify({json.dumps(body)}))"))
    visitor.click("Pay")
    assert (len(visitor.asked), len(site.bodies("/graphql"))) == (pauses, not pauses)


def test_typed_text_needs_approval_on_a_later_page_too(visitor, site):
    site.pages["/next"] = app("", "post('/pay', sessionStorage.note)")
    visitor.open("<input aria-label=Note oninput='sessionStorage.note = value'>" + app(""))
    visitor.type("Note", "two teapots")
    assert (visitor.click("Next").error, site.bodies("/pay")) == ("permission", [])


@pytest.mark.parametrize(("script", "sent"), [("'pay'", "pay"), ("new Uint8Array([7])", b"\7")])
async def test_a_websocket_message_needs_approval_but_its_heartbeat_does_not(
    chromium, visit, site, script, sent
):
    received = []

    async def listen(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            received.append(message.data)
            await socket.send_str(f"Paid {received.count(sent)}")
        return socket

    def browse(port):
        on_load = f"""const socket = new WebSocket('ws://127.0.0.1:{port}');
            socket.onopen = () => setInterval(() => socket.send('ping'), 20);
            socket.onmessage = (event) => document.title = event.data"""
        with Browser(allow=[site.url, f"127.0.0.1:{port}"]) as browser:
            visitor = visit(browser)
            visitor.open(app(f"socket.send({script})", on_load))
            visitor.wait_for("Paid 0")
            assert not visitor.click("Idle").error
            assert visitor.click("Pay").error == "permission" and sent not in received
            assert "WebSocket message" in visitor.asked[0].preview
            visitor.answer = True
            visitor.click("Pay")
            visitor.wait_for("Paid 1")
            pay = calls("browser_click", ref=visitor.ref("Pay"))
            assert Agent(Scripted(pay), tools=[browser]).run("Again.").status == "paused"

    shop = web.Application()
    shop.router.add_get("/", listen)
    async with SocketServer(shop) as server:
        await asyncio.to_thread(browse, server.port)
    assert received.count(sent) == 1
