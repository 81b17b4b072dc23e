"""The tensors of a safetensors checkpoint, single or sharded, read one at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy, where safetensors looks it up)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from .._errors import PacklaneError
from .._system.fields import Fields

INDEX = "model.safetensors.index.json"

Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    name: str
    dtype: str
    shape: tuple[int, ...]

    def error(self, cause: str) -> PacklaneError:
        return PacklaneError(f"{self.file}: tensor {self.name} {cause}")

    def load(self) -> Floats:
        with _opened(self.file) as file:
            return np.asarray(file.get_tensor(self.name))


def stored_tensors(folder: Path) -> Iterator[StoredTensor]:
    for path in weight_files(folder):
        with _opened(path) as file:
            for name in file.offset_keys():
                view = file.get_slice(name)
                yield StoredTensor(path, name, view.get_dtype(), tuple(view.get_shape()))


def weight_files(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / INDEX
    if single.exists():
        return [single]
    if not index.exists():
        raise PacklaneError(f"{folder}: has neither {single.name} nor {index.name}")
    shards = Fields.from_json(index).table("weight_map")
    return sorted({folder / shards.file_name(tensor) for tensor in shards.values})


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise PacklaneError(f"{path}: not a readable safetensors file: {error}") from error
