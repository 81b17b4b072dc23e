"""Convolution, pooling and resizing. One spatial axis is computed as two, with a height of 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import ops
from ..ops import Tensor
from .call import Call, Results, converts, unsupported
from .layers import per_channel
from .values import Array, Integers


@dataclass(frozen=True)
class _Window:
    """Each list has the height's number and the width's."""

    size: list[int]
    stride: list[int]
    dilation: list[int]
    before: list[int]
    after: list[int]
    overhang: list[int]
    """The further padding that a last window needs in `ceil_mode`."""

    @classmethod
    def of(cls, call: Call, kernel: Sequence[int]) -> "_Window":
        lengths, count = call.value(0).shape[2:], len(kernel)
        if count not in (1, 2) or len(lengths) != count:
            raise unsupported(f"a window of {count} axes over {len(lengths)}")
        strides, dilations = (call.attribute(name, [1] * count) for name in ("strides", "dilations"))
        pads, mode = call.attribute("pads", [0] * 2 * count), call.attribute("auto_pad")
        axes = [(1, 1, 1, 0, 0, 0)] * (2 - count)
        for length, size, stride, dilation, before, after in zip(
            lengths, kernel, strides, dilations, pads[:count], pads[count:], strict=True
        ):
            reach = (size - 1) * dilation + 1
            if mode.startswith("SAME"):
                total = max(0, (math.ceil(length / stride) - 1) * stride + reach - length)
                before = total // 2 if mode == "SAME_UPPER" else total - total // 2
                after = total - before
            overhang = 0
            if call.attribute("ceil_mode") and mode == "NOTSET":
                # The last window must start before the padding at the end.
                steps = min(
                    math.ceil((length + before + after - reach) / stride), (length + before - 1) // stride
                )
                overhang = max(0, steps * stride + reach - (length + before + after))
            axes.append((size, stride, dilation, before, after, overhang))
        return cls(*map(list, zip(*axes, strict=True)))

    def padded(self, x: Tensor, fill: float, overhang_fill: float | None = None) -> Tensor:
        x = ops.pad(x, [0, 0, *self.before], [0, 0, *self.after], fill)
        return ops.pad(x, [0] * 4, [0, 0, *self.overhang], fill if overhang_fill is None else overhang_fill)


def _as_images(x: Tensor) -> Tensor:
    return x if x.ndim == 4 else ops.unsqueeze(x, 2)


def _as_given(images: Tensor, call: Call) -> Tensor:
    return images if len(call.value(0).shape) == 4 else ops.squeeze(images, 2)


@converts("Conv")
def _conv(call: Call) -> Results:
    weight, groups = call.value(1), call.attribute("group")
    if list(call.attribute("kernel_shape", weight.shape[2:])) != list(weight.shape[2:]):
        raise ValueError(f"its kernel_shape is not that of the weight {list(weight.shape)}")
    window = _Window.of(call, weight.shape[2:])
    x, padding = _as_images(call.tensor()), window.before
    if window.before != window.after:
        x, padding = window.padded(x, 0), [0, 0]
    packed = None
    if isinstance(weight, Integers):
        channels_last = weight.transposed([0, *range(2, len(weight.shape)), 1])
        out = weight.shape[0]
        packed = call.weights.packed(channels_last, [groups, out // groups] if groups > 1 else [out])
    filters = (
        _as_images(call.tensor(1))
        if packed is None
        else ops.Filters(packed, [*weight.shape[:2], *window.size])
    )
    result = _as_given(ops.conv2d(x, filters, window.stride, padding, window.dilation, groups), call)
    return result + per_channel(call, 2) if call.has(2) else result


@converts("MaxPool")
def _max_pool(call: Call) -> Results:
    window, x = _Window.of(call, call.attribute("kernel_shape")), _as_images(call.tensor())
    padded = window.padded(ops.cast(x, "f32"), -math.inf)
    return _as_given(
        ops.cast(ops.max_pool2d(padded, window.size, window.stride, 0, window.dilation), x.dtype), call
    )


@converts("AveragePool")
def _average_pool(call: Call) -> Results:
    window, x = _Window.of(call, call.attribute("kernel_shape")), _as_images(call.tensor())
    counted = window.padded(ops.full([1, 1, *x.shape[2:]], 1), call.attribute("count_include_pad"), 0)
    means, shares = (
        ops.average_pool2d(values, window.size, window.stride, 0, window.dilation)
        for values in (window.padded(x, 0), counted)
    )
    return _as_given(means / shares, call)


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call) -> Results:
    x, reduce = call.tensor(), ops.reduce_max if call.op == "GlobalMaxPool" else ops.reduce_mean
    return reduce(x, list(range(2, x.ndim)), True)


def _source_places(call: Call, length: int, size: int, scale: float) -> Array:
    """Where each of `size` results lies in an axis of this length."""
    places, mode = np.arange(size, dtype=np.float64), call.attribute("coordinate_transformation_mode")
    if mode == "asymmetric":
        return places / scale
    if mode == "align_corners":
        return places * (length - 1) / max(size - 1, 1)
    if mode not in ("half_pixel", "pytorch_half_pixel"):
        raise unsupported(f"the coordinates {mode!r}")
    return places if size == 1 and mode != "half_pixel" else (places + 0.5) / scale - 0.5


@converts("Resize")
def _resize(call: Call) -> Results:
    x, mode, rounding = call.tensor(), call.attribute("mode"), call.attribute("nearest_mode")
    if call.opset < 11 or mode not in ("nearest", "linear"):
        raise unsupported(f"the mode {mode!r} in opset {call.opset}")
    axes = list(map(call.axis, call.attribute("axes", range(x.ndim))))
    sizes = call.numbers("sizes", 3)
    scales = [size / x.shape[axis] for size, axis in zip(sizes, axes, strict=False)] or call.numbers(
        "scales", 2
    )
    sizes = sizes or [int(x.shape[axis] * scale) for axis, scale in zip(axes, scales, strict=True)]
    for axis, size, scale in zip(axes, sizes, scales, strict=True):
        if not 0 < size < 2**24:
            raise ValueError(f"an axis cannot have the size {size}")
        places = _source_places(call, x.shape[axis], size, scale).clip(0, x.shape[axis] - 1)
        if scale == 1:
            continue
        if mode == "nearest":
            roundings = {
                "floor": np.floor(places),
                "ceil": np.ceil(places),
                "round_prefer_floor": np.ceil(places - 0.5),
                "round_prefer_ceil": np.floor(places + 0.5),
            }
            x = ops.take(x, roundings[rounding].astype(np.int32), axis)
        else:
            below, share = places.astype(np.int32), (places % 1).reshape(-1, *[1] * (x.ndim - axis - 1))
            x = ops.take(x, below, axis) * (1 - share) + ops.take(x, below + 1, axis) * share
    return x
