"""Measures how far Packlane and llama.cpp each stray from exact f32 arithmetic on the same file."""

import argparse
import json
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from packlane._errors import PacklaneError
from packlane._system import progress
from tools import _markdown
from tools._process import PACKLANE, output_of, run_tool
from tools.bench.models import add_models_option, model_path
from tools.oracle import llama_cpp, reference

RATIO_LIMIT = 1.5

_DEFAULT_TEXT = Path("../shared/data/alice.txt")


@dataclass(frozen=True)
class Accuracy:
    model: Path
    llama_cpp_divergence: float
    packlane_divergence: float
    stepwise_difference: float

    @property
    def ratio(self) -> float:
        if self.llama_cpp_divergence == 0:
            return 1.0 if self.packlane_divergence == 0 else math.inf
        return self.packlane_divergence / self.llama_cpp_divergence

    @property
    def acceptable(self) -> bool:
        return self.ratio <= RATIO_LIMIT and math.isfinite(self.stepwise_difference)


def measure(model: Path, text: Path, token_count: int, target: str = "host") -> Accuracy:
    tokens = json.loads(output_of([*PACKLANE, "tokenize", "-m", model, "-f", text]))[:token_count]
    if len(tokens) < token_count:
        raise PacklaneError(f"{text} has only {len(tokens)} of the {token_count} tokens needed")
    llama_cpp_logits = llama_cpp.logits(model, tokens)
    with progress.step(f"Reference logits of {model.name}"):
        exact = reference.logits(model, tokens)
    with progress.step(f"Packlane's logits of {model.name}"):
        prefill = _packlane_logits(model, tokens, "--target", target)
        stepwise = _packlane_logits(model, tokens, "--target", target, "--stepwise")
    return Accuracy(
        model,
        llama_cpp_divergence=reference.mean_kl_divergence(exact, llama_cpp_logits),
        packlane_divergence=reference.mean_kl_divergence(exact, prefill),
        stepwise_difference=float(np.abs(prefill - stepwise).max()),
    )


def _packlane_logits(model: Path, tokens: list[int], *flags: str) -> NDArray[np.float32]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "logits.npy"
        ids = ",".join(map(str, tokens))
        output_of([*PACKLANE, "logits", "-m", model, "--tokens", ids, "-o", output, *flags])
        return np.asarray(np.load(output), np.float32)


def _table(results: list[Accuracy]) -> str:
    header = ["Model", "llama.cpp KL", "Packlane KL", "Ratio", "Largest prefill-stepwise difference"]
    rows = [
        [
            result.model.stem,
            f"{result.llama_cpp_divergence:.3g}",
            f"{result.packlane_divergence:.3g}",
            f"{result.ratio:.2f}",
            f"{result.stepwise_difference:.2g}",
        ]
        for result in results
    ]
    return _markdown.table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.accuracy", description=__doc__)
    add_models_option(parser)
    parser.add_argument("-f", "--file", type=Path, default=_DEFAULT_TEXT, help="text (default: %(default)s)")
    parser.add_argument("-n", "--tokens", type=int, default=512, help="from its start (default: %(default)s)")
    parser.add_argument("--target", default="host", help="Packlane's (default: %(default)s)")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    if not options.file.is_file():
        parser.error(f"{options.file} does not exist: name a text file with -f")

    models = [model_path(name) for name in options.models]
    results = [measure(model, options.file, options.tokens, options.target) for model in models]
    print(f"Mean KL divergence from f32 arithmetic over {options.tokens} tokens of {options.file.name}.")
    print(f"llama.cpp {llama_cpp.VERSION}, at its default settings.\n")
    print(_table(results))
    if failed := [result.model.stem for result in results if not result.acceptable]:
        raise PacklaneError(f"above {RATIO_LIMIT}x llama.cpp's divergence or not finite: {', '.join(failed)}")


if __name__ == "__main__":
    run_tool(main)
