"""Times Packlane and a native build of llama.cpp in alternation, and prints their ratios."""

import argparse
import importlib.metadata
import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf

from packlane import _progress
from tools import _cpu, _markdown, _startup_times, benchmark_models, llama_cpp
from tools._process import PACKLANE, output_of, run_tool

_PACKLANE, _FLASH_ON, _FLASH_OFF = _CONTENDERS = ("packlane", "on", "off")
_NOTABLE_FEATURES = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "amx_int8", "asimddp", "i8mm", "sve")


@dataclass(frozen=True)
class Workload:
    model: Path
    threads: int
    depth: int
    prompt_tokens: int
    generated_tokens: int
    repetitions: int


@dataclass(frozen=True)
class Comparison:
    """One test's tokens per second, a figure for each round."""

    workload: Workload
    test: str
    packlane: list[float]
    llama_cpp: list[float]
    flash_attention: str

    @property
    def ratio(self) -> float:
        return statistics.median(self.packlane) / statistics.median(self.llama_cpp)


def compare(workload: Workload, rounds: int) -> list[Comparison]:
    """Each test is set against whichever llama.cpp setting has the better median in it."""
    speeds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    title = f"Timing {workload.model.stem} (threads {workload.threads}, depth {workload.depth})"
    with _progress.step(title) as report:
        for round_index in range(rounds):
            for turn in range(len(_CONTENDERS)):
                # The order rotates, so that a drift in the machine's speed favours nobody.
                contender = _CONTENDERS[(round_index + turn) % len(_CONTENDERS)]
                for row in _run(contender, workload):
                    speeds[_test_name(row, workload.depth)][contender].append(row["avg_ts"])
                report(round_index * len(_CONTENDERS) + turn + 1, rounds * len(_CONTENDERS))
    comparisons = []
    for test, by_contender in speeds.items():
        _, best = max((statistics.median(by_contender[flash]), flash) for flash in (_FLASH_ON, _FLASH_OFF))
        comparisons.append(Comparison(workload, test, by_contender[_PACKLANE], by_contender[best], best))
    return comparisons


def _run(contender: str, workload: Workload) -> list[dict[str, Any]]:
    if contender != _PACKLANE:
        return llama_cpp.bench(**vars(workload), flash_attention=contender == _FLASH_ON)
    sizes = ["-p", str(workload.prompt_tokens), "-n", str(workload.generated_tokens)]
    depth = ["-d", str(workload.depth)] if workload.depth else []
    settings = ["-t", str(workload.threads), "-r", str(workload.repetitions), "-o", "json"]
    return list(json.loads(output_of([*PACKLANE, "bench", "-m", workload.model, *sizes, *depth, *settings])))


def _test_name(row: dict[str, Any], depth: int) -> str:
    name = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
    return f"{name} @ d{depth}" if depth else name


def _median_and_range(samples: list[float], decimals: int) -> str:
    median, low, high = (f"{pick(samples):.{decimals}f}" for pick in (statistics.median, min, max))
    return f"{median} ({low} to {high})"


def _speed_table(comparisons: list[Comparison]) -> str:
    rows = [
        [
            comparison.workload.model.stem,
            str(comparison.workload.threads),
            comparison.test,
            _median_and_range(comparison.packlane, 1),
            _median_and_range(comparison.llama_cpp, 1),
            comparison.flash_attention,
            f"{comparison.ratio:.2f}",
        ]
        for comparison in comparisons
    ]
    ratios = defaultdict(list)
    for comparison in comparisons:
        ratios[comparison.workload.threads, comparison.test].append(comparison.ratio)
    rows += [
        ["geometric mean", str(threads), test, "", "", "", f"{statistics.geometric_mean(values):.2f}"]
        for (threads, test), values in ratios.items()
        if len(values) > 1
    ]
    header = ["Model", "Threads", "Test", "Packlane, t/s", "llama.cpp, t/s", "Its flash attention", "Ratio"]
    return _markdown.table(header, rows)


def _startup_row(model: Path, threads: int, rounds: int) -> list[str]:
    with _progress.step(f"Timing the start of {model.stem}"):
        compiles = [_startup_times.cold_compile_seconds(model) for _ in range(rounds)]
        if not _has_tokenizer(model):
            return [model.stem, _median_and_range(compiles, 1), "no tokenizer"]
        # The first run fills the bundle cache.
        _, *starts = [_startup_times.first_output_seconds(model, threads) for _ in range(rounds + 1)]
    return [model.stem, _median_and_range(compiles, 1), _median_and_range(starts, 2)]


def _has_tokenizer(model: Path) -> bool:
    return gguf.Keys.Tokenizer.LIST in gguf.GGUFReader(model).fields


def _installed_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed as a package)"


def _conditions(rounds: int, repetitions: int) -> str:
    features = sorted(_cpu.features().intersection(_NOTABLE_FEATURES))
    return (
        f"- CPU: {', '.join([_cpu.name(), f'{os.cpu_count()} logical cores', *features])}\n"
        f"- Packlane {_installed_version('packlane')} on IREE {_installed_version('iree-base-runtime')}\n"
        f"- llama.cpp {llama_cpp.VERSION}, native build, the faster of flash attention on and off\n"
        f"- Median (lowest to highest) of {rounds} rounds; a round's speed is the mean of {repetitions} runs"
    )


def _at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    benchmark_models.add_models_option(parser)
    positive, count = _at_least(1), _at_least(0)
    parser.add_argument("-t", "--threads", type=positive, nargs="+", default=[2], help="default: 2")
    parser.add_argument("-d", "--depth", type=count, nargs="+", default=[0], help="tokens already cached")
    parser.add_argument("-p", "--prompt-tokens", type=count, default=512, help="default: %(default)s")
    parser.add_argument("-n", "--generated-tokens", type=count, default=128, help="default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("-r", "--repetitions", type=positive, default=3, help="a round; default: %(default)s")
    parser.add_argument("--no-startup", action="store_true", help="skip the compile and first-token times")
    return parser.parse_args()


def main() -> None:
    options = _parse_options()
    models = [benchmark_models.model_path(name) for name in options.models]
    llama_cpp.build()
    workloads = [
        Workload(model, threads, depth, options.prompt_tokens, options.generated_tokens, options.repetitions)
        for model in models
        for threads in options.threads
        for depth in options.depth
    ]
    comparisons = [comparison for workload in workloads for comparison in compare(workload, options.rounds)]
    print(_conditions(options.rounds, options.repetitions), _speed_table(comparisons), sep="\n\n", flush=True)
    if not options.no_startup:
        rows = [_startup_row(model, options.threads[0], options.rounds) for model in models]
        header = ["Model", "Cold compile, s", "Cached start to first token, s"]
        print("\n" + _markdown.table(header, rows))


if __name__ == "__main__":
    run_tool(main)
