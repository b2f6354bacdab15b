"""Serves an agent to chat front ends, with an inbox for approvals. See docs/guides/web.md."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any
from uuid import UUID

from toolturn.errors import missing_extra
from toolturn.web.ag_ui import AgUiStream, ag_ui_messages
from toolturn.web.vercel import VercelStream, vercel_messages

if TYPE_CHECKING:
    from starlette.applications import Starlette
    from starlette.requests import Request

    from toolturn import Agent

__all__ = ["AgUiStream", "VercelStream", "ag_ui_messages", "app", "vercel_messages"]

UserId = str | int | UUID | None


def app(
    agent: "Agent[Any]",
    *,
    user: "Callable[[Request], UserId | Awaitable[UserId]]",
    deps: "Callable[[Request, str], Any] | None" = None,
    supervisor: "Callable[[Request], bool | Awaitable[bool]] | None" = None,
    name: str = "web",
    max_body_bytes: int = 8 * 1024 * 1024,
) -> "Starlette":
    """An ASGI app with chat streams, each user's conversations and an inbox for approvals.

    The functions may be sync or async.

    Args:
        agent: It needs a store, which holds the history.
        user: Gives the id of the request's user, or None for a 401.
        deps: Gives a run's deps. It gets the id of the conversation's owner, as text, also when
            a supervisor resumes the run.
        supervisor: Says whether the request's user may decide any call. With it, only supervisors
            decide. Without it, users decide the calls of their own conversations.
        name: Keeps apart the conversations of several apps that share a store.
        max_body_bytes: A longer request body is refused.
    """
    try:
        import starlette  # noqa: F401
    except ImportError:
        raise missing_extra("web", "toolturn.web.app") from None
    from toolturn.web.chats import Chats
    from toolturn.web.routes import Routes

    return Routes(Chats(agent, name), user, deps, supervisor, max_body_bytes).app()
