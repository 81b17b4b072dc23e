"""The ops that work element by element."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from .. import ops
from ..ops import Tensor
from .call import Call, Results, converts, unsupported
from .values import Traced, computed_as, numpy_type, wrapped


def _softplus(x: Tensor) -> Tensor:
    return ops.relu(x) + ops.log(1 + ops.exp(-ops.abs(x)))


def _elu(x: Tensor, alpha: float) -> Tensor:
    return ops.select(x < 0, alpha * (ops.exp(x) - 1), x)


def _as_numbers(x: Tensor) -> Tensor:
    return ops.cast(x, "i32") if x.dtype == "i1" else x


_PLAIN: dict[str, Callable[..., Tensor]] = {
    **{
        name: getattr(ops, name.lower())
        for name in (
            "Abs",
            "Cos",
            "Erf",
            "Exp",
            "Floor",
            "Log",
            "Relu",
            "Round",
            "Sigmoid",
            "Sin",
            "Sqrt",
            "Tanh",
        )
    },
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": operator.neg,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.invert,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Equal": lambda a, b: _as_numbers(a) == _as_numbers(b),
    "Where": ops.select,
    "Max": lambda *all: functools.reduce(ops.maximum, all),
    "Min": lambda *all: functools.reduce(ops.minimum, all),
    "Sum": lambda *all: functools.reduce(operator.add, all),
    "Mean": lambda *all: functools.reduce(operator.add, all) / len(all),
    "Ceil": lambda x: -ops.floor(-x),
    "Reciprocal": lambda x: 1 / x,
    "Sign": lambda x: (
        ops.select(x > 0, 1, ops.select(x < 0, -1, x)) if x.dtype == "f32" else ops.clamp(x, -1, 1)
    ),
    "IsNaN": lambda x: x != x,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + ops.abs(x)),
    "Mish": lambda x: x * ops.tanh(_softplus(x)),
    "HardSwish": lambda x: x * ops.clamp(x / 6 + 0.5, 0, 1),
    "PRelu": lambda x, slope: ops.select(x < 0, x * slope, x),
}
# The attributes of each op follow its input.
_WITH_ATTRIBUTES: dict[str, tuple[Callable[..., Tensor], *tuple[str, ...]]] = {
    "Elu": (_elu, "alpha"),
    "Selu": (lambda x, alpha, gamma: gamma * _elu(x, alpha), "alpha", "gamma"),
    "LeakyRelu": (ops.leaky_relu, "alpha"),
    "HardSigmoid": (lambda x, alpha, beta: ops.clamp(alpha * x + beta, 0, 1), "alpha", "beta"),
    "Swish": (lambda x, alpha: ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x), "alpha"),
    "Gelu": (lambda x, form: {"none": ops.gelu, "tanh": ops.gelu_tanh}[form](x), "approximate"),
}


@converts(*_PLAIN)
def _plain(call: Call) -> Results:
    return _PLAIN[call.op](*call.tensors())


@converts(*_WITH_ATTRIBUTES)
def _with_attributes(call: Call) -> Results:
    function, *names = _WITH_ATTRIBUTES[call.op]
    return function(call.tensor(), *map(call.attribute, names))


@converts("Identity")
def _identity(call: Call) -> Results:
    return call.value(0)


@converts("Dropout")
def _dropout(call: Call) -> Results:
    if call.has(2) and call.constant(2).any():
        raise unsupported("training mode")
    call.attribute("ratio")
    call.attribute("seed")
    return call.value(0), np.ones(call.value(0).shape, np.bool_)


@converts("Pow")
def _pow(call: Call) -> Results:
    x, exponent = call.tensor(), call.value(1)
    if (
        isinstance(exponent, np.ndarray)
        and exponent.ndim <= x.ndim
        and exponent.size == 1
        and exponent.item() in (1, 2, 3, 4)
    ):
        return functools.reduce(operator.mul, [x] * int(exponent.item()))
    if x.dtype != "f32":
        raise unsupported("a power of integers")
    return x ** ops.cast(call.tensor(1), "f32")


@converts("Mod")
def _mod(call: Call) -> Results:
    x, divisor = call.tensors()
    if x.dtype != "i32":
        raise unsupported("the remainder of floats")
    rest = x - x / divisor * divisor
    return (
        rest
        if call.attribute("fmod")
        else ops.select((rest != 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest)
    )


@converts("Clip")
def _clip(call: Call) -> Results:
    x = call.tensor()
    for index, name, bound in ((1, "min", ops.maximum), (2, "max", ops.minimum)):
        limit = call.tensor(index) if call.has(index) else call.attribute(name)
        x = x if limit is None else bound(x, limit)
    return x


@converts("IsInf")
def _is_inf(call: Call) -> Results:
    x = call.tensor()
    positive, negative = (bool(call.attribute(f"detect_{sign}")) for sign in ("positive", "negative"))
    return ((x == math.inf) & positive) | ((x == -math.inf) & negative)


@converts("Cast", "CastLike")
def _cast(call: Call) -> Results:
    code: Any = call.attribute("to") or onnx.helper.np_dtype_to_tensor_dtype(call.value(1).dtype)
    dtype, x = numpy_type(code, "its result"), call.tensor()
    narrow: dict[str, ops.DType] = {"float16": "f16", "bfloat16": "bf16"}
    if dtype.name in narrow:
        x = ops.cast(ops.cast(x, "f32"), narrow[dtype.name])
    result = _as_numbers(x) != 0 if dtype == np.bool_ else ops.cast(x, computed_as(dtype))
    return Traced(wrapped(result, dtype), dtype)
