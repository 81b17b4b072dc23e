"""Writes llama-architecture GGUF files with seeded random weights, the same bytes on every machine."""

import argparse
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import gguf
import numpy as np

from packlane import _progress
from packlane._errors import PacklaneError
from packlane._files import whole_file
from tools import tiny_vocabulary
from tools._process import run_tool
from tools.ggml_types import declare_tensor, dequantize
from tools.random_tensors import TYPE_NAMES, Bytes, RandomStream, random_matrix, row_bytes

# Output deviations for an input of deviation 1. They keep attention far from uniform and the logits
# several units apart, so that a wrong detail shows.
_QUERY_KEY_GAIN = 1.4
_LOGIT_GAIN = 2.5


@dataclass(frozen=True, kw_only=True)
class GeneratedModel:
    width: int = 96
    layers: int = 2
    heads: int = 6
    kv_heads: int = 2
    head_size: int = 16
    feed_forward_width: int = 160
    vocabulary: int = 301
    context: int = 256
    tied_head: bool = False
    biases: bool = False
    """On all seven projections of each layer."""
    norm_epsilon: float = 1e-5
    rope_base: float = 10000.0
    rope_freqs: bool = False
    """Adds `rope_freqs.weight`, a divisor for each frequency, as Llama 3.1 has."""
    rope_scaling: Literal["none", "linear", "yarn"] | None = None
    """This and the next three are left out of the file when None."""
    rope_factor: float | None = None
    rope_original_context: int | None = None
    rope_attention_factor: float | None = None
    weight_type: str = "Q8_0"
    types: Mapping[str, str] = field(default_factory=dict)
    """Exceptions to `weight_type`, as in `{"blk.1.attn_v": "Q6_K", "*.ffn_up": "F16"}`. First match wins."""
    tokenizer: bool = False
    """Adds the vocabulary and chat template of `tools.tiny_vocabulary`."""
    vocabulary_file: Path | None = None
    """A GGUF file whose vocabulary is copied instead."""
    seed: int = 0


SHAPES = {
    "tiny": GeneratedModel(),
    "llama-3.2-1b": GeneratedModel(
        width=2048,
        layers=16,
        heads=32,
        kv_heads=8,
        head_size=64,
        feed_forward_width=8192,
        vocabulary=128256,
        context=131072,
        tied_head=True,
        rope_base=500000.0,
        rope_freqs=True,
    ),
}
SHAPES["llama-3.1-8b"] = dataclasses.replace(
    SHAPES["llama-3.2-1b"], width=4096, layers=32, head_size=128, feed_forward_width=14336, tied_head=False
)


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    type_name: str
    generate: Callable[[RandomStream], Bytes]


def write_model(model: GeneratedModel, path: Path, *, expand_to_f32: bool = False) -> str:
    """Writes one tensor at a time, and returns the SHA-256 of the tensor data.

    `expand_to_f32` stores the exact values of the same weights as F32.
    """
    tensors = list(_tensors(model))
    _check_type_patterns(model, tensors)
    digest = hashlib.sha256()
    with (
        _progress.step(f"Generating {path.name}") as report,
        whole_file(path) as draft,
        closing(gguf.GGUFWriter(draft, "llama")) as writer,
    ):
        _add_metadata(writer, model)
        for tensor in tensors:
            _declare(writer, tensor, "F32" if expand_to_f32 else tensor.type_name)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, tensor in enumerate(tensors, start=1):
            data = tensor.generate(RandomStream(f"{model.seed}/{tensor.name}"))
            if expand_to_f32:
                data = dequantize(data, tensor.type_name).view(np.uint8)
            writer.write_tensor_data(data)
            digest.update(data.data)
            report(done, len(tensors))
    return digest.hexdigest()


def _declare(writer: gguf.GGUFWriter, tensor: _Tensor, type_name: str) -> None:
    try:
        row_bytes(type_name, tensor.shape[-1])
    except PacklaneError as error:
        raise PacklaneError(f"{tensor.name}: {error}") from None
    declare_tensor(writer, tensor.name, tensor.shape, type_name)


def _add_metadata(writer: gguf.GGUFWriter, model: GeneratedModel) -> None:
    writer.add_name("generated")
    writer.add_embedding_length(model.width)
    writer.add_block_count(model.layers)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    if model.head_size * model.heads != model.width:
        writer.add_key_length(model.head_size)
        writer.add_value_length(model.head_size)
    writer.add_feed_forward_length(model.feed_forward_width)
    writer.add_vocab_size(model.vocabulary)
    writer.add_context_length(model.context)
    writer.add_layer_norm_rms_eps(model.norm_epsilon)
    writer.add_rope_dimension_count(model.head_size)
    writer.add_rope_freq_base(model.rope_base)
    if model.rope_scaling is not None:
        writer.add_rope_scaling_type(gguf.RopeScalingType(model.rope_scaling))
    if model.rope_factor is not None:
        writer.add_rope_scaling_factor(model.rope_factor)
    if model.rope_original_context is not None:
        writer.add_rope_scaling_orig_ctx_len(model.rope_original_context)
    if model.rope_attention_factor is not None:
        writer.add_rope_scaling_attn_factors(model.rope_attention_factor)
    if model.vocabulary_file:
        for key, entry in gguf.GGUFReader(model.vocabulary_file).fields.items():
            if key.startswith("tokenizer."):
                writer.add_key_value(key, entry.contents(), *entry.types)
    elif model.tokenizer:
        tiny_vocabulary.add_vocabulary(writer, model.vocabulary)
    else:
        writer.add_tokenizer_model("none")


def _tensors(model: GeneratedModel) -> Iterator[_Tensor]:
    width, hidden = model.width, model.feed_forward_width
    query_width, kv_width = model.heads * model.head_size, model.kv_heads * model.head_size
    projections = {
        "attn_q": (query_width, width, _QUERY_KEY_GAIN),
        "attn_k": (kv_width, width, _QUERY_KEY_GAIN),
        "attn_v": (kv_width, width, 1.0),
        "attn_output": (width, query_width, 1.0),
        "ffn_gate": (hidden, width, 1.0),
        "ffn_up": (hidden, width, 1.0),
        "ffn_down": (width, hidden, 1.0),
    }
    yield _matrix(model, "token_embd", model.vocabulary, width, _LOGIT_GAIN)
    if model.rope_freqs:
        yield _vector("rope_freqs.weight", model.head_size // 2, 1.0, 8.0)
    for layer in range(model.layers):
        for norm in ("attn_norm", "ffn_norm"):
            yield _vector(f"blk.{layer}.{norm}.weight", width, 0.4, 1.6)
        for name, (rows, columns, gain) in projections.items():
            yield _matrix(model, f"blk.{layer}.{name}", rows, columns, gain)
            if model.biases:
                yield _vector(f"blk.{layer}.{name}.bias", rows, -0.8, 0.8)
    yield _vector("output_norm.weight", width, 0.4, 1.6)
    if not model.tied_head:
        yield _matrix(model, "output", model.vocabulary, width, _LOGIT_GAIN)


def _matrix(model: GeneratedModel, stem: str, rows: int, columns: int, gain: float) -> _Tensor:
    exceptions = (name for pattern, name in model.types.items() if fnmatchcase(stem, pattern))
    type_name = next(exceptions, model.weight_type)
    generate = functools.partial(
        random_matrix, type_name=type_name, rows=rows, columns=columns, deviation=gain / math.sqrt(columns)
    )
    return _Tensor(f"{stem}.weight", (rows, columns), type_name, generate)


def _vector(name: str, length: int, low: float, high: float) -> _Tensor:
    return _Tensor(
        name, (length,), "F32", lambda stream: stream.uniform(low, high, length).astype("<f4").view(np.uint8)
    )


def _check_type_patterns(model: GeneratedModel, tensors: list[_Tensor]) -> None:
    """A misspelled pattern would quietly leave its type untested."""
    stems = [tensor.name.removesuffix(".weight") for tensor in tensors if len(tensor.shape) == 2]
    for pattern in model.types:
        if not any(fnmatchcase(stem, pattern) for stem in stems):
            raise PacklaneError(f"the type pattern {pattern!r} matches no matrix")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.generated_models", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.gguf")
    parser.add_argument("--shape", choices=SHAPES, default="tiny")
    parser.add_argument("--type", choices=TYPE_NAMES, default="Q8_0", help="of every matrix")
    parser.add_argument("--tokenizer", action="store_true", help="add a vocabulary and a chat template")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model = dataclasses.replace(
        SHAPES[options.shape], weight_type=options.type, tokenizer=options.tokenizer, seed=options.seed
    )
    write_model(model, options.output)


if __name__ == "__main__":
    run_tool(main)
