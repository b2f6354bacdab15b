"""The `openai` client every SDK-based driver shares, so they all get the same settings."""

import os

import openai


def http_client():
    return openai.DefaultAioHttpClient() if os.environ.get("BENCH_SDK_HTTP") == "aiohttp" else None


def client(base_url):
    return openai.AsyncOpenAI(
        base_url=base_url, api_key="unused", max_retries=0, http_client=http_client()
    )
