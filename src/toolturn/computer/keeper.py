"""The process that owns a desktop's display and programs, and ends them when its stdin closes.

The pipe closes however the parent ends, so even a kill leaves nothing behind. It reads one line
of JSON, and answers with a line for the display and one for each program that fails.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE = 2.0


def _say(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def _start(command: list[str], log: Path, **options: Any) -> "subprocess.Popen[bytes]":
    with log.open("wb") as output:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )


def _last_line(log: Path) -> str:
    return log.read_bytes()[-500:].decode(errors="replace").strip().rpartition("\n")[2]


def _start_display(folder: Path, size: list[int]) -> tuple[Any, dict[str, str]]:
    # Without a cookie, any user of this machine could watch and type. 0xFFFF is "any address".
    authority, fields = folder / "Xauthority", (b"", b"", b"MIT-MAGIC-COOKIE-1", os.urandom(16))
    authority.write_bytes(b"\xff\xff" + b"".join(struct.pack(">H", len(f)) + f for f in fields))
    read, write = os.pipe()
    command = ["Xvfb", "-displayfd", str(write), "-screen", "0", f"{size[0]}x{size[1]}x24"]
    command += ["-auth", str(authority), "-fbdir", str(folder), "-nolisten", "tcp", "-noreset"]
    server = _start(command, folder / "Xvfb.log", pass_fds=[write])
    os.close(write)
    with open(read) as pipe:
        if not (number := pipe.readline().strip()):
            raise OSError(f"Xvfb failed: {_last_line(folder / 'Xvfb.log')}")
    return server, {"DISPLAY": f":{number}", "XAUTHORITY": str(authority)}


def _keep(plan: dict[str, Any], folder: Path) -> None:
    parent, server, env = os.getppid(), None, plan["env"]
    if "DISPLAY" not in env:
        server, variables = _start_display(folder, plan["size"])
        (folder / "home").mkdir()
        env = {**env, "HOME": str(folder / "home"), **variables}
    running = {}
    for number, command in enumerate(plan["programs"]):
        log = folder / f"{number}.log"
        running[_start(command, log, env=env | plan["extra"])] = command[0], log
    _say(env=env, frame=server and str(folder / "Xvfb_screen0"))
    # The parent is watched too, since a fork of it keeps the pipe open.
    while not select.select([sys.stdin], [], [], 0.1)[0] and os.getppid() == parent:
        if server and server.poll() is not None:
            return
        for program in [program for program in running if program.poll() is not None]:
            name, log = running.pop(program)
            if program.returncode:
                _say(error=f"{name} exited with status {program.returncode}. {_last_line(log)}")


def _end_descendants() -> None:
    ending = signal.SIGTERM
    while found := psutil.Process().children(recursive=True):
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(ending)
        psutil.wait_procs(found, _GRACE)
        ending = signal.SIGKILL


def main() -> None:
    if sys.platform == "linux":  # a program that detaches itself stays a descendant
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    plan = json.loads(sys.stdin.readline())
    folder = Path(tempfile.mkdtemp(prefix="toolturn-desktop-"))
    try:
        _keep(plan, folder)
    except OSError as error:
        _say(error=str(error))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _end_descendants()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
