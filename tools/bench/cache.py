"""Measures the size, KL divergence and generation speed of each KV cache type, beside llama.cpp's."""

import argparse
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from packlane import _api, _core
from packlane._bundle.options import CompileOptions
from packlane._errors import PacklaneError
from packlane._measure import bench, perplexity
from packlane._measure.plan import memory_plan
from packlane._system import progress
from tools import _markdown
from tools._process import output_of, run_tool
from tools.bench import models
from tools.oracle import llama_cpp

_TYPES = ("f16", "q8_0", "q4_0", "turbo8", "turbo4", "turbo3", "turbo2", "turbo4_qjl")
_LLAMA_CPP_TYPES = ("f16", "q8_0", "q4_0")
_CHUNK_TOKENS = 512
_GENERATED_TOKENS = 32
_REPETITIONS = 3


@dataclass(frozen=True, kw_only=True)
class Workload:
    model: Path
    text: Path
    chunks: int
    depth: int
    threads: int

    def options(self, cache_type: str) -> CompileOptions:
        context = max(_CHUNK_TOKENS, self.depth + _GENERATED_TOKENS)
        return {"context": context, "cache_type_k": cache_type, "cache_type_v": cache_type}


@dataclass(frozen=True)
class Result:
    runtime: str
    cache_type: str
    perplexity: float
    divergence: tuple[float, float]
    """From the same runtime with an f16 cache: the mean and its standard error."""
    speed: float


def measure_packlane(workload: Workload, cache_types: list[str]) -> list[Result]:
    text = workload.text.read_bytes().decode()
    base = _api.load(workload.model, threads=workload.threads, **workload.options("f16"))
    results = []
    for cache_type in cache_types:
        progress.note(f"Packlane, {cache_type}")
        model = _api.load(workload.model, threads=workload.threads, **workload.options(cache_type))
        score = perplexity.summary(perplexity.score_text(model, text, _CHUNK_TOKENS, workload.chunks, base))
        speed = bench.measure(model, 0, _GENERATED_TOKENS, workload.depth, _REPETITIONS)[0].avg_ts
        divergence = (score["kl_divergence"], score["kl_divergence_error"])
        results.append(Result("Packlane", cache_type, score["perplexity"], divergence, speed))
    return results


def measure_llama_cpp(workload: Workload, scratch: Path) -> list[Result]:
    """The f16 run comes first, and writes the logits that the others are compared with."""
    programs = llama_cpp.build()
    results = []
    for cache_type in _LLAMA_CPP_TYPES:
        progress.note(f"llama.cpp, {cache_type}")
        flags = ["-m", str(workload.model), "-t", str(workload.threads), "-fa", "on"]
        flags += ["-ctk", cache_type, "-ctv", cache_type]
        scoring = [
            *flags,
            "-f",
            str(workload.text),
            "-c",
            str(_CHUNK_TOKENS),
            "--chunks",
            str(workload.chunks),
        ]
        scoring += ["--kl-divergence-base", str(scratch / "logits")]
        if cache_type == "f16":
            output = output_of([programs / "llama-perplexity", *scoring])
            perplexity, divergence = _figures(rf"\[{workload.chunks}\]([\d.]+)", output)[0], (0.0, 0.0)
        else:
            output = output_of([programs / "llama-perplexity", *scoring, "--kl-divergence"])
            perplexity = _figures(r"Mean PPL\(Q\) +: +(\S+)", output)[0]
            mean, error = _figures(r"Mean +KLD: +(\S+) ± +(\S+)", output)
            divergence = (mean, error)
        timing = ["-p", "0", "-n", str(_GENERATED_TOKENS), "-d", str(workload.depth), "-r", str(_REPETITIONS)]
        speed = json.loads(output_of([programs / "llama-bench", *flags, *timing, "-o", "json"]))[0]["avg_ts"]
        results.append(Result("llama.cpp", cache_type, perplexity, divergence, speed))
    return results


def _figures(pattern: str, output: str) -> list[float]:
    if not (found := re.search(pattern, output)):
        raise PacklaneError(f"llama-perplexity printed nothing like {pattern}; is the text long enough?")
    return [float(figure) for figure in found.groups()]


def _row(result: Result, workload: Workload) -> list[str]:
    # A ggml type has the same size in both runtimes.
    file = _core.GgufFile(workload.model)
    plan = memory_plan(file, workload.options(result.cache_type) | {"context": _CHUNK_TOKENS})
    mean, error = result.divergence
    return [
        result.runtime,
        result.cache_type,
        str(plan.cache_bytes // _CHUNK_TOKENS),
        f"{result.perplexity:.3f}",
        f"{mean:.4f} ± {error:.4f}" if result.cache_type != "f16" else "",
        f"{result.speed:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.cache", description=__doc__)
    usual = "default: %(default)s"
    parser.add_argument("-m", "--model", default="smollm2-135m-Q8_0", help=f"a GGUF file or name; {usual}")
    parser.add_argument("-f", "--file", type=Path, default=Path("../shared/data/alice.txt"), help=usual)
    parser.add_argument("--types", nargs="+", default=list(_TYPES), help="Packlane's cache types")
    parser.add_argument("--chunks", type=int, default=4, help=f"of {_CHUNK_TOKENS} tokens; {usual}")
    parser.add_argument("-d", "--depth", type=int, default=2048, help=usual)
    parser.add_argument("-t", "--threads", type=int, default=2, help=usual)
    options = parser.parse_args()
    if options.chunks < 1 or options.depth < 0:
        parser.error("--chunks must be at least 1, and --depth at least 0")
    if not options.file.is_file():
        parser.error(f"{options.file} does not exist: name a text file with -f")

    workload = Workload(
        model=models.model_path(options.model),
        text=options.file,
        chunks=options.chunks,
        depth=options.depth,
        threads=options.threads,
    )
    results = measure_packlane(workload, options.types)
    with tempfile.TemporaryDirectory() as scratch:
        results += measure_llama_cpp(workload, Path(scratch))
    print(
        f"{workload.model.stem}, {workload.chunks} chunks of {_CHUNK_TOKENS} tokens of {options.file.name}."
    )
    print(f"Threads: {workload.threads}. llama.cpp {llama_cpp.VERSION}, with flash attention.\n")
    speed = f"tg{_GENERATED_TOKENS} @ d{workload.depth}, t/s"
    header = ["Runtime", "Cache", "Bytes a token", "Perplexity", "KL from its f16 cache", speed]
    print(_markdown.table(header, [_row(result, workload) for result in results]))


if __name__ == "__main__":
    run_tool(main)
