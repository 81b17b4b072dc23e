"""The portable lowering beside the same model expanded to f32, both on stock IREE."""

import json
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from packlane._system import progress
from tools._process import PACKLANE, output_of
from tools.bench import _whole_runs
from tools.bench._alternation import Workload, packlane_speeds
from tools.oracle import llama_cpp

# More than one batch.
_PROMPT = " ".join(["What is the capital of France?"] * 6)


@dataclass(frozen=True)
class Result:
    weights: str
    archive_bytes: int
    peak_private: int
    speeds: dict[str, list[float]]
    """Each test's tokens per second, a figure for each round."""


def _compile(model: Path, bundle: Path, *more_flags: str) -> Path:
    """IREE compiles it when it is first run."""
    options = ["--kernels", "portable", "--emit", "mlir", "-c", _whole_runs.CONTEXT]
    output_of([*PACKLANE, "compile", "-m", model, "-o", bundle, *map(str, options)])
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["iree"]["flags"] += more_flags
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    return bundle


def compare_with_f32(workload: Workload, rounds: int) -> list[Result]:
    model = workload.model
    with tempfile.TemporaryDirectory() as name, progress.step(f"Timing {model.stem} on stock IREE"):
        folder = Path(name)
        llama_cpp.quantize(model, folder / "f32.gguf", "F32")
        bundles = {
            "packed": _compile(model, folder / "packed"),
            "f32": _compile(folder / "f32.gguf", folder / "f32", "--iree-opt-level=O3"),
        }
        (folder / "f32.gguf").unlink()
        speeds: dict[str, dict[str, list[float]]] = {weights: defaultdict(list) for weights in bundles}
        for _ in range(rounds):
            for weights, bundle in bundles.items():
                for test, speed in packlane_speeds(replace(workload, model=bundle)).items():
                    speeds[weights][test].append(speed)
        return [
            Result(
                weights,
                (bundle / "model.irpa").stat().st_size,
                _whole_runs.packlane_run(bundle, _PROMPT, 4, workload.threads).peak_private,
                speeds[weights],
            )
            for weights, bundle in bundles.items()
        ]
