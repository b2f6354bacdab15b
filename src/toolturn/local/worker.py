"""The process that holds the model. It reads one line of settings and answers with one line.

It lives until its standard input closes, so it never outlives its parent.
"""

import json
import os
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from toolturn.errors import UsageError

_ERRORS_ONLY = 1
_PROMPT_CACHE_MIB = 512
_TOKENS_BETWEEN_CANCELS = 512


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C ends a run; the parent ends the model
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    settings = json.loads(sys.stdin.readline())
    watcher = threading.Thread(target=_exit_with_parent)
    watcher.start()
    try:
        server = _serve(**settings)
        answer = {"address": server.listening_address}
    except (UsageError, OSError) as error:
        answer = {"error": str(error)}
    except Exception as error:
        answer = {"error": f"Cannot prepare {settings['source']}: {error!r}"}
    print(json.dumps(answer), file=answers, flush=True)
    watcher.join()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _serve(source: str, key: str, threads: int, context_size: int) -> Any:
    try:
        import xllamacpp  # type: ignore[import-untyped]
    except ImportError as error:
        mend = "Reinstall the 'local' extra."
        if "libgomp" in str(error):
            mend = "Install OpenMP: apt install libgomp1, or dnf install libgomp."
        raise UsageError(f"llama.cpp cannot be loaded ({error}). {mend}") from None
    from toolturn.local.weights import gguf_file

    path = gguf_file(source)
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx, params.n_batch = context_size, _TOKENS_BETWEEN_CANCELS
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.api_keys = [key]  # the port is on loopback, where any web page could reach it
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = _ERRORS_ONLY
    return _load(xllamacpp.Server, params, path)


def _load(server_type: Any, params: Any, path: Path) -> Any:
    """From here on, what llama.cpp prints stays off the user's terminal."""
    with tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        try:
            return server_type(params)
        except RuntimeError as error:
            printed.seek(0)
            lines = printed.read().decode(errors="replace").splitlines()
            cause = next((line.partition(" E ")[2] for line in lines if " E " in line), error)
            raise UsageError(f"llama.cpp cannot load {path}: {cause}") from None


if __name__ == "__main__":
    main()
