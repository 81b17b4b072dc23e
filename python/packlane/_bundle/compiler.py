"""Writing a bundle, whole or not at all."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import PacklaneError
from .._runtime.devices import GPU_KINDS
from .._runtime.gpu_check import expected_results
from .._system import progress
from .._system.files import replace_folder, staging_folder
from .._system.mapped import unchanged
from .._text.vocabulary import build_tokenizer, missing_vocabulary
from . import iree_compiler
from .bundle import ARCHIVE, ARTIFACTS, GRAPHS, MLIR, TOKENIZER, VMFB, Bundle, parts_in
from .checksums import checksum
from .options import CompileOptions, core_options, runtime_of


def compile_bundle(source: Path, output: Path, options: CompileOptions, *, with_vmfb: bool = True) -> None:
    file = _core.GgufFile(source)
    with bundle_draft(output) as draft, unchanged(file):
        write_bundle(file, source, draft, options, with_vmfb=with_vmfb)


@contextmanager
def bundle_draft(output: Path) -> Iterator[Path]:
    """A folder to write. On success it replaces an earlier bundle at `output`, but nothing else."""
    output = output.resolve()
    _refuse_foreign_files(output)
    with staging_folder(output) as staging:
        yield staging / "bundle"
        _refuse_foreign_files(output)
        replace_folder(staging / "bundle", output)


def write_bundle(
    file: _core.GgufFile,
    source: Path,
    folder: Path,
    options: CompileOptions,
    *,
    with_vmfb: bool = True,
    twin: Bundle | None = None,
) -> None:
    """`twin` is a bundle known to have the same archive, which is then shared with it."""
    compiled = _core.compile_model(file, core_options(options))
    with ThreadPoolExecutor(1) as pool, _writing(compiled, folder, with_vmfb) as manifest:
        digest = pool.submit(checksum, file.paths)
        manifest.text = json.dumps(_write_tokenizer(file, source, folder, options.get("pre_tokenizer")))
        _write_archive(compiled.module, folder / ARCHIVE, twin)
        if compiled.target.device in GPU_KINDS:
            with progress.step("Computing results to check the GPU against"):
                program = _core.ModelProgram(file, core_options(options))
                manifest.check_tokens, manifest.check_values = expected_results(program)
        manifest.source_path, manifest.source_sha256 = source.absolute(), digest.result()


def write_program(
    functions: Sequence[_core.Tape],
    folder: Path,
    options: CompileOptions,
    *,
    with_vmfb: bool = True,
    source: Path | None = None,
    notes: Sequence[str] = (),
) -> None:
    """`source` is the file that the functions were imported from, and `notes` are the importer's."""
    with progress.step("Preparing the weights"):
        compiled = _core.compile_program(functions, core_options(options))
    compiled.manifest.report = [*notes, *compiled.manifest.report]
    with _writing(compiled, folder, with_vmfb) as manifest:
        (folder / GRAPHS).write_text(compiled.graphs, encoding="utf-8")
        _write_archive(compiled.module, folder / ARCHIVE, None)
        if source:
            manifest.source_path, manifest.source_sha256 = source.absolute(), checksum([source])


@contextmanager
def _writing(compiled: _core.CompiledModel, folder: Path, with_vmfb: bool) -> Iterator[_core.Manifest]:
    """Writes the module, and last the manifest. IREE compiles while the block writes the other parts."""
    manifest = compiled.manifest
    runtime = runtime_of(manifest.target)
    if with_vmfb and manifest.options.get("encodings_on_types"):
        raise PacklaneError(f"{runtime.upper()} cannot compile encodings on types: emit MLIR only")
    for line in manifest.report:
        progress.note(f"note: {line}")
    compiled.module.write_text(folder)
    if manifest.target == "stablehlo":
        from .._xla.artifacts import write_artifacts

        write_artifacts(folder / MLIR, folder / ARTIFACTS)
    # XLA compiles a function when it is first called.
    if with_vmfb and runtime == "iree":
        with iree_compiler.compiling(folder, manifest.iree_flags, folder / VMFB) as finish:
            yield manifest
            # The cache notes this checksum, so it is not computed again once IREE has finished.
            checksum([folder / ARCHIVE])
            with progress.step(f"Compiling for {compiled.target.name}"):
                finish()
    else:
        yield manifest
    manifest.iree_version = iree_compiler.installed_version()
    manifest.parts = {
        path.relative_to(folder).as_posix(): _core.Part(path.stat().st_size, checksum([path]))
        for path in folder.rglob("*")
        if path.is_file()
    }
    manifest.write(folder)


def _write_tokenizer(
    file: _core.GgufFile, source: Path, folder: Path, pre_tokenizer: str | None
) -> dict[str, Any]:
    """The text settings, or why there are none. Logits and the module need no tokenizer."""
    if refusal := missing_vocabulary(file.metadata(longest=0), str(source)):
        return {"refusal": refusal}
    try:
        tokenizer_json, settings = build_tokenizer(file.metadata(), str(source), pre_tokenizer)
    except PacklaneError as error:
        progress.note(f"note: the bundle takes only token ids, not text: {error}")
        return {"refusal": str(error)}
    (folder / TOKENIZER).write_text(tokenizer_json, encoding="utf-8")
    return asdict(settings)


def _write_archive(module: _core.Module, path: Path, twin: Bundle | None) -> None:
    if twin:
        with suppress(OSError):  # Some file systems have no hard links.
            path.hardlink_to(twin.folder / ARCHIVE)
            if checksum([path]) == twin.fingerprints[ARCHIVE]:
                return
            path.unlink()
    with progress.step("Packing the weights") as report:
        module.write_archive(path, report)


def _refuse_foreign_files(output: Path) -> None:
    if not output.exists():
        return
    if not output.is_dir():
        raise PacklaneError(f"{output}: is a file, and a bundle is a folder")
    if Path.cwd().is_relative_to(output):
        raise PacklaneError(f"{output}: a bundle cannot replace the current folder; name a new one")
    own = {path for part in parts_in(output) for path in (part, part.parent)}
    found = {path.relative_to(output) for path in output.rglob("*") if path not in own}
    if found:
        raise PacklaneError(
            f"{output}: holds {min(found)}, which is no part of a bundle; name another folder"
        )
