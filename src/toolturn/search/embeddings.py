"""Sentence embeddings from a small ONNX model, on the CPU."""

import functools
import importlib.util
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from toolturn.errors import UsageError, missing_extra

Embeddings = bool | str
"""True for the default model, or a repository on the Hugging Face hub, or a folder."""

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_MAX_TOKENS = 256
_loading = threading.Lock()


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        raise missing_extra("embeddings", "Ranking with embeddings")


def encoder(embeddings: Embeddings) -> "Encoder":
    """One for each model, shared by the whole process."""
    with _loading:
        return _load(embeddings if isinstance(embeddings, str) else DEFAULT_MODEL)


@functools.cache
def _load(model: str) -> "Encoder":
    require_extra()
    try:
        return Encoder(_file(model, ["tokenizer.json"]), _file(model, _WEIGHTS))
    except Exception as error:  # each of three libraries has errors of its own
        why = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"The embedding model {model!r} cannot be loaded: {why}. It is downloaded from the "
            "Hugging Face hub once; offline, give a folder with tokenizer.json and model.onnx."
        ) from error


def _file(model: str, names: Sequence[str]) -> str:
    """The first of `names` that the model has. One that is on disk costs no request."""
    import huggingface_hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    folder = Path(model).expanduser()
    for name in names:
        if folder.is_dir():
            if (folder / name).is_file():
                return str(folder / name)
        elif isinstance(cached := huggingface_hub.try_to_load_from_cache(model, name), str):
            return cached
    for name in () if folder.is_dir() else names:
        try:
            return str(huggingface_hub.hf_hub_download(model, name))
        except RemoteEntryNotFoundError:
            continue
    raise FileNotFoundError(f"it has no {' or '.join(names)}")


class Encoder:
    def __init__(self, tokenizer_file: str, weights_file: str) -> None:
        import onnxruntime
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file)
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # its own pool spins, and takes every core from the tools
        self._session = onnxruntime.InferenceSession(
            weights_file, options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [given.name for given in self._session.get_inputs()]
        self._remembered = functools.lru_cache(maxsize=1 << 14)(self._vector)

    def _vector(self, text: str) -> Any:
        """One text at a time: in a batch, a quantised model's output depends on the others."""
        import numpy

        text = text[: _MAX_TOKENS * 16].encode(errors="replace").decode()
        ids = numpy.array([self._tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        states = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        mean = states[0].mean(axis=0)
        return mean / numpy.linalg.norm(mean)

    def index(self, texts: Sequence[str]) -> Callable[[str], list[float]]:
        """A function from a query to its cosine with each of the texts."""
        import numpy

        matrix = numpy.stack([self._remembered(text) for text in texts])
        return lambda query: list((matrix @ self._vector(query)).tolist())
