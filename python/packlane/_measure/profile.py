"""Time for each op, from IREE's own benchmark tool and profiler."""

import json
import re
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from .._bundle.bundle import ARCHIVE, Bundle
from .._bundle.cache import runnable_module
from .._errors import PacklaneError
from .._runtime.devices import device_for
from .._runtime.iree_devices import thread_flag
from .._system.children import running

_OPS_WITHOUT_WEIGHTS = re.compile(r"packlane_([a-z_]+)_\d+")
# For each device: IREE's driver, what its profiler records, and its word for the totals of a kernel.
_PROFILERS = {
    "cpu": ("local-task", "host-execution", "host_dispatch_group"),
    "vulkan": ("vulkan", "dispatch-events", "dispatch_group"),
}


@dataclass
class OpTime:
    """Totals over one call of the function."""

    op: str
    calls: float = 0
    seconds: float = 0
    bytes_read: float = 0
    """Of weights or of the KV cache."""
    operations: float = 0


def profile(
    bundle: Bundle, tokens: int, position: int, threads: int | None, repetitions: int
) -> list[OpTime]:
    """One decode step, or one batch of up to `tokens`. The slowest op comes first."""
    manifest = bundle.manifest
    function = "decode" if tokens == 1 else "prefill"
    entry = manifest.entry_points()[function]
    if entry["weight_arguments"]:
        raise PacklaneError(f"{bundle.folder}: cannot be profiled, as its weights are arguments")
    device = device_for(manifest.target).kind
    if device not in _PROFILERS:
        raise PacklaneError(f"IREE can profile a CPU or Vulkan, but not {device}")
    driver, mode, row_type = _PROFILERS[device]
    rows = entry["inputs"][0]["shape"][0]
    tokens = min(tokens, rows)
    span = f"2xi32={position} {tokens}" if manifest.slots == 1 else f"3xi32={position} {tokens} 0"
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace"
        _iree_tool(
            "iree-benchmark-module",
            f"--module={runnable_module(bundle).absolute()}",
            *(f"--parameters=model={ARCHIVE}", "--parameter_mode=preload", thread_flag(threads)),
            *(f"--function={function}", f"--input={rows}xi32=1", f"--input={span}"),
            f"--benchmark_min_time={repetitions}x",
            *(f"--device={driver}", f"--device_profiling_mode={mode}", f"--device_profiling_output={trace}"),
            folder=bundle.folder,
        )
        lines = _iree_tool("iree-profile", "dispatch", "--format=jsonl", str(trace), folder=bundle.folder)
    kernels = [row for row in map(json.loads, lines.splitlines()) if row["type"] == row_type]

    times: dict[str, OpTime] = {}
    kernel_work = manifest.kernel_work
    for kernel in kernels:
        work = kernel_work.get(kernel["key"])
        plain = _OPS_WITHOUT_WEIGHTS.fullmatch(kernel["key"])
        op = work.description if work else plain[1] if plain else "compiled by IREE"
        is_batched = "matmul" in kernel["key"]
        if work and tokens > 1 and not is_batched:
            op += ", last token"
        time = times.setdefault(op, OpTime(op))
        calls = kernel["count"] / repetitions
        time.calls += calls
        time.seconds += kernel["total_ns"] / repetitions / 1e9
        if work:
            time.bytes_read += calls * work.weight_bytes
            time.operations += calls * 2 * work.weight_elements * (tokens if is_batched else 1)
    if "attention" in times:
        caches = [state for state in manifest.states if state.capacity]
        read = (state.bytes * min(1, (position + tokens) / state.capacity) for state in caches)
        times["attention"].bytes_read = sum(read) / manifest.slots
    return sorted(times.values(), key=lambda time: -time.seconds)


def _iree_tool(name: str, *arguments: str, folder: Path) -> str:
    program = str(files("iree._runtime_libs") / name)
    with running([program, *arguments], folder) as child:
        output, messages = child.communicate()
    if child.returncode != 0:
        raise PacklaneError(f"{name} failed: {messages.strip()[:400]}")
    return output
