"""One agent behind a real ASGI server, as under FastAPI."""

import asyncio
import contextlib
import gc
import socket

import aiohttp
import pytest
from support import need_module
from support.server import HANG, call, chunk, sse, streamed

from toolturn import Agent, RunBusy, events, tool

pytestmark = pytest.mark.slow


@pytest.fixture
def paid():
    return []


@pytest.fixture
def ended():
    return asyncio.Queue()


@contextlib.asynccontextmanager
async def serve(*endpoints):
    import uvicorn
    from starlette.applications import Starlette
    from starlette.routing import Route

    app = Starlette(routes=[Route(f"/{f.__name__}", f) for f in endpoints])
    web = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        serving = asyncio.create_task(web.serve([listening]))
        async with aiohttp.ClientSession(
            f"http://127.0.0.1:{listening.getsockname()[1]}"
        ) as client:
            yield client
        web.should_exit = True
        await serving


@pytest.fixture
async def client(server, tmp_path, paid, ended):
    need_module("uvicorn")
    from starlette.responses import JSONResponse, StreamingResponse

    @tool(approval=True)
    def refund(cents: int) -> str:
        paid.append(cents)
        return "refunded"

    loop = asyncio.get_running_loop()

    def listen(state, entry):
        if isinstance(entry, events.RunEnded):
            loop.call_soon_threadsafe(ended.put_nowait, entry.status)

    agent = Agent(server.model(), tools=[refund], store=tmp_path / "runs.db", listeners=listen)

    async def tell(request):
        stream = agent.conversation("chat").astream("Tell me a story")
        return StreamingResponse(e.text async for e in stream if isinstance(e, events.TextDelta))

    def ask(request):  # a blocking endpoint runs on a thread
        return JSONResponse(agent.conversation("chat").run("Refund $5").to_dict())

    def approve(request):
        try:
            result = agent.resume(request.query_params["run"], approve=[request.query_params["id"]])
        except RunBusy:
            return JSONResponse({"text": "busy"})
        return JSONResponse(result.to_dict())

    async with serve(tell, ask, approve) as client:
        yield client
    await agent.aclose()


async def get(client, path, **query):
    async with client.get(path, params=query) as response:
        return await response.json()


async def test_an_approval_that_is_sent_many_times_at_once_pays_once(client, server, paid):
    server.says(streamed(call("refund", {"cents": 500})), streamed("Refunded."))
    paused = await get(client, "/ask")
    decision = {"run": paused["id"], "id": paused["pending"][0]["id"]}
    answers = await asyncio.gather(*(get(client, "/approve", **decision) for _ in range(8)))
    assert {answer["text"] for answer in answers} - {"busy"} == {"Refunded."}
    assert paid == [500]


async def test_a_client_that_disconnects_cancels_its_run(client, server, ended):
    server.says(sse(chunk(content="Once"), HANG), streamed("Hello."))
    response = await client.get("/tell")
    assert await response.content.readany() == b"Once"
    response.close()
    assert await ended.get() == "cancelled"
    assert (await get(client, "/ask"))["text"] == "Hello."


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("kept", ["conversation", "agent", "nothing"])
@pytest.mark.parametrize("form", ["async", "blocking", "blocking, and the model stalls"])
async def test_the_next_prompt_works_after_a_disconnect(server, tmp_path, no_collector, form, kept):
    need_module("uvicorn")
    from starlette.responses import JSONResponse, StreamingResponse

    agents = []

    def new_agent():
        store = None if kept == "conversation" else tmp_path / "runs.db"
        agents.append(Agent(server.model(), store=store))
        return agents[-1]

    first = new_agent().conversation("chat")

    def chat():
        if kept == "conversation":
            return first
        return (first.agent if kept == "agent" else new_agent()).conversation("chat")

    async def tell(request):
        if form == "async":
            stream = chat().astream("Tell me a story")
            body = (e.text async for e in stream if isinstance(e, events.TextDelta))
        else:
            stream = chat().stream("Tell me a story")
            body = (e.text for e in stream if isinstance(e, events.TextDelta))
        return StreamingResponse(body)

    def ask(request):
        return JSONResponse(chat().run("Say hello").to_dict())

    more = [] if "stalls" in form else [chunk(content=" upon")] * 2000
    server.says(sse(chunk(content="Once"), *more, HANG), streamed("Hello."))
    async with serve(tell, ask) as client:
        response = await client.get("/tell")
        assert (await response.content.readany()).startswith(b"Once")
        response.close()
        assert (await get(client, "/ask"))["text"] == "Hello."
    for agent in agents:
        await agent.aclose()
