"""Times the embedded model: a one-call question in a warm process, and the whole warm demo.

To time a release, put its `src` folder on PYTHONPATH.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

from toolturn import Agent

CITIES = ["Taipei", "London", "Tokyo", "Paris", "Berlin", "Seoul"]


def get_weather(city: str) -> dict:
    """Get today's weather in a city."""
    return {"sky": "cloudy", "celsius": 10 + len(city)}


def question_seconds() -> float:
    seconds = []
    with Agent("local:", tools=[get_weather]) as agent:
        for city in CITIES:
            began = time.monotonic()
            result = agent.run(f"What is the weather in {city}?")
            seconds.append(time.monotonic() - began)
            assert len(result.calls) == 1 and str(10 + len(city)) in result.text, result.text
    return statistics.median(seconds[1:])  # the first loads the model


def demo() -> tuple[float, float]:
    """Its seconds, and the peak gigabytes of its processes together."""
    began, peak = time.monotonic(), 0
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "TOOLTURN_STORE": os.path.join(folder, "runs.db")}
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        process = psutil.Popen([sys.executable, "-m", "toolturn", "demo"], env=environment, **quiet)
        while process.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.25)
    assert process.returncode == 0
    return time.monotonic() - began, peak / 1e9


if __name__ == "__main__":
    print(f"one-call question: {question_seconds():.1f} s", flush=True)
    demo()  # to fill the caches on disk
    print("demo: {:.1f} s, {:.2f} GB".format(*demo()))
