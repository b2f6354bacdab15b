"""Naming this process, and telling whether another one is certainly dead."""

import contextlib
import functools
import os
import socket
from pathlib import Path

import psutil

_CLOCK_SLACK = 2.0


@functools.cache
def _machine() -> str:
    """Equal for two processes only if each can see the other's pid."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()}/{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    return f"{socket.gethostname()}/{psutil.boot_time():.0f}"


def _born(pid: int) -> float:
    return psutil.Process(pid).create_time() - psutil.boot_time()


@functools.cache
def _name(pid: int) -> str:
    return f"{_machine()} {pid} {_born(pid):.2f}"


def this_worker() -> str:
    return _name(os.getpid())


def is_dead(worker: str) -> bool:
    """False for a frozen process and for any on another machine, which may yet finish."""
    if not worker.startswith(f"{_machine()} "):
        return False
    _, pid, born = worker.rsplit(" ", 2)
    try:
        reused = abs(_born(int(pid)) - float(born)) > _CLOCK_SLACK
        return reused or psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.ZombieProcess:
        return True
    except psutil.Error:  # gone, or hidden from this user
        return not psutil.pid_exists(int(pid))
