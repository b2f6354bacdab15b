"""A browser and a desktop as toolsets. They need the `computer` extra."""

from toolturn.computer.browser import Browser
from toolturn.computer.desktop import Desktop

__all__ = ["Browser", "Desktop"]
