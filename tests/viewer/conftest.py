import contextlib
import threading

import pytest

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

        def start(*arguments, **options):
            viewer = stack.enter_context(Viewer(Source(*arguments, **options)))
            threading.Thread(target=viewer.serve_forever, args=(0.005,), daemon=True).start()
            stack.callback(viewer.shutdown)
            return viewer.url

        yield start
