"""Compiles all-MiniLM-L6-v2 from ONNX, and measures its error, size and speed beside onnxruntime's."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import packlane
from tools import _markdown
from tools._process import run_tool

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_SENTENCE = "The quick brown fox jumps over the lazy dog, and then it runs back into the forest before dawn. "
_CALLS = 20

Inputs = dict[str, NDArray[np.int64]]


def inputs_of(tokens: int) -> Inputs:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    ids = [one for one in tokenizer.encode(_SENTENCE * tokens).ids if one]
    row = np.array([np.resize(ids[:-1], tokens - 1).tolist() + ids[-1:]], np.int64)
    return {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}


def in_onnxruntime(model: str, threads: int) -> Callable[..., Any]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, settings)
    return lambda **inputs: session.run(None, inputs)


def _milliseconds(run: Callable[..., Any], inputs: Inputs) -> float:
    # The idle threads of the program before this one spin for a while.
    time.sleep(0.3)
    run(**inputs)
    start = time.perf_counter()
    for _ in range(_CALLS):
        run(**inputs)
    return 1000 * (time.perf_counter() - start) / _CALLS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.onnx_model", description=__doc__)
    parser.add_argument("-n", "--tokens", type=int, default=128, help="default: %(default)s")
    parser.add_argument("-t", "--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options = parser.parse_args()
    floats, integers = (
        hf_hub_download(REPOSITORY, f"onnx/{name}.onnx") for name in ("model", "model_quantized")
    )
    inputs = inputs_of(options.tokens)
    rivals = {
        "onnxruntime, f32": (in_onnxruntime(floats, options.threads), Path(floats)),
        "onnxruntime, int8": (in_onnxruntime(integers, options.threads), Path(integers)),
    }
    with tempfile.TemporaryDirectory() as scratch:
        recipes: dict[str, tuple[str, packlane.CompileOptions]] = {
            "Q8_0": (floats, {"weight_type": "Q8_0"}),
            "Q4_0": (floats, {"weight_type": "Q4_0"}),
            "the int8 file": (integers, {}),
        }
        for name, (model, recipe) in recipes.items():
            bundle = packlane.compile(
                model, Path(scratch) / name, shapes={"input_ids": [1, options.tokens]}, **recipe
            )
            rivals[f"Packlane, {name}"] = (
                packlane.load_program(bundle, threads=options.threads),
                bundle / "model.irpa",
            )
        rounds = [[_milliseconds(run, inputs) for run, _ in rivals.values()] for _ in range(options.rounds)]
        expected = rivals["onnxruntime, f32"][0](**inputs)[0]
        rows = [
            [
                name,
                f"{weights.stat().st_size / Path(floats).stat().st_size:.3f}",
                f"{np.linalg.norm(run(**inputs)[0] - expected) / np.linalg.norm(expected):.1%}",
                f"{statistics.median(times):.1f} ({min(times):.1f} to {max(times):.1f})",
            ]
            for (name, (run, weights)), times in zip(rivals.items(), zip(*rounds, strict=True), strict=True)
        ]
    print(_markdown.table(["Program", "Share of the bytes", "Relative error", "Milliseconds"], rows))


if __name__ == "__main__":
    run_tool(main)
