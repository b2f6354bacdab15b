"""Finding Chromium, and launching it confined."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from toolturn._util.fork import after_fork
from toolturn.computer.allowlist import AllowList, confining_proxy
from toolturn.computer.device import minimal_environment
from toolturn.errors import UsageError

if TYPE_CHECKING:
    from playwright.async_api import Browser

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_DISPLAY_VARIABLES = ("DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR")
_FLAGS = (
    "--proxy-bypass-list=<-loopback>",  # by default, loopback goes round a proxy
    # The proxy resolves names. A look-up by the browser, as in a prefetch, could carry data out.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's spelling
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
)

_driver_pipes: set[Any] = set()
"""The transport of each driver's stdin. A forked child that kept one would keep its browser."""


def _close_driver_pipes() -> None:
    for stdin in _driver_pipes:
        if not stdin.is_closing():
            pipe = stdin.get_extra_info("pipe") or stdin.get_extra_info("socket")  # as on uvloop
            with open(os.devnull, "wb") as nothing:
                os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)
    _driver_pipes.clear()


after_fork(_close_driver_pipes)


@contextlib.contextmanager
def _tracking_driver_pipes() -> Iterator[None]:
    """Playwright does not give out its driver's process, but starts it on this browser's loop."""
    loop: Any = asyncio.get_running_loop()
    start = loop.subprocess_exec

    async def start_and_track(*arguments: Any, **options: Any) -> Any:
        process, protocol = await start(*arguments, **options)
        _driver_pipes.difference_update(
            [stdin for stdin in list(_driver_pipes) if stdin.is_closing()]
        )
        _driver_pipes.add(process.get_pipe_transport(0))
        return process, protocol

    loop.subprocess_exec = start_and_track
    try:
        yield
    finally:
        del loop.subprocess_exec


def find_chromium(named: str | os.PathLike[str] | None) -> str:
    """The path of the named program, `TOOLTURN_CHROMIUM`, or a Chromium on PATH."""
    named = named or os.environ.get("TOOLTURN_CHROMIUM")
    for name in [os.fspath(named)] if named else _PROGRAMS:
        if path := shutil.which(name):
            return path
    problem = f"{os.fspath(named)!r} is not a program" if named else "Chromium is not on PATH"
    raise UsageError(
        f"{problem}. Install Chromium, or give its path in executable= or TOOLTURN_CHROMIUM."
    )


async def launch(
    cleanup: contextlib.AsyncExitStack, executable: str, allowed: AllowList, *, headless: bool
) -> "Browser":
    """Playwright's driver ends Chromium when its own stdin closes, so a kill leaves nothing."""
    from playwright.async_api import Error, async_playwright

    # Chromium keeps crash reports and caches outside its profile.
    # Not a TemporaryDirectory, which a forked child would delete as it exits.
    folder = tempfile.mkdtemp(prefix="toolturn-browser-")
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    xdg_folders = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_CACHE_HOME"), folder)
    proxy = await cleanup.enter_async_context(confining_proxy(allowed))
    with _tracking_driver_pipes():
        playwright = await cleanup.enter_async_context(async_playwright())
    display_variables = () if headless else _DISPLAY_VARIABLES
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    try:
        return await playwright.chromium.launch(
            executable_path=executable,
            headless=headless,
            args=[f"--proxy-server={proxy}", *_FLAGS],
            env={**minimal_environment(*display_variables), **xdg_folders},
            chromium_sandbox=not is_root,
            handle_sigint=False,  # Ctrl-C is the application's, which may continue afterwards
        )
    except Error as error:
        if "sandboxing failed" in error.message or "No usable sandbox" in error.message:
            raise UsageError(
                "Chromium's sandbox is not available. Allow unprivileged user namespaces, or "
                "install the chromium-sandbox package."
            ) from None
        raise UsageError(f"{executable}: {error.message.splitlines()[0]}") from None
