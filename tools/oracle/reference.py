"""A llama GGUF file's forward pass in plain f32 NumPy: no activation or cache entry is rounded further.

It shares no code with Packlane or llama.cpp, so it can judge both.
"""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from packlane._errors import PacklaneError

Floats = NDArray[np.float32]
Cache = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""Takes a layer's keys and values, `[kv_heads, tokens, head size]`, and gives them as stored."""

# YaRN leaves alone the frequencies that turn more often than this in the original context, and fully
# interpolates those that turn less than once.
_YARN_FAST_TURNS = 32
_YARN_SLOW_TURNS = 1


class _ModelFile:
    def __init__(self, path: Path) -> None:
        try:
            self._reader = gguf.GGUFReader(path)
        except (ValueError, IndexError) as error:
            raise PacklaneError(f"{path} is not a whole GGUF file: {error}") from None
        architecture = self._reader.fields["general.architecture"].contents()
        if architecture != "llama":
            raise PacklaneError(f"{path}: the reference knows only llama, not {architecture}")
        self._tensors = {tensor.name: tensor for tensor in self._reader.tensors}
        self.unread = set(self._tensors)

    def setting(self, key: str, default: Any = None) -> Any:
        found = self._reader.get_field(f"llama.{key}")
        return default if found is None else found.contents()

    def has(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str, rows: list[int] | slice = slice(None)) -> Floats:
        self.unread.discard(name)
        tensor = self._tensors[name]
        return gguf.dequantize(np.asarray(tensor.data)[rows], tensor.tensor_type)


def logits(path: Path, tokens: Iterable[int], cache: Cache | None = None) -> Floats:
    """`[tokens, vocabulary]`."""
    model = _ModelFile(path)
    x = model.tensor("token_embd.weight", list(tokens))
    rotations = _rotations(model, len(x))
    for layer in range(model.setting("block_count")):
        block = f"blk.{layer}"
        x = x + _attention(model, block, _norm(model, f"{block}.attn_norm", x), rotations, cache)
        x = x + _feed_forward(model, block, _norm(model, f"{block}.ffn_norm", x))
    head = "output" if model.has("output.weight") else "token_embd"
    result = _project(model, head, _norm(model, "output_norm", x))
    if model.unread:
        raise PacklaneError(f"{path}: the reference does not use {', '.join(sorted(model.unread))}")
    return result


def mean_kl_divergence(expected_logits: Floats, actual_logits: Floats) -> float:
    """KL(expected || actual) in nats, averaged over positions."""
    divergences = []
    for expected_row, actual_row in zip(expected_logits, actual_logits, strict=True):
        expected, actual = _log_softmax(expected_row), _log_softmax(actual_row)
        divergences.append(np.sum(np.exp(expected) * (expected - actual)))
    return float(np.mean(divergences))


def _log_softmax(row: Floats) -> NDArray[np.float64]:
    shifted = row.astype(np.float64) - float(row.max())
    return shifted - math.log(np.exp(shifted).sum())


def _project(model: _ModelFile, stem: str, x: Floats) -> Floats:
    product = x @ model.tensor(f"{stem}.weight").T
    return product + model.tensor(f"{stem}.bias") if model.has(f"{stem}.bias") else product


def _norm(model: _ModelFile, stem: str, x: Floats) -> Floats:
    epsilon = model.setting("attention.layer_norm_rms_epsilon")
    root_mean_square: Floats = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon)
    return x / root_mean_square * model.tensor(f"{stem}.weight")


def _feed_forward(model: _ModelFile, block: str, x: Floats) -> Floats:
    gate = _project(model, f"{block}.ffn_gate", x)
    with np.errstate(over="ignore"):
        silu = gate / (1 + np.exp(-gate))
    return _project(model, f"{block}.ffn_down", silu * _project(model, f"{block}.ffn_up", x))


def _head_size(model: _ModelFile) -> int:
    default = model.setting("embedding_length") // model.setting("attention.head_count")
    return int(model.setting("attention.key_length", default))


def _attention(
    model: _ModelFile, block: str, x: Floats, rotations: NDArray[np.complex64], cache: Cache | None
) -> Floats:
    length, head_size = len(x), _head_size(model)

    def heads(name: str) -> Floats:
        return _project(model, f"{block}.{name}", x).reshape(length, -1, head_size).swapaxes(0, 1)

    def rotate(values: Floats) -> Floats:
        # Adjacent elements are the real and imaginary parts of one number.
        return (values.view(np.complex64) * rotations).view(np.float32)

    queries, keys, values = rotate(heads("attn_q")), rotate(heads("attn_k")), heads("attn_v")
    if cache:
        keys, values = cache(keys, values)
    group = len(queries) // len(keys)
    keys, values = keys.repeat(group, axis=0), values.repeat(group, axis=0)
    scores = queries @ keys.swapaxes(1, 2) / math.sqrt(head_size)
    scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = weights / weights.sum(axis=-1, keepdims=True) @ values
    return _project(model, f"{block}.attn_output", mixed.swapaxes(0, 1).reshape(length, -1))


def _rotations(model: _ModelFile, length: int) -> NDArray[np.complex64]:
    """`[positions, head size / 2]`. Absent keys take llama.cpp's defaults."""
    head_size = _head_size(model)
    base = model.setting("rope.freq_base", 10000.0)
    scaling = model.setting("rope.scaling.type", "linear")
    factor = model.setting("rope.scaling.factor", model.setting("rope.scale_linear")) or 1.0
    magnitude = model.setting("rope.scaling.attn_factor", 1.0)

    frequencies = base ** (-np.arange(0, head_size, 2) / head_size)
    if model.has("rope_freqs.weight"):
        frequencies /= model.tensor("rope_freqs.weight")
    if scaling == "linear":
        frequencies /= factor
    elif scaling == "yarn":
        context = model.setting("rope.scaling.original_context_length", model.setting("context_length"))
        interpolated = _yarn_ramp(head_size, base, context)
        frequencies *= 1 - interpolated + interpolated / factor
        magnitude *= 1 + 0.1 * math.log(max(factor, 1.0))
    elif scaling != "none":
        raise PacklaneError(f"the reference does not know rope scaling {scaling!r}")
    return np.asarray(magnitude * np.exp(1j * np.outer(np.arange(length), frequencies)), np.complex64)


def _yarn_ramp(head_size: int, base: float, original_context: int) -> NDArray[np.float64]:
    """For each pair, the share of its frequency that is interpolated."""

    def pair_that_turns(times: int) -> float:
        return head_size / 2 * math.log(original_context / (2 * math.pi * times), base)

    first = max(0, math.floor(pair_that_turns(_YARN_FAST_TURNS)))
    last = min(head_size - 1, math.ceil(pair_that_turns(_YARN_SLOW_TURNS)))
    pairs = np.arange(head_size // 2, dtype=np.float64)
    return ((pairs - first) / max(0.001, last - first)).clip(0, 1)
