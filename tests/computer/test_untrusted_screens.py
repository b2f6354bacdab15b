"""What a page or a screen shows is an outsider's text, and their tools keep their own guards."""

import pytest
from support import need_module, need_program

from toolturn.computer import Browser, Desktop


async def test_the_browsers_tools_are_untrusted_and_exempt(chromium):
    tools = await Browser(allow=["localhost"]).list_tools()
    assert tools and all(tool.untrusted and tool.exempt for tool in tools)


@pytest.mark.parametrize("native", [None, "anthropic", "openai", "gemini"])
async def test_the_desktops_tools_are_untrusted_and_exempt(native):
    need_module("PIL")
    need_program("Xvfb")
    need_program("xdotool")
    tools = await Desktop([], native=native).list_tools()
    assert tools and all(tool.untrusted and tool.exempt for tool in tools)
