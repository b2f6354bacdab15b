"""Runs `toolturn demo` with the embedded model, and draws its output for the README."""

import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "images" / "demo.svg"

with tempfile.TemporaryDirectory() as folder:
    shown = subprocess.check_output(
        [sys.executable, "-m", "toolturn", "demo"],
        stdin=subprocess.DEVNULL,
        env={**os.environ, "FORCE_COLOR": "1", "TOOLTURN_STORE": f"{folder}/runs.db"},
        encoding="utf-8",
    )
console = Console(record=True, width=92, file=io.StringIO())
console.print(Text.from_ansi(shown.rstrip()))
picture = console.export_svg(title="python start.py demo")
PICTURE.write_text(re.sub(r"(?s)@font-face \{.*?\}", "", picture), encoding="utf-8")  # no web fonts
