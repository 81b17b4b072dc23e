"""From a folder's model.mlir to a .vmfb."""

import importlib.util
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ._errors import PacklaneError


def installed_version() -> str:
    from iree._runtime_libs import version

    return str(version.VERSION)


def compile_module(folder: Path, flags: Sequence[str], output: Path) -> None:
    """The module names its kernel objects relative to `folder`."""
    # Importing iree.compiler would load the whole compiler into this process as well.
    package = importlib.util.find_spec("iree.compiler")
    assert package is not None and package.submodule_search_locations
    program = Path(package.submodule_search_locations[0]) / "_mlir_libs" / "iree-compile"
    result = subprocess.run(
        [
            program,
            "model.mlir",
            *flags,
            "--iree-hal-executable-object-search-path=.",
            "-o",
            output.absolute(),
        ],
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        lines = result.stderr.splitlines()
        cause = next((line for line in lines if "error" in line), lines[0] if lines else "it was killed")
        if "missing GPU target" in cause:
            cause = "it does not know the chip in " + " ".join(flag for flag in flags if "-target=" in flag)
        raise PacklaneError(f"IREE could not compile the module: {cause[:400]}")
