"""The supervisor of a desktop: the process that owns its display, programs and temporary folder.

It reads one line of JSON, and answers with a line for the display and one for each program that
fails.
"""

import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

assert sys.platform != "win32"

from toolturn._util.supervisor import Supervisor  # noqa: E402


def _write_message(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def _start(command: list[str], log: Path, **options: Any) -> subprocess.Popen[bytes]:
    with log.open("wb") as output:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )


def _last_line(log: Path) -> str:
    return log.read_bytes()[-500:].decode(errors="replace").strip().rpartition("\n")[2]


def _write_cookie(authority: Path) -> None:
    """Without one, any user of this machine could watch and type."""
    any_address = b"\xff\xff"
    fields = b"", b"", b"MIT-MAGIC-COOKIE-1", os.urandom(16)
    authority.write_bytes(any_address + b"".join(struct.pack(">H", len(f)) + f for f in fields))


def _start_display(folder: Path, size: list[int]) -> tuple[subprocess.Popen[bytes], dict[str, str]]:
    authority = folder / "Xauthority"
    _write_cookie(authority)
    read, write = os.pipe()
    command = ["Xvfb", "-displayfd", str(write), "-screen", "0", f"{size[0]}x{size[1]}x24"]
    command += ["-auth", str(authority), "-fbdir", str(folder), "-nolisten", "tcp", "-noreset"]
    server = _start(command, folder / "Xvfb.log", pass_fds=[write])
    os.close(write)
    with open(read) as pipe:
        if not (number := pipe.readline().strip()):
            raise OSError(f"Xvfb failed: {_last_line(folder / 'Xvfb.log')}")
    return server, {"DISPLAY": f":{number}", "XAUTHORITY": str(authority)}


def _supervise(supervisor: Supervisor, plan: dict[str, Any], folder: Path) -> None:
    env = plan["env"]
    server = None
    if "DISPLAY" not in env:
        server, variables = _start_display(folder, plan["size"])
        (folder / "home").mkdir()
        env = {**env, "HOME": str(folder / "home"), **variables}
    running = {}
    for number, command in enumerate(plan["programs"]):
        log = folder / f"{number}.log"
        running[_start(command, log, env=env | plan["extra"])] = command[0], log
    _write_message(env=env, frame=server and str(folder / "Xvfb_screen0"))
    while supervisor.wait() and not (server and server.pid in supervisor.statuses):
        for program in [program for program in running if program.pid in supervisor.statuses]:
            name, log = running.pop(program)
            if status := supervisor.statuses[program.pid]:
                _write_message(error=f"{name} exited with status {status}. {_last_line(log)}")


def main() -> None:
    plan = json.loads(sys.stdin.readline())
    supervisor = Supervisor(plan["parent"])
    folder = Path(tempfile.mkdtemp(prefix="toolturn-desktop-"))
    try:
        _supervise(supervisor, plan, folder)
    except OSError as error:
        _write_message(error=str(error))
    finally:
        supervisor.end_all(afterwards=lambda: shutil.rmtree(folder, ignore_errors=True))


if __name__ == "__main__":
    main()
