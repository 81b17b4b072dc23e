"""The reference decoders against the gguf package, bit for bit."""

import gguf
import numpy as np
import pytest

from packlane import _core

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]


@pytest.mark.parametrize("name", TYPES)
def test_random_bytes_decode_as_in_the_gguf_package(name, tmp_path):
    kind = gguf.GGMLQuantizationType[name]
    block_elements, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    raw = np.random.default_rng(7).integers(0, 256, (67, 768 // block_elements * block_bytes), np.uint8)
    writer = gguf.GGUFWriter(tmp_path / "blocks.gguf", "llama")
    writer.add_tensor("w", raw, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    with np.errstate(all="ignore"):
        expected = gguf.dequantize(raw, kind).ravel()
    decoded = np.frombuffer(_core.GgufFile(tmp_path / "blocks.gguf").decoded_bytes("w"), np.float32)
    is_number = ~np.isnan(expected)
    assert is_number.mean() > 0.8
    np.testing.assert_array_equal(np.isnan(decoded), ~is_number)
    np.testing.assert_array_equal(decoded[is_number].view(np.uint32), expected[is_number].view(np.uint32))
