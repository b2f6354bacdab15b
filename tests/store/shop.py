"""An agent whose tools leave a trace in a file, and the ways to stop its process."""

import contextlib
import dataclasses
import itertools
import os
import resource
import signal
import time
from pathlib import Path

from toolturn import Agent, Context, RunBusy, StoreError, tool
from toolturn.core.messages import Assistant, Results
from toolturn.events import CallFinished
from toolturn.store import Store, open_store
from toolturn.testing import Scripted, calls

ONCE_ONLY = ["email", "charge", "refund"]
WHOLE_SCRIPT = (("look_up", "email", "sync"), ("charge", "refund"))


def store_at(location, **options):
    return type(open_store(location))(location, **options)


def assert_sendable(messages):
    """Every call has exactly one result, directly after its turn."""
    for before, after in itertools.pairwise([None, *messages, None]):
        asked = [call.id for call in before.calls] if isinstance(before, Assistant) else []
        told = [result.call_id for result in after.results] if isinstance(after, Results) else []
        assert asked == told


@dataclasses.dataclass
class Shop:
    location: str | Store
    ledger: Path
    script: tuple = WHOLE_SCRIPT
    lease_seconds: float = 20
    parallel: bool = True

    def write(self, *words):
        with self.ledger.open("a") as file:
            file.write(" ".join(words) + "\n")

    def keys(self, run_id, what):
        """The idempotency key of each time that this happened."""
        lines = self.ledger.read_text().splitlines() if self.ledger.exists() else []
        return [line.split()[2] for line in lines if line.split()[:2] == [run_id, what]]

    def agent(self, at=lambda place: None, reconcile=None):
        """`at` is told of each place where the process could die."""

        def make(name, **options):
            def act(ctx: Context) -> str:
                at(f"before {name}")
                self.write(ctx.run_id, name, ctx.idempotency_key)
                at(f"after {name}")
                return f"{name} done"

            return tool(act, name=name, description="Acts.", **options)

        def reply(request):
            done = sum(isinstance(message, Assistant) for message in request.messages)
            return [calls(name) for name in self.script[done]] if self.script[done:] else "Done."

        def listen(state, entry):
            if isinstance(entry, CallFinished):
                self.write(state.start.id, "announced", entry.id)

        tools = [
            make("look_up", effect="read"),
            make("sync", effect="idempotent"),
            make("email"),
            make("charge", effect="write", reconcile=reconcile),
            make("refund", approval=True),
        ]
        store = self.watched_store(at) if isinstance(self.location, str) else self.location
        model = Scripted(*[reply] * 50)
        return Agent(model, tools=tools, store=store, listeners=listen, parallel=self.parallel)

    def watched_store(self, at):
        class Watched(type(open_store(self.location))):
            def transact(self, work, *, write):
                def watched(execute):
                    value = work(execute)
                    at("before a commit")
                    return value

                if not write:
                    return super().transact(work, write=False)
                at("before a transaction")
                value = super().transact(watched, write=True)
                at("after a commit")
                return value

        return Watched(self.location, lease_seconds=self.lease_seconds)

    def finish(self, run_id, at=lambda place: None):
        """Start or resume a run, and answer its questions as a person with the ledger would."""
        with self.agent(at) as agent:
            try:
                result = agent.run("Settle order A7.", run_id=run_id)
            except RunBusy:
                result = agent.resume(run_id)
            while result.status == "paused":
                answers = {"approve": [], "rerun": [], "results": {}}
                for pending in result.pending:
                    if pending.reason == "approval":
                        answers["approve"].append(pending)
                    elif self.keys(run_id, pending.name):
                        answers["results"][pending.id] = f"{pending.name} done"
                    else:
                        answers["rerun"].append(pending)
                result = agent.resume(run_id, **answers)
            return result


def finish_or_die(shop, run_id, last_place):
    places = itertools.count()

    def at(place):
        if next(places) == last_place:
            shop.write(run_id, "died", place.replace(" ", "_"))
            os.kill(os.getpid(), signal.SIGKILL)

    shop.finish(run_id, at)


def finish_slowly(shop, run_id, pipe):
    shop.agent()  # so that the clock starts after the first-use costs
    pipe.send("ready")
    shop.finish(run_id, lambda place: time.sleep(0.001))


def run_until(shop, place, signal_number, times_before=0):
    """Start the run `r`, and signal this process on coming to a place."""
    visits = itertools.count()

    def at(here):
        if here == place and next(visits) == times_before:
            signal.raise_signal(signal_number)

    try:
        shop.write("r", "outcome", shop.agent(at).run("Settle order A7.", run_id="r").status)
    except RunBusy:
        shop.write("r", "outcome", "busy")


def race_to_approve(shop, run_id, pending_id, barrier):
    agent = shop.agent()
    agent.store.runs()
    barrier.wait()
    try:
        shop.write(run_id, "outcome", agent.resume(run_id, approve=[pending_id]).text)
    except RunBusy:
        shop.write(run_id, "outcome", "busy")


def race_to_start(shop, run_id, barrier):
    agent = shop.agent()
    barrier.wait()
    with contextlib.suppress(RunBusy):
        agent.run("Settle order A7.", run_id=run_id)


def finish_on_a_small_disk(shop, run_id, most_bytes):
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    try:
        shop.finish(run_id)
    except StoreError:
        shop.write(run_id, "outcome", "refused")
