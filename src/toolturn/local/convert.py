"""From a SmolLM checkpoint in safetensors to a quantised GGUF file, without torch."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from tqdm import tqdm  # type: ignore[import-untyped]

from toolturn.errors import UsageError

CHECKPOINT_FILES = ["config.json", "tokenizer*.json", "chat_template.jinja", "model*.safetensors"]

_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_ROWS_AT_ONCE = 64  # so that numpy's intermediate arrays stay in the processor's cache
_Q4, _Q8 = gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0
# These lose the most by rounding, so they keep 8 bits in a 4-bit file.
_SENSITIVE = ("embed_tokens", "lm_head", "k_proj", "v_proj")

Array = np.ndarray[Any, Any]


class Family(NamedTuple):
    """A kind of checkpoint that can be converted."""

    architecture: gguf.MODEL_ARCH
    splitting: list[str]
    """The steps of its pre-tokenizer."""
    splitter: str
    """llama.cpp's name for them."""
    precision: gguf.GGMLQuantizationType

    def precision_of(self, tensor_name: str) -> gguf.GGMLQuantizationType:
        return _Q8 if tensor_name.split(".")[-2] in _SENSITIVE else self.precision


_FAMILIES = {
    "llama": Family(gguf.MODEL_ARCH.LLAMA, ["Digits", "ByteLevel"], "smollm", _Q8),
    "smollm3": Family(gguf.MODEL_ARCH.SMOLLM3, ["Split", "ByteLevel"], "smaug-bpe", _Q4),
}


def family_of(name: str, folder: Path) -> Family:
    """Needs only the small files, so it can refuse a checkpoint before its weights are fetched."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        config, tokenizer = _read(folder / "config.json"), _read(folder / "tokenizer.json")
        family = _FAMILIES[config["model_type"]]
        steps = [step["type"] for step in tokenizer["pre_tokenizer"]["pretokenizers"]]
        plain = not any(config.get(key) for key in ("rope_scaling", "attention_bias", "mlp_bias"))
        if plain and steps == family.splitting:
            return family
    raise UsageError(
        f"{name} has no GGUF file, and toolturn converts only models built like SmolLM2 or "
        "SmolLM3. Name a GGUF build of it: local:OWNER/REPOSITORY-GGUF or local:PATH.gguf."
    )


def converted_size(name: str, folder: Path, checkpoint_size: int) -> int:
    """Roughly, in bytes, for a checkpoint of 16-bit weights."""
    bits = 5 if family_of(name, folder).precision == _Q4 else 8.5
    return int(checkpoint_size * bits / 16)


def convert(name: str, folder: Path, target: Path) -> None:
    family, config = family_of(name, folder), _read(folder / "config.json")
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[family.architecture])
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{family.precision.name}"])
    writer.add_tokenizer_pre(family.splitter)
    _describe_network(writer, config)
    _describe_tokenizer(writer, config, folder)
    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    tensors = [item for file in sorted(folder.glob("model*.safetensors")) for item in _mapped(file)]
    for own_name, tensor in tensors:
        new_name = names.get_name(own_name, try_suffixes=(".weight",)) or own_name
        if tensor.ndim == 1:
            writer.add_tensor_info(new_name, tensor.shape, np.dtype("f4"), tensor.size * 4)
        else:
            kind = family.precision_of(own_name)
            rows, width = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
            writer.add_tensor_info(new_name, (rows, width), np.dtype("u1"), rows * width, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for own_name, tensor in tqdm(tensors, f"Converting {name}", unit="tensor"):
        if count := heads.get(own_name.split(".")[-2]):
            # transformers pairs rotary dimensions half a head apart; llama.cpp pairs neighbours.
            by_half = tensor.reshape(count, 2, -1, tensor.shape[1])
            tensor = by_half.swapaxes(1, 2).reshape(tensor.shape)
        kind = family.precision_of(own_name)
        writer.write_tensor_data(_floats(tensor) if tensor.ndim == 1 else _quantised(tensor, kind))
    writer.close()


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def _mapped(path: Path) -> Iterator[tuple[str, Array]]:
    """The file's tensors, read only when used. The safetensors package gives numpy no BF16."""
    data = np.memmap(path, np.uint8, "r").view(np.ndarray)
    start = 8 + int(data[:8].view("<u8")[0])
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name.endswith(".weight"):
            begin, end = entry["data_offsets"]
            stored = data[start + begin : start + end].view(_STORED_AS[entry["dtype"]])
            yield name, stored.reshape(entry["shape"])


def _floats(tensor: Array) -> Array:
    if tensor.dtype == np.uint16:  # BF16 is the upper half of a float32
        return (tensor.astype(np.uint32) << 16).view(np.float32)
    return tensor.astype(np.float32)


def _quantised(matrix: Array, kind: gguf.GGMLQuantizationType) -> Array:
    blocks = (matrix[row : row + _ROWS_AT_ONCE] for row in range(0, len(matrix), _ROWS_AT_ONCE))
    return np.concatenate([gguf.quantize(_floats(block), kind) for block in blocks])


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], folder: Path) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    known = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    numbers = range(config["vocab_size"])
    kinds = [gguf.TokenType.NORMAL] * len(numbers)
    for token in tokenizer["added_tokens"]:
        known[token["id"]] = token["content"]
        # A control token is left out of a reply's text, where <tool_call> must appear.
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        kinds[token["id"]] = kind
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([known.get(number, f"[PAD{number}]") for number in numbers])
    writer.add_token_types(kinds)
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_eot_token_id(config["eos_token_id"])  # without it, free text in a grammar never ends
    if (separate := folder / "chat_template.jinja").exists():
        writer.add_chat_template(separate.read_text(encoding="utf-8-sig"))
    elif template := _read(folder / "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)
