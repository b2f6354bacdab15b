"""From a model's name to a GGUF file on this machine. The hub is asked only the first time."""

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import huggingface_hub as hub
from filelock import FileLock, Timeout
from huggingface_hub.constants import HF_ASSETS_CACHE
from huggingface_hub.errors import RepositoryNotFoundError

from toolturn.errors import UsageError

_PREFERRED_BUILDS = ("Q4_K_M", "Q8_0")
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


def gguf_file(source: str) -> Path:
    """`source` is an absolute path, or `OWNER/REPOSITORY` with `:BUILD` or `/FILE.gguf` or not."""
    path = Path(source)
    if path.is_absolute() and not path.is_dir():
        return path
    home = Path(HF_ASSETS_CACHE, "toolturn")
    stamps = [f.stat().st_mtime_ns for f in sorted(path.glob("*"))] if path.is_absolute() else []
    digest = hashlib.sha256(f"{source}{stamps}".encode()).hexdigest()[:8]
    stem = home / f"{re.sub(r'[^A-Za-z0-9-]', '-', path.name)}-{digest}"
    converted, pointer = stem.with_suffix(".gguf"), stem.with_suffix(".path")

    def ready() -> Path | None:
        found = Path(os.fsdecode(pointer.read_bytes())) if pointer.exists() else converted
        return found if found.exists() else None

    if found := ready():
        return found
    home.mkdir(parents=True, exist_ok=True)
    lock = FileLock(stem.with_suffix(".lock"))
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another process that is preparing {source}.", file=sys.stderr)
        lock.acquire()
    try:
        if found := ready():
            return found
        fetched = path if path.is_absolute() else _download(source)
        if not fetched.is_dir():
            _write_whole(pointer, lambda partial: partial.write_bytes(os.fsencode(fetched)))
            return fetched
        from toolturn.local.convert import check_convertible, convert

        check_convertible(source, fetched)
        _write_whole(converted, lambda partial: convert(path.name, fetched, partial))
        return converted
    finally:
        lock.release()


def _write_whole(target: Path, write: Callable[[Path], object]) -> None:
    """The target appears complete or not at all. The next try overwrites what a kill leaves."""
    partial = target.with_suffix(".partial")
    try:
        write(partial)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _download(source: str) -> Path:
    """A GGUF file, or the folder of a checkpoint to convert."""
    owner, name, *wanted = re.split("[/:]", source, maxsplit=2)
    repository = f"{owner}/{name}"
    try:
        return _fetch(repository, "".join(wanted), offline=False)
    except UsageError:
        raise
    except Exception as error:  # the hub's HTTP client has exceptions of its own
        if not isinstance(error, RepositoryNotFoundError):
            with contextlib.suppress(OSError, UsageError):
                return _fetch(repository, "".join(wanted), offline=True)
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise UsageError(
                f"There is no file {source}, and Hugging Face does not give out {repository} "
                f"(HTTP {status}). Check the name; a gated model needs HF_TOKEN."
            ) from None
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UsageError(
            f"Cannot download {repository} from Hugging Face: {cause}. The first run needs the "
            "network; without one, give a file as local:PATH.gguf."
        ) from None


def _fetch(repository: str, wanted: str, *, offline: bool) -> Path:
    from toolturn.local.convert import CHECKPOINT_FILES, check_convertible

    def snapshot(patterns: list[str]) -> Path:
        found = hub.snapshot_download(repository, allow_patterns=patterns, local_files_only=offline)
        return Path(found)

    if offline:
        folder = snapshot([])
        files = [file.relative_to(folder).as_posix() for file in folder.rglob("*")]
    else:
        files = [file.rfilename for file in hub.model_info(repository, timeout=30).siblings or ()]
    builds = sorted(f for f in files if f.endswith(".gguf") and "mmproj" not in f)
    if builds or wanted:
        shards = choose_build(repository, builds, wanted)
        return snapshot(shards) / shards[0]
    check_convertible(repository, snapshot(CHECKPOINT_FILES[:-1]))
    if not any(re.fullmatch(r"model.*\.safetensors", file) for file in files):
        raise UsageError(f"{repository} has neither GGUF nor safetensors weights.")
    print(f"Fetching {repository} and converting it for llama.cpp, once.", file=sys.stderr)
    return snapshot(CHECKPOINT_FILES)


def choose_build(repository: str, files: list[str], wanted: str) -> list[str]:
    """The files of one build: several where it is split."""
    builds: dict[str, list[str]] = {}
    for file in files:
        builds.setdefault(_SHARD.sub("", file), []).append(file)
    for tag in [_SHARD.sub("", wanted)] if wanted else _PREFERRED_BUILDS:
        pattern = rf"(^|[-._/]){re.escape(tag.removesuffix('.gguf'))}\.gguf$"
        if matches := [name for name in builds if re.search(pattern, name, re.IGNORECASE)]:
            return builds[min(matches, key=len)]
    if len(builds) == 1 and not wanted:
        return files
    raise UsageError(
        f"Name one GGUF file of {repository}, as local:{repository}/FILE.gguf. "
        f"It has: {', '.join(builds) or 'none'}."
    )
