"""A secret reaches its own origin, and never the model."""

import html
from urllib.parse import parse_qs

import pytest

from toolturn.computer import Browser

pytestmark = pytest.mark.slow

SECRET = 'Tr0ub4dor: "it\'s"  ü&\\ horse'
CARD = "4000123456789010"


@pytest.fixture(scope="module")
def browser(chromium, sites):
    secrets = {sites[0].url: {"password": SECRET, "card": CARD}}
    with Browser(allow=[site.url for site in sites], secrets=secrets) as started:
        yield started


def test_it_is_sent_but_comes_back_only_as_its_placeholder(visitor, site):
    site.pages["/in"] = lambda query: (
        "<title>{0}</title><h1>{0}</h1><p>{0}</p><input value='{0}'>"
        "<script>alert(document.title.toUpperCase())</script>"
    ).format(html.escape(parse_qs(query)["p"][0]))
    visitor.open("<form action=/in><input name=p type=password aria-label=P></form>")
    visitor.answer = True
    told = [
        visitor.type("P", "{{password}}"),
        visitor.do("snapshot"),
        visitor.do("press", key="Enter"),
    ]
    assert parse_qs(site.bodies("/in")[0]) == {"p": [SECRET]}
    everything = "".join(result.text for result in told) + repr(visitor.asked)
    assert "tr0ub" not in everything.lower() and "horse" not in everything.lower()
    assert "/in?p={{password}}" in told[-1].text
    assert "p: {{password}}" in visitor.asked[0].preview


def test_it_is_not_typed_into_another_origin_or_its_frame(visitor, other):
    other.pages["/"] = "<input aria-label=Theirs oninput='fetch(`/got?${value}`)'>"
    visitor.open(f"<iframe src={other.url}></iframe>")
    assert visitor.type("Theirs", "{{password}}").error == "permission"
    visitor.do("navigate", url=other.url)
    assert visitor.type("Theirs", "{{password}}").error == "permission"
    visitor.type("Theirs", "{{plain}}")
    assert other.bodies("/got") == ["{{plain}}"]


def test_it_cannot_be_edited_or_copied_into_view(visitor):
    visitor.open("<input aria-label=A><input aria-label=B>")
    visitor.type("A", "{{password}}")
    assert visitor.do("press", key="Backspace").error == "permission"
    assert visitor.do("press", key="ctrl+a").error == "permission"
    assert not visitor.do("press", key="Tab").error
    visitor.type("A", "plain")
    assert ": plai\n" in visitor.do("press", key="Backspace").text


def test_it_stays_hidden_when_the_page_reformats_it(visitor):
    visitor.open("<input aria-label=Card oninput='value = value.match(/..../g).join(` `)'>")
    visitor.type("Card", "{{card}}")
    text = visitor.do("snapshot").text
    assert "{{card}}" in text and "9010" not in text


def test_a_screenshot_is_the_same_whichever_secret_was_typed(visitor):
    visitor.open("""<input aria-label=A style='width:400px' oninput='echo.textContent = value'>
        <p id=echo></p><input aria-label=B>
        <div style=height:30000px></div><iframe loading=lazy src=/never></iframe>""")
    shots = []
    for text in "{{password}}", "{{card}}", "one", "two":
        visitor.type("A", text)
        visitor.do("press", key="Tab")
        shots.append(visitor.do("screenshot").media[0].data)
    assert shots[0] == shots[1] and shots[2] != shots[3]
