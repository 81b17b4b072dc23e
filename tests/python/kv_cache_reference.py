"""What a quantized cache gives back, in NumPy, from docs/kv-cache.md and the gguf package."""

import functools
import math
import re
from pathlib import Path
from statistics import NormalDist

import gguf
import numpy as np

MANUAL = (Path(__file__).parents[2] / "docs" / "kv-cache.md").read_text()
STRETCHES = (1, 0.93, 1.07, 0.87, 1.15, 0.8, 1.25)


@functools.cache
def rotation(size, stream=0):
    names = {"np": np}
    exec(re.search(r"```python\n(def rotate.*?)```", MANUAL, re.DOTALL)[1], names)
    return np.array([names["rotate"](axis, stream) for axis in np.eye(size)])


@functools.cache
def levels(bits):
    """Newton's method on Lloyd's conditions, for the positive half."""
    count = 2 ** (bits - 1)

    def misfit(half):
        edges = np.r_[0, (half[1:] + half[:-1]) / 2, 30]
        densities = np.exp(-(edges**2) / 2) / math.sqrt(2 * math.pi)
        return np.diff(densities) / np.diff([math.erfc(edge / math.sqrt(2)) / 2 for edge in edges]) - half

    half = np.array([NormalDist(0, math.sqrt(3)).inv_cdf(0.5 + (i + 0.5) / 2 / count) for i in range(count)])
    for _ in range(8):
        slopes = np.array([misfit(half + 1e-6 * axis) for axis in np.eye(count)]) - misfit(half)
        half -= np.linalg.solve(slopes.T / 1e-6, misfit(half))
    return np.r_[-half[::-1], half]


def nearest(values, bits):
    table = levels(bits)
    return table[np.abs(values[..., None] - table).argmin(-1)]


def inner(a, b):
    return (a * b).sum(-1, keepdims=True)


def polar(y, bits):
    root = math.sqrt(y.shape[-1])
    units = y * root / np.sqrt(inner(y, y))
    tries = np.array([nearest(units * stretch, bits) for stretch in STRETCHES[: 7 if bits <= 4 else 1]])
    best = (inner(tries, y) / np.sqrt(inner(tries, tries))).argmax(0)
    chosen = np.take_along_axis(tries, best[None], 0)[0]
    return chosen / root * np.float16(root * inner(y, y) / inner(chosen, y))


def polar_qjl(y, bits):
    size = y.shape[-1]
    norms = np.sqrt(inner(y, y))
    coarse = nearest(y * math.sqrt(size) / norms, bits - 1) / math.sqrt(size)
    residuals = y - coarse * norms
    signs = np.sign(residuals @ rotation(size, 1)) @ rotation(size, 1).T
    correction = (
        signs * math.sqrt(math.pi / (2 * size + 1)) * np.float16(np.sqrt(inner(residuals, residuals)))
    )
    return coarse * np.float16(norms) + correction


def rounded(y, cache_type):
    if turbo := re.fullmatch(r"turbo(\d)(_qjl)?", cache_type):
        return (polar_qjl if turbo[2] else polar)(y, int(turbo[1]))
    kind = gguf.GGMLQuantizationType[cache_type.upper()]
    return gguf.dequantize(gguf.quantize(y.astype(np.float32), kind), kind)


def stored(x, cache_type, *, are_keys):
    """x is `[kv_heads, positions, head_size]`."""
    if cache_type == "f16":
        return x.astype(np.float16).astype(np.float32)
    y = x @ rotation(x.shape[-1])
    result = rounded(y, cache_type)
    for start in range(0, x.shape[1] - 8, 128) if are_keys else ():
        anchor = result[:, start : start + 8].mean(1, keepdims=True)
        rest = np.s_[:, start + 8 : start + 128]
        result[rest] = rounded(y[rest] - anchor, cache_type) + anchor
    return (result @ rotation(x.shape[-1]).T).astype(np.float32)
