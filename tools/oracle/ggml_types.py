"""The ids, sizes and decoders of ggml's types: the gguf package's, or llama.cpp's where it lacks one."""

import ctypes
from dataclasses import dataclass

import gguf
import numpy as np
from numpy.typing import NDArray

from tools.oracle import llama_cpp


@dataclass(frozen=True)
class GgmlType:
    id: int
    block_elements: int
    block_bytes: int


TYPES = {kind.name: GgmlType(kind.value, *sizes) for kind, sizes in gguf.GGML_QUANT_SIZES.items()} | {
    # The package has this one at 40 bytes, and lacks the others.
    "Q8_1": GgmlType(9, 32, 36),
    "Q2_0": GgmlType(42, 64, 18),
    "F8_E4M3": GgmlType(43, 1, 1),
}

LLAMA_CPP_DECODERS = {
    "Q1_0": "dequantize_row_q1_0",
    "Q2_0": "dequantize_row_q2_0",
    "F8_E4M3": "dequantize_row_f8_e4m3",
    "Q8_K": "dequantize_row_q8_K",
}


def dequantize(rows: NDArray[np.uint8], type_name: str) -> NDArray[np.float32]:
    """A type in `LLAMA_CPP_DECODERS` needs llama.cpp, which is built unless it is cached."""
    if type_name not in LLAMA_CPP_DECODERS:
        return gguf.dequantize(rows, gguf.GGMLQuantizationType[type_name])
    kind = TYPES[type_name]
    rows = np.ascontiguousarray(rows)
    values = np.empty(rows.size // kind.block_bytes * kind.block_elements, np.float32)
    library = ctypes.CDLL(str(next(llama_cpp.build().glob("libggml-base.*"))))
    library[LLAMA_CPP_DECODERS[type_name]](rows.ctypes, values.ctypes, ctypes.c_int64(values.size))
    return values.reshape(*rows.shape[:-1], -1)


def declare_tensor(writer: gguf.GGUFWriter, name: str, shape: tuple[int, ...], type_name: str) -> None:
    kind = TYPES[type_name]
    size = int(np.prod(shape)) // kind.block_elements * kind.block_bytes
    # With any element type but uint8 the writer takes the shape and the id without looking them up.
    writer.add_tensor_info(name, shape, np.dtype(np.int8), size, kind.id)  # type: ignore[arg-type]
