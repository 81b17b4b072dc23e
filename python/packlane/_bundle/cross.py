"""Builds the Arm kernels that a model needs on any machine, with the Clang of the extra `cross`."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

from .. import _core
from .._errors import PacklaneError
from .._system import progress
from .._system.files import staging_folder
from .checksums import checksum, key_of

KERNELS = "kernels"
"""The folder of the cache that holds the objects."""

_SOURCES = Path(_core.__file__).with_name("_kernel_sources")
# Zig's names for the least CPU of each instruction set.
_CPUS = {
    "neon": "generic",
    "neon_dotprod": "generic+v8_2a+dotprod",
    "neon_i8mm": "generic+v8_2a+dotprod+i8mm",
}


def offer_arm_kernels() -> None:
    if importlib.util.find_spec("ziglang"):
        names = [source.stem for source in _SOURCES.glob("*.cpp")]
        _core.set_kernel_builder(list(_CPUS), names, _cached_object)


@functools.cache
def _sources_checksum() -> str:
    return checksum(sorted(path for path in _SOURCES.rglob("*") if path.is_file()))


def _cached_object(instruction_set: str, name: str) -> str:
    """An object is named after its own checksum, so a damaged one is built again."""
    from importlib.metadata import version

    from .._system.children import running
    from .cache import writable_folder

    folder = writable_folder(KERNELS) / key_of(_sources_checksum(), version("ziglang"), instruction_set)
    for built in folder.glob(f"{name}-*.o"):
        if built.stem == f"{name}-{checksum([built])}":
            return str(built)
    with (
        progress.step(f"Building the {name} kernels for {instruction_set}"),
        staging_folder(folder) as staging,
    ):
        draft = staging.absolute() / "kernels.o"
        target = ["-target", "aarch64-linux-gnu", f"-mcpu={_CPUS[instruction_set]}"]
        flags = [*(_SOURCES / "flags.txt").read_text().split(), "-g0", "-fno-sanitize=all", "-I."]
        command = [
            sys.executable,
            "-m",
            "ziglang",
            "c++",
            *target,
            *flags,
            "-c",
            f"{name}.cpp",
            "-o",
            str(draft),
        ]
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(staging.absolute()))
        with running(command, _SOURCES, os.environ | caches) as compiler:
            _, messages = compiler.communicate()
        if compiler.returncode != 0:
            cause = next((line for line in messages.splitlines() if "error" in line), "it was killed")
            raise PacklaneError(f"ziglang could not build the {name} kernels: {cause[:400]}")
        folder.mkdir(exist_ok=True)
        return str(draft.replace(folder / f"{name}-{checksum([draft])}.o"))
