"""A Flask application, for gunicorn's gevent worker."""

import asyncio
import json
import os
import socket
import threading
import time

import gevent
from flask import Flask, request
from flask_sqlalchemy import SQLAlchemy

from toolturn import Agent, Model, tool
from toolturn.testing import Scripted, calls

app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{os.getcwd()}/shop.db"
db = SQLAlchemy(app)


class Order(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    item = db.Column(db.String)


with app.app_context():
    db.create_all()


@app.get("/orders")
def orders():
    def order(item: str) -> list:
        db.session.add(Order(item=item))
        time.sleep(0.01)
        return [request.args["user"], db.session.query(Order).count(), threading.get_ident()]

    reply = [calls("order", item=item) for item in "abc"]
    result = Agent(Scripted(reply, "Done."), tools=[order], store="runs.db").run("Go")
    db.session.rollback()
    return {
        "told": [json.loads(call.result.text) for call in result.calls],
        "thread": threading.get_ident(),
        "asyncio": asyncio.run(asyncio.sleep(0, "works")),
    }


everyone = threading.Barrier(4, timeout=20)


@app.get("/meet")
def meet():
    """It answers only if four requests are inside a streamed run at once."""

    def wait() -> int:
        return everyone.wait()

    *_, last = Agent(Scripted(calls("wait"), "Done."), tools=[wait]).stream("Go")
    return last.result.calls[0].result.text


@app.get("/background")
def background():
    """A greenlet with no Flask context, whose tools use the application's sockets."""
    ours, theirs = socket.socketpair()

    def receive() -> str:
        return ours.recv(5).decode()

    def send() -> None:
        time.sleep(0.05)
        theirs.sendall(b"hello")

    @tool(timeout=0.05)
    def hang() -> None:
        time.sleep(30)

    reply = [calls("receive"), calls("send"), calls("hang")]
    agent = Agent(Scripted(reply, "Done."), tools=[receive, send, hang])
    result = gevent.spawn(agent.run, "Go").get()
    return [result.calls[0].value, result.calls[2].error]


@app.post("/v1/chat/completions")
def model_server():
    choice = {"index": 0, "delta": {"content": "Hello."}, "finish_reason": "stop"}
    body = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
    return body, {"Content-Type": "text/event-stream"}


@app.get("/http")
def over_http():
    """The worker is its own model server, so it must go on serving while a run waits."""
    return Agent(Model("compatible:any", base_url=request.host_url + "v1")).run("Hi").text
