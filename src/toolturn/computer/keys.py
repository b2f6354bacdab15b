"""Key names as models write them, in the spellings of X and of the DOM."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from toolturn._util.text import truncate
from toolturn.errors import ToolError

_MOST_KEYS = 8


class Key(NamedTuple):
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
_ROWS += [[f"F{n}"] * 2 for n in range(1, 25)] + [[f"KP_{n}", f"Numpad{n}"] for n in range(10)]


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


_NAMED = {_folded(n): Key(*names[:2]) for names in _ROWS for n in names if n[1:]}


def chord(keys: str | Sequence[str]) -> list[Key]:
    """Keys to press together, from 'ctrl+s' or ['CTRL', 'S'].

    Only known names pass, because xdotool reads other words as further commands.
    """
    names = re.split(r"(?<=[^+])\+", keys) if isinstance(keys, str) else keys
    if not 0 < len(names) <= _MOST_KEYS:
        raise ToolError(f"Give from 1 to {_MOST_KEYS} keys.", kind="validation")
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
