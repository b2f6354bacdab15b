import contextlib
import threading

import pytest
from support import need_module, need_program

from toolturn.cli.suggestions import Suggestions
from toolturn.store import open_store
from toolturn.viewer.server import Viewer
from toolturn.viewer.source import Source


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(open_store(tmp_path / "runs.db")) as opened:
        yield opened


@pytest.fixture
def serve():
    """Starts a viewer, and gives its address."""
    with contextlib.ExitStack() as stack:

        def start(store, *reports, **options):
            source = Source(store, *reports, suggest=Suggestions(store, None, None), **options)
            viewer = stack.enter_context(Viewer(source))
            threading.Thread(target=viewer.serve_forever, args=(0.005,), daemon=True).start()
            stack.callback(viewer.shutdown)
            return viewer.url

        yield start


@pytest.fixture
def any_store(location):
    with contextlib.closing(open_store(location)) as opened:
        yield opened


@pytest.fixture(scope="module")
def browser():
    need_module("playwright")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need_program("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test on any script error, dialog or breach of the page's policy."""
    faults = []
    options = {"permissions": ["clipboard-read", "clipboard-write"]}
    with browser.new_page(viewport={"width": 1280, "height": 800}, **options) as opened:
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        opened.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        yield opened
    assert faults == []
