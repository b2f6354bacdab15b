"""End every process that was started for a program, however that program ends.

A supervisor is a process of its own, because a program that is killed cannot clean up. It leads
its own session, and its stdin is a pipe from the program. This file must start quickly, so it
imports only a little of the standard library. It is for POSIX.

As a script, it supervises one command, which gets its stdin and stdout.
"""

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterable

assert sys.platform != "win32"

EXIT_NOTICE = "[the command ended with status"
_GRACE = 1.0
_PR_SET_CHILD_SUBREAPER = 36


class Supervisor:
    def __init__(self, parent: int) -> None:
        self._parent = parent
        self._adopts = _adopt_orphans()
        self.terminated = False
        self.statuses: dict[int, int] = {}
        """The exit status of each child that has ended, by its pid."""
        signal.signal(signal.SIGTERM, self._note_termination)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # only a handled signal ends `wait`
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self._events = select.poll()
        self._events.register(0, select.POLLHUP)
        self._events.register(self._signals, select.POLLIN)

    def _note_termination(self, *_: object) -> None:
        self.terminated = True

    def wait(self) -> bool:
        """Wait for a child to end, or for a moment. False once the parent is done with them."""
        ready = dict(self._events.poll(250))
        if self._signals in ready:
            os.read(self._signals, 4096)
        self.reap()
        # The parent is watched as well as its pipe, which a fork of it keeps open.
        return not (0 in ready or self.terminated) and os.getppid() == self._parent

    def reap(self) -> bool:
        """Note the children that have ended, and say whether any descendant may be left."""
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                self.statuses[pid] = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return not self._adopts

    def end_all(self, afterwards: Callable[[], None] = lambda: None) -> None:
        """Where orphans cannot be adopted, this ends the process group, and so does not return."""
        if self._adopts:
            self._signal(_descendants, signal.SIGTERM)
            self._signal(_descendants, signal.SIGKILL)
            afterwards()
        else:
            group = -os.getpid()
            self._signal(lambda: [group], signal.SIGTERM)
            afterwards()
            os.kill(group, signal.SIGKILL)

    def _signal(self, find: Callable[[], list[int]], number: int) -> None:
        """Signal each process once, those that appear meanwhile too, until none is left."""
        deadline = time.monotonic() + _GRACE
        told: set[int] = set()
        while self.reap() and time.monotonic() < deadline:
            for pid in set(find()) - told:
                told.add(pid)
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
            time.sleep(0.01)


def _adopt_orphans() -> bool:
    """Become the parent of descendants that lose theirs, so that no daemon slips away."""
    if sys.platform != "linux" or not os.path.exists("/proc/self/stat"):
        return False
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)
    except (ImportError, OSError):
        return False


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            after_name = stat.read().rpartition(b")")[2].split()
            children.setdefault(int(after_name[1]), []).append(int(pid))
    found = [os.getpid()]
    for parent in found:
        found += children.pop(parent, [])
    return found[1:]


def supervised(command: Iterable[str], variables: Iterable[str]) -> list[str]:
    """The command line that runs a command under this script, with only these variables."""
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), "=".join(variables), *command]


def _main(parent: str, variables: str, *command: str) -> None:
    supervisor = Supervisor(int(parent))
    # By name, since Python adds LC_CTYPE to its own environment.
    env = {name: os.environ[name] for name in variables.split("=") if name in os.environ}
    try:
        child = os.posix_spawnp(
            command[0], command, env, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
    os.dup2(2, 1)  # or the parent would never see the command's output end
    try:
        _watch(supervisor, child)
    finally:
        supervisor.end_all()


def _watch(supervisor: Supervisor, child: int) -> None:
    while child not in supervisor.statuses and supervisor.wait():
        pass
    deadline = time.monotonic() + _GRACE  # it may exit by itself, now that its input has ended
    while child not in supervisor.statuses:
        if supervisor.terminated or time.monotonic() > deadline:
            return
        time.sleep(0.005)
        supervisor.reap()
    status = supervisor.statuses[child]
    with contextlib.suppress(OSError):
        os.write(2, f"\n{EXIT_NOTICE} {status}]\n".encode())
    # A clean exit may be that of a wrapper, which leaves the real program running.
    while status == 0 and supervisor.reap() and supervisor.wait():
        pass


if __name__ == "__main__":
    _main(*sys.argv[1:])
