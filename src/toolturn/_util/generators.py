"""Closing nested async generators in order."""

import sys
from collections.abc import (
    AsyncGenerator,
    Awaitable,
)
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class owned(Generic[T]):
    """`contextlib.aclosing`, for a generator that only its owner may close.

    A loop that shuts down closes all the generators that it knows at once, and nested ones then
    fail with "asynchronous generator is already running".
    """

    def __init__(self, generator: AsyncGenerator[T]) -> None:
        self._generator = generator
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, leave_to_owner)
        self._closing = generator.aclose()  # a generator takes its hooks at its first use
        sys.set_asyncgen_hooks(*hooks)

    async def __aenter__(self) -> AsyncGenerator[T]:
        return self._generator

    def __aexit__(self, *exception: object) -> Awaitable[None]:
        return self._closing


def leave_to_owner(generator: AsyncGenerator[Any, Any]) -> None:
    """The owner is collected too, and closes it."""
