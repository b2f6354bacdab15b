"""The desktop's tools, on real Xvfb with a Tk program."""

import io
import subprocess
import sys

import pytest

from toolturn import Agent
from toolturn.computer import Desktop
from toolturn.testing import Scripted, calls

pytestmark = pytest.mark.slow


def run(desktop, *batch):
    return Agent(Scripted(list(batch), "Done."), tools=[desktop]).run("Go.")


def image(call):
    from PIL import Image

    return Image.open(io.BytesIO(call.result.media[0].data))


def test_a_program_is_driven_through_the_loop_in_scaled_coordinates(program, monkeypatch):
    monkeypatch.setenv("DISPLAY", "not-a-display")
    with Desktop([program.command], size=(1600, 1200), screenshot_size=(800, 800)) as desktop:
        done = run(
            desktop,
            calls("desktop_screenshot"),
            calls("desktop_click", x=100, y=20),
            calls("desktop_type", text="--help $(Zoe) Éé!"),
            calls("desktop_key", key="backspace"),
            calls("desktop_key", key="Enter"),
        )
        assert program.events("entered") == [("entered", "--help $(Zoe) Éé")]
        before, after = (
            image(done.calls[0]),
            image(run(desktop, calls("desktop_wait", seconds=0)).calls[0]),
        )
        assert before.size == (800, 600)
        assert (before.getpixel((400, 300)), after.getpixel((400, 300))) == (
            (255, 0, 0),
            (0, 255, 0),
        )

        run(
            desktop,
            calls("desktop_click", x=400, y=300, button="right", hold="shift"),
            calls("desktop_drag", x=100, y=100, to_x=700, to_y=500),
            calls("desktop_scroll", x=10, y=100, direction="up", amount=1),
            calls("desktop_key", key="CTRL+S"),
        )
        assert program.events("saved") == [
            *[("down", 3, 801, 601, 1), ("up", 3, 801, 601, 1)],
            *[("down", 1, 201, 201, 0), ("up", 1, 1401, 1001, 0)],
            *[("down", 4, 21, 201, 0), ("up", 4, 21, 201, 0)],
            ("saved",),
        ]

        done = run(desktop, calls("desktop_click", x=800, y=1), calls("desktop_type", text="x"))
        assert "800 by 600" in done.calls[0].result.text and "Not run" in done.calls[1].result.text
        assert run(desktop, calls("desktop_key", key="sleep")).calls[0].error == "validation"


def test_programs_get_no_keys_and_the_display_needs_its_cookie(program, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-private")
    report = ["sh", "-c", 'env > "$0"; exec "$@"', tmp_path / "env", *program.command]
    with Desktop([report], env={"EXTRA": "1"}) as desktop:
        run(desktop, calls("desktop_screenshot"))
        env = dict(line.split("=", 1) for line in (tmp_path / "env").read_text().splitlines())
        assert env["EXTRA"] == "1" and "SOME_API_KEY" not in env
        stranger = {name: env[name] for name in ("PATH", "DISPLAY")}
        asked = subprocess.run(["xdotool", "getmouselocation"], env=stranger, capture_output=True)
        assert asked.returncode != 0

        monkeypatch.setenv("XAUTHORITY", env["XAUTHORITY"])
        with Desktop(display=env["DISPLAY"]) as existing:
            clicked = run(existing, calls("desktop_click", x=300, y=300)).calls[0]
        assert image(clicked).getpixel((900, 600)) == (255, 0, 0)
        assert program.events("up")[0] == ("down", 1, 300, 300, 0)
        assert not run(desktop, calls("desktop_move", x=1, y=1)).calls[0].error


def test_a_program_that_fails_at_once_is_reported(program):
    with Desktop([[sys.executable, "-c", "raise SystemExit('no licence')"]]) as desktop:
        done = run(desktop, calls("desktop_click", x=1, y=1))
    assert "no licence" in done.calls[0].result.text and not done.unsettled


def test_approval_can_be_asked_for_every_input(program):
    done = run(Desktop(approval=True), calls("desktop_type", text="x"))
    assert (done.status, done.pending[0].name) == ("paused", "desktop_type")
