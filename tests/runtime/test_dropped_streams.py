import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.servers import until

from toolturn import Agent, Context, RunBusy, events, tool
from toolturn.store import open_store
from toolturn.testing import Scripted, calls


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def read_until(stream, kind):
    while not isinstance(next(stream), kind):
        pass
    return stream


class Payment:
    def __init__(self, **options):
        self.entered, self.release, self.paid = threading.Event(), threading.Event(), []

        @tool(effect="write", timeout=5, **options)
        def pay():
            self.entered.set()
            self.release.wait()
            self.paid.append(True)
            return "paid"

        self.chat = Agent(Scripted(calls("pay"), "next"), tools=[pay]).conversation()

    def stream(self):
        return read_until(self.chat.stream("go"), events.CallStarted)


def test_the_collector_does_not_wait_for_a_write_which_is_still_recorded():
    payment = Payment()
    cycle = [payment.stream()]
    cycle.append(cycle)
    payment.entered.wait()
    del cycle
    gc.collect()
    payment.release.set()  # had the collector waited, the call would have timed out by now
    result = payment.chat.run("go on")
    assert result.messages[2].results[0].text == "paid"


@pytest.mark.parametrize("how", ["break", "close", "close on another thread"])
def test_leaving_a_stream_waits_for_its_write(how):
    payment = Payment()
    stream = payment.stream()
    payment.entered.wait()
    threading.Timer(0.05, payment.release.set).start()
    if how == "break":
        del stream
    elif how == "close":
        stream.close()
    else:
        with ThreadPoolExecutor() as pool:
            pool.submit(stream.close).result()
    assert payment.paid == [True]


def test_an_inline_write_whose_thread_has_left_is_not_run():
    payment = Payment(inline=True)
    payment.release.set()
    stream = payment.stream()
    result = payment.chat.run("go on")
    assert result.text == "next"
    assert payment.paid or "not run" in result.messages[2].results[0].text
    stream.close()


def test_a_tool_cannot_cancel_its_own_stream_with_a_prompt():
    @tool(effect="write")
    def again():
        with pytest.raises(RunBusy):
            chat.run("again")
        return "busy"

    chat = Agent(Scripted(calls("again"), "done"), tools=[again]).conversation()
    assert list(chat.stream("go"))[-1].result.calls[0].value == "busy"


@pytest.mark.slow
def test_a_slow_reader_goes_on_after_its_lease_was_released(path):
    look = tool(lambda: "seen", name="look", effect="write")
    agent = Agent(Scripted(calls("look"), "one two"), tools=[look], store=path)
    stream, store = agent.conversation("c").stream("go"), open_store(path)
    for kind in events.CallStarted, events.TextDelta:
        read_until(stream, kind)
        until(lambda: store.runs()[0].status == "interrupted")
    *_, ended, finished = stream
    assert (ended.status, finished.result.text) == ("completed", "one two")
    assert store.runs()[0].status == "completed"
    assert len(Agent(Scripted(), store=path).conversation("c").messages) == 4


@pytest.mark.slow
def test_another_process_takes_over_from_a_dropped_stream(path):
    chat = Agent(Scripted("one two", "third"), store=path).conversation("c")
    stream = read_until(chat.stream("first"), events.TextDelta)
    code = (
        "import sys; from toolturn import Agent; from toolturn.testing import Scripted\n"
        "Agent(Scripted('second'), store=sys.argv[1]).conversation('c').run('next')"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
    with pytest.raises(RunBusy, match="new prompt"):
        list(stream)
    assert [m.text for m in chat.run("last").messages[-3:]] == ["second", "last", "third"]


@pytest.mark.slow
def test_a_stream_that_is_being_read_is_left_alone(path):
    release = threading.Event()

    def work(ctx: Context):
        while not release.wait(0.05):
            ctx.progress("working")

    agent = Agent(Scripted(calls("work"), "done"), tools=[work], store=path)
    stream = read_until(agent.conversation("c").stream("go"), events.CallStarted)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(list, stream)
        try:
            with pytest.raises(RunBusy):
                agent.conversation("c").run("meanwhile")
        finally:
            release.set()
        assert reading.result()[-1].result.text == "done"


def test_streams_that_are_collected_on_any_thread_are_all_cancelled(path, caplog):
    agent, store = Agent(Scripted(*["one two"] * 100), store=path), open_store(path)
    thresholds = gc.get_threshold()
    gc.set_threshold(100, 2, 2)
    try:
        for number in range(100):
            cycle = [agent.conversation(f"c{number}").stream("hi"), [[] for _ in range(number)]]
            cycle.append(cycle)
            next(cycle[0])
            del cycle
    finally:
        gc.set_threshold(*thresholds)
    gc.collect()
    until(lambda: len(store.runs(status="cancelled")) == 100)
    gc.collect()  # a task logs its unseen error as it is collected
    assert "already running" not in caplog.text
