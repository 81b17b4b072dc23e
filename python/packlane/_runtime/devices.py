"""The device that a model runs on, and whether this machine has it."""

import re
from dataclasses import dataclass

from .. import _core
from .._errors import PacklaneError

GPU_KINDS = ("vulkan", "cuda", "rocm", "metal")

# "none" is llama.cpp's word, and "hip" is IREE's.
_OTHER_NAMES = {"none": "cpu", "hip": "rocm"}


@dataclass(frozen=True)
class Device:
    kind: str = "cpu"
    index: int = 0
    """Among the GPUs of its kind."""


def parse_device(name: str) -> Device:
    """Takes `cuda`, `cuda:1` and llama.cpp's `CUDA1`."""
    if parts := re.fullmatch(r"([a-z]+)(?::?([0-9]{1,4}))?", name.lower()):
        device = Device(_OTHER_NAMES.get(parts[1], parts[1]), int(parts[2] or 0))
        if device.kind in GPU_KINDS or device == Device():
            return device
    raise PacklaneError(
        f"unknown device {name!r}; the devices are cpu, {', '.join(GPU_KINDS)}, "
        "and a GPU with its number, as in cuda:1"
    )


def device_for(target: str, name: str | None = None) -> Device:
    """The named device, or else the target's own. Raises unless the target's modules run on it here."""
    kind = "cpu" if _core.is_unbuilt_cpu_target(target) else _core.find_target(target).device
    device = parse_device(name) if name else Device(kind)
    if device.kind != kind:
        raise PacklaneError(f"target {target} does not run on the device {device.kind}")
    if kind in GPU_KINDS:
        from .iree_devices import find_gpu

        find_gpu(device)
    elif kind == "xla":
        from .. import _xla  # noqa: F401
    elif not _core.host_can_run(target):
        raise PacklaneError(f"this machine cannot run target {target}; `packlane targets` lists what it can")
    return device
