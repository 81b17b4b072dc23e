"""Stores what llama.cpp makes of random blocks of the types that the gguf package cannot decode."""

import argparse
from typing import Any

import numpy as np

from packlane._system.files import whole_file
from tools._process import run_tool
from tools.oracle.ggml_types import LLAMA_CPP_DECODERS, TYPES, dequantize
from tools.oracle.make_fixtures import FIXTURE_FOLDER
from tools.random_tensors import RandomStream

DECODER_FIXTURE = FIXTURE_FOLDER / "decoders.npz"

_SHAPE = (5, 768)


def main() -> None:
    argparse.ArgumentParser(
        prog="python -m tools.oracle.make_decoder_fixture", description=__doc__
    ).parse_args()
    arrays: dict[str, Any] = {}
    for name in LLAMA_CPP_DECODERS:
        blocks = _SHAPE[0] * _SHAPE[1] // TYPES[name].block_elements
        raw = RandomStream(name).bytes(blocks * TYPES[name].block_bytes).reshape(_SHAPE[0], -1)
        arrays[f"{name}.bytes"] = raw
        arrays[f"{name}.values"] = dequantize(raw, name)
    with whole_file(DECODER_FIXTURE) as draft:
        np.savez_compressed(draft, **arrays)


if __name__ == "__main__":
    run_tool(main)
