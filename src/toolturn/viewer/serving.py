"""The ASGI app of `toolturn serve`: the viewer's page, in front of `toolturn.web.app`."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from toolturn.viewer.page import page
from toolturn.viewer.routes import HEADERS, Access, Routes
from toolturn.viewer.source import Source

_CHAT_ROUTES = ("chat", "ag-ui", "conversations", "approvals")


class ServedPage:
    """Every request is checked here first, and so `chat_app` may trust whoever reaches it.

    The page can continue and decide the conversations whose stored ids begin with `prefix`.
    """

    def __init__(self, source: Source, chat_app: ASGIApp, prefix: str) -> None:
        self.access = Access()
        self._routes = Routes(source, page(served={"prefix": prefix}))
        self._chat_app = chat_app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        path, query = scope["path"], request.query_params
        answer = self.access.refusal(path, query, request.headers)
        if answer is None and path.split("/")[1] in _CHAT_ROUTES:
            return await self._chat_app(scope, receive, send)
        status, body, kind = answer or await asyncio.to_thread(self._routes.get, path, query)
        headers = HEADERS | {"Content-Type": f"{kind}; charset=utf-8"}
        await Response(body, status, headers)(scope, receive, send)
