"""Compiles and runs the probe that the core compares with eager execution."""

import hashlib
import tempfile
from pathlib import Path

import iree.runtime

from .. import _core
from .._bundle import iree_compiler
from .._bundle.bundle import ARCHIVE, MLIR, VMFB, Bundle
from .._bundle.options import core_options
from .._bundle.source import source_of
from .._errors import PacklaneError
from .._runtime.devices import device_for
from .._runtime.iree_module import Runtime
from .._runtime.loading import LoadedModule, load_parts, load_program_module, open_session
from .._system import progress
from .._system.mapped import unchanged


def _load_probe(probe: _core.Module, bundle: Bundle, folder: Path, threads: int | None) -> LoadedModule:
    probe.write_text(folder)
    target, archive = bundle.manifest.target, bundle.folder / ARCHIVE
    if bundle.runtime == "xla":
        from .._xla.runtime import XlaRuntime

        return XlaRuntime(folder / MLIR, archive, threads)
    flags = _core.find_target(target).iree_flags + probe.iree_flags
    iree_compiler.compile_module(folder, flags, folder / VMFB)
    return Runtime(folder / VMFB, archive, probe.entry_points(), probe.tensors(), threads, device_for(target))


def verify(bundle: Bundle, source: Path | None, threads: int | None) -> list[_core.Comparison]:
    if bundle.task == "program":
        return _verify_program(bundle, threads)
    file = source_of(bundle, source, afresh=True)
    with unchanged(file), tempfile.TemporaryDirectory() as scratch:
        with progress.step("Checking that all weights are finite"):
            verifier = _core.Verifier(file, core_options(bundle.options))
        if bundle.manifest.parts[ARCHIVE].is_sampled:
            _compare_archive(verifier.probe, bundle, Path(scratch))
        module, _ = load_parts(bundle, threads, None)
        with progress.step("Compiling a probe of every op"):
            probe = _load_probe(verifier.probe, bundle, Path(scratch), threads)
        with progress.step("Running each op eagerly"):
            return verifier.run(_core.PythonModule(probe), open_session(bundle, module))


def _verify_program(bundle: Bundle, threads: int | None) -> list[_core.Comparison]:
    program = _core.StoredProgram(bundle.folder)
    module = load_program_module(bundle, threads, None, checks_gpu=False)
    with tempfile.TemporaryDirectory() as scratch:
        with progress.step("Compiling a probe of every op"):
            probe = _load_probe(program.probe(), bundle, Path(scratch), threads)
        with progress.step("Running each op eagerly"):
            return program.verify(_core.PythonModule(probe), _core.PythonModule(module))


def _compare_archive(probe: _core.Module, bundle: Bundle, folder: Path) -> None:
    """An archive without a full checksum is compared with one that is packed again from the source."""
    with progress.step("Packing the weights again") as report:
        probe.write_archive(folder / ARCHIVE, report)
    stored, packed = (_weights_in(place / ARCHIVE) for place in (bundle.folder, folder))
    for name, digest in packed.items():
        if stored.get(name) != digest:
            raise PacklaneError(
                f"{bundle.folder / ARCHIVE}: was changed: tensor {name!r} is not the source's"
            )


def _weights_in(archive: Path) -> dict[str, bytes]:
    index = iree.runtime.ParameterIndex()
    index.load(str(archive), format="irpa")
    return {name: hashlib.sha256(entry.file_view).digest() for name, entry in index.items()}
