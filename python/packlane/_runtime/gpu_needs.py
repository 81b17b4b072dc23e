"""Whether a GPU has what a bundle needs, from IREE's description of it."""

import re

from .. import _core
from .._errors import PacklaneError

# VK_SUBGROUP_FEATURE_SHUFFLE_BIT, and the subgroup that the kernels for vulkan:desktop count on.
_SHUFFLE, _DESKTOP_SUBGROUP = 0x10, 8
_NARROW_TYPES = ("storageBuffer8BitAccess", "storageBuffer16BitAccess", "shaderInt8", "shaderFloat16")


def check_gpu(name: str, description: str, manifest: _core.Manifest) -> None:
    """A fact that the description does not state is taken to be in order."""
    if lack := _lacking_feature(description, manifest):
        raise PacklaneError(f"{name} lacks {lack}")
    weights = manifest.parts["model.irpa"].bytes
    states = sum(state.bytes for state in manifest.states)
    if weights + states > (memory := _memory_bytes(description) or weights + states):
        raise PacklaneError(
            f"{name} has {memory / 1e9:.1f} GB of memory, and the model needs {weights / 1e9:.1f} GB for its "
            f"weights and {states / 1e9:.1f} GB for a context of {manifest.context} tokens"
        )


def _memory_bytes(description: str) -> int | None:
    if megabytes := re.search(r"memory-total-global-memory-size: (\d+) MB", description):
        return int(megabytes[1]) << 20
    # The lowest flag marks a Vulkan heap as the device's own.
    heaps = re.findall(r"\] size=(\d+) flags=0x(\w+)", description)
    return max((int(size) for size, flags in heaps if int(flags, 16) & 1), default=None)


def _lacking_feature(description: str, manifest: _core.Manifest) -> str | None:
    target, flags = manifest.target, " ".join(manifest.iree_flags)
    needed = re.search(r"-cuda-target=sm_(\d+)", flags)
    found = re.search(r"gpu-compute-capability: (\d+)\.(\d)", description)
    if needed and found and (own := int(found[1] + found[2])) < int(needed[1]):
        return f"sm_{needed[1]}, which {target} needs; compile for cuda:sm_{own}"
    needed = re.search(r"-rocm-target=(gfx\w+)", flags)
    found = re.search(r"gpu-arch-name: (gfx\w+)", description)
    if needed and found and needed[1] != found[1]:
        return f"the instructions of {needed[1]}, which {target} needs; compile for rocm:{found[1]}"
    if manifest.kernels == "portable":
        absent = [feature for feature in _NARROW_TYPES if f"{feature}=no" in description]
        return f"{absent[0]}, which the portable lowering needs; use the tuned kernels" if absent else None
    if target != "vulkan:desktop":
        return None
    subgroup = re.search(r"operations=0x(\w+).* minSubgroupSize=(\d+)", description)
    if subgroup and not (int(subgroup[1], 16) & _SHUFFLE and int(subgroup[2]) >= _DESKTOP_SUBGROUP):
        return f"shuffles in subgroups of {_DESKTOP_SUBGROUP}, which {target} needs; compile for vulkan"
    if "shaderIntegerDotProduct=no" in description:
        return f"shaderIntegerDotProduct, which {target} needs; compile for vulkan"
    return None
