"""Matches a checkpoint's tensors with a family's weights."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from .._errors import PacklaneError
from .checkpoint import Floats, StoredTensor, stored_tensors
from .encoder import SLAB_ELEMENTS, SourceTensor
from .family import Family, Shape, Weight

_STORED_TYPES = ("F32", "F16", "BF16")


def plan_tensors(folder: Path, family: Family) -> list[SourceTensor]:
    """Checks every name, type and shape before any weight is read. As in llama.cpp, vectors stay F32."""
    stored = _by_usual_name(folder, family)
    check_names(folder, family, [tensor.name for tensor in stored.values()])
    planned = []
    for weight in family.weights(stored):
        parts = [stored[name] for name in weight.stored_names()]
        for part in parts:
            _check_form(part, weight.stored_shape or weight.shape)
        origin = f"{parts[0].file}: tensor {parts[0].name if len(parts) == 1 else weight.stored_name}"
        fixed_type = "F32" if len(weight.shape) == 1 or weight.keeps_f32 else None
        slabs = partial(_slabs, parts, weight)
        planned.append(SourceTensor(weight.gguf_name, weight.shape, origin, slabs, fixed_type))
    for name, values in family.computed_tensors().items():
        rows = values.reshape(-1, values.shape[-1]).astype(np.float32)
        planned.append(SourceTensor(name, values.shape, f"{folder}: tensor {name}", [rows].copy, "F32"))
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


def _slabs(parts: list[StoredTensor], weight: Weight) -> Iterator[Floats]:
    """Only a slab is widened to f32, so memory stays near the size of one stored tensor."""
    row_length = weight.shape[-1]
    slab_rows = math.ceil(SLAB_ELEMENTS / row_length)
    for stored in parts:
        rows = weight.arrange(stored.load()).reshape(-1, row_length)
        for first in range(0, len(rows), slab_rows):
            slab = rows[first : first + slab_rows].astype(np.float32, order="C")
            yield slab + weight.offset if weight.offset else slab
