"""Matches a checkpoint's tensors with a family's weights, and writes them a few rows at a time."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Encoding

from .._errors import PacklaneError
from .._system.progress import note, step
from .checkpoint import Floats, StoredTensor, stored_tensors
from .family import Family, Shape, Weight

_STORED_TYPES = ("F32", "F16", "BF16")
_SLAB_ELEMENTS = 2**20
_LARGEST_F16 = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class OutputTensor:
    name: str
    shape: Shape
    encoding: Encoding
    slabs: Callable[[], Iterable[Floats]]
    """Runs of whole rows, in order."""

    @property
    def byte_count(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.encoding))


def plan_tensors(folder: Path, family: Family, encoding: Encoding) -> list[OutputTensor]:
    """Checks every name, type and shape before any weight is read."""
    stored = _by_usual_name(folder, family)
    check_names(folder, family, [tensor.name for tensor in stored.values()])
    weights = list(family.weights(stored))
    has_own_head = any(weight.gguf_name == "output.weight" for weight in weights)
    head = "output.weight" if has_own_head else "token_embd.weight"
    planned = []
    for weight in weights:
        parts = [stored[name] for name in weight.stored_names()]
        for part in parts:
            _check_form(part, weight.stored_shape or weight.shape)
        chosen = _encoding_of(weight, _head_encoding(encoding) if weight.gguf_name == head else encoding)
        slabs = partial(_slabs, parts, weight, chosen)
        planned.append(OutputTensor(weight.gguf_name, weight.shape, chosen, slabs))
    for name, values in family.computed_tensors().items():
        planned.append(OutputTensor(name, values.shape, Encoding.F32, [values].copy))
    return planned


def check_names(folder: Path, family: Family, stored_names: Iterable[str]) -> None:
    names = {family.usual_name(name): name for name in stored_names}
    unclaimed = dict(names)
    for weight in family.weights(names):
        for name in weight.stored_names():
            if name not in names:
                raise PacklaneError(f"{folder}: tensor {name} is missing")
            unclaimed.pop(name, None)
    for name, spelling in unclaimed.items():
        if not re.fullmatch(family.unused, name):
            raise PacklaneError(
                f"{folder}: tensor {spelling} is not part of the {family.architecture} architecture"
            )


def write_file(writer: gguf.GGUFWriter, tensors: list[OutputTensor], path: Path, title: str) -> None:
    for tensor in tensors:
        writer.add_tensor_info(
            tensor.name, tensor.shape, np.dtype(np.float32), tensor.byte_count, raw_dtype=tensor.encoding
        )
    with closing(writer):
        writer.write_header_to_file(path)
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    done, total = 0, sum(tensor.byte_count for tensor in tensors)
    # The writer takes only whole tensors, and its `ndarray.tofile` can miss that the disk is full.
    with step(title) as report, path.open("ab") as file:
        writer.write_padding(file, file.tell())
        for tensor in tensors:
            for slab in tensor.slabs():
                done += file.write(gguf.quantize(slab, tensor.encoding).tobytes())
                report(done, total)
            writer.write_padding(file, tensor.byte_count)


def _by_usual_name(folder: Path, family: Family) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for tensor in stored_tensors(folder):
        name = family.usual_name(tensor.name)
        if other := tensors.get(name):
            raise tensor.error(f"is also in {other.file.name}, as {other.name}")
        tensors[name] = tensor
    return tensors


def _check_form(stored: StoredTensor, shape: Shape) -> None:
    if stored.dtype not in _STORED_TYPES:
        raise stored.error(f"has type {stored.dtype}; expected one of {', '.join(_STORED_TYPES)}")
    if stored.shape != shape:
        raise stored.error(f"has shape {list(stored.shape)}; config.json implies {list(shape)}")


def _head_encoding(wanted: Encoding) -> Encoding:
    """The head's rounding reaches the logits directly, so it stays wider, as in `llama-quantize`."""
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[wanted]
    return Encoding.Q8_0 if block_bytes < block_size else wanted


def _encoding_of(weight: Weight, wanted: Encoding) -> Encoding:
    """As in llama.cpp, vectors stay F32, and rows that do not divide into blocks become F16."""
    if len(weight.shape) == 1 or weight.keeps_f32:
        return Encoding.F32
    block_size, _ = gguf.GGML_QUANT_SIZES[wanted]
    if weight.shape[-1] % block_size:
        note(f"warning: {weight.gguf_name} is stored as F16: its rows are not a multiple of {block_size}")
        return Encoding.F16
    return wanted


def _slabs(parts: list[StoredTensor], weight: Weight, encoding: Encoding) -> Iterator[Floats]:
    """Only a slab is widened to f32, so memory stays near the size of one stored tensor."""
    row_length = weight.shape[-1]
    slab_rows = math.ceil(_SLAB_ELEMENTS / row_length)
    for stored in parts:
        rows = weight.arrange(stored.load()).reshape(-1, row_length)
        for first in range(0, len(rows), slab_rows):
            slab = rows[first : first + slab_rows].astype(np.float32, order="C")
            _check_range(stored, slab, encoding)
            yield slab + weight.offset if weight.offset else slab


def _check_range(stored: StoredTensor, values: Floats, encoding: Encoding) -> None:
    peak = float(np.maximum(values.max(), -values.min()))
    if not math.isfinite(peak):
        raise stored.error("holds NaN or infinite values")
    # The block formats keep their scales and minima as F16.
    if peak > _LARGEST_F16 and encoding not in (Encoding.F32, Encoding.BF16):
        raise stored.error(f"holds the value {peak:g}, too large for {encoding.name}; use BF16 or F32")
