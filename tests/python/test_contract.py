"""A reader that knows only model.mlir, model.irpa, docs/contract.md and the gguf package."""

import json
import math
import re
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from cli_support import output_of

from tools.oracle.make_fixtures import load_fixture

CONTRACT = (Path(__file__).parents[2] / "docs" / "contract.md").read_text()


def documented_row_major():
    names = {"np": np, "math": math}
    exec(re.search(r"```python\n(.*?)```", CONTRACT, re.DOTALL)[1], names)
    return names["row_major"]


def read_layouts(mlir):
    table = re.search(r"skainet\.tensor_layouts = \{\n(.*?)\n  \}", mlir, re.DOTALL)[1]
    return {
        name: json.loads(re.sub(r"(\w+) = ", r'"\1": ', facts))
        for name, facts in re.findall(r'"(.*?)" = (\{.*\})', table)
    }


def read_archive(data):
    count, entries, _, strings, _, weights, _ = struct.unpack_from("<7Q", data, 32)
    for entry in range(entries, entries + 80 * count, 80):
        name, metadata, stored = (
            data[base + offset : base + offset + length]
            for at, base in ((20, strings), (36, strings), (60, weights))
            for offset, length in [struct.unpack_from("<2Q", data, entry + at)]
        )
        yield name.decode(), json.loads(metadata), np.frombuffer(stored, np.uint8)


@pytest.mark.parametrize("order", ["ROW_MAJOR", "INPUT_BLOCK_MAJOR", "ROW_TILES_8", "FIELD_PLANES_32"])
def test_every_weight_can_be_rebuilt_bit_for_bit(order, tmp_path):
    model = load_fixture("q6_k_every_type", tmp_path).model
    bundle = tmp_path / "bundle"
    output_of("compile", "-m", model, "-o", bundle, "--emit", "mlir", "--block-order", order)
    layouts = read_layouts((bundle / "model.mlir").read_text())
    row_major = documented_row_major()

    rebuilt = {}
    for name, metadata, stored in read_archive((bundle / "model.irpa").read_bytes()):
        layout = layouts[name]
        assert metadata == layout
        assert layout["kind"] == "Dense" or layout["block_order"] == order
        kind = gguf.GGMLQuantizationType[
            layout["dtype"].upper() if layout["kind"] == "Dense" else layout["kind"]
        ]
        rebuilt[name] = gguf.dequantize(np.ascontiguousarray(row_major(stored, layout)), kind).reshape(
            layout["shape"]
        )

    originals = {
        tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
        for tensor in gguf.GGUFReader(model).tensors
    }
    assert rebuilt.keys() == originals.keys()
    for name, values in originals.items():
        np.testing.assert_array_equal(rebuilt[name].view(np.uint32), values.view(np.uint32), name)
