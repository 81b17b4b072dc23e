"""The ops that only move values."""

import math
from collections.abc import Sequence

import numpy as np

from .. import ops
from .._errors import PacklaneError
from ..ops import Tensor
from .call import Call, Results, converts, unsupported
from .values import Integers, Traced


def sliced(x: Tensor, axis: int, part: slice) -> Tensor:
    return x[(*[slice(None)] * axis, part)]


@converts("Shape")
def _shape(call: Call) -> Results:
    return np.array(call.value(0).shape[call.attribute("start") : call.attribute("end")], np.int64)


@converts("Size")
def _size(call: Call) -> Results:
    return np.array(math.prod(call.value(0).shape), np.int64)


@converts("Reshape")
def _reshape(call: Call) -> Results:
    x, copies_zeros = call.tensor(), not call.attribute("allowzero")
    sizes = call.constant(1).tolist()
    return ops.reshape(
        x, [x.shape[i] if size == 0 and copies_zeros else size for i, size in enumerate(sizes)]
    )


@converts("Flatten")
def _flatten(call: Call) -> Results:
    x = call.tensor()
    return ops.reshape(x, [math.prod(x.shape[: call.attribute("axis")]), -1])


@converts("Squeeze")
def _squeeze(call: Call) -> Results:
    x = call.tensor()
    axes = call.numbers("axes", 1, [axis for axis, size in enumerate(x.shape) if size == 1])
    for axis in sorted(map(call.axis, axes), reverse=True):
        x = ops.squeeze(x, axis)
    return x


@converts("Unsqueeze")
def _unsqueeze(call: Call) -> Results:
    x, axes = call.tensor(), call.numbers("axes", 1)
    for axis in sorted(call.axis(axis, x.ndim + len(axes)) for axis in axes):
        x = ops.unsqueeze(x, axis)
    return x


@converts("Transpose")
def _transpose(call: Call) -> Results:
    value = call.value(0)
    axes = call.attribute("perm", list(range(len(value.shape)))[::-1])
    return value.transposed(axes) if isinstance(value, Integers) else ops.transpose(call.tensor(), axes)


@converts("Concat")
def _concat(call: Call) -> Results:
    parts = [call.tensor(index) for index in range(len(call.inputs)) if 0 not in call.value(index).shape]
    return ops.concat(parts, call.attribute("axis"))


@converts("Split")
def _split(call: Call) -> Results:
    x, axis = call.tensor(), call.axis(call.attribute("axis"))
    size = x.shape[axis]
    most = math.ceil(size / call.attribute("num_outputs", call.output_count))
    widths = call.numbers("split", 1, [min(most, size - start) for start in range(0, size, most)])
    if sum(widths) != size or min(widths) < 0:
        raise PacklaneError(f"parts of {widths} do not fill axis {axis} of {list(x.shape)}")
    ends = np.cumsum(widths).tolist()
    return [sliced(x, axis, slice(end - width, end)) for width, end in zip(widths, ends, strict=True)]


@converts("Slice")
def _slice(call: Call) -> Results:
    x, starts, ends = call.tensor(), call.numbers("starts", 1), call.numbers("ends", 2)
    axes, steps = call.numbers("axes", 3, range(len(starts))), call.numbers("steps", 4, [1] * len(starts))
    for axis, start, end, step in zip(map(call.axis, axes), starts, ends, steps, strict=True):
        x = sliced(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


@converts("Expand")
def _expand(call: Call) -> Results:
    x = call.tensor()
    return ops.broadcast_to(x, np.broadcast_shapes(x.shape, call.constant(1).tolist()))


@converts("Tile")
def _tile(call: Call) -> Results:
    x = call.tensor()
    for axis, (size, count) in enumerate(zip(x.shape, call.constant(1).tolist(), strict=True)):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        copies = ops.broadcast_to(ops.unsqueeze(x, axis), [*before, count, size, *after])
        x = ops.reshape(copies, [*before, count * size, *after])
    return x


@converts("Pad")
def _pad(call: Call) -> Results:
    x, pads, mode = call.tensor(), call.numbers("pads", 1), call.attribute("mode")
    axes = list(map(call.axis, call.numbers("axes", 3, range(x.ndim))))
    fill = call.numbers("value", 2, [0])[0]
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        x = sliced(x, axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
        margins = max(before, 0), max(after, 0)
        if mode == "constant":
            low, high = ([size * (other == axis) for other in range(x.ndim)] for size in margins)
            x = ops.pad(x, low, high, fill)
        elif mode not in ("edge", "reflect", "wrap"):
            raise unsupported(f"the mode {mode!r}")
        elif any(margins):
            x = ops.take(x, np.pad(np.arange(x.shape[axis]), margins, mode), axis)
    return x


def _indices(call: Call, size: int) -> Tensor:
    """A negative index counts from the end."""
    if isinstance(ids := call.value(1), Traced):
        return ops.select(ids.tensor < 0, ids.tensor + size, ids.tensor)
    known = call.constant(1).astype(np.int64)
    if not ((-size <= known) & (known < size)).all():
        raise PacklaneError(f"an index lies outside an axis of {size}")
    return Tensor(known % size)


@converts("Gather")
def _gather(call: Call) -> Results:
    table, axis = call.value(0), call.axis(call.attribute("axis"))
    ids = _indices(call, table.shape[axis])
    is_row_table = axis == 0 and len(table.shape) == 2
    if (
        is_row_table
        and isinstance(table, Integers)
        and (packed := call.weights.packed(table, table.shape[:1])) is not None
    ):
        return ops.gather(packed, ids)[..., : table.shape[1]]
    if isinstance(table, np.ndarray) and table.dtype in (np.int8, np.uint8):
        # The table stays in bytes, and only its picked rows are widened.
        stored = call.weights.made(call.name(0), "bytes", lambda: Tensor(table.view(np.int8)))
        assert stored is not None
        rows = ops.cast(ops.take(stored, ids, axis), "i32")
        return rows & 255 if table.dtype == np.uint8 else rows
    return ops.take(call.tensor(keeps_width=is_row_table), ids, axis)


@converts("GatherElements")
def _gather_elements(call: Call) -> Results:
    x, axis = call.tensor(), call.axis(call.attribute("axis"))
    return ops.take_along_axis(x, _indices(call, x.shape[axis]), axis)


@converts("Trilu")
def _trilu(call: Call) -> Results:
    x = call.tensor()
    above = ops.iota(x.shape[-1]) - ops.iota(x.shape[-2])[:, None]
    diagonal = call.tensor(1) if call.has(1) else 0
    return ops.select(above >= diagonal if call.attribute("upper") else above <= diagonal, x, 0)


def _rearranged(x: Tensor, split: Sequence[int], axes: Sequence[int], joined: Sequence[int]) -> Tensor:
    return ops.reshape(ops.transpose(ops.reshape(x, split), axes), joined)


@converts("DepthToSpace")
def _depth_to_space(call: Call) -> Results:
    x, size = call.tensor(), call.attribute("blocksize")
    batch, _, height, width = x.shape
    joined = [batch, -1, height * size, width * size]
    if call.attribute("mode") == "CRD":
        return _rearranged(x, [batch, -1, size, size, height, width], [0, 1, 4, 2, 5, 3], joined)
    return _rearranged(x, [batch, size, size, -1, height, width], [0, 3, 4, 1, 5, 2], joined)


@converts("SpaceToDepth")
def _space_to_depth(call: Call) -> Results:
    x, size = call.tensor(), call.attribute("blocksize")
    batch, channels, height, width = x.shape
    split = [batch, channels, height // size, size, width // size, size]
    return _rearranged(x, split, [0, 3, 5, 1, 2, 4], [batch, -1, height // size, width // size])
