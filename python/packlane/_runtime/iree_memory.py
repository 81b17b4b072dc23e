"""How arguments reach a device, and how results come back."""

from typing import Any

import iree.runtime as iree
import numpy as np
from numpy.typing import NDArray

from .devices import Device
from .iree_devices import open_cpu, open_gpu

ELEMENTS = {
    "i1": (np.bool_, iree.HalElementType.BOOL_8),
    "i8": (np.int8, iree.HalElementType.INT_8),
    "i32": (np.int32, iree.HalElementType.INT_32),
    "f16": (np.float16, iree.HalElementType.FLOAT_16),
    "bf16": (np.uint16, iree.HalElementType.BFLOAT_16),
    "f32": (np.float32, iree.HalElementType.FLOAT_32),
}

_ON_HOST = (
    iree.MemoryType.HOST_LOCAL | iree.MemoryType.DEVICE_VISIBLE,
    iree.BufferUsage.DEFAULT | iree.BufferUsage.MAPPING,
)
_ON_GPU = (iree.MemoryType.DEVICE_LOCAL, iree.BufferUsage.DEFAULT)


class HostMemory:
    """The CPU works on the archive where it lies, and its results are read in place."""

    def __init__(self, threads: int | None) -> None:
        self.device = open_cpu(threads)

    def hold(self, weight: memoryview) -> Any:
        return self.device.allocator.import_host_allocation(weight, *_ON_HOST)

    def send(self, array: NDArray[Any], element: Any) -> Any:
        return self.device.allocator.allocate_buffer_copy(*_ON_HOST, self.device, array, element)

    def read(self, view: Any, dtype: str) -> NDArray[Any]:
        values: NDArray[Any] = view.map().asarray(view.shape, np.dtype(ELEMENTS[dtype][0]))
        return values


class GpuMemory:
    """Everything is copied to and from the GPU's own memory."""

    def __init__(self, device: Device) -> None:
        self.device = open_gpu(device)

    def hold(self, weight: memoryview) -> Any:
        return self.device.allocator.allocate_buffer_copy(*_ON_GPU, self.device, weight)

    def send(self, array: NDArray[Any], element: Any) -> Any:
        return self.device.allocator.allocate_buffer_copy(*_ON_GPU, self.device, array, element)

    def read(self, view: Any, dtype: str) -> NDArray[Any]:
        # IREE's own DeviceArray imports a NumPy array, which is not aligned enough for Vulkan.
        staged = self.device.allocator.allocate_buffer(*_ON_HOST, view.get_buffer().byte_length())
        self._copy(view.get_buffer(), staged)
        return np.array(staged.map().asarray(view.shape, np.dtype(ELEMENTS[dtype][0])))

    def _copy(self, source: Any, target: Any) -> None:
        copied = self.device.create_semaphore(0)
        self.device.queue_copy(source, target, [], [(copied, 1)])
        copied.wait(1)
