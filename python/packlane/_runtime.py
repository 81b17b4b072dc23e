"""A compiled module, loaded into IREE's runtime with its archive mapped."""

import functools
import mmap
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import iree.runtime as iree
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import PacklaneError

MAX_THREADS = 64

_ELEMENTS = {
    "i8": (np.int8, iree.HalElementType.INT_8),
    "i32": (np.int32, iree.HalElementType.INT_32),
    "f16": (np.float16, iree.HalElementType.FLOAT_16),
    "bf16": (np.uint16, iree.HalElementType.BFLOAT_16),
    "f32": (np.float32, iree.HalElementType.FLOAT_32),
}
_MEMORY = iree.MemoryType.HOST_LOCAL | iree.MemoryType.DEVICE_VISIBLE
_USAGE = iree.BufferUsage.DEFAULT | iree.BufferUsage.MAPPING

# Buffers must not outlive the instance or their device, so both are kept for the whole process.
_INSTANCE = iree.VmInstance()
# Otherwise a model that is still in use at exit is reported as a leak.
iree._binding.disable_leak_checker()

# IREE reads the thread count from process-wide flags when it makes a driver.
_flags_lock = threading.Lock()


class Runtime:
    def __init__(
        self,
        module: Path,
        archive: Path,
        entry_points: Mapping[str, Mapping[str, Any]],
        tensors: Mapping[str, Mapping[str, Any]],
        threads: int | None,
    ) -> None:
        """`entry_points` and `tensors` are as in a manifest."""
        self._module_path = module
        self._device = _cpu_device(threads)
        # IREE imports an argument only from writable memory. Nothing writes, so pages stay shared.
        self._archive = _map(
            archive, writable=any(entry["weight_arguments"] for entry in entry_points.values())
        )
        self._parameters = iree.ParameterIndex()
        with _explaining_iree_errors(archive):
            self._parameters.load_from_file_handle(iree.FileHandle.wrap_memory(self._archive), "irpa")
        with _explaining_iree_errors(module):
            program = iree.VmModule.mmap(_INSTANCE, str(module))
            provider = self._parameters.create_provider(scope="model")
            support = [
                iree.create_io_parameters_module(_INSTANCE, provider),
                iree.create_hal_module(_INSTANCE, self._device),
            ]
            self._context = iree.VmContext(_INSTANCE, [*support, program])
        entries = dict(self._parameters.items())
        self._calls = {}
        for name, entry in entry_points.items():
            views = [self._new_input(spec["shape"], spec["dtype"]) for spec in entry["inputs"]]
            arrays = [
                view.map().asarray(spec["shape"], np.dtype(_ELEMENTS[spec["dtype"]][0]))
                for view, spec in zip(views, entry["inputs"], strict=True)
            ]
            views += [
                self._mapped_weight(entries[key], tensors[key]["layout"]) for key in entry["weight_arguments"]
            ]
            arguments = iree.VmVariantList(len(views))
            for view in views:
                arguments.push_ref(view)
            self._calls[name] = (program.lookup_function(name), arguments, arrays, entry["outputs"])

    def call(self, name: str, inputs: Sequence[ArrayLike]) -> list[NDArray[np.float32]]:
        """An input may have fewer rows than the function takes. The others are then padding."""
        function, arguments, arrays, outputs = self._calls[name]
        for array, values in zip(arrays, inputs, strict=True):
            array[: len(np.asarray(values))] = values
        results = iree.VmVariantList(len(outputs))
        with _explaining_iree_errors(self._module_path):
            self._context.invoke(function, arguments, results)
        views = [results.get_as_object(index, iree.HalBufferView) for index in range(len(results))]
        if [view.shape for view in views] != [spec["shape"] for spec in outputs]:
            raise PacklaneError(f"{self._module_path}: {name} gives other shapes than the manifest states")
        return [view.map().asarray(view.shape, np.dtype(np.float32)) for view in views]

    def _new_input(self, shape: Sequence[int], dtype: str) -> Any:
        numpy_type, element = _ELEMENTS[dtype]
        zeros = np.zeros(shape, numpy_type)
        return self._device.allocator.allocate_buffer_copy(_MEMORY, _USAGE, self._device, zeros, element)

    def _mapped_weight(self, entry: Any, layout: Mapping[str, Any]) -> Any:
        _, offset = entry.file_storage
        stored = self._archive[offset : offset + entry.length]
        buffer = self._device.allocator.import_host_allocation(stored, _MEMORY, _USAGE)
        if layout["kind"] == "Dense":
            return iree.HalBufferView(buffer, layout["shape"], _ELEMENTS[layout["dtype"]][1])
        return iree.HalBufferView(buffer, [entry.length], iree.HalElementType.INT_8)


def _map(path: Path, *, writable: bool) -> memoryview:
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY if writable else mmap.ACCESS_READ)
    # Every token walks all the weights, and with small pages a tenth of that goes to page tables.
    with suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(mapping)


def thread_flag(threads: int | None) -> str:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise PacklaneError(f"the number of threads must be from 1 to {MAX_THREADS}, not {threads}")
    # 0 asks for one worker on each physical core.
    return f"--task_topology_group_count={threads or 0}"


@functools.cache
def _cpu_device(threads: int | None) -> Any:
    with _flags_lock:
        iree.flags.parse_flags(thread_flag(threads))
        return iree._binding.create_hal_driver("local-task").create_default_device()


@contextmanager
def _explaining_iree_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        raise PacklaneError(f"{path}: IREE: {str(error).splitlines()[0][:400]}") from error
