"""A shop behind `web.app`, with a model that does what each prompt says."""

import contextlib
import json
import socket
import threading

from support.servers import until
from toolturn import Agent, Context, Model, OutcomeUnknown, ProviderError, Reply, tool
from toolturn.events import ArgumentsDelta, ReasoningDelta, TextDelta
from toolturn.messages import Assistant, Results, Text, ToolCall, User
from toolturn.providers import Backend

SECRET = "hunter2-in-an-exception"


class Obedient(Backend):
    """The prompt `refund:5 lookup:1` makes those two calls. Any other is echoed."""

    def __init__(self):
        self.requests = []
        self.down = self.restarted = False

    async def respond(self, request):
        self.requests.append(list(request.messages))
        last = request.messages[-1]
        prompt = next(m.text for m in reversed(request.messages) if isinstance(m, User))
        if self.down or prompt == "break":
            yield [TextDelta("Well")]
            raise ProviderError(f"Bad key {SECRET}", kind="auth")
        if prompt == "restart" and not self.restarted:
            self.restarted = True
            yield [TextDelta("Wrong start"), ArgumentsDelta(0, "lookup", '{"n')]
            raise ProviderError("The stream broke.", kind="cut_short", retry_after=0)
        asked = [word.split(":") for word in prompt.split() if ":" in word]
        if isinstance(last, Results) or not asked:
            told = isinstance(last, Results) and [r.error or r.text for r in last.results]
            text = f"Done: {' '.join(told)}" if told else f"You said {prompt}"
            yield [ReasoningDelta("Thinking.")]
            yield [TextDelta(text[:3])]
            yield [TextDelta(text[3:])]
            yield [Reply(Assistant((Text(text),)))]
            return
        calls = []
        for index, (name, n) in enumerate(asked):
            text = json.dumps({"task": f"refund:{n}"} if name == "ask_agent" else {"n": int(n)})
            calls.append(ToolCall(f"c{index}", name, text))
            yield [ArgumentsDelta(index, name, text[:4])]
            yield [ArgumentsDelta(index, name, text[4:])]
        yield [Reply(Assistant(tuple(calls)))]


class Shop:
    def __init__(self, store, **options):
        self.paid, self.backend = [], Obedient()
        self.entered, self.gate = threading.Event(), threading.Event()
        self.gate.set()

        @tool(approval=True, preview=lambda n: f"Refund ${n}")
        def refund(ctx: Context, n: int) -> str:
            """Refund."""
            self.entered.set()
            assert self.gate.wait(30)
            self.paid.append((ctx.deps, n))
            return f"paid{n}"

        @tool(effect="write")
        def note(n: int) -> str:
            """Write a note."""
            self.entered.set()
            assert self.gate.wait(30)
            return f"noted{n}"

        @tool(effect="read")
        def lookup(ctx: Context, n: int) -> dict:
            """Look up."""
            ctx.progress("Looking")
            return {"found": n}

        @tool(effect="read")
        def crash(n: int) -> str:
            """Fail."""
            raise RuntimeError(SECRET)

        @tool(effect="write")
        def lose(n: int) -> str:
            """Pay, and lose the answer."""
            raise OutcomeUnknown(SECRET)

        @tool(external=True)
        def pick(n: int) -> str:
            """Ask the page."""

        @tool(effect="idempotent")
        async def program(ctx: Context, n: int) -> str:
            """Call other tools."""
            await ctx.call("lookup", n=n)
            return await ctx.call("refund", n=n)

        model = Model("obedient", backend=self.backend, retries=1)
        inner = Agent(model, tools=[refund], store=store)
        tools = [refund, note, lookup, crash, lose, pick, program, inner]
        self.agent = Agent(model, tools=tools, store=store, **options)

    def app(self, **options):
        from toolturn import web

        given = {
            "user": lambda request: request.headers.get("x-user"),
            "deps": lambda request, user: f"deps of {user}",
        }
        return web.app(self.agent, **given | options)


async def is_boss(request):
    return request.headers["x-user"].startswith("boss")


@contextlib.contextmanager
def serving(app):
    """The URL of the app on a real uvicorn."""
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
