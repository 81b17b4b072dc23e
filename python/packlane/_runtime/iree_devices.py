"""IREE's handles on devices. Buffers must not outlive their device, so each is kept for good."""

import ctypes
import functools
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import iree.runtime as iree

from .._errors import PacklaneError
from .._system.machine import cpu_quota
from .devices import Device

MAX_THREADS = 64

_TASKS = Path("/proc/self/task")

# IREE's name for the driver of each kind of GPU, and what that needs.
_DRIVERS = {
    "vulkan": (
        "vulkan",
        "a Vulkan 1.3 driver, such as the GPU maker's or Debian's mesa-vulkan-drivers",
    ),
    "cuda": ("cuda", "NVIDIA's driver, which has libcuda.so"),
    "rocm": ("hip", "AMD's ROCm, which has libamdhip64.so"),
    "metal": ("metal", "Packlane on macOS"),
}

# IREE reads the thread count from process-wide flags when it makes a driver.
_flags_lock = threading.Lock()


def check_threads(threads: int | None) -> None:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise PacklaneError(f"the number of threads must be from 1 to {MAX_THREADS}, not {threads}")


def thread_flag(threads: int | None) -> str:
    check_threads(threads)
    # 0 asks for one worker on each physical core.
    return f"--task_topology_group_count={threads or min(cpu_quota() or 0, MAX_THREADS)}"


@functools.cache
def open_cpu(threads: int | None) -> Any:
    with _flags_lock:
        iree.flags.parse_flags(thread_flag(threads))
        earlier = set(_TASKS.glob("*"))
        device = iree._binding.create_hal_driver("local-task").create_default_device()
        if len(allowed := os.sched_getaffinity(0)) < (os.cpu_count() or 0):
            for task in set(_TASKS.glob("*")) - earlier:
                with suppress(ProcessLookupError, FileNotFoundError):
                    _confine(task, allowed)
        return device


def _confine(task: Path, allowed: set[int]) -> None:
    """Given a count, each of IREE's workers lets itself run on every processor, and then goes to sleep."""
    deadline = time.monotonic() + 1
    while "State:\tS" not in (task / "status").read_text() and time.monotonic() < deadline:
        time.sleep(0.001)
    if not os.sched_getaffinity(int(task.name)) <= allowed:
        os.sched_setaffinity(int(task.name), allowed)


def find_gpu(device: Device) -> tuple[Any, dict[str, Any]]:
    """Its driver and its description. It stays closed, as an open lavapipe keeps two threads busy."""
    driver_name, needed = _DRIVERS[device.kind]
    try:
        driver = iree.get_driver(driver_name)
        found = driver.query_available_devices()
    except (RuntimeError, ValueError):
        found = []
    if not found:
        raise PacklaneError(f"there is no {device.kind} device; install {needed}")
    if (index := device.index) >= len(found):
        names = ", ".join(f"{device.kind}:{number} ({gpu['name']})" for number, gpu in enumerate(found))
        raise PacklaneError(f"there is no device {device.kind}:{index}; this machine has {names}")
    return driver, found[index]


@functools.cache
def open_gpu(device: Device) -> Any:
    driver, description = find_gpu(device)
    try:
        opened = driver.create_device(description)
    except (RuntimeError, ValueError) as error:
        _, needed = _DRIVERS[device.kind]
        cause = str(error).splitlines()[0][:400]
        raise PacklaneError(f"IREE cannot use {description['name']}: {cause}; install {needed}") from error
    # Python empties this cache on exit, and freeing a model's buffers after that would crash.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((driver, opened)))
    return opened
