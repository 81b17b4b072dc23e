"""Compiles and runs the probe that the core compares with eager execution."""

import tempfile
from pathlib import Path

from . import _core, _iree_compiler, _progress
from ._bundle import ARCHIVE, VMFB, Bundle
from ._compiler import source_hash
from ._errors import PacklaneError
from ._model import Model
from ._options import core_options
from ._runtime import Runtime


def source_of(bundle: Bundle, source: Path | None = None) -> _core.GgufFile:
    """The file that the bundle was compiled from, at `source` if it has moved."""
    recorded = bundle.manifest["source"]
    path = source or Path(recorded["path"])
    if not path.is_file():
        raise PacklaneError(f"{path}: the bundle's source is not there; name it with --source")
    if source_hash(path) != recorded["sha256"]:
        raise PacklaneError(f"{path}: not the file that the bundle was compiled from")
    return _core.GgufFile(path)


def verify(bundle: Bundle, source: Path | None, threads: int | None) -> list[_core.Comparison]:
    file = source_of(bundle, source)
    with _progress.step("Checking that all weights are finite"):
        verifier = _core.Verifier(file, core_options(bundle.options))
    model = Model(bundle, threads)
    probe = verifier.probe
    flags = _core.find_target(bundle.manifest["target"]).iree_flags + probe.iree_flags
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with _progress.step("Compiling a probe of every op"):
            probe.write_text(folder)
            _iree_compiler.compile_module(folder, flags, folder / VMFB)
        runtime = Runtime(
            folder / VMFB, bundle.folder / ARCHIVE, probe.entry_points(), probe.tensors(), threads
        )
        with _progress.step("Running each op eagerly"):
            return verifier.run(runtime.call, model._executor)
