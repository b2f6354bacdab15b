"""Many runs at once against a rate limit: how many fail, and how near the least time they take.

    python benchmarks/rate_limit.py [--runs 1000] [--limit 100] [--only sliding]

The server is a mock on loopback, in a process of its own. Each limiter lets `limit` requests
through at once and `limit` more each second, so the least time is `runs / limit - 1` seconds.
"""

import argparse
import asyncio
import multiprocessing
import socket
import sys
import time
from collections import deque

from aiohttp import web

from toolturn import Agent, Model

TARGET = 1.3
ANSWER = {"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}]}


class TokenBucket:
    def __init__(self, limit):
        self.limit, self.tokens, self.at = limit, limit, 0.0

    def allows(self, now):
        self.tokens = min(self.limit, self.tokens + (now - self.at) * self.limit)
        self.at = now
        allowed = self.tokens >= 1
        self.tokens -= allowed
        return allowed


class FixedWindow:
    def __init__(self, limit):
        self.limit, self.window, self.count = limit, 0, 0

    def allows(self, now):
        if int(now) != self.window:
            self.window, self.count = int(now), 0
        self.count += 1
        return self.count <= self.limit


class SlidingWindow:
    counts_refused = False

    def __init__(self, limit):
        self.limit, self.times = limit, deque()

    def allows(self, now):
        while self.times and self.times[0] <= now - 1:
            self.times.popleft()
        allowed = len(self.times) < self.limit
        if allowed or self.counts_refused:
            self.times.append(now)
        return allowed


class CountingWindow(SlidingWindow):
    counts_refused = True


LIMITERS = {
    "bucket": TokenBucket,
    "fixed": FixedWindow,
    "sliding": SlidingWindow,
    "counting": CountingWindow,
}


def serve(listener, name, limit, retry_after, refused, ready):
    limiter = LIMITERS[name](limit)
    headers = {"Retry-After": "1"} if retry_after else {}

    async def answer(request):
        await request.read()
        if limiter.allows(time.monotonic()):
            return web.json_response(ANSWER)
        refused.value += 1
        return web.json_response({"error": {"message": "Slow down."}}, status=429, headers=headers)

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    web.run_app(app, sock=listener, backlog=4096, print=lambda _: ready.set())


async def batch(url, runs):
    async with Agent(Model("compatible:mock", base_url=url)) as agent:
        began = time.monotonic()
        started = (agent.arun(str(number)) for number in range(runs))
        results = await asyncio.gather(*started, return_exceptions=True)
        return time.monotonic() - began, sum(isinstance(r, Exception) for r in results)


def measure(name, retry_after, runs, limit):
    context = multiprocessing.get_context("spawn")
    refused, ready = context.Value("i", 0), context.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, name, limit, retry_after, refused, ready)
        server = context.Process(target=serve, args=arguments)
        server.start()
        try:
            if not ready.wait(60):
                raise RuntimeError("The server did not start.")
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return *asyncio.run(batch(url, runs)), refused.value
        finally:
            server.kill()
            server.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--limit", type=int, default=100, help="requests a second")
    parser.add_argument("--only", choices=LIMITERS)
    options = parser.parse_args()
    least = options.runs / options.limit - 1
    if least <= 0:
        parser.error("--runs must be over --limit")
    missed = False
    print("limiter   Retry-After  seconds  x least  failed  refused")
    for name in [options.only] if options.only else LIMITERS:
        for retry_after in True, False:
            seconds, failed, refused = measure(name, retry_after, options.runs, options.limit)
            told = "yes" if retry_after else "no"
            figures = f"{seconds:7.2f}{seconds / least:9.2f}{failed:8}{refused:9}"
            print(f"{name:<10}{told:<13}{figures}", flush=True)
            missed |= bool(failed) or seconds > TARGET * least
    sys.exit(missed)


if __name__ == "__main__":
    main()
