"""The official clients, which reject a malformed stream, against real uvicorn."""

import os
import subprocess
from pathlib import Path

import pytest
from support import missing, need_program
from support.web import serving

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("client", ["ai6", "ai7", "ag-ui"])
def test_chat_approval_denial_and_reload(shop, client):
    folder = os.environ.get("TOOLTURN_WEB_CLIENTS") or missing("what .ci/install-web-clients gets")
    script = Path(__file__).with_name("clients.mjs")
    with serving(shop.app()) as url:
        command = [need_program("node"), script, folder, client, url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.stdout.endswith("passed\n"), done.stderr
    assert shop.paid == [("deps of ann", n) for n in (1, 4, 6, 8)]
