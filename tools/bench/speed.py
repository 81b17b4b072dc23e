"""Times Packlane and a native build of llama.cpp in alternation, and prints their ratios."""

import argparse
import importlib.metadata
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from packlane import _core
from packlane._system import progress
from tools import _markdown
from tools._process import run_tool
from tools.bench import _chart, _cpu, _speculation, _whole_runs
from tools.bench._alternation import Comparison, Workload, compare
from tools.bench._portable import compare_with_f32
from tools.bench.models import ALL_MODELS, FAMILY_MODELS, LARGE_MODEL, add_models_option, model_path
from tools.oracle import llama_cpp
from tools.oracle._llama_cpp_build import LESSER_TARGETS

_PARTS = ("speed", "depth", "steps", "speculation", "start", "portable", "large")
_DEPTH = 4096
# Prompt and generated tokens, at most. The f32 baseline is too slow for more.
_PORTABLE_TOKENS = 64, 16
_SHORT_PROMPT = "What is the capital of France?"
# Several whole batches.
_LONG_PROMPT = " ".join([_SHORT_PROMPT] * 100)


def _spread(samples: Sequence[float], decimals: int) -> str:
    median, low, high = (f"{pick(samples):.{decimals}f}" for pick in (statistics.median, min, max))
    return f"{median} ({low} to {high})" if len(samples) > 1 else median


def _speed_table(comparisons: list[Comparison]) -> str:
    by_test = defaultdict(list)
    for comparison in comparisons:
        by_test[comparison.test].append(comparison)
    rows = []
    for test, group in by_test.items():
        for one in group:
            speeds = [
                _spread(samples, 0 if min(samples) > 99 else 1) for samples in (one.packlane, one.llama_cpp)
            ]
            shares = ", ".join(f"{one.share_of_limit(own):.0%}" for own in (one.packlane, one.llama_cpp))
            over_openvino = (
                f"{statistics.median(one.packlane) / max(one.openvino):.2f}" if one.openvino else ""
            )
            figures = [f"{one.ratio:.2f}", "" if one.workload.depth else shares, over_openvino]
            rows.append([test, one.workload.model.stem, *speeds, one.flash_attention, *figures])
        if len(group) > 2:
            mean = statistics.geometric_mean(one.ratio for one in group)
            rows.append([test, "**geometric mean**", "", "", "", f"**{mean:.2f}**", "", ""])
    bandwidth = _spread([one.limits.read_gb_per_second for one in comparisons], 1)
    peak = _spread([one.limits.peak_int8_gops for one in comparisons], 0)
    header = [
        "Test",
        "Model",
        "Packlane, t/s",
        "llama.cpp, t/s",
        "Its flash attention",
        "Ratio",
        "Their shares of the limit",
        "Over OpenVINO's best",
    ]
    limits = f"Read bandwidth: {bandwidth} GB/s. Peak int8 rate: {peak} GOPS."
    return f"Threads: {comparisons[0].workload.threads}. {limits}\n\n{_markdown.table(header, rows)}"


def _start_rows(model: Path, threads: int, rounds: int) -> list[list[str]]:
    programs = {"Packlane": _whole_runs.packlane_run, "llama.cpp": _whole_runs.llama_cpp_run}
    seconds = defaultdict(list)
    with progress.step(f"Timing the start of {model.stem}"):
        # The first run fills the bundle cache.
        _whole_runs.packlane_run(model, _SHORT_PROMPT, 1, threads)
        memory = {name: run(model, _LONG_PROMPT, 32, threads) for name, run in programs.items()}
        for _ in range(rounds):
            for name, run in programs.items():
                seconds[name].append(run(model, _SHORT_PROMPT, 1, threads).seconds)
    return [
        [
            model.stem,
            name,
            _spread(seconds[name], 2),
            _megabytes(usage.peak_resident),
            _megabytes(usage.peak_private),
        ]
        for name, usage in memory.items()
    ]


def _portable_table(workloads: list[Workload], rounds: int) -> str:
    results = [(one.model.stem, result) for one in workloads for result in compare_with_f32(one, rounds)]
    tests = [f"{test}, t/s" for test in results[0][1].speeds]
    rows = [
        [
            model,
            result.weights,
            _megabytes(result.archive_bytes),
            *(_spread(samples, 1) for samples in result.speeds.values()),
            _megabytes(result.peak_private),
        ]
        for model, result in results
    ]
    header = ["Model", "Weights", "Archive, MB", *tests, "Peak private, MB"]
    conditions = f"Threads: {workloads[0].threads}. Portable lowering, context {_whole_runs.CONTEXT}."
    return f"{conditions}\n\n{_markdown.table(header, rows)}"


def _compile_row(model: Path) -> list[str]:
    with progress.step(f"Timing a cold compile of {model.stem}"):
        usage = _whole_runs.cold_compile(model)
    return [
        model.stem,
        _megabytes(model.stat().st_size),
        f"{usage.seconds:.1f}",
        _megabytes(usage.peak_private),
    ]


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.0f}"


def _conditions(target: str, rounds: int, repetitions: int) -> str:
    build = "native build" if target == "host" else "built for the same instructions"
    versions = [importlib.metadata.version(package) for package in ("packlane", "iree-base-runtime")]
    return (
        f"- CPU: {_cpu.name()}, {os.cpu_count()} logical cores, target {_core.find_target(target).name}\n"
        f"- Packlane {versions[0]} on IREE {versions[1]}\n"
        f"- llama.cpp {llama_cpp.VERSION}, {build}, the faster of flash attention on and off\n"
        f"- Median (lowest to highest) of {rounds} rounds; a round's speed is the mean of {repetitions} runs"
    )


def _at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.speed", description=__doc__)
    add_models_option(parser, ALL_MODELS)
    positive, count = _at_least(1), _at_least(0)
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=_PARTS,
        default=_PARTS[:-1],
        help="depth, start and portable take any Q4_K_M and MXFP4 models; large compiles an 8B shape",
    )
    parser.add_argument("-t", "--threads", type=positive, nargs="+", default=[2, 1], help="default: 2 1")
    parser.add_argument("-p", "--prompt-tokens", type=count, default=512, help="default: %(default)s")
    parser.add_argument("-n", "--generated-tokens", type=count, default=128, help="default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=5, help="default: %(default)s")
    parser.add_argument("-r", "--repetitions", type=positive, default=1, help="a round; default: %(default)s")
    parser.add_argument("--openvino", type=Path, metavar="PYTHON", help="one that has openvino-genai")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the first table's ratios")
    parser.add_argument(
        "--target",
        choices=["host", *LESSER_TARGETS],
        default="host",
        help="hold both programs to these instructions; for the parts speed and depth",
    )
    options = parser.parse_args()
    if options.target != "host" and not {*options.parts} <= {"speed", "depth"}:
        parser.error("--target needs --parts speed, depth or both")
    return options


def main() -> None:
    options = _parse_options()
    models = [model_path(name) for name in options.models]
    few = [model for model in models if model.stem.endswith(("Q4_K_M", "MXFP4"))] or models
    llama_cpp.build()

    def show(text: str) -> None:
        print(text, end="\n\n", flush=True)

    def race(chosen: list[Path], threads: int, depth: int) -> list[Comparison]:
        sizes = options.prompt_tokens, options.generated_tokens, options.repetitions
        workloads = [Workload(model, threads, depth, *sizes, options.target) for model in chosen]
        comparisons = [
            one for workload in workloads for one in compare(workload, options.rounds, options.openvino)
        ]
        show(_speed_table(comparisons))
        return comparisons

    show(_conditions(options.target, options.rounds, options.repetitions))
    if "speed" in options.parts:
        first, *_ = [race(models, threads, 0) for threads in options.threads]
        if options.chart:
            ratios: dict[str, dict[str, float]] = defaultdict(dict)
            for one in first:
                ratios[one.test][one.workload.model.stem] = one.ratio
            options.chart.write_text(_chart.ratio_chart(ratios))
    if "depth" in options.parts:
        race(few, options.threads[0], _DEPTH)
    if "steps" in options.parts:
        rows = [_speculation.step_cost_row(model, options.threads[0], options.rounds) for model in models]
        show(_markdown.table(["Model", *(f"{count} rows" for count in _speculation.STEP_ROWS)], rows))
    if "speculation" in options.parts:
        small, large = model_path("smollm2-135m-Q4_0"), model_path("smollm2-360m-Q8_0")
        rows = [
            row
            for model, draft in ((small, None), (large, small))
            for row in _speculation.speculation_rows(model, draft, options.threads[0], options.rounds)
        ]
        show(_markdown.table(["Model", "Task", "Drafts", "Speed over none", "Accepted"], rows))
    if "portable" in options.parts:
        prompt, generated = map(min, (options.prompt_tokens, options.generated_tokens), _PORTABLE_TOKENS)
        sizes = prompt, generated, options.repetitions
        workloads = [
            Workload(model, options.threads[0], 0, *sizes) for model in few if model.stem not in FAMILY_MODELS
        ]
        show(_portable_table(workloads, options.rounds))
    compiled = [model_path(LARGE_MODEL)] if "large" in options.parts else []
    if "start" in options.parts:
        rows = [row for model in few for row in _start_rows(model, options.threads[0], options.rounds)]
        show(
            _markdown.table(
                ["Model", "Program", "First token, s", "Peak resident, MB", "Peak private, MB"], rows
            )
        )
        compiled = few + compiled
    if compiled:
        header = ["Model", "File, MB", "Cold compile, s", "Peak private, MB"]
        show(_markdown.table(header, [_compile_row(model) for model in compiled]))


if __name__ == "__main__":
    run_tool(main)
