"""Input as models write it: points, scrolling, and key names for X and the DOM."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from toolturn._util.text import truncate
from toolturn.errors import ToolError

Point = tuple[int, int]
Direction = Literal["up", "down", "left", "right"]

MAX_KEYS = 8
_PIXELS_PER_NOTCH = 100


def offsets(direction: Direction, amount: int) -> Point:
    """The distances across and down for a scroll."""
    across, down = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}[direction]
    return across * amount, down * amount


def notches(pixels: int) -> int:
    """Turns of the wheel for a distance. A short one still moves."""
    return int(math.copysign(math.ceil(abs(pixels) / _PIXELS_PER_NOTCH), pixels))


def check_point(point: Sequence[int], size: Point) -> Point:
    """The point, or a `ToolError` if it is outside the screenshot."""
    x, y = point
    if not (0 <= x < size[0] and 0 <= y < size[1]):
        raise ToolError(
            f"({x}, {y}) is outside the screenshot, which is {size[0]} by {size[1]} pixels.",
            kind="validation",
        )
    return x, y


class Key(NamedTuple):
    """One key, as X and the DOM name it."""

    x11: str
    dom: str


def _character(character: str) -> Key:
    return Key(f"U{ord(character):04X}", character)


# Each entry: the X name, the DOM name, then other names for the same key.
_TABLE = r"""
    Return|Enter  Tab|Tab  Escape|Escape|esc  BackSpace|Backspace  Delete|Delete|del
    Insert|Insert|ins  space|Space|spacebar  Home|Home  End|End  Page_Up|PageUp|pgup|prior
    Page_Down|PageDown|pgdn|next  Up|ArrowUp  Down|ArrowDown  Left|ArrowLeft  Right|ArrowRight
    Control_L|Control|ctrl|controlleft  Shift_L|Shift|shiftleft  Alt_L|Alt|option|altleft
    Super_L|Meta|super|cmd|command|win|windows  Control_R|ControlRight  Shift_R|ShiftRight
    Alt_R|AltRight  Caps_Lock|CapsLock  Num_Lock|NumLock  Scroll_Lock|ScrollLock  Pause|Pause
    Print|PrintScreen  Menu|ContextMenu  KP_Enter|NumpadEnter  KP_Add|NumpadAdd
    KP_Subtract|NumpadSubtract  KP_Multiply|NumpadMultiply  KP_Divide|NumpadDivide
    KP_Decimal|NumpadDecimal  plus|+  minus|-  equal|=  period|.  comma|,  slash|/  backslash|\
    semicolon|;  colon|:  apostrophe|'  quotedbl|"  grave|`  bracketleft|[  bracketright|]
    underscore|_  asterisk|*  question|?  exclam|!  at|@  numbersign|#  less|<  greater|>
"""
_ROWS = [entry.split("|") for entry in _TABLE.split()]
_ROWS += [[f"F{n}", f"F{n}"] for n in range(1, 25)]
_ROWS += [[f"KP_{n}", f"Numpad{n}"] for n in range(10)]


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


_NAMED = {_folded(name): Key(*row[:2]) for row in _ROWS for name in row if len(name) > 1}


def chord(keys: str | Sequence[str]) -> list[Key]:
    """Keys to press together, from 'ctrl+s' or ['CTRL', 'S'].

    Only known names pass, because xdotool reads other words as further commands.
    """
    names = re.split(r"(?<=[^+])\+", keys) if isinstance(keys, str) else keys
    if not 0 < len(names) <= MAX_KEYS:
        raise ToolError(f"Give from 1 to {MAX_KEYS} keys.", kind="validation")
    # In a combination, a capital is only a way of writing the key: CTRL+A does not hold Shift.
    return [_key(name.lower() if len(names) > 1 else name) for name in names]


def _key(name: str) -> Key:
    name = name.strip() or name
    if len(name) == 1 and name.isprintable():
        return _character(name)
    if key := _NAMED.get(_folded(name)):
        return key
    raise ToolError(
        f"{truncate(name, 40)!r} is not a key. Give one character, or a name such as Enter, Tab, "
        "Escape, Down or F5. Join keys with +, as in ctrl+a.",
        kind="validation",
    )
