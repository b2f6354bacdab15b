"""A web app, as ASGI and as WSGI, that makes an agent for each request and never closes it."""

import logging
import os
import threading

import flask
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from toolturn import Agent, Model, events, tool

logging.getLogger("toolturn").setLevel(logging.CRITICAL)
never = threading.Event()


def chat(query):
    @tool(effect="read", timeout=0.02)
    def fetch() -> str:
        """Stands for a request with no timeout."""
        never.wait()

    @tool(effect="write")
    def note() -> str:
        return "noted"

    model = Model("compatible:mock", base_url=os.environ["SOAK_MODEL"], api_key="test")
    agent = Agent(model, tools=[fetch, note], store=os.environ["SOAK_STORE"])
    return agent.conversation(query["chat"])


def answer(query):
    result = chat(query).run(query["prompt"])
    return {"text": result.text, "errors": [call.error for call in result.calls]}


def texts(query):
    stream = chat(query).stream(query["prompt"])
    return (event.text for event in stream if isinstance(event, events.TextDelta))


def ask(request):
    return JSONResponse(answer(request.query_params))


async def stream(request):
    return StreamingResponse(texts(request.query_params))


async def astream(request):
    told = chat(request.query_params).astream(request.query_params["prompt"])
    return StreamingResponse(e.text async for e in told if isinstance(e, events.TextDelta))


asgi = Starlette(routes=[Route(f"/{f.__name__}", f) for f in (ask, stream, astream)])

wsgi = flask.Flask(__name__)
wsgi.add_url_rule("/ask", "ask", lambda: answer(flask.request.args))
wsgi.add_url_rule("/stream", "stream", lambda: texts(flask.request.args))
