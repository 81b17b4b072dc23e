"""The core's tensors, with NumPy's operators and arrays."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._errors import PacklaneError

DType = Literal["f32", "f16", "bf16", "i32", "i16", "i8", "i1"]
Index: TypeAlias = int | slice | EllipsisType | None

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _binary(name: str, *, is_reflected: bool = False) -> Callable[["Tensor", "Operand"], "Tensor"]:
    def method(self: "Tensor", other: "Operand") -> "Tensor":
        return cast(Tensor, call_op(name, *((other, self) if is_reflected else (self, other))))

    return method


class Tensor:
    """An immutable tensor. Ops compute at once, except in a `Trace`, where their results have no values."""

    # NumPy then leaves `array + tensor` to this class.
    __array_ufunc__ = None

    def __init__(self, values: "ArrayLike | _core.Tensor") -> None:
        """Copies an array. Wider floats become f32, and integers that no `DType` has become i32."""
        self._core = values if isinstance(values, _core.Tensor) else _from_array(np.asarray(values))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._core.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        """A packed tensor holds f32 values, however it stores them."""
        return cast(DType, self._core.dtype)

    @property
    def encoding(self) -> str:
        """Such as "F32" or "Q4_K"."""
        return self._core.encoding

    @property
    def T(self) -> "Tensor":
        """With the last two axes swapped."""
        return cast(Tensor, call_op("transpose", self, None))

    def named(self, name: str) -> "Tensor":
        """The same values as a weight, which has this name in the archive."""
        return Tensor(self._core.named(name))

    def numpy(self) -> NDArray[Any]:
        """A read-only array. Packed and bf16 values become f32."""
        return self._core.numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __repr__(self) -> str:
        kind = self.encoding if self._core.is_packed else self.dtype
        return f"Tensor({kind}{list(self.shape)}{', traced' if self._core.is_traced else ''})"

    def __getitem__(self, index: Index | tuple[Index, ...]) -> "Tensor":
        """Takes integers, slices, `None` and `...`, as NumPy does."""
        parts = index if isinstance(index, tuple) else (index,)
        unindexed = self.ndim - sum(part is not None and part is not ... for part in parts)
        if unindexed < 0:
            raise IndexError(f"too many indices for {self}")
        x, axis = self._core, 0
        for part in parts:
            if part is None:
                x, axis = _core.ops.unsqueeze(x, axis), axis + 1
            elif isinstance(part, EllipsisType):
                axis += unindexed
            elif isinstance(part, slice):
                x, axis = _core.ops.slice(x, axis, *part.indices(x.shape[axis])), axis + 1
            else:
                place = range(x.shape[axis])[part]
                x = _core.ops.squeeze(_core.ops.slice(x, axis, place, place + 1, 1), axis)
        return Tensor(x)

    def __neg__(self) -> "Tensor":
        return self * -1

    def __invert__(self) -> "Tensor":
        return self ^ (1 if self.dtype == "i1" else -1)

    __add__, __radd__ = _binary("add"), _binary("add", is_reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", is_reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", is_reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", is_reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", is_reflected=True)
    __and__, __or__, __xor__ = _binary("bitwise_and"), _binary("bitwise_or"), _binary("bitwise_xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    def __eq__(self, other: "Operand") -> "Tensor":  # type: ignore[override]
        return _binary("equal")(self, other)

    def __ne__(self, other: "Operand") -> "Tensor":  # type: ignore[override]
        return _binary("not_equal")(self, other)


TensorLike: TypeAlias = Tensor | NDArray[Any]
Operand: TypeAlias = TensorLike | float
"""A number takes the type of the other operand."""


@dataclass(frozen=True, eq=False)
class Filters:
    """The weight of a convolution as a matrix, which can be packed. `quantize_filters` makes one."""

    matrix: Tensor
    shape: Sequence[int]
    """That of the weight."""

    def named(self, name: str) -> "Filters":
        return Filters(self.matrix.named(name), self.shape)


def _as_i32(values: NDArray[Any]) -> NDArray[np.int32]:
    narrow = values.astype(np.int32)
    if (narrow != values).any():
        raise PacklaneError(f"the array holds {values[narrow != values].flat[0]}, which is no 32-bit integer")
    return narrow


def _from_array(array: NDArray[Any]) -> _core.Tensor:
    if array.dtype.name == "bfloat16":
        return cast(_core.Tensor, _core.ops.bitcast(_from_array(array.view(np.int16)), "bf16"))
    if array.dtype.kind not in "biuf":
        raise PacklaneError(f"a tensor cannot hold values of type {array.dtype}")
    if array.dtype not in (np.bool_, np.int8, np.int16, np.int32, np.float16, np.float32):
        array = array.astype(np.float32) if array.dtype.kind == "f" else _as_i32(array)
    return _core.Tensor(np.asarray(array, order="C"))


def to_core(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return _from_array(value)
    if isinstance(value, Filters):
        return _core.Filters(value.matrix._core, value.shape)
    if isinstance(value, list | tuple):
        return list(map(to_core, value))
    return value._core if isinstance(value, Tensor) else value


def call_op(name: str, *arguments: Any) -> Any:
    result = getattr(_core.ops, name)(*map(to_core, arguments))
    if isinstance(result, _core.Filters):
        return Filters(Tensor(result.matrix), tuple(result.shape))
    return tuple(map(Tensor, result)) if isinstance(result, tuple) else Tensor(result)


def core_op(declaration: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Gives a function without a body that of the core's op of the same name."""
    signature = inspect.signature(declaration)

    @functools.wraps(declaration)
    def op(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return cast(_Result, call_op(declaration.__name__, *bound.args))

    return op
