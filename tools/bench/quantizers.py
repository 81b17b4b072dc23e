"""Quantizes a model with Packlane and with llama-quantize, and measures both files in llama.cpp."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from packlane import _core
from packlane._errors import PacklaneError
from packlane._system import progress
from tools import _markdown
from tools._process import PACKLANE, output_of, run_tool
from tools.bench.models import model_path
from tools.oracle import llama_cpp

RATIO_LIMIT = 1.05

_TYPES = (
    "Q2_K",
    "Q3_K_M",
    "Q4_K_M",
    "Q5_K_M",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q8_0",
    "MXFP4",
)
_CHUNK_TOKENS = 512
# The importance matrix comes from the end of the text, and the divergence from its start.
_CALIBRATION_LETTERS = 16_000


class Judge:
    """Knows the probabilities that the unquantized model gives."""

    def __init__(self, model: Path, tokens: Sequence[int]) -> None:
        self._chunks = [
            tokens[start : start + _CHUNK_TOKENS] for start in range(0, len(tokens), _CHUNK_TOKENS)
        ]
        self._expected = [self._log_probabilities(model, chunk) for chunk in self._chunks]

    def divergence_of(self, model: Path) -> float:
        rows = [
            np.einsum("ij,ij->i", np.exp(expected), expected - self._log_probabilities(model, chunk))
            for chunk, expected in zip(self._chunks, self._expected, strict=True)
        ]
        return float(np.concatenate(rows).mean())

    @staticmethod
    def _log_probabilities(model: Path, tokens: Sequence[int]) -> NDArray[np.float32]:
        logits = llama_cpp.logits(model, tokens)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _types_in(model: Path) -> dict[str, str]:
    return {name: facts["encoding"] for name, facts in _core.GgufFile(model).tensors().items()}


def compare(
    model: Path, mix: str, imatrix: Path | None, judge: Judge, scratch: Path
) -> tuple[float, list[str]]:
    own, other = scratch / "packlane.gguf", scratch / "llama.gguf"
    flags: list[str | Path] = ["--imatrix", imatrix] if imatrix else []
    # llama-quantize has MXFP4 only for experts, unless it is told each tensor's type.
    their_recipe = ["MXFP4_MOE", "--tensor-type", "blk=mxfp4"] if mix == "MXFP4" else [mix]
    own_seconds = _seconds(
        lambda: output_of([*PACKLANE, "quantize", "-m", model, "--type", mix, "-o", own, *flags])
    )
    their_seconds = _seconds(
        lambda: llama_cpp.quantize(model, other, their_recipe[0], *their_recipe[1:], *flags)
    )
    if _types_in(own) != _types_in(other):
        raise PacklaneError(f"{mix}: the two files have different types")
    ours, theirs = judge.divergence_of(own), judge.divergence_of(other)
    figures = [f"{own.stat().st_size / 1e6:.0f}", f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}"]
    progress.note(f"{mix}: {ours / theirs:.2f}x llama-quantize's divergence")
    return ours / theirs, [mix, *figures, f"{own_seconds:.0f}, {their_seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.quantizers", description=__doc__)
    parser.add_argument("-m", "--model", default="granite-4.0-350m-BF16", help="default: %(default)s")
    parser.add_argument("--types", nargs="+", default=_TYPES, help=f"default: {' '.join(_TYPES)}")
    parser.add_argument("-f", "--file", type=Path, default=Path("../shared/data/alice.txt"))
    parser.add_argument("-n", "--tokens", type=int, default=1024, help="default: %(default)s")
    parser.add_argument("--imatrix", action="store_true", help="give both the same importance matrix")
    options = parser.parse_args()
    if not options.file.is_file():
        parser.error(f"{options.file} does not exist: name a text file with -f")

    model = model_path(options.model)
    tokens = json.loads(output_of([*PACKLANE, "tokenize", "-m", model, "-f", options.file]))
    judge = Judge(model, tokens[: options.tokens])
    with tempfile.TemporaryDirectory() as folder:
        scratch, imatrix = Path(folder), Path(folder) / "imatrix.gguf" if options.imatrix else None
        if imatrix:
            (scratch / "text.txt").write_text(options.file.read_text()[-_CALIBRATION_LETTERS:])
            llama_cpp.importance_matrix(model, scratch / "text.txt", imatrix)
        results = [compare(model, mix, imatrix, judge, scratch) for mix in options.types]
    header = ["Type", "MB", "Packlane's KL", "llama-quantize's KL", "Ratio", "Seconds of each"]
    print(_markdown.table(header, [row for _, row in results]))
    if worse := [row[0] for ratio, row in results if not ratio <= RATIO_LIMIT]:
        raise PacklaneError(f"above {RATIO_LIMIT}x llama-quantize's divergence: {', '.join(worse)}")


if __name__ == "__main__":
    run_tool(main)
