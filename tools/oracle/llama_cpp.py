"""llama.cpp as oracle, quantizer and rival. Run alone, builds it and prints where its programs are."""

import argparse
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packlane._system.files import whole_file
from tools._process import Command, output_of, run_tool
from tools.oracle._llama_cpp_build import (
    COMMIT,
    PACKAGE,
    PACKAGE_VERSION,
    cpu_back_end,
    folder,
    logits_program,
    programs,
)

VERSION = f"{COMMIT} (from {PACKAGE} {PACKAGE_VERSION})"


def build() -> Path:
    """Builds llama.cpp unless it is cached, and returns the folder of its programs."""
    return programs()


def vocabulary_file(name: str) -> Path:
    """One of the vocabularies that llama.cpp's own tests use."""
    build()
    return folder() / "source" / "models" / f"ggml-vocab-{name}.gguf"


def quantize(source: Path, output: Path, file_type: str, *flags: str | Path) -> None:
    """`file_type` is one of llama-quantize's mixes, such as Q8_0 or Q4_K_M."""
    program = build() / "llama-quantize"
    with whole_file(output) as draft:
        output_of([program, "--allow-requantize", *flags, source, draft, file_type])


def importance_matrix(model: Path, text: Path, output: Path) -> None:
    """From all of the text, in chunks of 512 tokens."""
    with whole_file(output) as draft:
        output_of([build() / "llama-imatrix", "-m", model, "-f", text, "--no-ppl", "-o", draft])


def bench(
    model: Path,
    *,
    prompt_tokens: int = 512,
    generated_tokens: int = 128,
    depth: int = 0,
    threads: int = 2,
    repetitions: int = 5,
    flash_attention: bool = True,
    target: str = "host",
) -> list[dict[str, Any]]:
    """llama-bench's rows, which have `n_prompt`, `n_gen`, `avg_ts` and `stddev_ts`."""
    workload = ["-p", str(prompt_tokens), "-n", str(generated_tokens), "-d", str(depth)]
    settings = ["-t", str(threads), "-r", str(repetitions), "-fa", "on" if flash_attention else "off"]
    libraries = {} if target == "host" else {"LD_LIBRARY_PATH": str(cpu_back_end(target))}
    command: Command = [build() / "llama-bench", "-m", model, *workload, *settings, "-o", "json"]
    return list(json.loads(output_of(command, environment=os.environ | libraries)))


def logits(
    model: Path, tokens: Iterable[int], *, f32_attention: bool = False, threads: int = 2
) -> NDArray[np.float32]:
    """`[tokens, vocabulary]` from one prefill, at llama.cpp's default settings.

    `f32_attention` keeps the KV cache in f32 and turns flash attention off. On a file of F32
    weights, nothing is then rounded below f32.
    """
    ids = [str(token) for token in tokens]
    return _forward(model, ids, "f32" if f32_attention else "default", threads).reshape(len(ids), -1)


def embedding(model: Path, tokens: Iterable[int], *, threads: int = 2) -> NDArray[np.float32]:
    """The pooled vector, not normalised, or a reranker's scores, without flash attention."""
    return _forward(model, [str(token) for token in tokens], "pooled", threads)


def _forward(model: Path, ids: list[str], mode: str, threads: int) -> NDArray[np.float32]:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "logits.f32"
        output_of([logits_program(), model, output, threads, mode], stdin=" ".join(ids))
        return np.fromfile(output, np.float32)


def main() -> None:
    argparse.ArgumentParser(prog="python -m tools.oracle.llama_cpp", description=__doc__).parse_args()
    logits_program()
    print(build())


if __name__ == "__main__":
    run_tool(main)
