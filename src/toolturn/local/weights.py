"""From a model's name to a GGUF file on this machine. The hub is asked only the first time."""

import contextlib
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import huggingface_hub as hub
from filelock import FileLock, Timeout
from huggingface_hub.constants import HF_ASSETS_CACHE, HF_HUB_CACHE
from huggingface_hub.errors import RepositoryNotFoundError

from toolturn.errors import UsageError

DEFAULT_BUILD = "ggml-org/SmolLM3-3B-GGUF"
DEFAULT_CHECKPOINT = "HuggingFaceTB/SmolLM3-3B"

_PREFERRED_BUILDS = ("Q4_K_M", "Q8_0")
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


class _Withheld(UsageError):
    """The hub answers, and does not give out this repository."""


def default_file() -> Path:
    """The default model: a ready-made build, or else its own checkpoint, converted."""
    if found := _prepared(DEFAULT_BUILD) or _prepared(DEFAULT_CHECKPOINT):
        return found
    try:
        return gguf_file(DEFAULT_BUILD)
    except _Withheld:
        _say(f"Hugging Face does not give out {DEFAULT_BUILD} here, so the checkpoint is used.")
    return gguf_file(DEFAULT_CHECKPOINT)


def gguf_file(source: str) -> Path:
    """`source` is an absolute path, or `OWNER/REPOSITORY` with `:BUILD` or `/FILE.gguf` or not."""
    path = Path(source)
    if path.is_absolute() and not path.is_dir():
        return path
    if found := _prepared(source):
        return found
    stem = _stem(source)
    converted, pointer = stem.with_suffix(".gguf"), stem.with_suffix(".path")
    stem.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(stem.with_suffix(".lock"))
    try:
        lock.acquire(timeout=1)
    except Timeout:
        _say(f"Waiting for another process that is preparing {source}.")
        lock.acquire()
    try:
        if found := _prepared(source):
            return found
        fetched = path if path.is_absolute() else _download(source)
        if not fetched.is_dir():
            _write_whole(pointer, lambda partial: partial.write_bytes(os.fsencode(fetched)))
            return fetched
        from toolturn.local.convert import convert

        _write_whole(converted, lambda partial: convert(path.name, fetched, partial))
        return converted
    finally:
        lock.release()


def _stem(source: str) -> Path:
    """Where a source's files are kept, less their suffixes."""
    path = Path(source)
    stamps = [f.stat().st_mtime_ns for f in sorted(path.glob("*"))] if path.is_absolute() else []
    digest = hashlib.sha256(f"{source}{stamps}".encode()).hexdigest()[:8]
    return Path(HF_ASSETS_CACHE, "toolturn", f"{re.sub(r'[^A-Za-z0-9-]', '-', path.name)}-{digest}")


def _prepared(source: str) -> Path | None:
    stem = _stem(source)
    converted, pointer = stem.with_suffix(".gguf"), stem.with_suffix(".path")
    found = Path(os.fsdecode(pointer.read_bytes())) if pointer.exists() else converted
    return found if found.exists() else None


def _say(text: str) -> None:
    print(text, file=sys.stderr)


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
            raise _Withheld(
                f"There is no file {source}, and Hugging Face does not give out {repository} "
                f"(HTTP {status}). Check the name; a gated model needs HF_TOKEN."
            ) from None
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UsageError(
            f"Cannot download {repository} from Hugging Face: {cause}. The first run needs the "
            "network; without one, give a file as local:PATH.gguf."
        ) from None


def _fetch(repository: str, wanted: str, *, offline: bool) -> Path:
    from toolturn.local.convert import CHECKPOINT_FILES, converted_size, family_of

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
        if not offline:
            _, missing = _sizes(repository, shards)
            _announce(repository, missing)
        return snapshot(shards) / shards[0]
    folder = snapshot(CHECKPOINT_FILES[:-1])
    family_of(repository, folder)
    weights = [file for file in files if re.fullmatch(r"model.*\.safetensors", file)]
    if not weights:
        raise UsageError(f"{repository} has neither GGUF nor safetensors weights.")
    if not offline:
        whole, missing = _sizes(repository, weights)
        _announce(repository, missing, converted_size(repository, folder, whole))
    return snapshot(CHECKPOINT_FILES)


def _sizes(repository: str, files: list[str]) -> tuple[int, int]:
    """The bytes in all these files, and in those that are not downloaded yet."""
    sizes = {
        file: hub.get_hf_file_metadata(hub.hf_hub_url(repository, file), timeout=300).size or 0
        for file in files
    }
    missing = [file for file in files if not hub.try_to_load_from_cache(repository, file)]
    return sum(sizes.values()), sum(sizes[file] for file in missing)


def _announce(repository: str, download: int, converted: int = 0) -> None:
    """Say what is about to be written, and refuse if the disk cannot hold it."""
    needs: dict[int, int] = {}  # by device, since the two caches may share one
    for cache, size in [(HF_HUB_CACHE, download), (HF_ASSETS_CACHE, converted)]:
        os.makedirs(cache, exist_ok=True)
        device, free = os.stat(cache).st_dev, shutil.disk_usage(cache).free
        needs[device] = needs.get(device, 0) + size
        if needs[device] > free:
            raise UsageError(
                f"{repository} needs {_gigabytes(needs[device])} of disk, and {cache} has "
                f"{_gigabytes(free)} free. Make room, or set HF_HOME to a folder on another disk."
            )
    if download:
        _say(f"Downloading {repository}, once: {_gigabytes(download)} into {HF_HUB_CACHE}.")
    if converted:
        _say(f"It is converted for llama.cpp, once, to a file of about {_gigabytes(converted)}.")


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB"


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
