"""The ops that combine or rank the values along axes."""

import math
from collections.abc import Callable

import numpy as np

from .. import ops
from ..ops import Tensor
from .call import Call, Results, converts
from .shapes import sliced
from .values import Traced

_REVERSED = slice(None, None, -1)
_INDEX = np.dtype(np.int64)

Reduce = Callable[[Callable[..., Tensor], Tensor], Tensor]
"""Applies one of the `reduce_` ops along the node's axes, and keeps those."""


def _log_sum_exp(reduce: Reduce, x: Tensor) -> Tensor:
    peak = reduce(ops.reduce_max, x)
    peak = ops.select(ops.abs(peak) < math.inf, peak, 0)
    return peak + ops.log(reduce(ops.reduce_sum, ops.exp(x - peak)))


_REDUCTIONS: dict[str, Callable[[Reduce, Tensor], Tensor]] = {
    "ReduceSum": lambda reduce, x: reduce(ops.reduce_sum, x),
    "ReduceMean": lambda reduce, x: reduce(ops.reduce_mean, x),
    "ReduceMax": lambda reduce, x: reduce(ops.reduce_max, x),
    "ReduceMin": lambda reduce, x: reduce(ops.reduce_min, x),
    "ReduceSumSquare": lambda reduce, x: reduce(ops.reduce_sum, x * x),
    "ReduceL1": lambda reduce, x: reduce(ops.reduce_sum, ops.abs(x)),
    "ReduceL2": lambda reduce, x: ops.sqrt(reduce(ops.reduce_sum, x * x)),
    "ReduceLogSum": lambda reduce, x: ops.log(reduce(ops.reduce_sum, x)),
    "ReduceLogSumExp": _log_sum_exp,
}


@converts(*_REDUCTIONS)
def _reduction(call: Call) -> Results:
    x, keeps_axes = call.tensor(), call.attribute("keepdims")
    every_axis = [] if call.attribute("noop_with_empty_axes") else list(range(x.ndim))
    axes = list(map(call.axis, call.numbers("axes", 1))) or every_axis
    numbers = ops.cast(x, "i32") if x.dtype == "i1" else x
    result = _REDUCTIONS[call.op](lambda op, values: op(values, axes, True) if axes else values, numbers)
    if not keeps_axes:
        result = ops.reshape(result, [size for axis, size in enumerate(x.shape) if axis not in axes])
    return result != 0 if x.dtype == "i1" else result


def _in_opposite_order(x: Tensor) -> Tensor:
    """Negating the least integer would overflow."""
    return -x if x.dtype == "f32" else ~x


@converts("ArgMax", "ArgMin")
def _arg_extreme(call: Call) -> Results:
    x, axis = call.tensor(), call.axis(call.attribute("axis"))
    x = x if call.op == "ArgMax" else _in_opposite_order(x)
    if call.attribute("select_last_index"):
        ids = x.shape[axis] - 1 - ops.argmax(sliced(x, axis, _REVERSED), axis)
    else:
        ids = ops.argmax(x, axis)
    return Traced(ops.unsqueeze(ids, axis) if call.attribute("keepdims") else ids, _INDEX)


@converts("CumSum")
def _cumsum(call: Call) -> Results:
    x, axis, is_reversed = call.tensor(), call.axis(call.constant(1).item()), call.attribute("reverse")
    x = sliced(x, axis, _REVERSED) if is_reversed else x
    if call.attribute("exclusive"):
        x = sliced(ops.pad(x, [int(other == axis) for other in range(x.ndim)], [0] * x.ndim), axis, slice(-1))
    sums = ops.cumsum(x, axis)
    return sliced(sums, axis, _REVERSED) if is_reversed else sums


@converts("TopK")
def _top_k(call: Call) -> Results:
    x, axis = call.tensor(), call.axis(call.attribute("axis"))
    # A sorted result is right whether or not the node asks for one.
    call.attribute("sorted")
    swapped = list(range(x.ndim))
    swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
    ranked = x if call.attribute("largest", 1) else _in_opposite_order(x)
    _, ids = ops.top_k(ops.transpose(ranked, swapped), call.numbers("k", 1)[0])
    ids = ops.transpose(ids, swapped)
    return ops.take_along_axis(x, ids, axis), Traced(ids, _INDEX)
