"""Writing a bundle, whole or not at all."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from . import _core, _iree_compiler, _progress
from ._bundle import ARCHIVE, TOKENIZER, VMFB, fingerprint
from ._errors import PacklaneError
from ._files import replace_folder, staging_folder
from ._manifest import FORMAT_VERSION, MANIFEST, read_manifest
from ._options import CompileOptions, core_options, runtime_of
from ._source import source_hash
from ._vocabulary import build_tokenizer, missing_vocabulary


def compile_bundle(source: Path, output: Path, options: CompileOptions, *, with_vmfb: bool = True) -> None:
    """Replaces an earlier bundle at `output`, but nothing else."""
    output = output.resolve()
    _refuse_foreign_files(output)
    file = _core.GgufFile(source)
    with staging_folder(output) as staging:
        write_bundle(file, source, staging / "bundle", options, with_vmfb=with_vmfb)
        _refuse_foreign_files(output)
        replace_folder(staging / "bundle", output)


def write_bundle(
    file: _core.GgufFile,
    source: Path,
    folder: Path,
    options: CompileOptions,
    *,
    with_vmfb: bool = True,
    twin: Path | None = None,
) -> None:
    """`twin` is a bundle known to have the same archive, which is then shared with it."""
    runtime = runtime_of(options.get("target", "host"))
    if with_vmfb and options.get("encodings_on_types"):
        raise PacklaneError(f"{runtime.upper()} cannot compile encodings on types: emit MLIR only")
    # XLA compiles a function when it is first called.
    with_vmfb = with_vmfb and runtime == "iree"
    compiled = _core.compile_model(file, core_options(options))
    for line in compiled.report:
        _progress.note(f"note: {line}")
    flags = compiled.target.iree_flags + compiled.module.iree_flags
    compiled.module.write_text(folder)
    with ThreadPoolExecutor() as pool:
        iree = pool.submit(_iree_compiler.compile_module, folder, flags, folder / VMFB) if with_vmfb else None
        digest = pool.submit(source_hash, file)
        text_settings = _write_tokenizer(file, source, folder)
        _write_archive(compiled.module, folder / ARCHIVE, twin)
        if iree:
            with _progress.step(f"Compiling for {compiled.target.name}"):
                iree.result()

    kernels = "tuned" if compiled.target.tuned_kernels else "portable"
    settled = {"target": compiled.target.name, "kernels": kernels, "context": compiled.context}
    cache_types = {key: str(options.get(key, "f16")).lower() for key in ("cache_type_k", "cache_type_v")}
    parts = {
        path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()
    }
    manifest = {
        "packlane_bundle": FORMAT_VERSION,
        "source": {"path": str(source.absolute()), "sha256": digest.result()},
        "architecture": compiled.architecture,
        "pooling": compiled.pooling or None,
        **settled,
        "options": {key: value for key, value in options.items() if key != "dump_passes"}
        | settled
        | cache_types,
        "iree": {"version": _iree_compiler.installed_version(), "flags": flags},
        "report": compiled.report,
        "files": {name: path.stat().st_size for name, path in parts.items()},
        "fingerprints": {name: fingerprint(path) for name, path in parts.items()},
        "entry_points": compiled.module.entry_points(),
        "kernel_work": compiled.module.kernel_work(),
        "text": text_settings,
        "tensors": compiled.module.tensors(),
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _write_tokenizer(file: _core.GgufFile, source: Path, folder: Path) -> dict[str, Any]:
    """The text settings, or why there are none. Logits and the module need no tokenizer."""
    if refusal := missing_vocabulary(file.metadata(longest=0), str(source)):
        return {"refusal": refusal}
    try:
        tokenizer_json, settings = build_tokenizer(file.metadata(), str(source))
    except PacklaneError as error:
        _progress.note(f"note: the bundle takes only token ids, not text: {error}")
        return {"refusal": str(error)}
    (folder / TOKENIZER).write_text(tokenizer_json, encoding="utf-8")
    return asdict(settings)


def _write_archive(module: _core.Module, path: Path, twin: Path | None) -> None:
    if twin:
        with suppress(OSError):  # Some file systems have no hard links.
            path.hardlink_to(twin / ARCHIVE)
            return
    with _progress.step("Packing the weights") as report:
        module.write_archive(path, report)


def _refuse_foreign_files(output: Path) -> None:
    if not output.exists():
        return
    if not output.is_dir():
        raise PacklaneError(f"{output}: is a file, and a bundle is a folder")
    if Path.cwd().is_relative_to(output):
        raise PacklaneError(f"{output}: a bundle cannot replace the current folder; name a new one")
    found = {path.relative_to(output) for path in output.rglob("*")}
    with suppress(PacklaneError):
        for part in map(Path, (MANIFEST, *read_manifest(output)["files"])):
            found -= {part, part.parent}
    if found:
        raise PacklaneError(
            f"{output}: holds {min(found)}, which is no part of a bundle; name another folder"
        )
