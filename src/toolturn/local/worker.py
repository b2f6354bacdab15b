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
from toolturn.local.engine import Launch

_ERRORS_ONLY = 1
_PROMPT_CACHE_MIB = 512
_TOKENS_BETWEEN_CANCELS = 512


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C ends a run; the parent ends the model
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    settings = json.loads(sys.stdin.readline())
    key = settings.pop("key")
    watcher = threading.Thread(target=_exit_with_parent)
    watcher.start()
    try:
        server, fingerprint = _serve(key, Launch(**settings))
        answer = {"address": server.listening_address, "fingerprint": fingerprint}
    except (UsageError, OSError) as error:
        answer = {"error": str(error)}
    except Exception as error:
        answer = {"error": f"Cannot prepare {settings['source'] or 'the default model'}: {error!r}"}
    print(json.dumps(answer), file=answers, flush=True)
    watcher.join()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _serve(key: str, launch: Launch) -> tuple[Any, str]:
    """The server, and a fingerprint of its weights and its build."""
    try:
        import xllamacpp  # type: ignore[import-untyped]
    except ImportError as error:
        mend = "Reinstall the 'local' extra."
        if "libgomp" in str(error):
            mend = "Install OpenMP: apt install libgomp1, or dnf install libgomp."
        raise UsageError(f"llama.cpp cannot be loaded ({error}). {mend}") from None
    from toolturn.local.weights import default_file, gguf_file

    path = gguf_file(launch.source) if launch.source else default_file()
    if launch.status and sys.stderr.isatty():
        print("Loading the model.", file=sys.stderr)
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    if _architecture(path) == b"smollm3":
        params.chat_template = Path(__file__).with_name("smollm3.jinja").read_text(encoding="utf-8")
    if not launch.gpu:  # by default, llama.cpp puts as many layers on a GPU as fit
        params.n_gpu_layers = 0
    params.n_ctx, params.n_batch = launch.context_size, _TOKENS_BETWEEN_CANCELS
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = launch.threads
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.slot_prompt_similarity = 0.5  # below it, earlier prompts are searched for a better match
    if launch.prompt_cache:
        os.makedirs(launch.prompt_cache, mode=0o700, exist_ok=True)
        params.slot_save_path = os.path.join(launch.prompt_cache, "")
    params.api_keys = [key]  # the port is on loopback, where any web page could reach it
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = _ERRORS_ONLY
    # Weights are repacked for the processor, so a mapped file would count twice as memory.
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    fingerprint = f"{path} {path.stat().st_mtime_ns} {xllamacpp.__version__}"
    return _load(xllamacpp.Server, params, path), fingerprint


def _architecture(path: Path) -> bytes:
    """It is a GGUF file's first entry. gguf's own reader takes seconds over the vocabulary."""
    with path.open("rb") as file:
        entry = file.read(256).partition(b"general.architecture")[2]
    length = int.from_bytes(entry[4:12], "little")  # after the value's type
    return entry[12 : 12 + length]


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
