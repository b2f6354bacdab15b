"""`local:`, a model that runs on this machine in llama.cpp."""

import importlib.util
import os
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
import psutil

from toolturn.errors import UsageError, missing_extra
from toolturn.local.backend import LocalBackend, LocalQuirks
from toolturn.local.engine import Launch
from toolturn.providers.config import ModelConfig

_EXTRA = ("xllamacpp", "gguf", "huggingface_hub", "llguidance")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+|(/\w[\w.-]*)+\.gguf)?", re.ASCII)
_QUIRKS = {"paging": False, "files": False, "result_images": False, "schemas": "llama-cpp"}
# It sometimes writes a call on one line, which llama.cpp's parser takes for text.
_SMOLLM3_QUIRKS = {"guidance": True, "recover_calls": True}


class Settings(msgspec.Struct):
    """The settings that `local:` reads. Any other is sent to llama.cpp with each request."""

    grammar: bool = True
    """Constrain typed answers, and the forced calls of the text protocol, with a grammar."""
    threads: Annotated[int, msgspec.Meta(ge=1, le=512)] | None = None
    """By default TOOLTURN_THREADS, or else the number of cores available."""
    context_size: Annotated[int, msgspec.Meta(ge=256, le=1 << 24)] = 8192
    """In tokens."""
    max_tokens: Annotated[int, msgspec.Meta(ge=1)] = 1024
    """The longest reply."""
    gpu: bool = True
    """Use a GPU if the engine finds one."""
    status: bool = True
    """Say on the terminal that the model is loading or reading."""
    prompt_cache: str = ""
    """A folder in which the reading of a process's first prompt is kept for the next process."""


def make_backend(config: ModelConfig) -> LocalBackend:
    """The back end factory of the `local` service.

    It only checks the settings. Nothing is fetched or loaded before the first request.
    """
    if config.base_url:
        raise UsageError("local: takes no base_url. For a server, use llama-cpp: or compatible:.")
    if not all(map(importlib.util.find_spec, _EXTRA)):
        raise missing_extra("local", "The embedded model")
    if "profile" in config.settings:
        raise UsageError("local: no longer has a profile. Put your wording in instructions=.")
    is_smollm3 = not config.model or "smollm3" in config.model.lower()
    given: dict[str, Any] = {"threads": os.environ.get("TOOLTURN_THREADS") or None}
    given |= config.settings
    try:
        settings = msgspec.convert(given, Settings, strict=False)
        chosen = {
            **_QUIRKS,
            **(_SMOLLM3_QUIRKS if is_smollm3 else {}),
            **config.quirks,
            "stream": True,
        }
        quirks = msgspec.convert(chosen, LocalQuirks)
        sampling = {key: given[key] for key in given.keys() - set(Settings.__struct_fields__)}
        msgspec.json.encode(sampling)
    except (msgspec.ValidationError, TypeError) as error:
        raise UsageError(f"The model's quirks or settings are wrong: {error}") from None
    source = _source(config.model) if config.model else ""
    cache = settings.prompt_cache and os.path.abspath(os.path.expanduser(settings.prompt_cache))
    threads = settings.threads or _cores()
    return LocalBackend(
        Launch(source, threads, settings.context_size, settings.gpu, settings.status, cache),
        quirks,
        {"temperature": 0, "max_tokens": settings.max_tokens, **sampling},
        grammar=settings.grammar,
        status=settings.status,
        idle=config.timeout,
    )


def _source(name: str) -> str:
    """An absolute path, or a name on the hub."""
    path = Path(os.path.expanduser(name)).absolute()
    try:
        if (path / "config.json").is_file():
            return str(path)
        with path.open("rb") as file:
            magic = file.read(4)
    except (OSError, ValueError) as error:
        # `models/x.gguf` is far more often a mistyped path than a repository.
        if _HUB_NAME.fullmatch(name) and not (name.endswith(".gguf") and name.count("/") == 1):
            return name
        raise UsageError(
            f"Cannot read the model {name!r}: {getattr(error, 'strerror', error)}. "
            "Write local:, local:PATH.gguf or local:OWNER/REPOSITORY."
        ) from None
    if magic != b"GGUF":
        raise UsageError(f"{name} is not a GGUF file.")
    return str(path)


def _cores() -> int:
    """llama.cpp's threads spin while they wait for each other, so one too many is very slow."""
    limits = [psutil.cpu_count(logical=False) or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(max(1, int(quota) // int(period)))
    except (OSError, ValueError):
        pass  # not in a container with a CPU limit
    return min(limits)
