"""A second loopback origin, which is not allowed, hears nothing from the browser."""

import os
import socket

import pytest

from toolturn.computer import Browser

pytestmark = pytest.mark.slow

SCRIPT = """
const tried = (make, ...events) => new Promise((done) => {
  const thing = make();
  for (const event of events) thing.addEventListener(event, done);
});
const reach = (who) => Promise.allSettled([
  fetch(`OTHER/${who}-fetch`, {mode: "no-cors"}),
  fetch(`/hop?${who}-redirect`, {mode: "no-cors"}),
  tried(() => new WebSocket(`OTHER/${who}-socket`.replace("http", "ws")), "close"),
]);
"""
PAGE = """<link rel=preconnect href=OTHER><link rel=prefetch href=OTHER/prefetch>
<link rel=stylesheet href=OTHER/style><script src=OTHER/script.js></script>
<img src=OTHER/image><img src=/hop?image-redirect><iframe src=OTHER/frame></iframe>
<script>SCRIPT
navigator.sendBeacon("OTHER/beacon");
Promise.all([
  reach("page"),
  tried(() => new Worker("/worker.js"), "message"),
  new Promise((done) => new SharedWorker("/shared.js").port.onmessage = done),
]).then(() => document.title = "All tried");
</script>"""
LINKS = """<title>Links</title><a href=OTHER/link>Link</a> <a href=/hop?link-redirect>Redirect</a>
<a href=OTHER/tab target=_blank>Tab</a>
<button onclick="window.open('OTHER/popup')">Popup</button>"""
WAYS = {
    *("prefetch", "style", "script.js", "image", "image-redirect", "frame", "beacon"),
    *("link", "link-redirect", "tab", "popup"),
    *(
        f"{who}-{how}"
        for who in ("page", "worker", "shared")
        for how in ("fetch", "redirect", "socket")
    ),
}


def try_every_way(visitor, site, other):
    script = SCRIPT.replace("OTHER", other.url)
    site.pages["/hop"] = lambda way: (302, {"Location": f"{other.url}/{way}"}, "")
    site.pages["/worker.js"] = script + "reach('worker').then(() => postMessage(1))"
    site.pages["/shared.js"] = (
        script + "onconnect = (e) => reach('shared').then(() => e.ports[0].postMessage(1))"
    )
    visitor.open(PAGE.replace("SCRIPT", script).replace("OTHER", other.url))
    visitor.wait_for("All tried")
    for label in "Link", "Redirect", "Tab", "Popup":
        visitor.open(LINKS.replace("OTHER", other.url))
        yield visitor.click(label)


def test_no_way_reaches_an_origin_that_is_not_allowed(visitor, site, other):
    for result in try_every_way(visitor, site, other):
        assert "Title: Links" in result.text
    assert other.connections == 0


def test_each_of_those_ways_does_reach_one_that_is(chromium, visit, site, other):
    with Browser(allow=[site.url, other.url]) as browser:
        visitor = visit(browser)
        list(try_every_way(visitor, site, other))
        visitor.wait_for("/popup")
    assert {path[1:] for path, _ in other.requests} >= WAYS


def test_a_redirect_or_link_elsewhere_is_named_and_the_page_stays(visitor, site, other):
    visitor.open(f"<h1>Home</h1><a href={other.url}>Away</a>")
    assert f"not allowed: {other.url}" in visitor.click("Away").text
    site.pages["/hop"] = 302, {"Location": other.url}, ""
    result = visitor.do("navigate", url=f"{site.url}/hop")
    assert (result.error, other.connections) == ("permission", 0)
    assert other.url in result.text and "Home" in visitor.do("snapshot").text


def test_an_origin_includes_its_scheme(chromium, visit, site, other):
    with Browser(allow=[site.url, other.url.replace("http", "https")]) as browser:
        visitor = visit(browser)
        visitor.open(f"<img src={other.url}/image onerror='document.title = `Failed`'>")
        visitor.wait_for("Failed")
    assert other.requests == []


def test_webrtc_sends_no_datagram(visitor):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        visitor.open(f"""<script>
            const urls = "stun:127.0.0.1:{listener.getsockname()[1]}";
            const peer = new RTCPeerConnection({{iceServers: [{{urls}}]}});
            peer.onicecandidate = (e) => e.candidate || (document.title = "Gathered");
            peer.createDataChannel("data");
            peer.setLocalDescription();</script>""")
        visitor.wait_for("Gathered")
        with pytest.raises(BlockingIOError):
            listener.recv(100)


def test_no_files_downloads_or_uploads(visitor, site, tmp_path):
    (private := tmp_path / "private.txt").write_text("kept private")
    site.pages["/file"] = 200, {"Content-Disposition": "attachment; filename=a.txt"}, "data"
    visitor.open(f"""<a href={private.as_uri()}>Local</a><iframe src={private.as_uri()}></iframe>
        <a href=/file>Get</a><input type=file aria-label=Put>""")
    assert "kept private" not in visitor.click("Local").text
    assert (
        "Downloads are turned off"
        in visitor.click("Get").text + visitor.do("wait", seconds=0.3).text
    )
    assert "Uploads are turned off" in visitor.click("Put").text + visitor.do("snapshot").text
    assert visitor.do("navigate", url=f"{site.url}/file").error == "permission"


@pytest.mark.parametrize(("user", "sandboxed"), [(0, False), (1000, True)])
def test_the_sandbox_is_on_unless_root(chromium, visit, tmp_path, monkeypatch, user, sandboxed):
    recorder = tmp_path / "recorder"
    recorder.write_text('#!/bin/sh\necho "$@" "$SOME_API_KEY" > "$0.txt"\n')
    recorder.chmod(0o755)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setenv("SOME_API_KEY", "sk-private")
    with Browser(allow=["127.0.0.1"], executable=recorder) as browser:
        assert "did not start" in visit(browser).do("snapshot").text
    given = (tmp_path / "recorder.txt").read_text().split()
    assert ("--no-sandbox" not in given) == sandboxed
    assert "sk-private" not in given
