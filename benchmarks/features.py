"""Times the larger features through Python, HTTP and the command line, at two sizes.

Models are scripted. A command's time is wall time, with Python's start; the rest is CPU.
"""

import json
import logging
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from starlette.testclient import TestClient
from targets import figure, markdown
from wide import Row, cpu_ms, lookup

from toolturn import Agent, Context, OutcomeUnknown, tool, web
from toolturn.code import code_mode
from toolturn.testing import Scripted, calls


def one_run(script, tools, check, streamed=False, **options):
    def run():
        agent = Agent(Scripted(*script), tools=tools, max_rounds=len(script), **options)
        result = list(agent.stream("go"))[-1].result if streamed else agent.run("go")
        assert check(result)

    return cpu_ms(run, 3)


def unknown_outcomes(size, folder):
    @tool(effect="idempotent", retries=0)
    async def put(n: int):
        raise OutcomeUnknown("The answer was lost.")

    script = [*(calls("put", n=n) for n in range(size)), "Done."]
    return one_run(script, [put], lambda result: len(result.unsettled) == size)


def inner_calls(size, folder):
    async def many(ctx: Context):
        return len([await ctx.call("lookup", key="k", n=n) for n in range(size)])

    script = [calls("many"), "Done."]
    return one_run(script, [many, lookup], lambda result: result.calls[0].value == size)


def program(size, folder):
    code = f"len([await lookup(key='k', n=n) for n in range({size})])"
    script = [calls("run_code", code=code), "Done."]
    return one_run(script, [code_mode([lookup])], lambda result: len(result.calls) == size + 1)


def streamed_objects(size, folder):
    script = [json.dumps({"value": [{"key": "k", "n": 1}] * size})]
    return one_run(script, [], lambda r: len(r.output) == size, streamed=True, output=list[Row])


def database_rows(size, folder):
    def rows(ctx: Context):
        return ctx.deps.execute("select * from t")

    database = sqlite3.connect(":memory:")
    database.execute("create table t (id, name)")
    database.executemany("insert into t values (?, 'kettle')", [(n,) for n in range(size)])

    def run():
        agent = Agent(Scripted(calls("rows"), "Done."), tools=[rows])
        assert not agent.run("go", deps=database).calls[0].error

    return cpu_ms(run, 3)


def chat_with(turns, folder):
    """Functions that send a prompt and reload the page, in a chat of this many turns."""
    agent = Agent(Scripted(*["An answer. " * 20] * (turns + 9)), store=folder / "chats.db")
    client = TestClient(web.app(agent, user=lambda request: "ann")).__enter__()
    message = {"role": "user", "parts": [{"type": "text", "text": "A question."}]}

    def send():
        assert "answer" in client.post("/chat", json={"id": "c", "messages": [message]}).text

    for _ in range(turns):
        send()
    return send, lambda: client.get("/conversations/c").raise_for_status()


def command_ms(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "toolturn", *arguments], check=True, capture_output=True)
    return (time.perf_counter() - start) * 1000


def list_an_api(size, folder):
    parameter = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
    operation = {"summary": "Get one record.", "parameters": [parameter], "responses": {}}
    paths = {f"/table{n}/{{id}}": {"get": operation} for n in range(size)}
    description = {"openapi": "3.0.3", "info": {"title": "t", "version": "1"}, "paths": paths}
    (folder / "api.json").write_text(json.dumps(description))
    return command_ms("tools", "--openapi", folder / "api.json", "--api-url", "http://127.0.0.1")


def show_a_run(size, folder):
    script = [*(calls("lookup", key="k", n=n) for n in range(size)), "Done."]
    with Agent(Scripted(*script), tools=[lookup], store=folder / "r.db", max_rounds=999) as agent:
        return command_ms("runs", "show", agent.run("go").id, "--store", folder / "r.db")


CASES = [
    ("Unknown outcomes in a run", 100, unknown_outcomes),
    ("`ctx.call`: inner calls", 100, inner_calls),
    ("Code mode: calls in a program", 100, program),
    ("Streamed typed answer: objects", 100, streamed_objects),
    ("A returned cursor: rows", 1000, database_rows),
    ("HTTP, a prompt: earlier turns", 40, lambda *given: cpu_ms(chat_with(*given)[0])),
    ("HTTP, a reload: earlier turns", 40, lambda *given: cpu_ms(chat_with(*given)[1])),
    ("`tools --openapi`: operations", 100, list_an_api),
    ("`runs show`: rounds", 40, show_a_run),
]


def timed(case, size):
    with tempfile.TemporaryDirectory() as folder:
        return case(size, Path(folder))


if __name__ == "__main__":
    logging.disable()
    table = [["Case", "Size", "ms", "At ten times the size"]]
    for label, size, case in CASES:
        table.append([label, str(size), figure(timed(case, size)), figure(timed(case, 10 * size))])
        print(*table[-1], file=sys.stderr)
    print(markdown(table))
