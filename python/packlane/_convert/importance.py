"""How much each column of a matrix matters: from a file of llama.cpp's `llama-imatrix`, or guessed."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from .. import _core
from .._errors import PacklaneError
from .checkpoint import Floats
from .family import Shape

_SUMS, _COUNTS = ".in_sum2", ".counts"
_LARGEST_GUESS = 100
# In fewer rows, a column is small by chance.
_FEWEST_ROWS = 16


def read_importance(path: Path, shapes: Mapping[str, Shape]) -> dict[str, Floats]:
    """For each of these tensors that the file knows: a row for each of its matrices, with the mean square
    of the activations that each column met."""
    with path.open("rb") as file:
        is_gguf = file.read(4) == b"GGUF"
    found = {}
    for name, values in _gguf_entries(path) if is_gguf else _old_entries(path):
        if name not in shapes:
            continue
        wanted = (math.prod(shapes[name][:-2]), shapes[name][-1])
        if values.size != math.prod(wanted):
            raise PacklaneError(
                f"{path}: has {values.size} numbers for tensor {name!r}, which needs {math.prod(wanted)}; "
                "it was made for another model"
            )
        if not (np.isfinite(values) & (values >= 0)).all():
            raise PacklaneError(f"{path}: the numbers for tensor {name!r} are not all finite and positive")
        found[name] = values.reshape(wanted)
    if not found:
        raise PacklaneError(f"{path}: is no importance matrix for any tensor of this model")
    return found


def guess_importance(rows: Floats) -> Floats:
    """Training tends to leave small weights in a column that meets large activations. So a column counts
    for more the further its mean square is below the median one. The power is fitted to real models."""
    squares = np.square(rows, dtype=np.float64).mean(axis=0) + 1e-30
    most = _LARGEST_GUESS if len(rows) >= _FEWEST_ROWS else 1
    return np.asarray(np.clip((np.median(squares) / squares) ** 2, 1, most), np.float32)


def _gguf_entries(path: Path) -> Iterator[tuple[str, Floats]]:
    file = _core.GgufFile(path)
    names = file.tensors()
    for name in (name.removesuffix(_SUMS) for name in names if name.endswith(_SUMS)):
        if name + _COUNTS not in names:
            raise PacklaneError(f"{path}: tensor {name + _COUNTS!r} is missing")
        sums, counts = (np.frombuffer(file.decoded_bytes(name + end), np.float32) for end in (_SUMS, _COUNTS))
        if sums.size % counts.size:
            raise PacklaneError(f"{path}: the sums and the counts of tensor {name!r} do not fit each other")
        sums, counts = sums.reshape(counts.size, -1), counts[:, None]
        # An expert that no token chose gets equal weights.
        yield name, np.where(counts > 0, sums / np.maximum(counts, 1), np.float32(1))


def _old_entries(path: Path) -> Iterator[tuple[str, Floats]]:
    """A count, and for each entry a name, a number of calls, and its floats. Each length is an i32."""
    size = path.stat().st_size
    with path.open("rb") as file:

        def read(length: int) -> bytes:
            if not 0 <= length <= size - file.tell():
                raise PacklaneError(f"{path}: is truncated, or is no importance matrix")
            return file.read(length)

        def number() -> int:
            return int.from_bytes(read(4), "little", signed=True)

        for _ in range(number()):
            name = read(number()).decode(errors="replace")
            calls = number()
            yield name, np.frombuffer(read(4 * number()), "<f4") / max(calls, 1)
        # The number of chunks and the name of the text may follow.
        if file.tell() < size:
            number()
            read(number())
