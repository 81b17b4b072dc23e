"""The tensors of a safetensors checkpoint, single or sharded, read one at a time."""

from dataclasses import dataclass
from pathlib import Path

import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy, where safetensors looks it up)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ._errors import PacklaneError
from ._fields import Fields

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    name: str
    dtype: str
    shape: tuple[int, ...]

    def error(self, cause: str) -> PacklaneError:
        return PacklaneError(f"{self.file}: tensor {self.name} {cause}")

    def load(self) -> Floats:
        with safe_open(self.file, framework="numpy") as file:
            return np.asarray(file.get_tensor(self.name), dtype=np.float32)


def list_tensors(folder: Path) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for path in weight_files(folder):
        for tensor in _read_header(path):
            if tensor.name in tensors:
                raise tensor.error(f"is also in {tensors[tensor.name].file.name}")
            tensors[tensor.name] = tensor
    return tensors


def weight_files(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return [single]
    if not index.exists():
        raise PacklaneError(f"{folder}: has neither {single.name} nor {index.name}")
    shards = Fields.from_json(index).table("weight_map")
    return sorted({folder / shards.get(tensor, str) for tensor in shards.values})


def _read_header(path: Path) -> list[StoredTensor]:
    try:
        with safe_open(path, framework="numpy") as file:
            views = {name: file.get_slice(name) for name in file.offset_keys()}
            return [
                StoredTensor(path, name, view.get_dtype(), tuple(view.get_shape()))
                for name, view in views.items()
            ]
    except (OSError, SafetensorError) as error:
        raise PacklaneError(f"{path}: not a readable safetensors file: {error}") from error
