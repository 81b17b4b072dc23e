"""Writes a GGUF file again with other types."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gguf

from .. import _core
from .._errors import PacklaneError
from .._system.mapped import unchanged
from .._system.output import Output
from .checkpoint import Floats
from .encoder import SLAB_ELEMENTS, Encoder, Recipe, SourceTensor, gguf_draft
from .mixes import FLOAT_TYPES, file_type_of, is_quantizable, parse_mix


def quantize(source: Path, output: Path, recipe: Recipe, *, allow_requantize: bool = False) -> None:
    """A model in several parts becomes one file."""
    mix = parse_mix(recipe.mix)
    file = _core.GgufFile(source)
    result = Output(output, [*file.paths, recipe.imatrix, *recipe.loras], is_gguf=True)
    with gguf_draft(result) as draft, unchanged(file):
        tensors = [_source_tensor(file, source, name) for name in file.tensors()]
        if all(tensor.fixed_type for tensor in tensors):
            raise PacklaneError(f"{source}: has no matrix to quantize")
        encoder = Encoder(recipe, file.metadata(longest=1024), tensors)
        for tensor in tensors:
            if (
                tensor.stored
                and tensor.stored.is_packed
                and not (allow_requantize or encoder.is_copied(tensor))
            ):
                raise PacklaneError(
                    f"{tensor.origin} is {tensor.stored.encoding} already, and quantizing it again loses "
                    "more than starting from floats; give --allow-requantize to do so"
                )
        keys: dict[str, int | str] = {
            "general.file_type": int(file_type_of(mix)),
            "general.quantization_version": gguf.GGML_QUANT_VERSION,
        }
        if recipe.imatrix:
            keys["quantize.imatrix.file"] = recipe.imatrix.name.encode(errors="replace").decode()
            keys["quantize.imatrix.entries_count"] = len(encoder.importance)
        types = [(tensor.name, encoder.ggml_type_of(tensor)) for tensor in tensors]
        draft.write_bytes(file.rewritten_header(keys, types))
        encoder.append_tensors(draft, "Quantizing to")


def _source_tensor(file: _core.GgufFile, path: Path, name: str) -> SourceTensor:
    if not name.isprintable():
        raise PacklaneError(f"{path}: the name of tensor {name!r} is not printable text")
    stored = file.weight(name)
    holds_floats = stored.is_packed or stored.encoding in FLOAT_TYPES
    fixed_type = None if holds_floats and is_quantizable(name, stored.shape) else stored.encoding
    origin = f"{path}: tensor {name!r}"
    return SourceTensor(name, tuple(stored.shape), origin, partial(_slabs, stored), fixed_type, stored)


def _slabs(stored: _core.Tensor) -> Iterator[Floats]:
    rows = _core.ops.reshape(stored, [-1, stored.shape[-1]])
    count, slab_rows = rows.shape[0], math.ceil(SLAB_ELEMENTS / rows.shape[1])
    for first in range(0, count, slab_rows):
        yield _core.ops.cast(_core.ops.slice(rows, 0, first, min(first + slab_rows, count), 1), "f32").numpy()
