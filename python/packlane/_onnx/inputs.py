"""The shapes and types of a graph's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from .. import ops
from .._errors import PacklaneError
from .values import Traced, computed_as, numpy_type


@dataclass(frozen=True)
class InputSpec:
    name: str
    shape: list[int]
    dtype: np.dtype[Any]

    def traced(self, trace: ops.Trace) -> Traced:
        return Traced(trace.input(self.name, self.shape, computed_as(self.dtype)), self.dtype)


def input_specs(graph: onnx.GraphProto, given: Mapping[str, Sequence[int] | int]) -> list[InputSpec]:
    """`given` names inputs or axes. An input's shape also settles the named axes that it has."""
    weights = {tensor.name for tensor in graph.initializer}
    types = {value.name: value.type.tensor_type for value in graph.input if value.name not in weights}
    shapes = {name: [sizes] if isinstance(sizes, int) else list(sizes) for name, sizes in given.items()}
    axis_names = {axis.dim_param for kind in types.values() for axis in kind.shape.dim} - {""}
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name in types:
            for axis, size in zip(types[name].shape.dim, shape, strict=False):
                sizes.setdefault(axis.dim_param, size)
        elif name in axis_names and len(shape) == 1:
            sizes[name] = shape[0]
        else:
            known = ", ".join(f"{other}={_spelled(kind)}" for other, kind in types.items())
            raise PacklaneError(f"a shape is given for {name!r}, but the inputs are {known}")
    sizes.pop("", None)
    return [_spec(name, kind, shapes.get(name), sizes) for name, kind in types.items()]


def _spec(name: str, kind: Any, given: list[int] | None, sizes: Mapping[str, int]) -> InputSpec:
    if not isinstance(name, str):
        raise PacklaneError(f"the name of input {name!r} is not UTF-8 text")
    dtype = numpy_type(kind.elem_type, f"input {name!r}")
    if dtype == np.float64:
        raise PacklaneError(f"input {name!r} has the type float64, and programs compute in float32")
    stated = [axis.dim_value if axis.dim_value > 0 else None for axis in kind.shape.dim]
    if given is not None:
        fits = len(given) == len(stated) and all(
            size in (None, own) for size, own in zip(stated, given, strict=True)
        )
        if (kind.HasField("shape") and not fits) or not all(0 < size < 2**31 for size in given):
            raise PacklaneError(f"input {name!r} has the shape {_spelled(kind)}, so it cannot be {given}")
        return InputSpec(name, given, dtype)
    shape = [size or sizes.get(axis.dim_param, 0) for size, axis in zip(stated, kind.shape.dim, strict=True)]
    if not kind.HasField("shape") or not all(0 < size < 2**31 for size in shape):
        raise PacklaneError(
            f"the shape of input {name!r} is open ({_spelled(kind)}); give its sizes with --shape {name}=..."
        )
    return InputSpec(name, shape, dtype)


def _spelled(kind: Any) -> str:
    return "x".join(str(max(axis.dim_value, 0) or axis.dim_param or "?") for axis in kind.shape.dim) or "?"
