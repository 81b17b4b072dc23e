"""Encodes a model's tensors a few rows at a time, and writes them after a header."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from .. import _core
from .._errors import PacklaneError
from .._system.machine import cpu_quota
from .._system.output import Output
from .._system.progress import note, step
from .checkpoint import Floats
from .family import Shape
from .importance import guess_importance, read_importance
from .lora import Adapter
from .mixes import FLOAT_TYPES, choose_types, parse_mix

SLAB_ELEMENTS = 2**20
_LARGEST_F16 = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Recipe:
    mix: str = "Q8_0"
    imatrix: Path | None = None
    loras: Sequence[Path] = ()
    threads: int | None = None


@dataclass(frozen=True)
class SourceTensor:
    name: str
    shape: Shape
    origin: str
    """How an error names it."""
    slabs: Callable[[], Iterable[Floats]]
    """Runs of whole rows, in order."""
    fixed_type: str | None = None
    """Its type, if the mix does not decide that."""
    stored: _core.Tensor | None = None
    """It is copied as it is if its type stays and no adapter changes it."""


class Encoder:
    """It checks the recipe's files against the tensors when it is made, before any weight is read."""

    def __init__(self, recipe: Recipe, metadata: Mapping[str, Any], tensors: Sequence[SourceTensor]) -> None:
        self._mix = parse_mix(recipe.mix)
        self._tensors = tensors
        self._ggml_ids = {entry["name"]: entry["ggml_id"] for entry in _core.formats()}
        self._threads = recipe.threads or cpu_quota() or len(os.sched_getaffinity(0))
        shapes = {tensor.name: tensor.shape for tensor in tensors}
        matrices = {tensor.name: tensor.shape for tensor in tensors if not tensor.fixed_type}
        self.importance = read_importance(recipe.imatrix, matrices) if recipe.imatrix else {}
        architecture = str(metadata.get("general.architecture"))
        self._adapters = [Adapter(path, architecture, shapes) for path in recipe.loras]
        row_lengths = {name: shape[-1] for name, shape in matrices.items()}
        self._chosen = choose_types(self._mix, metadata, row_lengths, has_importance=bool(self.importance))

    def type_of(self, tensor: SourceTensor) -> str:
        return tensor.fixed_type or self._chosen[tensor.name]

    def ggml_type_of(self, tensor: SourceTensor) -> int:
        name = self.type_of(tensor).replace("Q8_ROW", "Q8_0")
        return int(self._ggml_ids[name] if name in self._ggml_ids else gguf.GGMLQuantizationType[name])

    def is_copied(self, tensor: SourceTensor) -> bool:
        is_adapted = any(tensor.name in adapter.names for adapter in self._adapters)
        return tensor.stored is not None and tensor.stored.encoding == self.type_of(tensor) and not is_adapted

    def append_tensors(self, path: Path, title: str) -> None:
        """The file holds the header so far."""
        self._note_fallbacks()
        done, total = 0, sum(math.prod(tensor.shape) for tensor in self._tensors)
        with step(f"{title} {self._mix}") as report, path.open("ab") as file:
            for tensor in self._tensors:
                file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
                for encoded in self._encoded_parts(tensor):
                    file.write(encoded.stored_bytes().data)
                    done += math.prod(encoded.shape)
                    report(done, total)
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))

    def _note_fallbacks(self) -> None:
        block = 1 if self._mix in FLOAT_TYPES else 256 if "_K" in self._mix or "_XS" in self._mix else 32
        ragged = [one for one in self._tensors if not one.fixed_type and one.shape[-1] % block]
        if ragged:
            counts = Counter(map(self.type_of, ragged)).most_common()
            note(
                f"note: the rows of {ragged[0].name} and {len(ragged) - 1} more are no multiple of {block}, "
                f"so they fall back to {', '.join(f'{kind} ({count})' for kind, count in counts)}"
            )

    def _encoded_parts(self, tensor: SourceTensor) -> Iterator[_core.Tensor]:
        if tensor.stored is not None and self.is_copied(tensor):
            yield tensor.stored
            return
        kind, importance = self.type_of(tensor), self.importance.get(tensor.name)
        changes = [adapter.factors(tensor.name) for adapter in self._adapters if tensor.name in adapter.names]
        for matrix, first, rows in _runs_within_matrices(tensor):
            for left, right in changes:
                rows = rows + left[matrix, first : first + len(rows)] @ right[matrix]
            _check_range(tensor, rows, kind)
            if first == 0:
                weights = guess_importance(rows) if importance is None else importance[matrix]
            yield _core.ops.quantize(_core.Tensor(rows), kind, -1, weights, self._threads)


@contextmanager
def gguf_draft(output: Output) -> Iterator[Path]:
    try:
        with output.draft() as draft:
            yield draft
    except OSError as error:
        raise PacklaneError(f"{output.path}: cannot be written: {error.strerror or error}") from error


def _runs_within_matrices(tensor: SourceTensor) -> Iterator[tuple[int, int, Floats]]:
    """Each expert of a stack has its own importance and factors. Gives its index, a row in it, and rows."""
    height, done = tensor.shape[-2] if len(tensor.shape) > 1 else 1, 0
    for slab in tensor.slabs():
        while len(slab):
            matrix, first = divmod(done, height)
            rows, slab = slab[: height - first], slab[height - first :]
            yield matrix, first, rows
            done += len(rows)


def _check_range(tensor: SourceTensor, values: Floats, kind: str) -> None:
    peak = float(np.maximum(values.max(), -values.min()))
    if not math.isfinite(peak):
        raise PacklaneError(f"{tensor.origin} holds NaN or infinite values")
    # The block formats keep their scales and minima as F16.
    if peak > _LARGEST_F16 and kind not in ("F32", "BF16"):
        raise PacklaneError(
            f"{tensor.origin} holds the value {peak:g}, too large for {kind}; use BF16 or F32"
        )
