"""Checks and times the modules of this folder on each GPU driver that the machine has.

It needs only Python 3.11 or later and NumPy, and ends with status 1 if a check fails or none ran.
"""

import argparse
import gzip
import importlib
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# For each target: IREE's driver, and the relative error that its logits may have.
TARGETS = {"cuda": ("cuda", 0.1), "vulkan:desktop": ("vulkan", 0.1), "vulkan": ("vulkan", 0.005)}

_KIT = Path(__file__).resolve().parent
_PROMPT_TOKENS, _GENERATED_TOKENS = 512, 128
# A batch and single tokens round alike, but dozens of layers magnify the last bits.
_STEPWISE_TOLERANCE = 0.2


def module_name(target: str) -> str:
    return f"{target.replace(':', '-')}.vmfb.gz"


def _unpack_runtime(folder: Path) -> Any:
    """The bindings alone, since the package around them needs more than NumPy."""
    (wheel,) = _KIT.glob("*-cp311-*.whl" if sys.version_info < (3, 12) else "*-abi3-*.whl")
    zipfile.ZipFile(wheel).extractall(folder)
    sys.path.insert(0, str(folder))
    return importlib.import_module("iree._runtime_libs._runtime")


class Gpu:
    def __init__(self, iree: Any, driver: str) -> None:
        self.iree, self.instance = iree, iree.VmInstance()
        self._driver = iree.get_cached_hal_driver(driver)
        self.name = self._driver.query_available_devices()[0]["name"]
        self.device = self._driver.create_default_device()
        self._own = iree.MemoryType.DEVICE_LOCAL, iree.BufferUsage.DEFAULT

    def send(self, numbers: Sequence[int]) -> Any:
        array = np.array(numbers, np.int32)
        return self.device.allocator.allocate_buffer_copy(
            *self._own, self.device, array, self.iree.HalElementType.INT_32
        )

    def read(self, view: Any) -> NDArray[np.float32]:
        kind = self.iree.MemoryType.HOST_LOCAL | self.iree.MemoryType.DEVICE_VISIBLE
        usage = self.iree.BufferUsage.DEFAULT | self.iree.BufferUsage.MAPPING
        staged = self.device.allocator.allocate_buffer(kind, usage, view.get_buffer().byte_length())
        self._copy(view.get_buffer(), staged)
        return np.array(staged.map().asarray(view.shape, np.dtype(np.float32))[0], np.float32)

    def bandwidth(self) -> float:
        """Bytes a second, read and written, in the fastest of a few copies."""
        size = 1 << 30
        buffers = [self.device.allocator.allocate_buffer(*self._own, size) for _ in range(2)]
        return 2 * size / min(self._copy(*buffers) for _ in range(5))

    def _copy(self, source: Any, target: Any) -> float:
        copied, start = self.device.create_semaphore(0), time.perf_counter()
        self.device.queue_copy(source, target, [], [(copied, 1)])
        copied.wait(1)
        return time.perf_counter() - start


class Model:
    def __init__(self, gpu: Gpu, module: Path, weights: Any, batch: int) -> None:
        iree, self._gpu, self._batch = gpu.iree, gpu, batch
        self._module = iree.VmModule.copy_buffer(gpu.instance, module.read_bytes())
        parameters = iree.create_io_parameters_module(gpu.instance, weights.create_provider(scope="model"))
        hal = iree.create_hal_module(gpu.instance, gpu.device)
        self._context = iree.VmContext(gpu.instance, [parameters, hal, self._module])

    def prefill(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        for first in range(0, len(tokens), self._batch):
            some = list(tokens[first : first + self._batch])
            logits = self._call("prefill", some + [0] * (self._batch - len(some)), [first, len(some)])
        return logits

    def decode(self, token: int, position: int) -> NDArray[np.float32]:
        return self._call("decode", [token], [position, 1])

    def _call(self, function: str, *inputs: Sequence[int]) -> NDArray[np.float32]:
        iree = self._gpu.iree
        arguments, results = iree.VmVariantList(len(inputs)), iree.VmVariantList(4)
        for numbers in inputs:
            arguments.push_ref(self._gpu.send(numbers))
        self._context.invoke(self._module.lookup_function(function), arguments, results)
        return self._gpu.read(results.get_as_object(0, iree.HalBufferView))


def _archive(iree: Any, name: str) -> Any:
    weights = iree.ParameterIndex()
    weights.load(str(_KIT / name / "model.irpa"))
    return weights


def _made_weights(iree: Any, kit: dict[str, Any], name: str) -> Any:
    """Each matrix repeats the tiles of the small model's matrix of its type, and each vector is ones."""
    entries = dict(_archive(iree, "small").items())
    stored = np.fromfile(_KIT / "small" / "model.irpa", np.uint8)
    pools = {"F32": np.ones(1024, np.float32).view(np.uint8)}
    for kind, key in kit["pools"].items():
        pools[kind] = stored[entries[key].file_storage[1] :][: entries[key].length]
    weights = iree.ParameterIndex()
    for key, weight in kit["models"][name]["weights"].items():
        weights.add_buffer(key, np.resize(pools[weight["type"]], weight["bytes"]))
    return weights


def _report(what: str, actual: Any, expected: Any, tolerance: float) -> bool:
    """It takes the median over the rows, since rounding may tip a row over to another expert."""
    errors = np.linalg.norm(np.subtract(actual, expected), axis=1) / np.linalg.norm(expected, axis=1)
    passed = bool(np.median(errors) <= tolerance)
    print(f"  {what}: relative error {np.median(errors):.2g}, {'right' if passed else 'WRONG'}", flush=True)
    return passed


def _check(model: Model, name: str, tolerance: float) -> bool:
    stored = np.load(_KIT / name / "expected.npz")
    tokens, expected = stored["tokens"].tolist(), stored["logits"]
    prompt = len(tokens) - len(expected) + 1
    logits = [model.prefill(tokens[:prompt])]
    logits += [model.decode(tokens[position], position) for position in range(prompt, len(tokens))]
    return _report(f"{name} against the CPU", logits, expected, tolerance)


def _time(model: Model, name: str, bytes_per_token: int, bandwidth: float, share: int) -> bool:
    """It takes one in `share` of the usual tokens."""
    batch = model.prefill([5, 9])
    model.decode(5, 0)
    passed = _report(f"{name}, a batch against steps", [batch], [model.decode(9, 1)], _STEPWISE_TOLERANCE)
    prompt, generated = _PROMPT_TOKENS // share, _GENERATED_TOKENS // share
    start = time.perf_counter()
    model.prefill([7] * prompt)
    middle = time.perf_counter()
    for position in range(generated):
        model.decode(7, position)
    speed = generated / (time.perf_counter() - middle)
    print(
        f"  {name}: pp{prompt} {prompt / (middle - start):.4g} t/s, tg{generated} {speed:.4g} t/s, "
        f"{speed * bytes_per_token / bandwidth:.1%} of the bandwidth",
        flush=True,
    )
    return passed


def _print_kernel_times(iree: Any, module: Path, facts: dict[str, Any], target: str, folder: Path) -> None:
    """IREE's profiler takes a program of its own, which gets zeros for weights."""
    zeros = iree.ParameterIndex()
    for key, weight in facts["weights"].items():
        zeros.add_splat(key, np.zeros(1, np.uint8), weight["bytes"])
    zeros.create_archive_file(str(folder / "zeros.irpa"))

    def tool(name: str, *arguments: str) -> str:
        (program := Path(iree.__file__).with_name(name)).chmod(0o700)
        return subprocess.run(
            [program, *arguments], cwd=folder, capture_output=True, text=True, check=True
        ).stdout

    for function, rows in (("decode", 1), ("prefill", facts["batch"])):
        tool(
            "iree-benchmark-module",
            *(
                "--device=vulkan",
                f"--module={module}",
                "--parameters=model=zeros.irpa",
                f"--function={function}",
            ),
            *(f"--input={rows}xi32=1", f"--input=2xi32=64 {rows}", "--benchmark_min_time=2x"),
            *("--device_profiling_mode=dispatch-events", "--device_profiling_output=trace"),
        )
        times: Counter[str] = Counter()
        for row in map(json.loads, tool("iree-profile", "dispatch", "--format=jsonl", "trace").splitlines()):
            if row["type"] == "dispatch_group":
                kernel = facts["kernels"][target].get(row["key"], row["key"].rpartition("_")[0])
                times[kernel.removeprefix("packlane_")] += row["min_ns"] * row["count"] // 2
        for kernel, nanoseconds in times.most_common():
            print(f"    {function:8} {nanoseconds / 1000:10.1f} us  {kernel}", flush=True)


def _run_target(
    gpu: Gpu, kit: dict[str, Any], target: str, options: argparse.Namespace, folder: Path
) -> bool:
    bandwidth = gpu.bandwidth()
    print(f"{target} on {gpu.name}: copies reach {bandwidth / 1e9:.0f} GB/s", flush=True)
    driver, tolerance = TARGETS[target]
    passed = True
    for name, facts in kit["models"].items():
        is_checked, is_timed = (_KIT / name / "expected.npz").exists(), name in options.shapes
        if not is_checked and not is_timed:
            continue
        module = folder / "model.vmfb"
        module.write_bytes(gzip.decompress((_KIT / name / module_name(target)).read_bytes()))
        weights = _archive(gpu.iree, name) if is_checked else _made_weights(gpu.iree, kit, name)
        model = Model(gpu, module, weights, facts["batch"])
        if is_checked:
            passed &= _check(model, name, tolerance)
        if is_timed:
            passed &= _time(model, name, facts["bytes_per_token"], bandwidth, options.share)
        del model, weights
        if is_timed and driver == "vulkan" and options.share == 1:
            _print_kernel_times(gpu.iree, module, facts, target, folder)
    return passed


def main() -> None:
    kit = json.loads((_KIT / "kit.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=kit["targets"], default=kit["targets"])
    parser.add_argument(
        "--shapes", nargs="*", choices=kit["models"], default=["1b", "8b"], help="those to time"
    )
    parser.add_argument(
        "--share",
        type=int,
        choices=[1, 8, 128],
        default=1,
        help="for a slow device: time one in so many tokens, and no kernels",
    )
    options = parser.parse_args()
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        iree = _unpack_runtime(Path(scratch))
        iree.disable_leak_checker()
        for target in options.targets:
            try:
                gpu = Gpu(iree, TARGETS[target][0])
            except (RuntimeError, ValueError, IndexError) as error:
                print(f"{target}: no device ({str(error).splitlines()[0][-120:]})")
                continue
            try:
                outcomes.append(_run_target(gpu, kit, target, options, Path(scratch)))
            except (RuntimeError, ValueError, subprocess.CalledProcessError) as error:
                print(f"{target}: FAILED: {getattr(error, 'stderr', error)}")
                outcomes.append(False)
    sys.exit(0 if outcomes and all(outcomes) else 1)


if __name__ == "__main__":
    main()
