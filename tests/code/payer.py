"""A process that runs one program: `payer.py MODE ...`."""

import asyncio
import os
import random
import signal
import sys
import threading

from toolturn import Agent, Context, tool
from toolturn.code import code_mode
from toolturn.messages import Results
from toolturn.store import open_store
from toolturn.testing import Scripted, calls

PROGRAM = """
import random
async def buy(item):
    return await pay(item=item, cents=await price(item=item), memo=random.random())
list(await asyncio.gather(*[buy(item) for item in ("a", "bb", "ccc")])) + [await buy("dddd")]
"""


def agent(store, ledger, seed):
    delays = random.Random(seed)

    @tool(effect="read")
    async def price(item: str) -> int:
        await asyncio.sleep(delays.random() / 50)
        return len(item)

    @tool(effect="write", approval=lambda item: item == "dddd")
    def pay(ctx: Context, item: str, cents: int, memo: float) -> str:
        with open(ledger, "a") as file:
            file.write(f"{item} {ctx.idempotency_key}\n")
        return item

    def reply(request):
        done = isinstance(request.messages[-1], Results)
        return "Done." if done else calls("run_code", code=PROGRAM)

    return Agent(Scripted(reply, reply), tools=code_mode([price, pay]), store=store)


def run_until_killed(location, ledger, run_id, point):
    """Each write of the journal has two points: just before it, and just after."""
    store, passed = open_store(location), iter(range(10_000))
    append = store.append

    def maybe_die():
        if next(passed) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def append_or_die(*arguments, **options):
        maybe_die()
        append(*arguments, **options)
        maybe_die()

    store.append = append_or_die
    payer = agent(store, ledger, seed=point)
    paused = payer.run("Go", run_id=run_id)
    payer.resume(run_id, approve=paused.pending)


def run_and_exit(way):
    if way == "busy":  # the process ends while a program is making calls
        started = threading.Event()

        async def tick() -> None:
            started.set()

        model = Scripted(calls("run_code", code="while True: await tick()"), "Done.")
        busy = Agent(model, tools=code_mode([tick]))
        threading.Thread(target=busy.run, args=["Go"], daemon=True).start()
        started.wait()
        return
    payer = agent(None, os.devnull, seed=0)
    paused = asyncio.run(payer.arun("Go")) if way == "async" else payer.run("Go")
    assert paused.pending
    if way != "paused":
        assert payer.resume(paused, approve=paused.pending).text == "Done."


if __name__ == "__main__":
    if sys.argv[1] == "kill":
        run_until_killed(*sys.argv[2:5], int(sys.argv[5]))
    else:
        run_and_exit(sys.argv[1])
