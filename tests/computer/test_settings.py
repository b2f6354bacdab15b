"""What is refused before anything starts."""

import sys

import pytest
from support import need_module

from toolturn import Agent, UsageError
from toolturn.computer import Browser, Desktop
from toolturn.computer.allowlist import AllowList, origin_of
from toolturn.computer.inputs import chord
from toolturn.testing import Scripted, calls


@pytest.mark.parametrize(
    "allow",
    [
        [],
        None,
        [""],
        ["*"],
        [3],
        ["a.example/path"],
        ["file:///"],
        ["a.example:x"],
        ["u@a.example"],
    ],
)
def test_an_allow_list_that_cannot_be_enforced_is_refused(allow):
    with pytest.raises(UsageError):
        Browser(allow=allow)


@pytest.mark.parametrize(
    ("rule", "inside", "outside"),
    [
        ("a.example", "https://A.example.:8443/x", "https://b.a.example"),
        ("a.example", "http://a.example", "http://a.example@b.example"),
        ("a.example", "http://a.example", "http://b.example\\@a.example"),
        ("*.a.example", "https://x.y.a.example", "https://xa.example"),
        ("https://a.example", "https://a.example:443", "http://a.example:443"),
        ("http://127.0.0.1:81/", "http://127.0.0.1:81/x", "http://127.0.0.1:82"),
        ("[::1]:81", "https://[0::1]:81", "http://[::1]"),
        ("bücher.example", "http://xn--bcher-kva.example", "http://bucher.example"),
    ],
)
def test_what_a_rule_covers(rule, inside, outside):
    assert origin_of(inside) in AllowList([rule])
    assert origin_of(outside) not in AllowList([rule])


@pytest.mark.parametrize(
    "url", ["file:///missing", "javascript:1", "data:,x", "chrome://version", "http://[", ""]
)
def test_only_http_can_be_opened(url):
    need_module("playwright")
    browser = Browser(allow=["127.0.0.1"], executable=sys.executable)
    run = Agent(Scripted(calls("browser_navigate", url=url), "No."), tools=[browser]).run("Go.")
    assert run.calls[0].error == "permission"


@pytest.mark.parametrize(
    "secrets",
    [
        {"pin": "s3cret"},
        {"a.example": {"pin": "s3cret"}},
        {"https://b.example": {"pin": "s3cret"}},
        {"https://a.example": {"my pin": "s3cret"}},
        {"https://a.example": {"pin": None}},
    ],
)
def test_a_secret_needs_one_allowed_origin_and_a_name(secrets):
    with pytest.raises(UsageError) as refusal:
        Browser(allow=["a.example"], secrets=secrets)
    assert "s3cret" not in str(refusal.value)


def test_a_missing_chromium_is_named_before_the_model_is_asked(monkeypatch):
    need_module("playwright")
    monkeypatch.setenv("TOOLTURN_CHROMIUM", "no-such-browser")
    with pytest.raises(UsageError, match="no-such-browser"):
        Agent(Scripted(), tools=[Browser(allow=["127.0.0.1"])]).run("Go.")


@pytest.mark.parametrize(
    "settings",
    [{"native": "x"}, {"size": (0, 9)}, {"programs": [[]]}, {"programs": [3]}, {"env": {"A": 1}}],
)
def test_bad_desktop_settings_are_refused(settings):
    with pytest.raises(UsageError):
        Desktop(**settings)


@pytest.mark.parametrize(
    ("written", "dom"),
    [("CTRL+A", "Control a"), ("ctrl++", "Control +"), ("page_down", "PageDown"), ("A", "A")],
)
def test_keys_are_read_in_any_spelling(written, dom):
    assert [key.dom for key in chord(written)] == dom.split()
