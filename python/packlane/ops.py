"""Tensors, their ops and tracing, for networks of your own. docs/programs.md is the manual.

Each op is the C++ function of the same name. Arithmetic is on f32 and i32, and broadcasts as NumPy does.
"""

# mypy: disable-error-code="empty-body"

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._errors import PacklaneError
from ._tensor import DType as DType
from ._tensor import Filters as Filters
from ._tensor import Operand as Operand
from ._tensor import Tensor as Tensor
from ._tensor import TensorLike as TensorLike
from ._tensor import core_op as _op
from ._tensor import to_core as _to_core
from ._trace import Tape as Tape
from ._trace import Trace as Trace

Pair = int | Sequence[int]
"""One number for both axes, or the height's and the width's."""

# Making tensors, and changing their types.


@_op
def full(shape: Sequence[int], value: float, dtype: DType = "f32") -> Tensor: ...


@_op
def iota(count: int) -> Tensor:
    """i32: 0, 1, ..., count - 1."""


@_op
def cast(x: TensorLike, dtype: DType) -> Tensor:
    """Converts values, decoding a packed tensor. A float becomes an integer by rounding towards zero."""


@_op
def bitcast(x: TensorLike, dtype: DType) -> Tensor: ...


def quantize(x: TensorLike, weight_type: str, *, axis: int = -1, importance: ArrayLike = ()) -> Tensor:
    """The values in a type such as "Q4_K" or "Q8_ROW", in blocks along `axis`. That is 0 for an [in, out]
    matrix. `importance` has the mean square of the activations for each index of the axis."""
    weights = np.asarray(importance, np.float32, order="C")
    return Tensor(_core.ops.quantize(_to_core(x), weight_type, axis, weights, 0))


@_op
def quantize_filters(weight: TensorLike, weight_type: str, groups: int = 1) -> Filters:
    """The same for the weight of a convolution."""


# Element by element. A tensor also has the operators of arithmetic, logic and comparison.


@_op
def abs(x: TensorLike) -> Tensor: ...


@_op
def floor(x: TensorLike) -> Tensor: ...


@_op
def exp(x: TensorLike) -> Tensor: ...


@_op
def log(x: TensorLike) -> Tensor: ...


@_op
def sqrt(x: TensorLike) -> Tensor: ...


@_op
def rsqrt(x: TensorLike) -> Tensor: ...


@_op
def sin(x: TensorLike) -> Tensor: ...


@_op
def cos(x: TensorLike) -> Tensor: ...


@_op
def tanh(x: TensorLike) -> Tensor: ...


@_op
def erf(x: TensorLike) -> Tensor: ...


@_op
def sigmoid(x: TensorLike) -> Tensor: ...


@_op
def relu(x: TensorLike) -> Tensor: ...


@_op
def silu(x: TensorLike) -> Tensor: ...


@_op
def gelu(x: TensorLike) -> Tensor: ...


@_op
def gelu_tanh(x: TensorLike) -> Tensor: ...


@_op
def round(x: TensorLike) -> Tensor:
    """Ties go to the even neighbour."""


@_op
def leaky_relu(x: TensorLike, slope: float = 0.01) -> Tensor: ...


@_op
def maximum(a: Operand, b: Operand) -> Tensor: ...


@_op
def minimum(a: Operand, b: Operand) -> Tensor: ...


def clamp(x: TensorLike, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


@_op
def select(condition: TensorLike, if_true: Operand, if_false: Operand) -> Tensor: ...


# Views and copies. A tensor also takes slices, as in x[1:, ::2].


@_op
def reshape(x: TensorLike, shape: Sequence[int]) -> Tensor:
    """One size may be -1."""


@_op
def squeeze(x: TensorLike, axis: int) -> Tensor: ...


@_op
def unsqueeze(x: TensorLike, axis: int) -> Tensor: ...


@_op
def transpose(x: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """By default it swaps the last two axes."""


@_op
def concat(parts: Sequence[TensorLike], axis: int) -> Tensor: ...


@_op
def broadcast_to(x: TensorLike, shape: Sequence[int]) -> Tensor: ...


@_op
def pad(x: TensorLike, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor: ...


@_op
def gather(table: TensorLike, ids: TensorLike) -> Tensor:
    """Picks along the first axis. Ids are clamped, and only the picked rows of a packed table are decoded."""


@_op
def take(x: TensorLike, ids: TensorLike, axis: int) -> Tensor:
    """The same along any axis."""


@_op
def take_along_axis(x: TensorLike, ids: TensorLike, axis: int) -> Tensor: ...


@_op
def dynamic_slice(x: TensorLike, axis: int, start: TensorLike, size: int) -> Tensor:
    """`start` is an i32 scalar, which is clamped so that the slice fits."""


@_op
def dynamic_update(x: TensorLike, axis: int, start: TensorLike, update: TensorLike) -> Tensor: ...


# Reductions.


@_op
def reduce_sum(x: TensorLike, axes: Sequence[int], keep_axes: bool = False) -> Tensor: ...


@_op
def reduce_mean(x: TensorLike, axes: Sequence[int], keep_axes: bool = False) -> Tensor: ...


@_op
def reduce_max(x: TensorLike, axes: Sequence[int], keep_axes: bool = False) -> Tensor: ...


@_op
def reduce_min(x: TensorLike, axes: Sequence[int], keep_axes: bool = False) -> Tensor: ...


@_op
def argmax(x: TensorLike, axis: int = -1) -> Tensor:
    """The index of the first largest element."""


@_op
def cumsum(x: TensorLike, axis: int = -1) -> Tensor: ...


@_op
def top_k(x: TensorLike, count: int) -> tuple[Tensor, Tensor]:
    """The largest elements along the last axis, from the largest down, and their indices."""


# Layers. Their weights may be packed or have 16 bits.


@_op
def matmul(a: TensorLike, b: TensorLike) -> Tensor: ...


@_op
def linear(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """The weight is [out, in]."""


@_op
def softmax(x: TensorLike, axis: int = -1) -> Tensor: ...


@_op
def log_softmax(x: TensorLike, axis: int = -1) -> Tensor: ...


@_op
def rms_norm(x: TensorLike, weight: TensorLike, epsilon: float) -> Tensor: ...


@_op
def layer_norm(x: TensorLike, weight: TensorLike, bias: TensorLike, epsilon: float) -> Tensor: ...


@_op
def dot_product_attention(
    queries: TensorLike, keys: TensorLike, values: TensorLike, scale: float, bias: TensorLike | None = None
) -> Tensor:
    """The first three are [batch, heads, rows, size]. The bias, such as a mask, is added to the scores."""


def conv1d(
    x: TensorLike,
    weight: TensorLike | Filters,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    """x is [batch, channels, length], and the weight [out, channels / groups, size]."""
    return _convolution(3, x, weight, (stride, padding, dilation), groups)


def conv2d(
    x: TensorLike,
    weight: TensorLike | Filters,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """x is [batch, channels, height, width]. `Filters` know their own number of groups."""
    return _convolution(4, x, weight, (stride, padding, dilation), groups)


def max_pool2d(x: TensorLike, size: Pair, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1) -> Tensor:
    return Tensor(_core.ops.max_pool2d(_to_core(x), *_pairs(size, stride, padding, dilation)))


def average_pool2d(
    x: TensorLike, size: Pair, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1
) -> Tensor:
    """Padding counts as zeros in the average."""
    return Tensor(_core.ops.average_pool2d(_to_core(x), *_pairs(size, stride, padding, dilation)))


def _pairs(*values: Pair) -> list[Sequence[int]]:
    return [(value, value) if isinstance(value, int) else value for value in values]


def _convolution(
    rank: int, x: TensorLike, weight: TensorLike | Filters, window: Sequence[Pair], groups: int
) -> Tensor:
    if x.ndim != rank:
        raise PacklaneError(f"conv{rank - 2}d: expected an input of {rank} axes, got {list(x.shape)}")
    rest = [] if isinstance(weight, Filters) else [groups]
    return Tensor(_core.ops.conv(_to_core(x), _to_core(weight), *_pairs(*window), *rest))
