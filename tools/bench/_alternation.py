"""Tokens per second of Packlane and llama.cpp, measured in alternation."""

import json
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packlane import _core
from packlane._system import progress
from tools._process import PACKLANE, output_of
from tools.oracle import llama_cpp

_BENCH_KERNELS = Path(__file__).parents[2] / "build/dev/tools/bench/kernels/bench_kernels"
_PACKLANE, _FLASH_ON, _FLASH_OFF, _OPENVINO = "packlane", "on", "off", "openvino"
# OpenVINO GenAI reads only these mixes.
_OPENVINO_MIXES = ("Q8_0", "Q4_0", "Q4_K_M")
# A llama.cpp setting that is this far behind in every test of the first round is dropped.
_HOPELESS = 0.97


@dataclass(frozen=True)
class Workload:
    model: Path
    threads: int
    depth: int
    prompt_tokens: int
    generated_tokens: int
    repetitions: int
    target: str = "host"


@dataclass(frozen=True)
class Limits:
    read_gb_per_second: float
    peak_int8_gops: float


@dataclass(frozen=True)
class Comparison:
    """One test's tokens per second, a figure for each round."""

    workload: Workload
    test: str
    packlane: list[float]
    llama_cpp: list[float]
    flash_attention: str
    limits: Limits
    openvino: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.packlane) / statistics.median(self.llama_cpp)

    def share_of_limit(self, speeds: list[float]) -> float:
        """For a prompt, of the peak int8 rate. For generation, of the read bandwidth."""
        file = _core.GgufFile(self.workload.model)
        tensors, keys = file.tensors(), file.metadata(longest=0)
        stem = keys["general.architecture"]
        chosen = keys.get(f"{stem}.expert_used_count", 1) / (keys.get(f"{stem}.expert_count") or 1)
        # A token reads only one row of a table.
        tensors.pop("per_layer_token_embd.weight", None)
        if "output.weight" in tensors:
            del tensors["token_embd.weight"]
        operations = weight_bytes = 0.0
        for name, tensor in tensors.items():
            shape, share = tensor["layout"]["shape"], chosen if "_exps" in name else 1
            weight_bytes += share * tensor["bytes"]
            operations += 2 * share * math.prod(shape) * (name.startswith("blk.") and len(shape) > 1)
        speed = statistics.median(speeds) / 1e9
        if self.test.startswith("pp"):
            return speed * operations / self.limits.peak_int8_gops
        return speed * weight_bytes / self.limits.read_gb_per_second


def measure_limits(workload: Workload) -> Limits:
    settings = [
        "--threads",
        str(workload.threads),
        "--set",
        _core.find_target(workload.target).instruction_set,
    ]
    limits = json.loads(output_of([_BENCH_KERNELS, "--limits", *settings]))
    return Limits(limits["read_gb_per_second"], limits["peak_int8_gops"])


def compare(workload: Workload, rounds: int, openvino: Path | None = None) -> list[Comparison]:
    """Each test is set against whichever llama.cpp setting has the better median in it.

    `openvino` is a Python that has OpenVINO GenAI, which then runs the 1B models that it can read.
    """
    speeds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    contenders = [_FLASH_ON, _PACKLANE, _FLASH_OFF]
    if openvino and not workload.depth and workload.model.stem.removeprefix("1b-") in _OPENVINO_MIXES:
        contenders.append(_OPENVINO)
    limits = []
    with progress.step(f"Timing {workload.model.stem} (threads {workload.threads}, depth {workload.depth})"):
        for _ in range(rounds):
            limits.append(measure_limits(workload))
            for contender in contenders:
                for test, speed in _run(contender, workload, openvino).items():
                    speeds[test][contender].append(speed)
            # The order turns around, so that a drift in the machine's speed favours nobody.
            contenders = [
                one
                for one in reversed(contenders)
                if one in (_PACKLANE, _OPENVINO) or _has_a_chance(one, speeds)
            ]
    usual = Limits(*map(statistics.median, zip(*(vars(one).values() for one in limits), strict=True)))
    comparisons = []
    for test, by_contender in speeds.items():
        settings = [one for one in contenders if one in (_FLASH_ON, _FLASH_OFF)]
        _, best = max((statistics.median(by_contender[flash]), flash) for flash in settings)
        comparisons.append(
            Comparison(
                workload,
                test,
                by_contender[_PACKLANE],
                by_contender[best],
                best,
                usual,
                by_contender[_OPENVINO],
            )
        )
    return comparisons


def _has_a_chance(setting: str, speeds: dict[str, dict[str, list[float]]]) -> bool:
    return any(
        test[setting][0] >= _HOPELESS * max(test[_FLASH_ON][0], test[_FLASH_OFF][0])
        for test in speeds.values()
    )


def packlane_speeds(workload: Workload) -> dict[str, float]:
    sizes = ["-p", workload.prompt_tokens, "-n", workload.generated_tokens, "-d", workload.depth]
    settings = ["-t", workload.threads, "-r", workload.repetitions, "-o", "json"]
    if workload.target != "host":
        settings += ["--target", workload.target]
    rows = json.loads(output_of([*PACKLANE, "bench", "-m", workload.model, *map(str, sizes + settings)]))
    return _by_test(rows, workload.depth)


def _run(contender: str, workload: Workload, openvino: Path | None) -> dict[str, float]:
    if contender == _PACKLANE:
        return packlane_speeds(workload)
    if openvino and contender == _OPENVINO:
        sizes = map(str, (workload.threads, workload.prompt_tokens, workload.generated_tokens))
        script = Path(__file__).with_name("openvino_speeds.py")
        return _by_test(
            json.loads(output_of([openvino, "-P", script, workload.model, *sizes]).splitlines()[-1]), 0
        )
    return _by_test(llama_cpp.bench(**vars(workload), flash_attention=contender == _FLASH_ON), workload.depth)


def _by_test(rows: list[dict[str, Any]], depth: int) -> dict[str, float]:
    return {_test_name(row, depth): row["avg_ts"] for row in rows}


def _test_name(row: dict[str, Any], depth: int) -> str:
    name = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
    return f"{name} @ d{depth}" if depth else name
