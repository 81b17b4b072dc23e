"""Products, norms and softmax."""

import math

from .. import ops
from ..ops import Tensor
from .call import Call, Results, Weights, converts, unsupported
from .values import Integers


def times_integers(x: Tensor, weight: Integers, weights: Weights) -> Tensor:
    """x times the transpose of a weight [out, in], which stays packed if it can."""
    if x.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"cannot multiply {list(x.shape)} by the transpose of {list(weight.shape)}")
    packed = weights.packed(weight, weight.shape[:1])
    if packed is None:
        return ops.linear(x, weights.tensor(f"{weight.name}{list(weight.axes)}", weight))
    none = [0] * x.ndim
    return ops.linear(ops.pad(x, none, [*none[1:], packed.shape[1] - x.shape[-1]]), packed)


def _product(call: Call, transposes_left: bool = False, transposes_right: bool = False) -> Tensor:
    left, right = call.value(0), call.value(1)
    if isinstance(left, Integers) and len(left.shape) == len(right.shape) == 2:
        x = call.tensor(1)
        weight = left.transposed([1, 0]) if transposes_left else left
        return times_integers(x if transposes_right else x.T, weight, call.weights).T
    x = call.tensor().T if transposes_left else call.tensor()
    if x.dtype != "f32":
        raise unsupported("a product of integers")
    if isinstance(right, Integers) and len(right.shape) == 2:
        return times_integers(x, right if transposes_right else right.transposed([1, 0]), call.weights)
    other = call.tensor(1, keeps_width=len(right.shape) == 2)
    if x.ndim == 1 and other.ndim > 2:
        return ops.squeeze(x[None] @ other, -2)
    return x @ (other.T if transposes_right else other)


@converts("MatMul")
def _matmul(call: Call) -> Results:
    return _product(call)


@converts("Gemm")
def _gemm(call: Call) -> Results:
    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else x * factor

    product = scaled(
        _product(call, call.attribute("transA"), call.attribute("transB")), call.attribute("alpha")
    )
    beta = call.attribute("beta")
    return product + scaled(call.tensor(2), beta) if call.has(2) and beta else product


@converts("Softmax", "LogSoftmax")
def _softmax(call: Call) -> Results:
    x, axis = call.tensor(), call.axis(call.attribute("axis"))
    softmax = ops.softmax if call.op == "Softmax" else ops.log_softmax
    if call.opset >= 13 or axis == x.ndim - 1:
        return softmax(x, axis)
    # Older opsets take all axes from this one on together.
    return ops.reshape(softmax(ops.reshape(x, [*x.shape[:axis], -1])), x.shape)


@converts("LayerNormalization", "RMSNormalization")
def _norm_of_last_axes(call: Call) -> Results:
    x, axis, epsilon = call.tensor(), call.axis(call.attribute("axis")), call.attribute("epsilon")
    rows = ops.reshape(x, [*x.shape[:axis], -1])

    def vector(index: int) -> Tensor:
        values = call.tensor(index) if call.has(index) else ops.full([], 0)
        if math.prod(values.shape[: axis - x.ndim]) != 1:
            raise unsupported("a scale or a bias that differs between rows")
        return ops.reshape(
            ops.broadcast_to(ops.reshape(values, values.shape[axis - x.ndim :]), x.shape[axis:]), [-1]
        )

    if call.op == "RMSNormalization":
        return ops.reshape(ops.rms_norm(rows, vector(1), epsilon), x.shape)
    mean, inverse = _moments(x, axis, epsilon)
    return ops.reshape(ops.layer_norm(rows, vector(1), vector(2), epsilon), x.shape), mean, inverse


def _moments(x: Tensor, first_axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """The mean and the inverse of the standard deviation, over the axes from the first on."""
    axes = list(range(first_axis, x.ndim))
    mean = ops.reduce_mean(x, axes, True)
    return mean, ops.rsqrt(ops.reduce_mean((x - mean) * (x - mean), axes, True) + epsilon)


def per_channel(call: Call, index: int) -> Tensor:
    """A vector, shaped to broadcast along axis 1 of the node's first input."""
    return ops.reshape(call.tensor(index), [-1] + [1] * (len(call.value(0).shape) - 2))


@converts("InstanceNormalization", "GroupNormalization")
def _norm_of_groups(call: Call) -> Results:
    x = call.tensor()
    if call.op == "GroupNormalization" and call.opset < 21:
        raise unsupported("its form before opset 21")
    groups = ops.reshape(x, [x.shape[0], call.attribute("num_groups", x.shape[1]), -1])
    mean, inverse = _moments(groups, 2, call.attribute("epsilon"))
    return ops.reshape((groups - mean) * inverse, x.shape) * per_channel(call, 1) + per_channel(call, 2)


@converts("BatchNormalization")
def _batch_norm(call: Call) -> Results:
    # Only training reads the momentum.
    call.attribute("momentum")
    scale, bias, mean, variance = (per_channel(call, index) for index in range(1, 5))
    return (call.tensor() - mean) * (scale * ops.rsqrt(variance + call.attribute("epsilon"))) + bias
