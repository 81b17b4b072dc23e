"""From a folder's model.mlir to a .vmfb."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .._errors import PacklaneError
from .._system.children import running


def installed_version() -> str:
    """As pip knows it. The library itself names the release candidate that became that version."""
    from iree._runtime_libs import version

    return str(version.VERSION).partition("rc")[0]


def compile_module(folder: Path, flags: Sequence[str], output: Path) -> None:
    with compiling(folder, flags, output) as finish:
        finish()


@contextmanager
def compiling(folder: Path, flags: Sequence[str], output: Path) -> Iterator[Callable[[], None]]:
    """Starts the compiler, and gives the function that waits for it."""
    # Importing iree.compiler would load the whole compiler into this process as well.
    package = importlib.util.find_spec("iree.compiler")
    assert package is not None and package.submodule_search_locations
    program = Path(package.submodule_search_locations[0]) / "_mlir_libs" / "iree-compile"
    # The module names its kernel objects relative to its folder.
    search_path = "--iree-hal-executable-object-search-path=."
    with running([program, "model.mlir", *flags, search_path, "-o", output.absolute()], folder) as child:

        def finish() -> None:
            _, messages = child.communicate()
            if child.returncode != 0:
                raise PacklaneError(f"IREE could not compile the module: {_cause(messages, flags)[:400]}")

        yield finish


def _cause(messages: str, flags: Sequence[str]) -> str:
    lines = messages.splitlines()
    cause = next((line for line in lines if "error" in line), lines[0] if lines else "it was killed")
    if "missing GPU target" in cause:
        return "it does not know the chip in " + " ".join(flag for flag in flags if "-target=" in flag)
    return cause
