"""`ctx.call`: a tool calls another through the same gate and journal."""

import asyncio
import contextlib

import pytest

from toolturn import Agent, ApprovalRequired, Context, Hooks, Toolbox, ToolError, events, tool
from toolturn.testing import Scripted, calls


class Shop:
    def __init__(self, body, store=None, **options):
        self.paid, self.read, self.store = [], [], store

        @tool(effect="read")
        async def price(item: str) -> dict:
            self.read.append(item)
            await asyncio.sleep(0.01 if item == "slow" else 0)
            return {"item": item, "cents": len(item), "text": "x" * 10_000}

        @tool(effect="write", **options)
        def pay(ctx: Context, cents: int) -> str:
            self.paid.append((cents, ctx.idempotency_key))
            if cents == 504:
                raise TimeoutError
            return "[1]"

        async def job(ctx: Context, plan: str = "") -> object:
            return await body(ctx, plan)

        self.tools = [tool(job, inner_tools=[price]), pay]

    def agent(self, *script, **options):
        return Agent(Scripted(*script), tools=self.tools, store=self.store, **options)


async def buy(ctx, item):
    return await ctx.call("pay", cents=(await ctx.call("price", item=item))["cents"])


async def buy_two(ctx, plan):
    return await asyncio.gather(buy(ctx, "slow"), buy(ctx, "a"))


def test_an_inner_call_gives_the_whole_value_and_is_recorded_under_its_parent():
    async def body(ctx, plan):
        return len((await ctx.call("price", item="lamp"))["text"]), await buy(ctx, "lamp")

    shop = Shop(body)
    agent = shop.agent(calls("job"), calls("price", item="x"), "Done.", max_concurrency=1)
    *seen, finished = agent.stream("Go")
    job, *inner, direct = finished.result.calls
    assert (job.value, direct.error) == ((10_000, "[1]"), "unknown_tool")
    assert [(call.name, call.parent) for call in inner] == [
        (name, job.id) for name in ("price", "price", "pay")
    ]
    assert shop.paid == [(4, inner[-1].id)]
    assert [e.parent for e in seen if isinstance(e, events.CallStarted)] == [None, *[job.id] * 3]


@pytest.mark.parametrize("stored", [False, True])
def test_approval_pauses_the_parent_and_nothing_is_repeated(stored, tmp_path):
    shop = Shop(buy_two, tmp_path / "runs.db" if stored else None, approval=True)
    result = shop.agent(calls("job")).run("Go")
    assert [(p.name, p.arguments["cents"]) for p in result.pending] == [("pay", 1)] + [
        ("pay", 4)
    ] * (len(result.pending) - 1)
    assert shop.agent().resume(result.id if stored else result).status == "paused"
    while result.pending:
        run = result.id if stored else result
        result = shop.agent("Done.").resume(run, approve=result.pending[:1])
    assert (result.text, result.calls[0].value) == ("Done.", ["[1]", "[1]"])
    assert (sorted(cents for cents, _ in shop.paid), shop.read) == ([1, 4], ["slow", "a"])


def test_a_tool_cannot_catch_a_pause_and_go_on():
    async def body(ctx, plan):
        for cents in 1, 2:
            with contextlib.suppress(BaseException):
                await ctx.call("pay", cents=cents)
        return "all paid"

    shop = Shop(body, approval=lambda cents: cents == 1)
    result = shop.agent(calls("job")).run("Go")
    assert (result.status, shop.paid, result.calls[0].result) == ("paused", [], None)


@pytest.mark.parametrize(
    ("options", "agent_options", "arguments", "kind"),
    [
        ({"scopes": ["billing"]}, {}, {"cents": 1}, "permission"),
        ({}, {}, {"cents": "many"}, "validation"),
        ({}, {"hooks": Hooks(before_call=lambda c: c.name != "pay")}, {"cents": 1}, "permission"),
        ({"approval": True}, {"approver": lambda pending: "No."}, {"cents": 1}, "permission"),
    ],
)
def test_the_gate_applies(options, agent_options, arguments, kind):
    async def body(ctx, plan):
        try:
            await ctx.call("pay", **arguments)
        except ToolError as error:
            return error.kind

    shop = Shop(body, **options)
    assert shop.agent(calls("job"), ".", **agent_options).run("Go").calls[0].value == kind
    assert shop.paid == []


def test_an_unknown_outcome_that_is_caught_still_stops_later_prompts():
    async def body(ctx, plan):
        with contextlib.suppress(ToolError):
            await ctx.call("pay", cents=504)

    shop = Shop(body)
    chat = shop.agent(calls("job"), "Done.").conversation()
    (unknown,) = chat.run("Go").unsettled
    later = shop.agent(calls("pay", cents=1)).conversation(saved=chat.to_json()).run("Again")
    assert (unknown.name, later.pending[0].unsettled) == ("pay", (unknown.id,))


def test_a_corrected_call_gets_each_recorded_write_once():
    async def body(ctx, plan):
        for step in plan.split():
            await ctx.call("pay", cents=int(step))

    plans = ["1 2 oops", "1 oops", "1 2 2", "1"]
    shop = Shop(body)
    shop.agent(*(calls("job", plan=plan) for plan in plans), "Done.").run("Go")
    assert [cents for cents, _ in shop.paid] == [1, 2, 2, 1]


def test_a_replay_that_makes_other_writes_runs_nothing():
    amounts = iter([1, 2])

    async def body(ctx, plan):
        await ctx.call("pay", cents=next(amounts))

    shop = Shop(body, approval=lambda cents: cents == 1)
    agent = shop.agent(calls("job"), "Sorry.")
    paused = agent.run("Go")
    done = agent.resume(paused, approve=paused.pending)
    assert "other calls than before" in done.calls[0].result.text
    assert (shop.paid, done.status, done.pending) == ([], "completed", [])


def test_depth_is_bounded_and_a_read_calls_no_write():
    async def deeper(ctx, plan):
        return await ctx.call("job")

    result = Shop(deeper).agent(calls("job"), ".").run("Go")
    assert len(result.calls) == 6 and "5 deep" in result.calls[0].result.text
    shop = Shop(lambda ctx, plan: ctx.call("pay", cents=1))
    shop.tools[0] = shop.tools[0].replace(effect="read")
    assert (shop.agent(calls("job"), ".").run("Go").calls[0].error, shop.paid) == ("permission", [])


def test_a_blocking_tool_can_make_inner_calls():
    def job(ctx: Context) -> object:
        return asyncio.run(ctx.call("double", n=2))

    def double(n: int) -> int:
        return 2 * n

    assert Agent(Scripted(calls("job"), "."), tools=[job, double]).run("Go").calls[0].value == 4


def test_a_new_prompt_tells_the_model_what_a_paused_call_had_done():
    async def body(ctx, plan):
        for cents in 1, 2:
            await ctx.call("pay", cents=cents)

    chat = Shop(body, approval=lambda cents: cents == 2).agent(calls("job"), "Fine.").conversation()
    chat.run("Go")
    assert chat.transcript()[-1]["pending"][0]["name"] == "pay"
    assert 'pay({\\"cents\\":1})' in chat.run("Stop").messages[2].results[0].text


async def test_a_cancel_lets_an_inner_write_finish_and_the_run_resume():
    started, paid = asyncio.Event(), []

    @tool(effect="write")
    async def pay(cents: int) -> None:
        started.set()
        await asyncio.sleep(0.02)
        paid.append(cents)

    @tool(effect="idempotent")
    async def job(ctx: Context) -> None:
        for cents in 1, 2:
            await ctx.call("pay", cents=cents)

    chat = Agent(Scripted(calls("job"), "Done."), tools=[job, pay]).conversation()
    running = asyncio.create_task(chat.arun("Go"))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    assert paid == [1]
    assert ((await chat.aresume()).text, paid) == ("Done.", [1, 2])


async def test_a_toolbox_asks_its_approver_about_inner_calls():
    shop = Shop(buy_two, approval=True)
    with contextlib.suppress(ApprovalRequired):
        assert (await Toolbox(shop.tools).acall("job", "{}")).error == "permission"
    call = await Toolbox(shop.tools, approver=lambda pending: True).acall("job", "{}")
    assert (call.error, len(shop.paid)) == (None, 2)
