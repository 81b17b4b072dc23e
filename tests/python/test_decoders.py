"""The reference decoders against the gguf package, or llama.cpp where that lacks a type, bit for bit."""

import json

import gguf
import numpy as np
import pytest
from cli_support import output_of

from packlane import _core
from tools.codegen import make_codebooks
from tools.oracle.ggml_types import LLAMA_CPP_DECODERS, TYPES, declare_tensor
from tools.oracle.make_decoder_fixture import DECODER_FIXTURE

PLAIN_TYPES = {"I8": np.int8, "I16": np.int16, "I32": np.int32, "I64": np.int64, "F64": np.float64}
GGML_FORMATS = [entry["name"] for entry in _core.formats() if entry["ggml_id"] is not None]


def write_tensors(path, tensors):
    """Each tensor is named after its type, and given as its shape and its stored array."""
    writer = gguf.GGUFWriter(path, "llama")
    for name, (shape, _) in tensors.items():
        declare_tensor(writer, name, shape, name)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for _, stored in tensors.values():
        writer.write_tensor_data(stored)
    writer.close()
    return path


def decoded(path, name):
    return np.frombuffer(_core.GgufFile(path).decoded_bytes(name), np.float32)


def bytes_and_values(name):
    if name in LLAMA_CPP_DECODERS:
        with np.load(DECODER_FIXTURE) as stored:
            return stored[f"{name}.bytes"], stored[f"{name}.values"]
    kind = TYPES[name]
    # Enough to reach every entry of the largest codebook.
    raw = np.random.default_rng(7).integers(
        0, 256, (267, 768 // kind.block_elements, kind.block_bytes), np.uint8
    )
    # Nobody decodes Q8_1, which is Q8_0 once its sum is taken out.
    known, known_name = (np.delete(raw, [2, 3], axis=2), "Q8_0") if name == "Q8_1" else (raw, name)
    with np.errstate(all="ignore"):
        return raw, gguf.dequantize(known.reshape(len(raw), -1), gguf.GGMLQuantizationType[known_name])


@pytest.mark.parametrize("name", GGML_FORMATS)
def test_random_bytes_decode_as_in_ggml(name, tmp_path):
    raw, values = bytes_and_values(name)
    actual = decoded(write_tensors(tmp_path / "blocks.gguf", {name: (values.shape, raw)}), name)
    expected = values.ravel()
    is_number = ~np.isnan(expected)
    assert is_number.mean() > 0.8
    np.testing.assert_array_equal(np.isnan(actual), ~is_number)
    np.testing.assert_array_equal(actual[is_number].view(np.uint32), expected[is_number].view(np.uint32))


@pytest.mark.parametrize("name", PLAIN_TYPES)
def test_plain_numbers_load(name, tmp_path):
    numbers = np.arange(-100, 110, 7).astype(PLAIN_TYPES[name]).reshape(5, 6)
    path = write_tensors(tmp_path / "plain.gguf", {name: (numbers.shape, numbers)})
    np.testing.assert_array_equal(decoded(path, name), numbers.ravel())


def test_every_type_of_ggml_is_listed(tmp_path):
    tensors = {
        name: ((3, 256), np.zeros(768 // kind.block_elements * kind.block_bytes, np.uint8))
        for name, kind in TYPES.items()
    }
    listing = json.loads(output_of("inspect", "-m", write_tensors(tmp_path / "all.gguf", tensors), "--json"))
    found = {name: (entry["encoding"], entry["bytes"]) for name, entry in listing["tensors"].items()}
    assert found == {name: (name, stored.size) for name, (_, stored) in tensors.items()}


def test_the_codebooks_are_those_of_the_gguf_package():
    assert make_codebooks.HEADER.read_text() == make_codebooks.header_text()
