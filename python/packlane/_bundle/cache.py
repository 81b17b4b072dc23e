"""Bundles that `run` and `load` make for themselves, in the user's cache folder.

They lie in bundles/ARCHIVE_KEY/MODULE_KEY. The keys follow from the contents of the GGUF file, so a file
that is renamed or copied keeps its bundles. All bundles under one archive key share one archive.
"""

import atexit
import functools
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from .. import _core
from .._errors import PacklaneError
from .._system import progress
from .._system.files import cache_folder, can_create_in, replace_folder, staging_folder
from .._system.mapped import unchanged
from . import iree_compiler
from .bundle import VMFB, Bundle
from .cache_entries import BUNDLES, build_id, mark_bundles
from .checksums import checksum, key_of
from .options import CompileOptions, core_options


def cached_bundle(source: Path, options: CompileOptions, *, afresh: bool = False) -> Bundle:
    """A bundle that is damaged is made again. `afresh` is as for a `Bundle`."""
    file = _core.GgufFile(source)
    with unchanged(file):
        # This refuses a model that cannot run before all of its file is read.
        program = _core.ModelProgram(file, core_options(options))
        digest = checksum(file.paths, afresh=afresh)
    chosen = program.options.values()
    shared = [chosen.get(option.name) for option in _core.all_options() if option.changes_archive]
    place = Path(key_of(digest, build_id(), shared), key_of(chosen))

    bundle = None if "dump_passes" in options else _intact(cache_folder() / BUNDLES / place, afresh)
    bundle = bundle or _compile(file, source, options, writable_folder(BUNDLES) / place)
    if bundle.manifest.source_sha256 != digest:
        shutil.rmtree(bundle.folder)
        raise PacklaneError(f"{source}: was changed while it was being read")
    bundle.manifest.source_path = source.absolute()
    mark_bundles(bundle.folder.parent, file.paths, digest)
    return bundle


def runnable_module(bundle: Bundle) -> Path:
    """The bundle's .vmfb or, if it has none for this IREE, one made from its MLIR."""
    manifest = bundle.manifest
    version = iree_compiler.installed_version()
    if manifest.iree_version == version and VMFB in manifest.parts:
        return bundle.folder / VMFB
    key = key_of(bundle.fingerprints, manifest.iree_flags, version)
    # A module is named after its own checksum.
    for module in (cache_folder() / BUNDLES / key).glob("*.vmfb"):
        if checksum([module]) == module.stem:
            return module
    folder = writable_folder(BUNDLES) / key
    with staging_folder(folder) as staging:
        with progress.step(f"Compiling the bundle's MLIR with IREE {version}"):
            iree_compiler.compile_module(bundle.folder, manifest.iree_flags, staging / VMFB)
        folder.mkdir(exist_ok=True)
        module = (staging / VMFB).replace(folder / f"{checksum([staging / VMFB])}.vmfb")
    mark_bundles(folder, [bundle.folder], None)
    return module


def _compile(file: _core.GgufFile, source: Path, options: CompileOptions, folder: Path) -> Bundle:
    from .compiler import write_bundle

    twin = next(filter(None, map(_intact, folder.parent.glob("[!.]*/"))), None)
    with staging_folder(folder.parent) as staging:
        with unchanged(file):
            write_bundle(file, source, staging / "bundle", options, twin=twin)
        # Another process may have finished the same bundle meanwhile.
        if not _intact(folder):
            folder.parent.mkdir(exist_ok=True)
            replace_folder(staging / "bundle", folder)
    return Bundle(folder)


def writable_folder(name: str) -> Path:
    folder = cache_folder() / name
    return folder if can_create_in(folder) else _temporary_folder()


@functools.cache
def _temporary_folder() -> Path:
    progress.note(f"note: {cache_folder()} is read-only, so what is compiled now is not kept")
    folder = tempfile.mkdtemp(prefix="packlane-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _intact(folder: Path, afresh: bool = False) -> Bundle | None:
    with suppress(PacklaneError):
        return Bundle(folder, afresh=afresh)
    return None
