"""Celery tasks, with files for a broker. `python celery_tasks.py NAME` prints one's result."""

import json
import sys
import time

from celery import Celery, current_task
from celery.exceptions import SoftTimeLimitExceeded

from toolturn import Agent
from toolturn.testing import Scripted, calls

app = Celery("celery_tasks", broker="filesystem://", backend="db+sqlite:///results.db")
app.conf.broker_transport_options = {
    "data_folder_in": ".",
    "data_folder_out": ".",
    "polling_interval": 0.05,
}
app.conf.worker_enable_remote_control = False

Agent(Scripted("Hello.")).run("Hi")  # so that the pool is forked from a process with a loop


@app.task(name="answer", bind=True)
def answer(self):
    def task_id() -> str:
        return current_task.request.id

    result = Agent(Scripted(calls("task_id"), "Done."), tools=[task_id]).run("Go")
    return result.calls[0].value == self.request.id


@app.task(name="overrun", soft_time_limit=1)
def overrun():
    def hang() -> None:
        time.sleep(60)

    try:
        return Agent(Scripted(calls("hang"), "Done."), tools=[hang]).run("Go").text
    except SoftTimeLimitExceeded:
        return "stopped"


if __name__ == "__main__":
    print(json.dumps([app.send_task(name).get(90, interval=0.05) for name in sys.argv[1:]]))
