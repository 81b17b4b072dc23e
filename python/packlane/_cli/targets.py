"""The commands that list the targets and the architectures."""

import json
from typing import Any

from .. import _core
from .._errors import PacklaneError
from .._runtime.devices import device_for
from . import flags
from .tables import print_table


def targets(as_json: flags.AsJson = False) -> None:
    """List the targets, and whether this machine can run each."""
    entries = [_describe(_core.find_target(name)) for name in _core.target_names()]
    if as_json:
        print(json.dumps(entries, indent=2))
        return
    rows = [
        [
            entry["name"] + (" (host)" if entry["is_host"] else ""),
            entry["device"],
            " or ".join(entry["kernels"]),
            entry["order"],
            "yes" if entry["runs_here"] else "no",
        ]
        for entry in entries
    ]
    print_table(["target", "device", "kernels", "order", "runs here"], rows)


def architectures(as_json: flags.AsJson = False) -> None:
    """List the architectures that Packlane runs, with their published models."""
    if as_json:
        print(json.dumps(_core.architectures(), indent=2))
    else:
        print_table(["architecture", "models"], _core.architectures().items())


def _describe(target: _core.Target) -> dict[str, Any]:
    """The first of the kernels is the default, and the order is that one's."""
    kernels = ["tuned", "portable"] if target.tuned_kernels else ["portable"]
    obstacle = None
    try:
        device_for(target.name)
    except PacklaneError as error:
        obstacle = str(error)
    return {
        "name": target.name,
        "is_host": target.name == _core.find_target("host").name,
        "device": target.device,
        "kernels": kernels,
        "order": target.order,
        "runs_here": obstacle is None,
        "obstacle": obstacle,
        "iree_flags": target.iree_flags,
    }
