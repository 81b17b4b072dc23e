"""Quantized weights, which stay packed with exactly their values, and the rounding of activations."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from .. import ops
from ..ops import Tensor
from .call import Call, Results, converts, unsupported
from .layers import times_integers
from .values import Array, Integers, Traced, Value, integer_range

_CODE_TYPES = ("int4", "uint4", "int8", "uint8")


def is_packable(op: str, inputs: Sequence[Value | None]) -> bool:
    """Whether this node of constants gives a weight that may stay packed."""
    codes = inputs[0] if inputs else None
    return (
        op == "DequantizeLinear"
        and codes is not None
        and len(codes.shape) > 1
        and codes.dtype.name in _CODE_TYPES
    )


def _integers(name: str, codes: Array, scales: Array, zero_points: Array) -> Integers:
    """The scales and the zero points broadcast to the codes."""
    low, high = integer_range(codes.dtype)
    if not np.isfinite(scales).all():
        raise ValueError(f"a scale of tensor {name!r} is not finite")
    unsigned, points = ((part.astype(np.int16) - low).astype(np.uint8) for part in (codes, zero_points))
    scales = np.broadcast_to(scales.astype(np.float32), codes.shape)
    points = np.broadcast_to(points, codes.shape)
    return Integers(name, (high - low).bit_length(), unsigned, scales, points, tuple(range(codes.ndim)))


def _spread(call: Call, factors: Any) -> Any:
    """Scales or zero points, as an array or a tensor, in a shape that broadcasts to the first input."""
    shape, block, axis = call.value(0).shape, call.attribute("block_size"), call.attribute("axis", 1)
    library: Any = np if isinstance(factors, np.ndarray) else ops
    if math.prod(factors.shape) == 1:
        return library.reshape(factors, [])
    axis = call.axis(axis)
    if block:
        return library.take(factors, np.arange(shape[axis]) // block, axis)
    return library.reshape(factors, [-1] + [1] * (len(shape) - axis - 1))


def _traced_factors(call: Call) -> tuple[Tensor, Tensor | int]:
    scales = _spread(call, call.tensor(1))
    return scales, ops.cast(_spread(call, call.tensor(2)), "f32") if call.has(2) else 0


@converts("DequantizeLinear")
def _dequantize(call: Call) -> Results:
    if is_packable(call.op, call.inputs) and not any(isinstance(value, Traced) for value in call.inputs):
        points = _spread(call, call.constant(2)) if call.has(2) else np.zeros(())
        return _integers(call.name(0), call.constant(0), _spread(call, call.constant(1)), points)
    integer_range(call.value(0).dtype)
    scales, zero_points = _traced_factors(call)
    return (ops.cast(call.tensor(), "f32") - zero_points) * scales


@converts("QuantizeLinear")
def _quantize(call: Call) -> Results:
    stated = call.attribute("output_dtype") or onnx.TensorProto.UINT8
    dtype = call.value(2).dtype if call.has(2) else onnx.helper.tensor_dtype_to_np_dtype(stated)
    scales, zero_points = _traced_factors(call)
    steps = ops.round(ops.cast(call.tensor(), "f32") / scales) + zero_points
    return Traced(ops.cast(ops.clamp(steps, *integer_range(dtype)), "i32"), dtype)


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(call: Call) -> Results:
    x = ops.reshape(call.tensor(), [-1])
    low, high = ops.minimum(ops.reduce_min(x, [0]), 0), ops.maximum(ops.reduce_max(x, [0]), 0)
    scale = ops.select(high == low, 1, (high - low) / 255)
    zero_point = ops.clamp(ops.round(-low / scale), 0, 255)
    codes = ops.clamp(ops.round(call.tensor() / scale) + zero_point, 0, 255)
    byte = np.dtype(np.uint8)
    return Traced(ops.cast(codes, "i32"), byte), scale, Traced(ops.cast(zero_point, "i32"), byte)


@converts("MatMulInteger")
def _matmul_integer(call: Call) -> Results:
    def centred(index: int) -> Tensor:
        points = call.tensor(index + 2) if call.has(index + 2) else ops.full([], 0, "i32")
        is_per_row = index == 0 and points.ndim == 1
        return ops.cast(call.tensor(index) - (points[:, None] if is_per_row else points), "f32")

    weight = call.value(1)
    if isinstance(weight, np.ndarray) and weight.ndim == 2:
        points = call.constant(3) if call.has(3) else np.zeros(())
        integers = _integers(call.name(1), weight, np.ones(()), points).transposed([1, 0])
        product = times_integers(centred(0), integers, call.weights)
    else:
        product = centred(0) @ centred(1)
    return Traced(ops.cast(ops.round(product), "i32"), np.dtype(np.int32))


def _unpacked(data: Array, rows: int, bits: int) -> Array:
    """The codes of each row, of which a byte holds its first in the lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.reshape((data.reshape(rows, -1, 1) >> shifts) & (2**bits - 1), (rows, -1))


@converts("com.microsoft.MatMulNBits")
def _matmul_n_bits(call: Call) -> Results:
    rows, columns, block, bits = (call.attribute(name, 4) for name in ("N", "K", "block_size", "bits"))
    # It allows onnxruntime to round its activations, which Packlane's kernels always may.
    call.attribute("accuracy_level")
    codes = call.constant(1)
    if bits not in (2, 4, 8) or codes.dtype != np.uint8 or codes.size * 8 < rows * columns * bits:
        raise unsupported(
            f"a weight of {codes.size} {codes.dtype} for {rows} by {columns} codes of {bits} bits"
        )
    blocks = np.arange(columns) // block
    if call.has(4) and not np.array_equal(call.constant(4)[:columns], blocks):
        raise unsupported("a reordering of the columns (g_idx)")
    points = np.array(2 ** (bits - 1))
    if call.has(3):
        given = call.constant(3)
        points = (_unpacked(given, rows, bits) if given.dtype == np.uint8 else given.reshape(rows, -1))[
            :, blocks
        ]
        if not np.isin(points, np.arange(256)).all():
            raise unsupported("a zero point that is no integer from 0 to 255")
    scales = call.constant(2).reshape(rows, -1)[:, blocks]
    weight = _integers(call.name(1), _unpacked(codes, rows, bits)[:, :columns], scales, points)
    product = times_integers(call.tensor(), replace(weight, bits=max(bits, 4)), call.weights)
    return product + call.tensor(5) if call.has(5) else product
