"""A LoRA adapter in a GGUF file, as llama.cpp's `convert_lora_to_gguf.py` writes it."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .. import _core
from .._errors import PacklaneError
from .checkpoint import Floats
from .family import Shape

_ENDINGS = (".lora_a", ".lora_b")
_EMBEDDING = "token_embd.weight"


class Adapter:
    """It is checked against the model's tensors when it is made."""

    def __init__(self, path: Path, architecture: str, shapes: Mapping[str, Shape]) -> None:
        self._path = path
        self._file = _core.GgufFile(path)
        metadata = self._file.metadata(longest=0)
        if (metadata.get("general.type"), metadata.get("adapter.type")) != ("adapter", "lora"):
            raise self._error("is no LoRA adapter")
        if (own := metadata.get("general.architecture")) != architecture:
            raise self._error(f"is for the architecture {own!r}, and the model is {architecture!r}")
        if "adapter.alora.invocation_tokens" in metadata:
            raise self._error("applies only after its invocation tokens, so it cannot be merged")
        self._alpha = metadata.get("adapter.lora.alpha", 0)
        if not isinstance(self._alpha, int | float) or not math.isfinite(self._alpha):
            raise self._error("key 'adapter.lora.alpha' is not a finite number")
        stored = {name: tuple(facts["layout"]["shape"]) for name, facts in self._file.tensors().items()}
        if other := next((name for name in stored if not name.endswith(_ENDINGS)), None):
            raise self._error(f"tensor {other!r} is no part of a LoRA pair, so it cannot be merged")
        self.names = {name.rpartition(".")[0] for name in stored}
        for name in sorted(self.names):
            self._check_pair(name, stored, shapes)

    def factors(self, name: str) -> tuple[Floats, Floats]:
        """`[matrices, rows, rank]` and `[matrices, rank, columns]`, whose product is the tensor's change."""
        a, b = (_core.ops.cast(self._file.weight(name + ending), "f32").numpy() for ending in _ENDINGS)
        left, right = (a, b.T) if name == _EMBEDDING else (b, a)
        scale = np.float32(self._alpha / left.shape[-1] if self._alpha else 1)
        return left.reshape(-1, *left.shape[-2:]) * scale, right.reshape(-1, *right.shape[-2:])

    def _check_pair(self, name: str, stored: Mapping[str, Shape], shapes: Mapping[str, Shape]) -> None:
        if name not in shapes:
            raise self._error(f"changes tensor {name!r}, which the model lacks")
        if name == _EMBEDDING and "output.weight" not in shapes:
            raise self._error(f"changes {name!r}, and merging that would change the model's tied head too")
        if missing := [name + ending for ending in _ENDINGS if name + ending not in stored]:
            raise self._error(f"tensor {missing[0]!r} is missing")
        a, b = (stored[name + ending] for ending in _ENDINGS)
        shape, rank = shapes[name], b[-1:]
        wanted = (*shape[:-2], *rank, *shape[-1:]), (*shape[:-1], *rank)
        if name == _EMBEDDING:
            wanted = (*shape[:1], *rank), (*shape[1:], *rank)
        if len(shape) < 2 or (a, b) != wanted:
            raise self._error(
                f"its factors {list(a)} and {list(b)} do not fit tensor {name!r} of {list(shape)}"
            )

    def _error(self, cause: str) -> PacklaneError:
        return PacklaneError(f"{self._path}: {cause}")
