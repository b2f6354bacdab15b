"""What the browser's tools do, and what their failures mean."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from playwright.async_api import Error, Locator

from toolturn import Context, Pending, Suspended
from toolturn._util.text import truncate
from toolturn.computer.allowlist import origin_of
from toolturn.computer.inputs import chord
from toolturn.computer.secrets import Secrets
from toolturn.computer.tabs import MAX_TABS, Tabs
from toolturn.errors import NoEffect, OutcomeUnknown, ToolError
from toolturn.events import CallDecided

_READY_TIMEOUT_MS = 3000
_LOOK_AGAIN = "Take a snapshot, then decide what to do."
_PARTLY_SENT = "What was approved before this has been sent. A snapshot lists it."
_LEAVING_KEYS = ("Tab", "Shift+Tab", "Enter", "Escape")
_OBSTACLES = re.compile(
    r"element is (?:not \w+|outside of the viewport)|intercepts pointer events"
    r"|did not find some options|option being selected is not enabled"
)
_IN_PROGRESS = re.compile(r"(performing \w+ action|action done|navigations)[^\n]*\s*$")

Step = Callable[["Actions"], Awaitable[object]]


class Actions:
    """The steps behind the browser's tools, on a running browser."""

    def __init__(self, tabs: Tabs, secrets: Secrets, timeout: float) -> None:
        self.tabs, self._secrets, self._timeout = tabs, secrets, timeout
        self._ready_timeout_ms = min(_READY_TIMEOUT_MS, timeout * 1000)

    @property
    def alive(self) -> bool:
        return self.tabs.alive

    async def look(self, step: Step | None, *, image: bool = False) -> Any:
        """Do something that needs no approval, and report on the page."""
        with self._translated_errors(ToolError):
            async with asyncio.timeout(3 * self._timeout):
                if step:
                    await self._run_step(step)
                text = await self.tabs.report(snapshot=not image)
                return [text, await self.tabs.screenshot()] if image else text

    async def act(
        self, step: Step | None, ctx: Context, arguments: dict[str, Any], *, snapshot: bool = True
    ) -> str:
        """Do something that may send data. If the page tries to, the call pauses for approval.

        With no step, it pauses for what is waiting already.
        """
        tabs = self.tabs
        asked = 0
        accept_dialogs = arguments.get("accept_dialog", False)
        with self._translated_errors(OutcomeUnknown):
            async with asyncio.timeout(3 * self._timeout):
                if ctx.resumed:
                    state, decisions = ctx.resumed
                    asked = state["asked"]
                    await self._apply_decision(state["ticket"], decisions[-1], accept_dialogs)
                elif step:
                    await tabs.submissions.drop_unanswered()
                    tabs.traffic.acted()
                    await self._run_step_unless_frozen(step, accept_dialogs)
                else:
                    self._request_pending()
        if tabs.submissions.should_pause:
            raise await self._pause(ctx, arguments, asked)
        try:
            async with asyncio.timeout(self._timeout):
                return await tabs.report(snapshot=snapshot)
        except (Error, TimeoutError):
            done = "Sent" if tabs.submissions.sent else "Done"
            return f"{done}, but the page cannot be read yet. Take a snapshot."

    async def _pause(self, ctx: Context, arguments: dict[str, Any], asked: int) -> Suspended:
        """The request for approval. `asked` counts those that this call has made already."""
        tabs = self.tabs
        with contextlib.suppress(TimeoutError):  # a pending request may have frozen the page
            await asyncio.wait_for(tabs.fields.learn_rewrites(), self._ready_timeout_ms / 1000)
        remarks = []
        if arguments.get("accept_dialog"):
            remarks.append("Accept any confirmation that the page asks for.")
            if tabs.question:
                remarks.append(f"  The last one was: {tabs.question}")
        ticket, preview = tabs.submissions.ask(remarks)
        pending = Pending(f"{ctx.call_id}.s{asked}", ctx.tool, arguments, "approval", preview)
        return Suspended((pending,), {"ticket": ticket, "asked": asked + 1})

    def _request_pending(self) -> None:
        if not self.tabs.submissions.titles:
            raise ToolError("No form is waiting.", hint="Click the form's own submit button.")
        self.tabs.traffic.acted()
        self.tabs.submissions.set_should_pause(True)

    async def _run_step(self, step: Step, accept_dialogs: bool = False) -> None:
        self.tabs.begin_step()
        self.tabs.accept_dialogs = accept_dialogs
        try:
            await step(self)
            await self.tabs.wait_until_idle()
        finally:
            self.tabs.accept_dialogs = False

    async def _run_step_unless_frozen(self, step: Step, accept_dialogs: bool) -> None:
        """A synchronous request freezes its page while it is pending, and so the step with it."""
        taking = asyncio.create_task(self._run_step(step, accept_dialogs))
        try:
            while not taking.done():
                await asyncio.wait([taking], timeout=self._ready_timeout_ms / 1000 + 1)
                if self.tabs.submissions.should_pause and not taking.done():
                    return
            taking.result()
        except Error:
            if not self.tabs.submissions.should_pause:
                raise
        finally:
            taking.cancel()

    async def _apply_decision(
        self, ticket: str, decision: CallDecided, accept_dialogs: bool
    ) -> None:
        submissions = self.tabs.submissions
        if decision.verdict != "approve":
            await submissions.deny()
            why = decision.text if decision.verdict == "deny" else "a submission cannot be edited"
            raise ToolError(
                f"Submitting was denied: {why or 'no reason given'}",
                kind="permission",
                hint=_PARTLY_SENT if submissions.sent else None,
            )
        try:
            await self._run_step_unless_frozen(
                lambda _: submissions.release(ticket), accept_dialogs
            )
        finally:
            await submissions.revoke()

    @contextlib.contextmanager
    def _translated_errors(self, kind: type[ToolError]) -> Iterator[None]:
        """Playwright's errors quote the page and what was typed, so none passes as it is."""
        try:
            yield
        except TimeoutError:
            hint = "Wait, or close the tab with browser_tabs. Do not repeat the action unchecked."
            if self.tabs.submissions.titles:
                hint = f"It may be waiting on a request: browser_submit asks to send it. {hint}"
            raise kind("The page does not answer.", kind="timeout", hint=hint) from None
        except Error as error:
            raise kind(self._summary(error)) from None

    def _summary(self, error: Error) -> str:
        first = self._secrets.mask(error.message).partition("\n")[0]
        return truncate(re.sub(r"^\w+\.\w+: (Error: )?", "", first), 300)

    @contextlib.contextmanager
    def _before_acting(self) -> Iterator[None]:
        """Playwright waits for an element to be ready. If it never is, nothing has happened."""
        try:
            yield
        except Error as error:
            if _IN_PROGRESS.search(error.message):
                raise
            obstacles = _OBSTACLES.findall(error.message)
            why = obstacles[-1] if obstacles else self._summary(error)
            why = why.replace("intercepts pointer events", "another element covers it")
            raise NoEffect(f"Not done: {why}", hint=_LOOK_AGAIN) from None

    async def _element(self, ref: str) -> Locator:
        element = (await self.tabs.current()).get_by_ref(ref)
        with contextlib.suppress(Error):  # its frame is gone
            if await element.count():
                return element
        raise ToolError(f"No element has the reference {ref} now.", hint=_LOOK_AGAIN)

    async def resolve(self, link: str) -> str:
        """Where a link on the current page leads. Empty if nowhere."""
        with contextlib.suppress(Error, TimeoutError):
            page = await self.tabs.current()
            resolving = page.evaluate("link => new URL(link, document.baseURI).href", link)
            return str(await asyncio.wait_for(resolving, self._ready_timeout_ms / 1000))
        return ""

    async def navigate(self, url: str) -> None:
        page = await self.tabs.current()
        self.tabs.traffic.forget_typed()
        await self.tabs.submissions.drop_all()
        try:
            await page.goto(url, wait_until="domcontentloaded")
        except Error as error:
            await asyncio.sleep(0.1)  # the cause is noted, or the error page shown, just after
            blocked = [note for note in self.tabs.notes if note.startswith("Blocked")]
            if blocked and "ERR_ABORTED" in error.message:
                self.tabs.notes.remove(blocked[-1])
                details = self._secrets.mask(f"{blocked[-1]}, to which the page redirects.")
                raise ToolError(details, kind="permission") from None
            if "Download is starting" in error.message:
                raise ToolError("Downloads are turned off.", kind="permission") from None
            if "ERR_SOCKS" in error.message:
                raise ToolError(f"{origin_of(url)} cannot be reached.") from None
            raise

    async def back(self) -> None:
        await self.tabs.submissions.drop_all()
        self.tabs.traffic.going_back = True
        try:
            await (await self.tabs.current()).go_back(wait_until="domcontentloaded")
        except Error as error:
            if "ERR_CACHE_MISS" not in error.message:
                raise
            await asyncio.sleep(0.1)  # the error page is shown just after
            raise ToolError(
                "That page was the answer to a form, and was not kept. Nothing was sent again.",
                hint="Go back once more to pass it.",
            ) from None
        finally:
            self.tabs.traffic.going_back = False

    async def click(self, ref: str, count: int) -> None:
        element = await self._element(ref)
        with self._before_acting():
            await element.click(
                click_count=count, timeout=self._ready_timeout_ms, no_wait_after=True
            )

    async def click_at(self, x: int, y: int, count: int) -> None:
        await (await self.tabs.current()).mouse.click(x, y, click_count=count)

    async def drag(self, start: tuple[int, int], end: tuple[int, int]) -> None:
        if self._secrets:  # a part of one could be selected and dropped into another field
            raise ToolError("Dragging is off in a browser that has secrets.", kind="permission")
        mouse = (await self.tabs.current()).mouse
        await mouse.move(*start)
        await mouse.down()
        await mouse.move(*end, steps=5)
        await mouse.up()

    async def hover(self, ref: str) -> None:
        with self._before_acting():
            await (await self._element(ref)).hover(timeout=self._ready_timeout_ms)

    async def type(self, ref: str | None, text: str, submit: bool) -> None:
        page = await self.tabs.current()
        field = await (self._element(ref) if ref else self.tabs.fields.focused(page))
        if field is None:
            raise ToolError("No field has the focus. Give a ref.", kind="validation")
        # Noted first, since the page may send the text as soon as it appears.
        self.tabs.traffic.typed(text)
        for secret in self._secrets.texts:
            self.tabs.traffic.typed(secret)
        with self._before_acting():
            now = await self.tabs.fields.fill(field, text, self._ready_timeout_ms)
        if now.split() != text.split():
            self.tabs.note(f"The field now holds: {self.tabs.submissions.line(now, 200)!r}")
        if submit:
            await page.keyboard.press("Enter")

    async def select(self, ref: str, options: list[str]) -> None:
        with self._before_acting():
            await (await self._element(ref)).select_option(options, timeout=self._ready_timeout_ms)

    async def press(self, key: str) -> None:
        page = await self.tabs.current()
        keys = "+".join(part.dom for part in chord(key))
        # With one character changed, a secret would no longer be recognised and masked.
        if keys not in _LEAVING_KEYS and await self.tabs.fields.focus_holds_secret(page):
            raise ToolError(
                "The focused field holds a secret, and cannot be edited by key.",
                kind="permission",
                hint="Replace its text with browser_type, or leave it with Tab.",
            )
        with self._before_acting():
            await page.keyboard.press(keys)

    async def scroll(self, across: int, down: int, ref: str | None) -> None:
        page = await self.tabs.current()
        if ref:
            await self.hover(ref)
        elif size := page.viewport_size:
            await page.mouse.move(size["width"] / 2, size["height"] / 2)
        await page.mouse.wheel(across, down)

    async def manage_tabs(self, action: str, number: int | None) -> None:
        tabs = self.tabs
        if action == "new":
            if len(tabs.context.pages) >= MAX_TABS:
                raise ToolError(f"{MAX_TABS} tabs are open.", hint="Close one first.")
            tabs.switch(await tabs.context.new_page())
        elif action != "list":
            page = await tabs.current() if number is None else tabs.numbered(number)
            if action == "close":
                await page.close()
            else:
                tabs.switch(page)
                await page.bring_to_front()
