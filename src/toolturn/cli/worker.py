"""`toolturn worker`: one process of a fleet."""

import asyncio
import contextlib
import logging
import signal
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolturn.cli.loading import load_agent, load_object
from toolturn.cli.options import store_option
from toolturn.cli.terminal import safe

if TYPE_CHECKING:
    from toolturn import Agent
    from toolturn.temporal import Worker

app = typer.Typer(add_completion=False)

_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT


@app.command()
def worker(
    target: Annotated[str, typer.Argument(metavar="FILE_OR_MODULE:NAME", help="The agent.")],
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Temporal's. By default TEMPORAL_ADDRESS, or localhost:7233."
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default TEMPORAL_NAMESPACE, or default.")
    ] = None,
    task_queue: Annotated[
        str, typer.Option(metavar="NAME", help="One for each agent.")
    ] = "toolturn",
    store: Annotated[str | None, store_option("In place of the agent's store.")] = None,
    deps: Annotated[
        str | None,
        typer.Option(metavar="FILE_OR_MODULE:FUNCTION", help="Makes each run's deps."),
    ] = None,
    max_runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most runs at once. By default 100.")
    ] = None,
    requests_per_second: Annotated[
        float | None, typer.Option(metavar="N", help="This worker's limit on model requests.")
    ] = None,
    drain_seconds: Annotated[
        float, typer.Option(min=0, metavar="N", help="How long runs go on after SIGTERM.")
    ] = 20,
) -> None:
    """Advance an agent's runs as Temporal hands them out. SIGTERM drains the worker."""
    from toolturn.temporal import Worker

    agent = load_agent(target)
    if store:
        agent.store = store
    made = Worker(
        agent,
        address,
        namespace=namespace,
        task_queue=task_queue,
        deps=load_object(deps) if deps else None,
        max_runs=max_runs,
        requests_per_second=requests_per_second,
        drain_seconds=drain_seconds,
    )
    # toolturn logs each failure in one line, which the SDK would repeat with a traceback.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
    asyncio.run(_serve(made, agent))


async def _serve(worker: "Worker", agent: "Agent[Any]") -> None:
    loop = asyncio.get_running_loop()

    def drain() -> None:
        print("Draining. A second signal ends the worker at once.", file=sys.stderr)
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        worker.stop()

    async def announce() -> None:
        await worker.ready.wait()
        print(safe(f"Serving queue {worker.task_queue} from {agent.store!r}."), file=sys.stderr)

    with contextlib.suppress(NotImplementedError):  # Windows
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, drain)
    announcing = asyncio.create_task(announce())
    async with agent:
        await worker.run()
    announcing.cancel()
