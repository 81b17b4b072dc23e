"""A compiled module, loaded into IREE's runtime with its archive mapped."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import iree.runtime as iree
import numpy as np
from numpy.typing import NDArray

from .._errors import PacklaneError
from .._system.machine import waking_without_preemption
from .._system.mapped import MappedPart
from .devices import Device
from .iree_memory import ELEMENTS, GpuMemory, HostMemory

# Buffers must not outlive the instance, so it is kept for the whole process.
_INSTANCE = iree.VmInstance()
# Otherwise a model that is still in use at exit is reported as a leak.
iree._binding.disable_leak_checker()


class Runtime:
    def __init__(
        self,
        module: Path,
        archive: Path,
        entry_points: Mapping[str, Mapping[str, Any]],
        tensors: Mapping[str, Mapping[str, Any]],
        threads: int | None,
        device: Device,
    ) -> None:
        """`entry_points` and `tensors` are as in a manifest."""
        self._memory = HostMemory(threads) if device.kind == "cpu" else GpuMemory(device)
        # IREE imports an argument only from writable memory. Nothing writes, so pages stay shared.
        has_weight_arguments = any(entry["weight_arguments"] for entry in entry_points.values())
        self._archive = MappedPart(archive, writable=has_weight_arguments)
        self._module = MappedPart(module)
        self._parameters = iree.ParameterIndex()
        with _explaining_iree_errors(archive):
            self._parameters.load_from_file_handle(iree.FileHandle.wrap_memory(self._archive.bytes), "irpa")
        with _explaining_iree_errors(module):
            program = iree.VmModule.wrap_buffer(_INSTANCE, self._module.bytes)
            provider = self._parameters.create_provider(scope="model")
            support = [
                iree.create_io_parameters_module(_INSTANCE, provider),
                iree.create_hal_module(_INSTANCE, self._memory.device),
            ]
            self._context = iree.VmContext(_INSTANCE, [*support, program])
        entries = dict(self._parameters.items())
        keys = {key for entry in entry_points.values() for key in entry["weight_arguments"]}
        with _explaining_iree_errors(archive):
            self._weights = {key: self._weight(entries[key], tensors[key]["layout"]) for key in keys}
        self._functions = {name: program.lookup_function(name) for name in entry_points}
        self._entry_points = entry_points

    def call(self, name: str, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        outputs = self._entry_points[name]["outputs"]
        results = iree.VmVariantList(len(outputs))
        self._module.require_unchanged()
        with _explaining_iree_errors(self._module.path):
            arguments = self._arguments(self._entry_points[name], inputs)
            # The last worker wakes this thread, which then spins until that worker has left. On the
            # worker's own processor it would spin for a time slice, a fifth of a small model's token.
            with waking_without_preemption():
                self._context.invoke(self._functions[name], arguments, results)
            self._archive.require_unchanged()
            views = [results.get_as_object(index, iree.HalBufferView) for index in range(len(results))]
            if [view.shape for view in views] != [spec["shape"] for spec in outputs]:
                raise PacklaneError(
                    f"{self._module.path}: {name} gives other shapes than the manifest states"
                )
            return [self._memory.read(view, spec["dtype"]) for view, spec in zip(views, outputs, strict=True)]

    def _arguments(self, entry: Mapping[str, Any], inputs: Sequence[NDArray[Any]]) -> Any:
        """Each call has buffers of its own. IREE returns once the results are ready, and the work that only
        updates states may still be reading the inputs then."""
        views = []
        for spec, values in zip(entry["inputs"], inputs, strict=True):
            numpy_type, element = ELEMENTS[spec["dtype"]]
            array: NDArray[Any] = np.ascontiguousarray(values, numpy_type).reshape(spec["shape"])
            views.append(self._memory.send(array, element))
        views += [self._weights[key] for key in entry["weight_arguments"]]
        arguments = iree.VmVariantList(len(views))
        for view in views:
            arguments.push_ref(view)
        return arguments

    def _weight(self, entry: Any, layout: Mapping[str, Any]) -> Any:
        _, offset = entry.file_storage
        buffer = self._memory.hold(self._archive.bytes[offset : offset + entry.length])
        if layout["kind"] == "Dense":
            return iree.HalBufferView(buffer, layout["shape"], ELEMENTS[layout["dtype"]][1])
        return iree.HalBufferView(buffer, [entry.length], iree.HalElementType.INT_8)


@contextmanager
def _explaining_iree_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        raise PacklaneError(f"{path}: IREE: {str(error).splitlines()[0][:400]}") from error
