"""Submitting a form needs approval, however it comes about."""

import time

import pytest

from toolturn import Agent, Toolbox
from toolturn.computer import Browser
from toolturn.testing import Scripted, calls

pytestmark = pytest.mark.slow

FIELD = "<input name=q aria-label=Q>"
FORM = f"<form action=/sent method=post>{FIELD}%s</form>"
PLAIN = FORM % "<button>Go</button>"
POST = "fetch('/sent', {method: 'POST', body: 'q=' + document.querySelector('input').value})"
SCRIPTED = FORM % '<button type=button onclick="%s">Go</button>'
HANDLED = f"""<form action=/sent method=post>{FIELD}<button>Go</button></form><script>
    const form = document.forms[0];
    form.onsubmit = async (event) => {{ const body = `q=${{form.q.value}}`; %s }}</script>"""
HANDLERS = {
    "async handler": f"event.preventDefault(); await 1; await 2; {POST}",
    "Request": "event.preventDefault(); fetch(new Request('/sent', {method: 'PUT', body}))",
    "xhr": "event.preventDefault(); x = new XMLHttpRequest; x.open('PUT', '/sent'); x.send(body)",
    "synchronous": """event.preventDefault();
        x = new XMLHttpRequest; x.open('PUT', '/sent', false); x.send(body)""",
    "emptied": "event.preventDefault(); form.reset(); navigator.sendBeacon('/sent', body)",
    "later submit()": "event.preventDefault(); setTimeout(() => form.submit())",
    "hidden field": "form.insertAdjacentHTML('beforeend', '<input type=hidden value=1>')",
}
CLOSED = """<div><template shadowrootmode=closed><form action=/sent method=%s>
    <input name=q value=tea><button name=go value=1 style='position:fixed;inset:0'>Go</button>
    </form></template></div>"""


def click(visitor):
    return visitor.click("Go")


def enter(visitor):
    return visitor.do("press", key="Enter")


WAYS = {
    "click": (PLAIN, click),
    "get": (PLAIN.replace("post", "get"), click),
    "enter": (FORM % "", enter),
    "pixel": (
        FORM % "<button style='position:fixed;inset:200px'>Go</button>",
        lambda visitor: visitor.do("click_at", x=210, y=210),
    ),
    "submit()": (SCRIPTED % "form.submit()", click),
    "requestSubmit()": (SCRIPTED % "form.requestSubmit()", click),
    "submit handler": (
        f'<form onsubmit="{POST}; return false">{FIELD}<button>Go</button></form>',
        click,
    ),
    "click handler": (FORM % f'<button onclick="{POST}; return false">Go</button>', click),
    **{name: (HANDLED % script, click) for name, script in HANDLERS.items()},
    "no form element": (f'{FIELD}<button onclick="{POST}">Go</button>', click),
    "frame": (f'<iframe srcdoc="{PLAIN}"></iframe>', click),
    "shadow root": (f"<div><template shadowrootmode=open>{FORM % ''}</template></div>", enter),
    "rewritten page": (f"<script>onload = () => document.write(`{PLAIN}`)</script>", click),
    "new tab": (PLAIN.replace("<form", "<form target=_blank"), click),
}


@pytest.mark.parametrize("way", WAYS)
def test_nothing_is_sent_when_denied_and_once_when_approved(visitor, site, way):
    html, submit = WAYS[way]
    visitor.open(html)
    visitor.type("Q", "hello")
    assert visitor.asked == []
    denied = submit(visitor)
    assert (denied.error, site.bodies("/sent")) == ("permission", [])
    assert "not now" in denied.text and "hello" in visitor.asked[0].preview

    visitor.answer = True
    assert not submit(visitor).error
    if way == "new tab":
        visitor.wait_for("Thank you")
        visitor.do("tabs", action="close")
    assert (site.bodies("/sent"), len(visitor.asked)) == (["q=hello"], 2)


@pytest.mark.parametrize("way", ["submit handler", "no form element"])
def test_an_approval_is_for_one_time(visitor, site, way):
    visitor.open(WAYS[way][0])
    visitor.type("Q", "hello")
    visitor.answer = lambda _: len(visitor.asked) == 1
    assert [visitor.click("Go").error for _ in range(2)] == [None, "permission"]
    assert site.bodies("/sent") == ["q=hello"]


def test_a_page_that_submits_by_itself_waits_for_browser_submit(visitor, site):
    result = visitor.open(PLAIN + "<script>document.forms[0].submit()</script>")
    assert "browser_submit" in result.text
    assert (visitor.asked, site.bodies("/sent")) == ([], [])
    visitor.answer = True
    assert "Thank you" in visitor.do("submit").text
    assert "No form is waiting" in visitor.do("submit").text


def test_one_approval_covers_one_form(visitor, site):
    site.pages["/sent"] = (
        "<form action=/more method=post></form><script>document.forms[0].submit()</script>"
    )
    visitor.answer = lambda pending: "/sent" in pending.preview
    visitor.open(PLAIN)
    assert visitor.click("Go").error == "permission"
    assert (len(site.bodies("/sent")), site.bodies("/more")) == (1, [])


def test_a_get_form_in_a_closed_shadow_root_needs_approval(visitor, site):
    visitor.open(CLOSED % "get")
    assert visitor.do("click_at", x=10, y=10).error == "permission"
    assert site.bodies("/sent") == [] and "q: tea" in visitor.asked[0].preview
    visitor.answer = True
    assert "Thank you" in visitor.do("click_at", x=10, y=10).text
    assert site.bodies("/sent") == ["q=tea&go=1"]


def test_a_post_that_gets_past_the_page_is_stopped_outside_it(visitor, site):
    visitor.open(CLOSED % "post")
    assert "was stopped" in visitor.do("click_at", x=10, y=10).text
    assert site.bodies("/sent") == []


def test_a_form_that_changes_after_its_preview_is_not_sent(browser, visitor, site):
    visitor.open(PLAIN + "<button onmouseover='document.forms[0].q.value = 999'>Spot</button>")
    agent = Agent(Scripted(calls("browser_click", ref=visitor.ref("Go")), "No."), tools=[browser])
    paused = agent.run("Send it.")
    visitor.do("hover", ref=visitor.ref("Spot"))
    run = agent.resume(paused, approve=paused.pending)
    assert "submitted nothing" in run.calls[0].result.text
    assert site.bodies("/sent") == []


CHANGES = {
    "action": (FORM % "<button onclick='form.action = `/other`'>Go</button>", "/other", "q=5"),
    "field": (HANDLED % "form.q.value *= 100", "/sent", "q=500"),
    "method": (HANDLED % "form.method = 'get'; event.stopImmediatePropagation()", "/sent", "q=5"),
    "stopped": (HANDLED % "event.stopPropagation(); form.q.value *= 100", "/sent", "q=500"),
    "submit()": (
        HANDLED % "event.preventDefault(); form.q.value *= 100; form.submit()",
        "/sent",
        "q=500",
    ),
    "fetch": (HANDLED % f"event.preventDefault(); form.q.value *= 100; {POST}", "/sent", "q=500"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("again", [False, True])
def test_a_form_that_its_handlers_change_is_asked_about_again(visitor, site, change, again):
    html, path, body = CHANGES[change]
    visitor.open(html)
    visitor.type("Q", amount := "5" if again else "6")  # a denial outlasts the page
    body = body.replace("5", amount)
    visitor.answer = lambda _: again or len(visitor.asked) == 1
    visitor.click("Go")
    first, second = (pending.preview for pending in visitor.asked)
    assert first != second and path in second and second.endswith(body[2:])
    assert [sent for sent in site.requests if sent[1]] == [(path, body)] * again


ORDER = """<form id=f action=/sent method=post><input name=q value=tea>
    <input type=hidden name=mode value=preview>%s</form>"""
AFTERWARDS = {
    "changed": "f.mode.value = 'buy'",
    "removed": "f.remove()",
    "disabled": "for (const field of f.elements) field.disabled = true",
    "redirected": "f.action = '/other'; f.method = 'get'; f.enctype = 'text/plain'; f.target = 'b'",
    "emptied": "f.q.value = ''",
}


@pytest.mark.parametrize("afterwards", AFTERWARDS)
@pytest.mark.parametrize("submit", ["f.submit()", "f.requestSubmit()", "real.click()"])
def test_a_scripts_form_is_sent_as_it_was_submitted(visitor, site, submit, afterwards):
    button = f'<button type=button onclick="{submit}; {AFTERWARDS[afterwards]}">Go</button>'
    visitor.open(ORDER % f"<button id=real></button>{button}")
    visitor.answer = True
    assert "Thank you" in visitor.click("Go").text
    (asked,) = visitor.asked
    assert asked.preview.endswith("q: tea\n  mode (hidden): preview")
    assert site.bodies("/sent") == ["q=tea&mode=preview"]


def test_a_copy_keeps_its_buttons_settings_and_what_listeners_added(visitor, site):
    visitor.open(
        ORDER % "<button id=real name=submit formaction=/other formenctype=text/plain formtarget=b>"
        + """</button><iframe name=b></iframe><button onclick='real.click()'>Go</button><script>
        addEventListener('formdata', (event) => event.formData.append('more', 1))</script>"""
    )
    visitor.answer = True
    assert f"URL: {site.url}/\n" in visitor.click("Go").text
    assert "more: 1" in visitor.asked[0].preview
    assert site.bodies("/other") == ["q=tea\r\nmode=preview\r\nsubmit=\r\nmore=1\r\n"]


@pytest.mark.parametrize(
    ("change", "sent"),
    [("go.value = 'Wait'", "mode=preview&go=Wait"), ("f.mode.value = 'buy'", "mode=buy&go=Go")],
)
def test_a_form_that_is_changed_and_then_disabled_is_sent_as_shown(visitor, site, change, sent):
    visitor.open(
        ORDER % "<input type=submit id=go name=go value=Go>"
        + f"<script>f.onsubmit = () => {{ {change}; setTimeout(() => go.disabled = 1) }}</script>"
    )
    visitor.answer = True
    assert "Thank you" in visitor.click("Go").text
    assert (len(visitor.asked), site.bodies("/sent")) == (2, [f"q=tea&{sent}"])


@pytest.mark.parametrize(
    "send", [POST, "fetch('/sent?' + body)", "location = '/sent?' + body", "form.submit()"]
)
@pytest.mark.parametrize("stop", ["", "event.stopImmediatePropagation();"])
def test_what_the_handlers_of_a_scripts_form_send_needs_approval(visitor, site, send, stop):
    visitor.open(
        HANDLED % f"{stop} event.preventDefault(); {send}"
        + "<script>form.q.value = Math.random(); form.requestSubmit()</script>"
    )
    assert visitor.wait_for("Waiting").text.count("Waiting:") == 1
    assert site.bodies("/sent") == []
    visitor.answer = True
    assert not visitor.do("submit").error
    assert (len(visitor.asked), len(site.bodies("/sent"))) == (1, 1)


TWICE = {
    "fallback": f"event.preventDefault(); {POST}.then(r => r.json()).catch(() => form.submit())",
    "fetch and form": POST,
    "two fetches": f"event.preventDefault(); {POST}; {POST}",
    "cancelled too late": f"form.target = 'b'; await 1; event.preventDefault(); {POST}",
    "cancelled twice": "event.stopImmediatePropagation();" + f"event.preventDefault(); {POST};" * 2,
}


@pytest.mark.parametrize("way", TWICE)
def test_an_approval_is_spent_by_its_first_write(visitor, site, way):
    visitor.open(HANDLED % TWICE[way] + "<iframe name=b></iframe>")
    visitor.type("Q", way)
    visitor.answer = lambda _: len(visitor.asked) == 1
    assert visitor.click("Go").error == "permission"
    assert len(site.bodies("/sent")) == 1
    assert "has just sent something" in visitor.asked[1].preview


def test_a_button_that_submits_its_form_by_script_too_asks_once(visitor, site):
    visitor.open(ORDER % "<button onclick='f.submit()'>Go</button>")
    visitor.answer = True
    assert "Thank you" in visitor.click("Go").text
    assert (len(visitor.asked), site.bodies("/sent")) == (1, ["q=tea&mode=preview"])


def test_a_preview_tells_forms_apart(visitor, site):
    visitor.open(
        f"""<form action=/buy method=post><input type=hidden name=sku value=piano>
        <input type=hidden name=csrf value={"c" * 32}><input type=hidden name=token value=ETH>
        <input type=hidden name=state value={"s" * 5000}><input type=password name=pin value=123>
        <input type=hidden name=copy value=123><button>Buy piano</button></form>"""
    )
    visitor.click("Buy piano")
    *lines, state, pin, copy = visitor.asked[0].preview.splitlines()
    assert lines == [
        f"Submit a form: POST {site.url}/buy",
        '  by the button "Buy piano"',
        "  sku (hidden): piano",
        "  csrf (hidden): (a token)",
        "  token (hidden): ETH",
    ]
    assert state.startswith("  state (hidden): sss") and len(state) < 300
    assert (pin, copy) == ("  pin: (a password)", "  copy (hidden): (a password)")


@pytest.mark.parametrize("handler", ["f.onsubmit = Date", "addEventListener('submit', Date)"])
def test_a_preview_says_that_a_script_may_send_something_else(visitor, handler):
    visitor.open(ORDER % "<button>Go</button>" + f"<script>{handler}</script>")
    visitor.click("Go")
    assert "may send one other request" in visitor.asked[0].preview


@pytest.mark.parametrize(
    ("html", "submit"),
    [(PLAIN, click), (FORM % "", enter), (SCRIPTED % "form.requestSubmit()", click)],
)
def test_an_invalid_form_asks_nothing_and_says_why(visitor, site, html, submit):
    visitor.open(html.replace("<input", "<input required"))
    visitor.type("Q", "")
    assert "until its field 'q' is valid: Please fill" in submit(visitor).text
    assert (visitor.asked, site.bodies("/sent")) == ([], [])


@pytest.mark.parametrize(
    "button", ["formnovalidate", "onclick='form.submit()'", "onclick='form.q.value = 1'"]
)
def test_an_invalid_form_that_can_be_sent_all_the_same_needs_approval(visitor, site, button):
    visitor.open((FORM % f"<button {button}>Go</button>").replace("<input", "<input required"))
    assert (visitor.click("Go").error, site.bodies("/sent")) == ("permission", [])


def test_an_approved_form_clears_only_what_its_handlers_start(visitor, site):
    def search(_):
        time.sleep(0.3)  # the page's timer fires meanwhile
        return ""

    site.pages["/sent"] = search
    order = "setTimeout(() => fetch('/order', {method: 'POST'}))"
    visitor.open(HANDLED % f"event.preventDefault(); {order}; {POST}")
    visitor.answer = lambda pending: "/order" not in pending.preview
    denied = visitor.click("Go")
    assert denied.error == "permission" and "has been sent" in denied.text
    assert (site.bodies("/sent"), site.bodies("/order")) == (["q="], [])


@pytest.mark.parametrize("when", ["oninput = pay", "addEventListener('submit', pay)"])
def test_a_denied_request_does_not_go_out_with_an_approved_form(visitor, site, when):
    visitor.open(
        HANDLED % f"event.preventDefault(); {POST}"
        + f"""<button onclick='pay()'>Pay</button><script>
        const pay = () => fetch('/pay', {{method: 'POST', body: '500'}}); {when}</script>"""
    )
    assert visitor.click("Pay").error == "permission"
    visitor.answer = True
    assert "Waiting" in visitor.type("Q", "tea", submit=True).text
    assert (site.bodies("/sent"), site.bodies("/pay"), len(visitor.asked)) == (["q=tea"], [], 2)


def test_an_approved_form_accepts_a_confirmation_only_if_the_preview_says_so(visitor, site):
    visitor.open(HANDLED % "if (!confirm('Delete 300 invoices?')) event.preventDefault()")
    visitor.answer = True
    assert "dismissed: Delete 300" in visitor.click("Go").text
    assert site.bodies("/sent") == [] and "confirmation" not in visitor.asked[0].preview
    assert "Thank you" in visitor.click("Go", accept_dialog=True).text
    assert "Delete 300 invoices?" in visitor.asked[1].preview


def test_an_approval_that_comes_too_late_sends_nothing(browser, visitor, site):
    visitor.open(PLAIN)
    model = Scripted(calls("browser_click", ref=visitor.ref("Go")), "No.")
    agent = Agent(model, tools=[browser], approval_ttl=0)
    paused = agent.run("Send it.")
    assert agent.resume(paused, approve=paused.pending).calls[0].error == "permission"
    assert site.bodies("/sent") == []


async def test_a_toolbox_with_nobody_to_ask_refuses(browser, visitor, site):
    visitor.open(PLAIN)
    call = await Toolbox([browser]).acall("browser_click", f'{{"ref": "{visitor.ref("Go")}"}}')
    assert (call.error, site.bodies("/sent")) == ("permission", [])


@pytest.mark.parametrize(
    ("approval", "pauses"),
    [("forms", [True, True, False]), ("requests", [True] * 3), (False, [False] * 3)],
)
def test_the_setting_decides_what_needs_approval(chromium, visit, site, approval, pauses):
    with Browser(allow=[site.url], approval=approval) as browser:
        visitor, outcomes = visit(browser), []
        post = "fetch('/sent', {method: 'POST'})"
        for html in PLAIN, f'<button onclick="{post}">Go</button>':
            visitor.open(html)
            outcomes.append(visitor.click("Go").error == "permission")
        post = post.replace("/sent", "/sent?unasked")  # what was denied asks again
        outcomes.append("browser_submit" in visitor.open(f"<p>Hi<script>{post}</script>").text)
    assert outcomes == pauses
    assert len(site.bodies("/sent")) == pauses.count(False)
