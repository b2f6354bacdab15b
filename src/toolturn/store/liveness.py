"""Naming this process, and telling whether another one is certainly dead."""

import contextlib
import functools
import os
import socket
from pathlib import Path

import psutil

_UNKNOWN = "-"


@functools.cache
def _machine() -> str:
    """Equal for two processes only if each can see the other's pid."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()}/{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    return f"{socket.gethostname()}/{psutil.boot_time():.0f}"


def _started(pid: int) -> str:
    """The start time, in Linux's ticks since boot. psutil's would move with the clock."""
    try:
        fields_after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return fields_after_name[19].decode()
    except (OSError, IndexError):
        return _UNKNOWN


@functools.cache
def _name(pid: int) -> str:
    return f"{_machine()} {pid} {_started(pid)}"


def this_worker() -> str:
    """This process's name: its machine, pid and start time."""
    return _name(os.getpid())


def is_dead(worker: str) -> bool:
    """Whether a worker is certainly dead. One that is frozen or on another machine is not."""
    if not worker.startswith(f"{_machine()} "):
        return False
    _, number, started = worker.rsplit(" ", 2)
    pid = int(number)
    if started != _UNKNOWN and _started(pid) not in (started, _UNKNOWN):
        return True  # the pid is another process's now
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.ZombieProcess:
        return True
    except psutil.Error:  # gone, or hidden from this user
        return not psutil.pid_exists(pid)
