"""Runs a stdio server, and ends every process that it started once the client is gone.

It is a process of its own, because a client that is killed cannot clean up. It takes no part in
the traffic. Run as: python -I -S warden.py CLIENT_PID ENV_NAMES COMMAND...
"""

import contextlib
import os
import select
import signal
import sys
import time

EXIT_NOTICE = "[the command ended with status"
_GRACE = 1.0
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> bool:
    """Become the parent of descendants that lose theirs, so that no daemon slips away."""
    if sys.platform != "linux" or not os.path.exists("/proc/self/stat"):
        return False
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)
    except (ImportError, OSError):
        return False


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(
                int(pid)
            )
    found = [os.getpid()]
    for parent in found:
        found += children.pop(parent, [])
    return found[1:]


class Warden:
    def __init__(self, command: list[str], names: list[str]) -> None:
        self.adopts = adopt_orphans()
        self.status: int | None = None
        self.told_to_stop = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "told_to_stop", True))
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        # Only the names that were given, since Python adds LC_CTYPE to its own environment.
        environment = {name: os.environ[name] for name in names if name in os.environ}
        self.server = os.posix_spawnp(
            command[0], command, environment, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
        os.dup2(2, 1)  # or the client would never see the server's output end

    def reap(self) -> bool:
        """Whether anything may still be running."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.server:
                    self.status = os.waitstatus_to_exitcode(ended[1])
                    with contextlib.suppress(OSError):
                        os.write(2, f"\n{EXIT_NOTICE} {self.status}]\n".encode())
        except ChildProcessError:
            return not self.adopts and self.status == 0
        return True

    def watch(self, client: int) -> None:
        events = select.poll()
        events.register(0, select.POLLHUP)
        events.register(self.signals, select.POLLIN)
        # A clean exit may be that of a wrapper, which leaves the server running.
        while self.reap() and not (self.status or self.told_to_stop) and os.getppid() == client:
            ready = dict(events.poll(250))
            if 0 in ready:
                break
            if ready:
                os.read(self.signals, 4096)
        deadline = time.monotonic() + _GRACE
        while self.reap() and self.status is None and time.monotonic() < deadline:
            time.sleep(0.005)

    def end_all(self) -> None:
        for number in signal.SIGTERM, signal.SIGKILL:
            deadline, told = time.monotonic() + _GRACE, set[int]()
            while self.reap() and time.monotonic() < deadline:
                for pid in set(descendants() if self.adopts else [0]) - told:  # 0: our group
                    told.add(pid)
                    with contextlib.suppress(OSError):
                        os.kill(pid, number)
                time.sleep(0.01)
        if not self.adopts:
            os.kill(0, signal.SIGKILL)


def main(client: str, names: str, *command: str) -> None:
    try:
        warden = Warden(list(command), names.split("="))
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
    try:
        warden.watch(int(client))
    finally:
        warden.end_all()


if __name__ == "__main__":
    main(*sys.argv[1:])
