"""What frameworks keep on a thread. Only modules that are already imported are looked at."""

import asyncio
import concurrent.futures
import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any, Literal

_STREAMLIT = "streamlit.runtime.scriptrunner"
_WITH_STATE = (_STREAMLIT, "flask", "celery._state", "django.apps")
_INTERRUPTS = {
    "streamlit.ScriptControlException",  # st.stop(), st.rerun(), and the user's next click
    "billiard.SoftTimeLimitExceeded",
    "celery.TaskPredicate",  # task.retry() and the like
    "gevent.Timeout",
    "greenlet.GreenletExit",
    "builtins.KeyboardInterrupt",
}


ThreadState = Literal["bound", "portable"]
"""Portable state, which is Flask's, follows a function to another thread. Bound state does not."""


def thread_state() -> ThreadState | None:
    """What a framework keeps on this thread, if anything."""
    if sys.modules.keys().isdisjoint(_WITH_STATE):
        return None
    if streamlit_session() is not None or _in_celery_task() or _in_django():
        return "bound"
    return "portable" if _in_flask_context() else None


def is_interrupt(error: BaseException) -> bool:
    """Whether an exception is addressed to its thread, and is no failure of what was running."""
    names = (f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(error).__mro__)
    return not _INTERRUPTS.isdisjoint(names)


def _imported(module: str, name: str) -> Any:
    """None too while another thread is still importing the module."""
    return getattr(sys.modules.get(module), name, None)


def streamlit_session() -> Any:
    current = _imported(_STREAMLIT, "get_script_run_ctx")
    return current(suppress_warning=True) if current else None


def _in_flask_context() -> bool:
    """Any thread could see `g` and Flask-SQLAlchemy's session, but they are made for one."""
    has_context = _imported("flask", "has_app_context")
    return bool(has_context and has_context())


def _in_celery_task() -> bool:
    current = _imported("celery._state", "get_current_task")
    return bool(current and current() is not None)


def _django_is_set_up() -> bool:
    apps = _imported("django.apps", "apps")
    return bool(apps and apps.ready)


def _django_connections() -> list[Any]:
    connections = _imported("django.db", "connections")
    return connections.all(initialized_only=True) if connections else []


def _in_django() -> bool:
    if not _django_is_set_up():
        return False
    if asyncio._get_running_loop() and not os.environ.get("DJANGO_ALLOW_ASYNC_UNSAFE"):
        return False  # the ORM would refuse to work on this thread
    urlconf = _imported("django.urls", "get_urlconf")
    in_request = bool(urlconf and urlconf())
    connected = any(database.connection is not None for database in _django_connections())
    return in_request or connected or bool(django_locale())


Locale = list[tuple[Callable[[Any], None], Any]]
"""Each setting, after the function that activates it."""


def django_locale() -> Locale:
    """This thread's time zone and language, where they are not the project's defaults."""
    if not _django_is_set_up():
        return []
    from django.conf import settings
    from django.utils import timezone, translation

    locale: Locale = []
    if (zone := timezone.get_current_timezone()) != timezone.get_default_timezone():
        locale.append((timezone.activate, zone))
    if (language := translation.get_language()) not in (None, settings.LANGUAGE_CODE):
        locale.append((translation.activate, language))
    return locale


def activate(locale: Locale) -> None:
    """It holds for this thread, in the current `contextvars` context only."""
    for function, setting in locale:
        function(setting)


def route_sync_to_async(submit: Callable[[Callable[[], None]], None]) -> None:
    """Have Django's async ORM do its work through `submit`, as `async_to_sync` arranges."""
    if bridge := _imported("asgiref.sync", "AsyncToSync"):
        bridge.executors.current = _SyncExecutor(submit)


class _SyncExecutor(concurrent.futures.Executor):
    def __init__(self, submit: Callable[[Callable[[], None]], None]) -> None:
        self._submit = submit

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[Any]:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def job() -> None:
            if not future.set_running_or_notify_cancel():
                return
            # asgiref notes our loop on the thread, and would send it later requests' coroutines.
            notes = vars(sys.modules["asgiref.sync"].SyncToAsync.threadlocal)
            before = dict(notes)
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)
                if is_interrupt(error):
                    raise
            finally:
                notes.clear()
                notes.update(before)

        self._submit(job)
        return future


def close_connections() -> None:
    """Django closes connections when a request ends, and only those of the request's thread."""
    if _django_is_set_up():
        for database in _django_connections():
            with contextlib.suppress(Exception):  # the call's own outcome stands
                database.close()
