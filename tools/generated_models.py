"""Writes GGUF files with seeded random weights, the same bytes on every machine."""

import argparse
import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import gguf
import numpy as np

from packlane._errors import PacklaneError
from packlane._system import progress
from packlane._system.files import whole_file
from tools import tiny_vocabulary
from tools._process import run_tool
from tools.listed_models import (
    LOGIT_GAIN,
    QUERY_KEY_GAIN,
    ROUTER_GAIN,
    KeyValue,
    ListedModel,
    RandomTensor,
    matrix_tensor,
    stated_type,
    uniform_tensor,
)
from tools.oracle.ggml_types import declare_tensor, dequantize
from tools.random_tensors import TYPE_NAMES, RandomStream, row_bytes


@dataclass(frozen=True, kw_only=True)
class GeneratedModel:
    architecture: str = "llama"
    width: int = 96
    layers: int = 2
    heads: int = 6
    kv_heads: int = 2
    head_size: int = 16
    feed_forward_width: int = 160
    vocabulary: int = 301
    context: int = 256
    tied_head: bool = False
    fused_qkv: bool = False
    biases: bool | tuple[str, ...] = False
    """On every projection of the layers, or on those that match a pattern, such as `*.attn_q`."""
    scales: bool = False
    """Gives each projection a `.scale` and an `.input_scale`, as NVFP4 files do."""
    experts: int = 0
    used_experts: int = 0
    expert_width: int | None = None
    """By default the feed-forward width."""
    shared_expert_width: int | None = None
    norm_epsilon: float = 1e-5
    rope_base: float = 10000.0
    rotated_size: int | None = None
    """By default the whole head."""
    longrope: bool = False
    """Adds LongRoPE's two tensors of divisors."""
    rope_freqs: bool = False
    """Adds `rope_freqs.weight`, a divisor for each frequency, as Llama 3.1 has."""
    rope_scaling: Literal["none", "linear", "yarn", "longrope"] | None = None
    """This and the next three are left out of the file when None."""
    rope_factor: float | None = None
    rope_original_context: int | None = None
    rope_attention_factor: float | None = None
    keys: Mapping[str, KeyValue] = field(default_factory=dict)
    """More keys, without the architecture's prefix."""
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
    "gemma-3-1b": GeneratedModel(
        architecture="gemma3",
        width=1152,
        layers=26,
        heads=4,
        kv_heads=1,
        head_size=256,
        feed_forward_width=6912,
        vocabulary=262144,
        context=32768,
        tied_head=True,
        rope_base=1e6,
        keys={"attention.sliding_window": 512},
    ),
}
SHAPES["llama-3.1-8b"] = dataclasses.replace(
    SHAPES["llama-3.2-1b"], width=4096, layers=32, head_size=128, feed_forward_width=14336, tied_head=False
)


def write_model(
    model: GeneratedModel | ListedModel,
    path: Path,
    *,
    expand_to_f32: bool = False,
    neutral: str | None = None,
) -> str:
    """Writes one tensor at a time, and returns the SHA-256 of the tensor data.

    `expand_to_f32` stores the exact values of the same weights as F32. Tensors whose names match the
    pattern `neutral` lose their effect: matrices and biases become 0, and other vectors 1.
    """
    tensors = [
        _neutral(tensor) if neutral and fnmatchcase(tensor.name, neutral) else tensor
        for tensor in (model.tensors() if isinstance(model, ListedModel) else _tensors(model))
    ]
    _check_type_patterns(model, tensors)
    digest = hashlib.sha256()
    with (
        progress.step(f"Generating {path.name}") as report,
        whole_file(path) as draft,
        closing(gguf.GGUFWriter(draft, model.architecture)) as writer,
    ):
        _write_header(writer, model, tensors, as_f32=expand_to_f32)
        for done, tensor in enumerate(tensors, start=1):
            data = tensor.generate(RandomStream(f"{model.seed}/{tensor.name}"))
            if expand_to_f32:
                data = dequantize(data, tensor.type_name).view(np.uint8)
            writer.write_tensor_data(data)
            digest.update(data.data)
            report(done, len(tensors))
    return digest.hexdigest()


def write_shapes(model: GeneratedModel, path: Path) -> None:
    """The model with a hole in place of its tensors, which takes no time and no room to write."""
    with closing(gguf.GGUFWriter(path, model.architecture)) as writer:
        _write_header(writer, model, list(_tensors(model)))
        sizes = [
            gguf.GGUFWriter.ggml_pad(one.nbytes, writer.data_alignment) for one in writer.tensors[0].values()
        ]
    os.truncate(path, path.stat().st_size + writer.data_alignment + sum(sizes))


def _write_header(
    writer: gguf.GGUFWriter,
    model: GeneratedModel | ListedModel,
    tensors: list[RandomTensor],
    *,
    as_f32: bool = False,
) -> None:
    _add_metadata(writer, model)
    for tensor in tensors:
        _declare(writer, tensor, "F32" if as_f32 else tensor.type_name)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()


def _declare(writer: gguf.GGUFWriter, tensor: RandomTensor, type_name: str) -> None:
    try:
        row_bytes(type_name, tensor.shape[-1])
    except PacklaneError as error:
        raise PacklaneError(f"{tensor.name}: {error}") from None
    declare_tensor(writer, tensor.name, tensor.shape, type_name)


def add_keys(writer: gguf.GGUFWriter, keys: Mapping[str, KeyValue]) -> None:
    """With the types that llama.cpp's converter gives them."""
    for name, value in keys.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(
            name if name.startswith(("tokenizer.", "general.")) else f"{writer.arch}.{name}", value, kind
        )


def _add_metadata(writer: gguf.GGUFWriter, model: GeneratedModel | ListedModel) -> None:
    writer.add_name("generated")
    if isinstance(model, GeneratedModel):
        _add_sizes(writer, model)
    else:
        writer.add_vocab_size(model.vocabulary)
    add_keys(writer, {name: value for name, value in model.keys.items() if name != "vocab_size"})
    if model.vocabulary_file:
        for key, entry in gguf.GGUFReader(model.vocabulary_file).fields.items():
            if key.startswith("tokenizer."):
                writer.add_key_value(key, entry.contents(), *entry.types)
    elif model.tokenizer:
        tiny_vocabulary.add_vocabulary(writer, model.vocabulary)
    else:
        writer.add_tokenizer_model("none")


def _add_sizes(writer: gguf.GGUFWriter, model: GeneratedModel) -> None:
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
    if model.architecture == "gpt2":
        writer.add_layer_norm_eps(model.norm_epsilon)
    else:
        writer.add_layer_norm_rms_eps(model.norm_epsilon)
        _add_rope_keys(writer, model)
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(model.used_experts)
    if model.expert_width:
        writer.add_expert_feed_forward_length(model.expert_width)
    if model.shared_expert_width:
        writer.add_expert_shared_feed_forward_length(model.shared_expert_width)


def _add_rope_keys(writer: gguf.GGUFWriter, model: GeneratedModel) -> None:
    writer.add_rope_dimension_count(model.rotated_size or model.head_size)
    writer.add_rope_freq_base(model.rope_base)
    if model.rope_scaling is not None:
        writer.add_rope_scaling_type(gguf.RopeScalingType(model.rope_scaling))
    if model.rope_factor is not None:
        writer.add_rope_scaling_factor(model.rope_factor)
    if model.rope_original_context is not None:
        writer.add_rope_scaling_orig_ctx_len(model.rope_original_context)
    if model.rope_attention_factor is not None:
        writer.add_rope_scaling_attn_factors(model.rope_attention_factor)


def _tensors(model: GeneratedModel) -> Iterator[RandomTensor]:
    yield _matrix(model, "token_embd", (model.vocabulary, model.width), LOGIT_GAIN)
    if model.architecture == "gpt2":
        yield _matrix(model, "position_embd", (model.context, model.width), LOGIT_GAIN)
    pairs = (model.rotated_size or model.head_size) // 2
    if model.rope_freqs:
        yield _vector("rope_freqs.weight", pairs, 1.0, 8.0)
    if model.longrope:
        yield _vector("rope_factors_short.weight", pairs, 1.0, 3.0)
        yield _vector("rope_factors_long.weight", pairs, 3.0, 9.0)
    for layer in range(model.layers):
        yield from _layer_norms(model, f"blk.{layer}")
        yield from _attention(model, f"blk.{layer}")
        yield from _feed_forward(model, f"blk.{layer}")
    yield from _norm(model, "output_norm", model.width)
    if not model.tied_head:
        yield from _projection(model, "output", model.vocabulary, model.width, LOGIT_GAIN)


def _layer_norms(model: GeneratedModel, block: str) -> Iterator[RandomTensor]:
    widths = {"attn_norm": model.width, "ffn_norm": model.width}
    if model.architecture in ("gemma2", "gemma3"):
        widths |= {"post_attention_norm": model.width, "post_ffw_norm": model.width}
    if model.architecture in ("qwen3", "qwen3moe", "gemma3"):
        widths |= {"attn_q_norm": model.head_size, "attn_k_norm": model.head_size}
    for name, width in widths.items():
        yield from _norm(model, f"{block}.{name}", width)


def _attention(model: GeneratedModel, block: str) -> Iterator[RandomTensor]:
    query_width, kv_width = model.heads * model.head_size, model.kv_heads * model.head_size
    if model.fused_qkv:
        rows = query_width + 2 * kv_width
        yield from _projection(model, f"{block}.attn_qkv", rows, model.width, QUERY_KEY_GAIN)
    else:
        yield from _projection(model, f"{block}.attn_q", query_width, model.width, QUERY_KEY_GAIN)
        yield from _projection(model, f"{block}.attn_k", kv_width, model.width, QUERY_KEY_GAIN)
        yield from _projection(model, f"{block}.attn_v", kv_width, model.width)
    yield from _projection(model, f"{block}.attn_output", model.width, query_width)


def _feed_forward(model: GeneratedModel, block: str) -> Iterator[RandomTensor]:
    def matrices(inner: int) -> dict[str, tuple[int, int]]:
        up_rows = 2 * inner if model.architecture == "phi3" else inner
        gate = {} if model.architecture in ("phi3", "gpt2") else {"ffn_gate": (inner, model.width)}
        return gate | {"ffn_up": (up_rows, model.width), "ffn_down": (model.width, inner)}

    if not model.experts:
        for name, shape in matrices(model.feed_forward_width).items():
            yield from _projection(model, f"{block}.{name}", *shape)
        return
    yield _matrix(model, f"{block}.ffn_gate_inp", (model.experts, model.width), ROUTER_GAIN, "F32")
    for name, shape in matrices(model.expert_width or model.feed_forward_width).items():
        yield _matrix(model, f"{block}.{name}_exps", (model.experts, *shape))
    if model.shared_expert_width:
        for name, shape in matrices(model.shared_expert_width).items():
            yield _matrix(model, f"{block}.{name}_shexp", shape)


def _norm(model: GeneratedModel, stem: str, width: int) -> Iterator[RandomTensor]:
    yield _vector(f"{stem}.weight", width, 0.4, 1.6)
    if model.architecture == "gpt2":
        yield _vector(f"{stem}.bias", width, -0.8, 0.8)


def _projection(
    model: GeneratedModel, stem: str, rows: int, columns: int, gain: float = 1.0
) -> Iterator[RandomTensor]:
    yield _matrix(model, stem, (rows, columns), gain)
    biased = ("blk.*",) if model.biases is True else model.biases or ()
    if any(fnmatchcase(stem, pattern) for pattern in biased):
        yield _vector(f"{stem}.bias", rows, -0.8, 0.8)
    if model.scales:
        yield _vector(f"{stem}.scale", 1, 0.5, 0.8)
        yield _vector(f"{stem}.input_scale", 1, 2.0, 3.0)


def _matrix(
    model: GeneratedModel, stem: str, shape: tuple[int, ...], gain: float = 1.0, usual_type: str | None = None
) -> RandomTensor:
    """Or a stack of matrices."""
    type_name = stated_type(model.types, stem, usual_type or model.weight_type)
    return matrix_tensor(f"{stem}.weight", shape, type_name, gain)


def _neutral(tensor: RandomTensor) -> RandomTensor:
    is_factor = (len(tensor.shape) == 1 or "norm" in tensor.name) and not tensor.name.endswith(".bias")
    values = np.full(tensor.shape, is_factor, "<f4")
    return RandomTensor(tensor.name, tensor.shape, "F32", lambda _: values.view(np.uint8))


def _vector(name: str, length: int, low: float, high: float) -> RandomTensor:
    return uniform_tensor(name, (length,), low, high)


def _check_type_patterns(model: GeneratedModel | ListedModel, tensors: list[RandomTensor]) -> None:
    """A misspelled pattern would quietly leave its type untested."""
    stems = [tensor.name.removesuffix(".weight") for tensor in tensors if len(tensor.shape) > 1]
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
