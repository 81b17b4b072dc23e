"""What a name in an ONNX graph can stand for while the graph is traced."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from .. import _core, ops
from .._errors import PacklaneError

Array: TypeAlias = NDArray[Any]

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "int64")
_GROUP = 32


@dataclass(frozen=True, eq=False)
class Traced:
    """A value that depends on an input. The tensor is f32, i32 or i1, whatever ONNX's type is."""

    tensor: ops.Tensor
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape


@dataclass(frozen=True, eq=False)
class Integers:
    """A weight of the values scales * (codes - zero_points), from f32 and u8 arrays of one shape."""

    name: str
    bits: int
    codes: Array
    scales: Array
    zero_points: Array
    axes: tuple[int, ...]
    """How the stored weight has been transposed."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.scales.dtype

    def transposed(self, axes: Sequence[int]) -> Self:
        return replace(
            self,
            codes=self.codes.transpose(axes),
            scales=self.scales.transpose(axes),
            zero_points=self.zero_points.transpose(axes),
            axes=tuple(self.axes[axis] for axis in axes),
        )

    def floats(self) -> Array:
        return self.scales * (self.codes.astype(np.float32) - self.zero_points)

    def packed(self, rows: Sequence[int]) -> ops.Tensor | None:
        """With `rows` as its leading axes, and zeros that fill its last blocks. None if the scale or the
        zero point changes within a block."""
        codes, scales, points = (
            part.reshape(*rows, -1) for part in (self.codes, self.scales, self.zero_points)
        )
        columns = codes.shape[-1]
        filling = [(0, 0)] * len(rows) + [(0, -columns % _GROUP)]
        scales, points = np.pad(scales, filling, "edge"), np.pad(points, filling, "edge")
        codes = np.concatenate([codes, points[..., columns:]], axis=-1)
        groups = [part.reshape(-1, _GROUP) for part in (scales, points)]
        if any((part != part[:, :1]).any() for part in groups):
            return None
        scales, points = (np.ascontiguousarray(part[:, 0]) for part in groups)
        return ops.Tensor(
            _core.ops.pack_integers(codes.shape, self.bits, np.ascontiguousarray(codes), scales, points)
        )


Value: TypeAlias = Array | Traced | Integers


def numpy_type(code: int, subject: str) -> np.dtype[Any]:
    """Refuses a type that programs cannot compute on."""
    names = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code) if code in names and code else None
    if dtype is None or dtype.name not in (*_FLOATS, *_INTEGERS, "bool"):
        raise PacklaneError(f"{subject} has the type {names.get(code, code)}, which is not supported")
    return dtype


def computed_as(dtype: np.dtype[Any]) -> ops.DType:
    return "f32" if dtype.name in _FLOATS else "i1" if dtype.name == "bool" else "i32"


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The least and the largest value of an integer type, also of ONNX's 4-bit ones."""
    kind, _, bits = dtype.name.partition("int")
    if not bits.isdecimal():
        raise PacklaneError(f"the type {dtype.name} is not supported")
    return (0, 2 ** int(bits) - 1) if kind == "u" else (-(2 ** (int(bits) - 1)), 2 ** (int(bits) - 1) - 1)


def wrapped(x: ops.Tensor, dtype: np.dtype[Any]) -> ops.Tensor:
    """i32 values as they overflow in a narrower integer type."""
    if x.dtype != "i32" or dtype.itemsize >= 4:
        return x
    low, high = integer_range(dtype)
    return ((x - low) & (high - low)) + low
