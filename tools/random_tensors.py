"""Seeded random tensors of any ggml type, made without a quantizer.

A block is random bytes with its scale fields overwritten. The bytes are the same on every machine
and NumPy version: they come from PCG64's raw stream, which NumPy keeps fixed, through correctly
rounded operations only. So no `Generator` method, `exp` or `np.sum` belongs here.
"""

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from packlane._errors import PacklaneError
from tools.oracle.ggml_types import TYPES, dequantize

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
FieldWriter = Callable[[Bytes, Floats], None]
"""Stores one value in each row of a `[blocks, block bytes]` array."""

_CHUNK_ELEMENTS = 1 << 20
_CALIBRATION_ELEMENTS = 1 << 19


class RandomStream:
    def __init__(self, label: str) -> None:
        self._bits = np.random.PCG64(int.from_bytes(hashlib.sha256(label.encode()).digest()))

    def bytes(self, count: int) -> Bytes:
        words = np.asarray(self._bits.random_raw(-(-count // 8)), dtype="<u8")
        return words.view(np.uint8)[:count]

    def uniform(self, low: float, high: float, count: int) -> Floats:
        fractions = self.bytes(4 * count).view("<u4").astype(np.float64) / (1 << 32)
        return low + (high - low) * fractions

    def integers(self, limit: int, count: int) -> NDArray[np.int32]:
        return self.uniform(0, limit, count).astype(np.int32)


def _f16_at(offset: int) -> FieldWriter:
    def write(blocks: Bytes, values: Floats) -> None:
        blocks[:, offset : offset + 2] = values.astype("<f2").view(np.uint8).reshape(-1, 2)

    return write


def _write_iq1_m_scale(blocks: Bytes, values: Floats) -> None:
    """Its f16 is spread over the top nibbles of the block's last four 16-bit words."""
    bits = values.astype(np.float16).view(np.uint16)
    for nibble, offset in enumerate((49, 51, 53, 55)):
        blocks[:, offset] = (blocks[:, offset] & 0x0F) | ((bits >> (4 * nibble) & 0x0F) << 4)


def _write_mxfp4_scale(blocks: Bytes, values: Floats) -> None:
    # Times the square root of 2, so that the exponent rounds to nearest and not down.
    blocks[:, 0] = np.frexp(np.abs(values) * math.sqrt(2))[1] + 126


def _write_nvfp4_scales(blocks: Bytes, values: Floats) -> None:
    """Four unsigned E4M3 scales, each keeping one random low bit so that they differ."""
    fraction, exponent = np.frexp(np.abs(values))
    normal = 8 * (exponent + 6) + (16 * fraction - 8)
    codes = np.where(exponent > -6, normal, 512 * np.abs(values)).clip(2, 124).astype(np.uint8)
    blocks[:, :4] = (blocks[:, :4] & 1) | (codes[:, None] & 0xFE)


@dataclass(frozen=True)
class _ScaleFields:
    scale: FieldWriter
    minimum: FieldWriter | None = None
    unit_deviation: float | None = None
    """Stated for the types whose decoder needs llama.cpp, and measured for the others."""


_SCALE_FIELDS = {
    **dict.fromkeys(
        ("Q4_0", "Q5_0", "Q8_0", "IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"),
        _ScaleFields(_f16_at(0)),
    ),
    **dict.fromkeys(("IQ4_NL", "IQ4_XS"), _ScaleFields(_f16_at(0))),
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), _ScaleFields(_f16_at(0), _f16_at(2))),
    "Q2_K": _ScaleFields(_f16_at(80), _f16_at(82)),
    "Q3_K": _ScaleFields(_f16_at(108)),
    "Q6_K": _ScaleFields(_f16_at(208)),
    "TQ1_0": _ScaleFields(_f16_at(52)),
    "TQ2_0": _ScaleFields(_f16_at(64)),
    "Q1_0": _ScaleFields(_f16_at(0), unit_deviation=1.0),
    "Q2_0": _ScaleFields(_f16_at(0), unit_deviation=math.sqrt(1.5)),
    "IQ1_M": _ScaleFields(_write_iq1_m_scale),
    "MXFP4": _ScaleFields(_write_mxfp4_scale),
    "NVFP4": _ScaleFields(_write_nvfp4_scales),
}
_FLOAT_TYPES = ("F32", "F16", "BF16", "F8_E4M3")

TYPE_NAMES = (*_FLOAT_TYPES, *_SCALE_FIELDS)


def row_bytes(type_name: str, columns: int) -> int:
    if type_name not in TYPE_NAMES:
        raise PacklaneError(f"cannot generate type {type_name}; choose from {', '.join(TYPE_NAMES)}")
    block_size, block_bytes = TYPES[type_name].block_elements, TYPES[type_name].block_bytes
    if columns % block_size:
        raise PacklaneError(f"a row of {columns} does not divide into {type_name} blocks of {block_size}")
    return columns // block_size * block_bytes


def random_matrix(stream: RandomStream, type_name: str, rows: int, columns: int, deviation: float) -> Bytes:
    """`[rows, row bytes]` whose values have a mean near zero and about this standard deviation."""
    matrix = np.empty((rows, row_bytes(type_name, columns)), np.uint8)
    generate = _random_floats if type_name in _FLOAT_TYPES else _random_blocks
    rows_per_chunk = max(1, _CHUNK_ELEMENTS // columns)
    for first_row in range(0, rows, rows_per_chunk):
        chunk = matrix[first_row : first_row + rows_per_chunk]
        chunk[:] = generate(stream, type_name, len(chunk) * columns, deviation).reshape(chunk.shape)
    return matrix


def _random_floats(stream: RandomStream, type_name: str, count: int, deviation: float) -> Bytes:
    bound = deviation * math.sqrt(3)
    values = stream.uniform(-bound, bound, count).astype(np.float32)
    if type_name == "F8_E4M3":
        return values.astype(ml_dtypes.float8_e4m3fn).view(np.uint8)
    return gguf.quantize(values, gguf.GGMLQuantizationType[type_name]).view(np.uint8)


def _random_codes(stream: RandomStream, type_name: str, count: int) -> Bytes:
    return stream.bytes(row_bytes(type_name, count)).reshape(-1, TYPES[type_name].block_bytes)


def _random_blocks(stream: RandomStream, type_name: str, count: int, deviation: float) -> Bytes:
    fields = _SCALE_FIELDS[type_name]
    unit_deviation, centring_minimum = _calibrate(type_name)
    blocks = _random_codes(stream, type_name, count)
    scales = stream.uniform(0.5, 1.5, len(blocks)) * (deviation / unit_deviation)
    if fields.minimum:
        fields.minimum(blocks, scales * centring_minimum * stream.uniform(0.8, 1.2, len(blocks)))
    else:
        # Signs cancel the bias of a lopsided code range, and real files have them too.
        scales = np.copysign(scales, stream.uniform(-1, 1, len(blocks)))
    fields.scale(blocks, scales)
    return blocks


@functools.cache
def _calibrate(type_name: str) -> tuple[float, float]:
    """For a scale of 1: the deviation of the values, and the minimum field that centres them."""
    fields = _SCALE_FIELDS[type_name]
    if fields.unit_deviation:
        return fields.unit_deviation, 0.0
    blocks = _random_codes(RandomStream(type_name), type_name, _CALIBRATION_ELEMENTS)

    def decode(scale: float, minimum: float) -> Floats:
        fields.scale(blocks, np.full(len(blocks), scale))
        if fields.minimum:
            fields.minimum(blocks, np.full(len(blocks), minimum))
        return dequantize(blocks, type_name).astype(np.float64).ravel()

    minimum = -math.fsum(decode(1.0, 0.0)) / math.fsum(decode(0.0, 1.0)) if fields.minimum else 0.0
    values = decode(1.0, minimum)
    return math.sqrt(math.fsum(values * values) / len(values)), minimum
