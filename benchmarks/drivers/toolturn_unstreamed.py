"""toolturn asking for whole replies, as autoagents does. It runs only the `anchor` case."""

from . import toolturn


def make(base_url, model, tools):
    return toolturn.make(base_url, model, tools, stream=False)
