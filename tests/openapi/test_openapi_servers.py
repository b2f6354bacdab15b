"""End to end: a real FastAPI app and a real Jupyter server, each through its own description."""

import base64
import os
import socket
import subprocess
import sys
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from support import need_module, told
from support.dialects import PNG
from support.servers import free_port, until

from toolturn import Agent
from toolturn.openapi import connect
from toolturn.testing import Scripted, calls

pytestmark = pytest.mark.slow
TOKEN = "token-for-the-test-server"


class Order(BaseModel):
    item: str
    count: int = Field(gt=0)
    note: str | None = None
    parts: list["Order"] = []


def make_shop():
    from fastapi import Cookie, Depends, FastAPI, Form, HTTPException, Query, Response, UploadFile
    from fastapi.security import APIKeyHeader

    def check(key: Annotated[str, Depends(APIKeyHeader(name="X-Key"))]):
        if key != TOKEN:
            raise HTTPException(401)

    app = FastAPI(dependencies=[Depends(check)], generate_unique_id_function=lambda r: r.name)
    orders = {}

    @app.put("/orders/{id}")
    def put_order(id: str, order: Order) -> Order:
        return orders.setdefault(id, order)

    @app.get("/orders/{id}")
    def get_order(id: str) -> Order:
        if id not in orders:
            raise HTTPException(404, "No such order")
        return orders[id]

    @app.head("/orders")
    def count_orders():
        return Response(headers={"ETag": str(len(orders))})

    @app.get("/echo")
    def echo(tag: Annotated[list[str], Query()], theme: Annotated[str, Cookie()]):
        return [tag, theme]

    @app.post("/login")
    def login(name: Annotated[str, Form()]):
        return {"name": name}

    @app.post("/photos")
    async def upload(photo: UploadFile, caption: Annotated[str, Form()]):
        assert (photo.filename, caption) == ("é.png", "Café")
        return Response(await photo.read(), media_type=photo.content_type)

    return app


@pytest.fixture
def shop_url():
    need_module("fastapi")
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(make_shop(), port=free_port(), log_level="error"))
    thread = threading.Thread(target=server.run)
    thread.start()
    until(lambda: server.started)
    yield f"http://127.0.0.1:{server.config.port}"
    server.should_exit = True
    thread.join()


def run(toolset, *script):
    """The calls, and the names of those that asked for approval."""
    asked = []
    agent = Agent(
        Scripted(*script, "done"),
        tools=[toolset],
        approver=lambda pending: asked.append(pending.name) or True,
    )
    with agent:
        return agent.run("go").calls, asked


def test_fastapi(shop_url):
    order = {"item": "tea", "count": 2, "note": None, "parts": []}
    photo = {"base64": base64.b64encode(PNG).decode(), "filename": "é.png"}
    (missing, invalid, _, found, head, echo, login, upload), asked = run(
        connect(f"{shop_url}/openapi.json", base_url=shop_url, auth=TOKEN),
        calls("get_order", id="a b?"),
        calls("put_order", id="a b?", body=order | {"parts": [order | {"count": 0}]}),
        calls("put_order", id="a b?", body=order),
        calls("get_order", id="a b?"),
        calls("count_orders"),
        calls("echo", tag=["a,b", "c&d"], theme="dark"),
        calls("login", body={"name": "A+B é"}),
        calls("upload", body={"photo": photo, "caption": "Café"}),
    )
    assert told(missing)["details"] == {"status": 404, "body": {"detail": "No such order"}}
    assert "body.parts[0].count" in told(invalid)["details"]
    assert told(found) == order and told(head)["etag"] == "1"
    assert told(echo) == [["a,b", "c&d"], "dark"] and told(login) == {"name": "A+B é"}
    assert upload.result.media[0].data == PNG
    assert asked == ["put_order", "login", "upload"]


@pytest.fixture
def jupyter_url(tmp_path):
    need_module("jupyter_server")
    (tmp_path / "root/notes").mkdir(parents=True)
    port = free_port()
    settings = f"ip=127.0.0.1 port={port} port_retries=0 allow_root=True open_browser=False"
    command = [
        sys.executable,
        "-m",
        "jupyter_server",
        *(f"--ServerApp.{s}" for s in settings.split()),
    ]
    folders = {
        f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")
    }
    env = os.environ | folders | {"JUPYTER_TOKEN": TOKEN}

    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, cwd=tmp_path / "root", env=env) as process:
        try:
            until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def test_jupyter(jupyter_url, tmp_path):
    file = {"type": "file", "format": "text", "content": "Hello, 世界"}
    (status, saved, _, read, listed, missing, deleted), asked = run(
        connect(f"{jupyter_url}/api/spec.yaml", base_url=jupyter_url, auth=TOKEN),
        calls("get_api_status"),
        calls("put_api_contents_path", path="notes/a b.txt", body=file),
        calls("patch_api_contents_path", path="notes/a b.txt", body={"path": "notes/c.txt"}),
        calls("get_api_contents_path", path="notes/c.txt", content=1),
        calls("get_api_contents_path", path="/"),
        calls("get_api_contents_path", path="notes/a b.txt"),
        calls("delete_api_contents_path", path="notes/c.txt"),
    )
    assert told(status)["kernels"] == 0 and told(saved)["name"] == "a b.txt"
    assert told(read)["content"] == file["content"]
    assert [entry["name"] for entry in told(listed)["content"]] == ["notes"]
    assert told(missing)["details"]["status"] == 404 and told(deleted) == {"status": 204}
    assert not list((tmp_path / "root/notes").glob("*.txt")) and len(asked) == 3
