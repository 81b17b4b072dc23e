"""Models that are given as a list of keys and of tensor shapes. A tensor's name decides its random values."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from tools.oracle.ggml_types import TYPES
from tools.random_tensors import Bytes, RandomStream, random_matrix

KeyValue = bool | int | float | str | list[bool] | list[int] | list[float] | list[str]
Shape = tuple[int, ...]

# The deviations of a matrix's output for an input of deviation 1. They keep attention far from uniform and
# the logits several units apart, so that a wrong detail shows.
QUERY_KEY_GAIN = 1.4
LOGIT_GAIN = 2.5
# With this, the last expert chosen has so small a share that a tie for that place matters little.
ROUTER_GAIN = 3.0

_GAINS = {
    **dict.fromkeys(("token_embd.*", "output.*", "position_embd.*", "token_types.*"), LOGIT_GAIN),
    **dict.fromkeys(("*.attn_[qk].*", "*.attn_qkv.*", "*.attn_q_b.*"), QUERY_KEY_GAIN),
    "*.ffn_gate_inp.*": ROUTER_GAIN,
}
# The ranges of the tensors that are not matrices. The first match wins.
_RANGES = {
    "*.exp_probs_b.bias": (-0.3, 0.3),
    "*.bias": (-0.8, 0.8),
    "*rope_f*": (1.0, 8.0),
    # Some heads forget within a few tokens, and others remember all.
    "*.ssm_a": (-0.5, -0.001),
    "*conv*[dv].weight": (-0.9, 0.9),
    "*.attn_sinks.weight": (0.0, 4.0),
    "*.ffn_gate_inp_shexp.weight": (-0.2, 0.2),
    "*norm*": (0.4, 1.6),
    "*.ssm_d": (0.4, 1.6),
    "*scale*": (0.6, 1.2),
}
_FLOAT_MATRICES = ("*.ffn_gate_inp.weight", "token_types.weight", "position_embd.weight")


@dataclass(frozen=True)
class RandomTensor:
    name: str
    shape: Shape
    type_name: str
    generate: Callable[[RandomStream], Bytes]


@dataclass(frozen=True, kw_only=True)
class ListedModel:
    """The fields without a description are as in a `GeneratedModel`."""

    architecture: str
    keys: Mapping[str, KeyValue]
    """Without the architecture's prefix, but for those that start with `tokenizer.`."""
    shapes: Mapping[str, Shape]
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Of the values of the tensors that match a pattern, in place of the usual ones."""
    weight_type: str = "Q8_0"
    """A matrix whose rows are not whole blocks of it is F32."""
    types: Mapping[str, str] = field(default_factory=dict)
    tokenizer: bool = False
    vocabulary_file: Path | None = None
    seed: int = 0

    @property
    def vocabulary(self) -> int:
        return self.shapes["token_embd.weight"][0]

    def tensors(self) -> Iterator[RandomTensor]:
        for name, shape in self.shapes.items():
            ranges = [*self.ranges.items(), *_RANGES.items()]
            if bounds := next((bounds for key, bounds in ranges if fnmatchcase(name, key)), None):
                yield uniform_tensor(name, shape, *bounds)
            else:
                gain = next((gain for key, gain in _GAINS.items() if fnmatchcase(name, key)), 1.0)
                yield matrix_tensor(name, shape, self._type_of(name, shape), gain)

    def _type_of(self, name: str, shape: Shape) -> str:
        is_packed = len(shape) > 1 and shape[-1] % TYPES[self.weight_type].block_elements == 0
        is_float = not is_packed or any(fnmatchcase(name, pattern) for pattern in _FLOAT_MATRICES)
        return stated_type(self.types, name.removesuffix(".weight"), "F32" if is_float else self.weight_type)


def stated_type(types: Mapping[str, str], stem: str, usual: str) -> str:
    return next((name for pattern, name in types.items() if fnmatchcase(stem, pattern)), usual)


def matrix_tensor(name: str, shape: Shape, type_name: str, gain: float) -> RandomTensor:
    """Or a stack of matrices."""
    rows, columns = math.prod(shape[:-1]), shape[-1]
    generate = functools.partial(
        random_matrix, type_name=type_name, rows=rows, columns=columns, deviation=gain / math.sqrt(columns)
    )
    return RandomTensor(name, shape, type_name, generate)


def uniform_tensor(name: str, shape: Shape, low: float, high: float) -> RandomTensor:
    def generate(stream: RandomStream) -> Bytes:
        return stream.uniform(low, high, math.prod(shape)).astype("<f4").view(np.uint8)

    return RandomTensor(name, shape, "F32", generate)
