"""`Browser`: a confined Chromium as a toolset."""

import asyncio
import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from toolturn import Context, Tool, tool
from toolturn._util.options import check_number
from toolturn._util.text import truncate
from toolturn.computer.allowlist import AllowList, origin_of
from toolturn.computer.chromium import find_chromium, launch
from toolturn.computer.device import Device, ToolOptions, checked_size, require_module
from toolturn.computer.inputs import Direction, check_point, offsets
from toolturn.computer.secrets import Secrets
from toolturn.errors import ToolError, UsageError

if TYPE_CHECKING:
    from toolturn.computer.actions import Actions, Step

Ref = Annotated[
    str, Field(pattern=r"^(f\d+)?e\d+$", description="An element's ref in the latest snapshot.")
]
Clicks = Annotated[int, Field(ge=1, le=3, description="2 for a double click.")]

_SNAPSHOT_BYTES = 32 * 1024
_SCHEME = re.compile(r"\s*[a-z][a-z0-9+.-]*:", re.I)


class Browser(Device["Actions"]):
    """Tools that drive a fresh Chromium, which can reach only what `allow` lists.

    Args:
        allow: Hosts (`example.com`, `*.example.com`) and origins (`http://127.0.0.1:8000`).
        secrets: For each origin, values by name. The model types one as `{{name}}`.
        approval: What pauses for approval: `"forms"` and whatever else a page sends once the model
            has acted on it, also the `"requests"` that it sends by itself, or nothing (False).
        executable: Chromium's path. By default `TOOLTURN_CHROMIUM`, then PATH.
        size: The width and height of the page, and so of a screenshot.
        headless: False shows the window on your display.
        timeout: Seconds that a page may take to load, or an approved request to be answered.
    """

    def __init__(
        self,
        allow: Iterable[str],
        *,
        secrets: Mapping[str, Mapping[str, str]] | None = None,
        approval: Literal["forms", "requests", False] = "forms",
        executable: str | os.PathLike[str] | None = None,
        size: tuple[int, int] = (1280, 800),
        headless: bool = True,
        timeout: float = 30,
    ) -> None:
        super().__init__()
        if approval not in ("forms", "requests") and approval is not False:
            raise UsageError(f"approval is 'forms', 'requests' or False, not {approval!r}.")
        check_number("timeout", timeout, 0.1)
        self._allowed = AllowList(allow)
        self._secrets = Secrets(secrets, self._allowed)
        self._approval = approval
        self._executable = executable
        self._headless = headless
        self._size = checked_size("size", size)
        self._timeout = timeout

    def _make_tools(self) -> Sequence[Tool]:
        require_module("playwright", "Browser")
        find_chromium(self._executable)
        shared: ToolOptions = {
            "exclusive": True,
            "batch": "browser",
            "max_result_bytes": _SNAPSHOT_BYTES,
            "retries": 0,
            "untrusted": True,
            "approval": False,  # the allow-list and the held submissions are its own guards
        }
        reads = ("navigate", "snapshot", "screenshot", "scroll", "hover", "wait", "back", "tabs")
        writes = ("click", "type", "select", "press", "submit", "click_at", "drag")
        remarks = {"navigate": f" Only these can be reached: {self._allowed}."}
        if self._secrets:
            remarks["type"] = f" To type a secret, give its placeholder: {self._secrets}."
        tools = []
        for name in (*reads, *writes):
            made = tool(getattr(self, f"_{name}"), name=f"browser_{name}", **shared)
            description = made.description + remarks.get(name, "")
            effect: Literal["read", "write"] = "read" if name in reads else "write"
            tools.append(made.replace(description=description, effect=effect))
        return tools

    async def _start(self, cleanup: contextlib.AsyncExitStack) -> "Actions":
        from toolturn.computer.actions import Actions
        from toolturn.computer.tabs import Tabs

        executable = find_chromium(self._executable)
        browser = await launch(cleanup, executable, self._allowed, headless=self._headless)
        tabs = Tabs(browser, self._allowed, self._secrets, self._approval)
        await tabs.open(self._size, self._timeout)
        return Actions(tabs, self._secrets, self._timeout)

    async def _look(self, step: "Step | None" = None, *, image: bool = False) -> Any:
        return await self._use(lambda actions: actions.look(step, image=image))

    async def _act(
        self, ctx: Context, step: "Step | None", *, snapshot: bool = True, **arguments: Any
    ) -> str:
        return await self._use(lambda actions: actions.act(step, ctx, arguments, snapshot=snapshot))

    async def _absolute_url(self, url: str) -> str:
        """The URL, resolved against the current page if it is relative."""
        begins_with_host = any(
            origin_of(f"{s}://{url}") in self._allowed for s in ("http", "https")
        )
        if not begins_with_host:
            if not url or _SCHEME.match(url):
                return url
            if origin_of(whole := await self._use(lambda actions: actions.resolve(url))):
                return whole
        raise ToolError(
            f"{truncate(url, 200)!r} is not a whole URL. Allowed: {self._allowed}.",
            kind="validation",
            hint="Begin it with http:// or https://.",
        )

    async def _navigate(self, url: str) -> Any:
        """Open an http or https URL, or a link as the snapshot gives it, and get a snapshot."""
        url = await self._absolute_url(url)
        origin = origin_of(url)
        if origin not in self._allowed:
            problem = "is not allowed" if origin else "is not a whole http or https URL"
            raise ToolError(
                f"{origin or repr(truncate(url, 200))} {problem}. Allowed: {self._allowed}.",
                kind="permission",
            )
        return await self._look(lambda actions: actions.navigate(url))

    async def _snapshot(self) -> Any:
        """Read the page as an outline, in which each element has a ref to act on."""
        return await self._look()

    async def _screenshot(self) -> Any:
        """See the visible part of the page. Use it only where a snapshot does not tell enough."""
        return await self._look(image=True)

    async def _scroll(
        self,
        direction: Direction = "down",
        pixels: Annotated[int, Field(ge=1, le=100_000)] = 600,
        ref: Ref | None = None,
    ) -> Any:
        """Scroll the page, or the element that ref names. A snapshot already covers it all."""
        return await self._look(lambda actions: actions.scroll(*offsets(direction, pixels), ref))

    async def _hover(self, ref: Ref) -> Any:
        """Move the pointer over an element."""
        return await self._look(lambda actions: actions.hover(ref))

    async def _wait(self, seconds: Annotated[float, Field(ge=0, le=30)] = 1) -> Any:
        """Wait for the page to change, then get a snapshot."""
        await asyncio.sleep(seconds)
        return await self._look()

    async def _back(self) -> Any:
        """Go back to the page before."""
        return await self._look(lambda actions: actions.back())

    async def _tabs(
        self, action: Literal["list", "new", "select", "close"] = "list", tab: int | None = None
    ) -> Any:
        """List the tabs, open one, or select or close one.

        Args:
            tab: Its number, from 1. By default, the current tab.
        """
        return await self._look(lambda actions: actions.manage_tabs(action, tab))

    async def _click(
        self, ctx: Context, ref: Ref, count: Clicks = 1, accept_dialog: bool = False
    ) -> str:
        """Click an element.

        Args:
            accept_dialog: Answer OK if the click opens a confirmation. By default it is dismissed.
        """
        return await self._act(
            ctx, lambda a: a.click(ref, count), ref=ref, accept_dialog=accept_dialog
        )

    async def _type(
        self, ctx: Context, text: str, ref: Ref | None = None, submit: bool = False
    ) -> str:
        """Replace the text of a field: the one that ref names, or else the focused one.

        Args:
            submit: Press Enter afterwards.
        """
        return await self._act(
            ctx, lambda a: a.type(ref, text, submit), snapshot=submit, ref=ref, text=text
        )

    async def _select(self, ctx: Context, ref: Ref, options: list[str]) -> str:
        """Choose options of a drop-down or list, by their labels or values."""
        return await self._act(ctx, lambda a: a.select(ref, options), ref=ref, options=options)

    async def _press(self, ctx: Context, key: str) -> str:
        """Press a key or a combination, such as Enter, ArrowDown or ctrl+a."""
        return await self._act(ctx, lambda actions: actions.press(key), key=key)

    async def _submit(self, ctx: Context) -> str:
        """Ask approval for a form or request that a result has marked as waiting."""
        return await self._act(ctx, None)

    async def _click_at(self, ctx: Context, x: int, y: int, count: Clicks = 1) -> str:
        """Click a point of the screenshot, in pixels from its top left corner."""
        check_point((x, y), self._size)
        return await self._act(ctx, lambda actions: actions.click_at(x, y, count), x=x, y=y)

    async def _drag(self, ctx: Context, x: int, y: int, to_x: int, to_y: int) -> str:
        """Drag from one point of the screenshot to another."""
        start, end = check_point((x, y), self._size), check_point((to_x, to_y), self._size)
        return await self._act(ctx, lambda a: a.drag(start, end), x=x, y=y, to_x=to_x, to_y=to_y)
