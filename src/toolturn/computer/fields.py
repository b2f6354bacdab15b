"""Typing into a page, and keeping the secrets that were typed from being read back.

A secret's value is compared here, never in a page: a frame of another origin would see it.
"""

import contextlib

from playwright.async_api import ElementHandle, Error, Frame, Locator, Page

from toolturn.computer.secrets import Secrets
from toolturn.errors import ToolError

_FIELDS = "input, textarea"
_VALUE = """(field) => String(
  field.isContentEditable ? field.innerText : (field.control ?? field).value ?? ""
)"""
# Tried on a copy, since a field that is given what it cannot hold loses what it had.
_NEEDS = """(element, text) => {
  const field = element.control ?? element;
  if (/^(text|textarea|password|email|tel|url|search)$/.test(field.type)) {
    const most = field.maxLength;
    return most >= 0 && text.length > most ? `at most ${most} characters` : null;
  }
  const format = {
    date: "a date as YYYY-MM-DD",
    time: "a time as HH:MM, on the 24-hour clock",
    "datetime-local": "a date and time as YYYY-MM-DDTHH:MM",
    month: "a month as YYYY-MM",
    week: "a week as YYYY-Www, such as 2027-W05",
    color: "a colour as #rrggbb",
    number: "a number with no thousands separator or unit, such as 1200.5",
    range: `a number from ${+field.min} to ${+(field.max || 100)}, in steps of ${+field.step || 1}`,
  }[field.type];
  if (!format) return null;
  const copy = field.cloneNode();
  copy.value = text.trim();
  return copy.value.toLowerCase() === text.trim().toLowerCase() ? null : format;
}"""
# Not by keyboard: keys go wherever the focus is, and another origin's frame can take the focus.
_SET_VALUE = """(field, value) => {
  const kind = [HTMLInputElement, HTMLTextAreaElement].find((kind) => field instanceof kind);
  if (!kind || field.disabled || field.readOnly) return false;
  if (!/^(text|textarea|password|email|tel|url|search|number)$/.test(field.type)) return false;
  field.focus();
  Reflect.set(kind.prototype, "value", value, field);
  for (const type of ["input", "change"]) {
    field.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
  }
  return true;
}"""


def _loaded_frames(page: Page) -> list[Frame]:
    """A query waits without end on a frame that has no document yet."""
    return [frame for frame in page.frames if frame.url]


class Fields:
    """Fills in fields, and tracks those that hold a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._filled: list[tuple[ElementHandle, str]] = []

    async def fill(self, field: Locator, text: str, timeout: float) -> str:
        """Returns what the field holds afterwards. For a secret, that is its placeholder."""
        handle = await field.element_handle(timeout=timeout)
        frame = await handle.owner_frame()
        real = self._secrets.fill_in(text, frame.url if frame else "")
        if needs := await handle.evaluate(_NEEDS, real):
            details = f"Nothing was typed: the field takes {needs}."
            raise ToolError(details, kind="validation")
        for entry in list(self._filled):
            with contextlib.suppress(Error):  # it is in another document
                if await handle.evaluate("(a, b) => a === b", entry[0]):
                    self._filled.remove(entry)
        if real == text:
            await handle.fill(text, timeout=timeout)
            with contextlib.suppress(Error):  # typing has led to another page
                text = await handle.evaluate(_VALUE)
            await handle.dispose()
        elif await handle.evaluate(_SET_VALUE, real):
            self._filled.append((handle, text))
        else:
            raise ToolError("A secret can be typed only into a text field.", kind="validation")
        return text

    async def learn_rewrites(self) -> None:
        for handle, placeholder in list(self._filled):
            try:
                self._secrets.learn(await handle.evaluate(_VALUE), placeholder)
            except Error:  # its page is gone
                self._filled.remove((handle, placeholder))

    async def focused(self, page: Page) -> Locator | None:
        for frame in reversed(_loaded_frames(page)):
            found = frame.locator(":focus:not(iframe, frame)").last
            if await found.count():
                return found
        return None

    async def focus_holds_secret(self, page: Page) -> bool:
        if not self._secrets or (field := await self.focused(page)) is None:
            return False
        await self.learn_rewrites()
        return self._secrets.occur_in(await field.evaluate(_VALUE))

    async def showing_secrets(self, page: Page) -> list[Locator]:
        """What to paint over in a screenshot."""
        await self.learn_rewrites()
        found = []
        for frame in _loaded_frames(page) if self._secrets else ():
            fields = frame.locator(_FIELDS)
            values = await fields.evaluate_all(f"fields => fields.map({_VALUE})")
            found += [fields.nth(i) for i, v in enumerate(values) if self._secrets.occur_in(v)]
            # Playwright matches text in a world of its own, which the page cannot see into.
            found += map(frame.get_by_text, self._secrets.texts)
        return found
