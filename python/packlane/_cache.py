"""Bundles that `run` and `load` make for themselves, in the user's cache folder.

They lie in bundles/ARCHIVE_KEY/MODULE_KEY. All bundles under one archive key share one archive.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from . import _core, _iree_compiler, _progress
from ._bundle import MLIR, VMFB, Bundle
from ._errors import PacklaneError
from ._files import cache_folder, replace_folder, staging_folder, whole_file
from ._options import CompileOptions, core_options

# Options that change the module but not the archive.
_MODULE_ONLY = ("context", "slots", "shard", "cache_type_k", "cache_type_v")


def cached_bundle(source: Path, options: CompileOptions) -> Bundle:
    core_options(options)
    file = _core.GgufFile(source)
    shards = [_identity(path) for path in file.paths]
    host = _core.find_target(options.get("target", "host")).name
    shared = {key: value for key, value in options.items() if key not in _MODULE_ONLY}
    archives = _bundles() / _key(shards, _identity(Path(_core.__file__)), host, shared)
    folder = archives / _key(options)
    if bundle := _intact(folder):
        return bundle

    from ._compiler import write_bundle

    twin = next(filter(_intact, archives.glob("[!.]*")), None)
    with staging_folder(archives) as staging:
        write_bundle(file, source, staging / "bundle", options, twin=twin)
        # Another process may have finished the same bundle meanwhile.
        if not _intact(folder):
            archives.mkdir(exist_ok=True)
            replace_folder(staging / "bundle", folder)
    return Bundle(folder)


def runnable_module(bundle: Bundle) -> Path:
    """The bundle's .vmfb or, if it has none for this IREE, one made from its MLIR."""
    iree = bundle.manifest["iree"]
    version = _iree_compiler.installed_version()
    if iree["version"] == version and VMFB in bundle.manifest["files"]:
        return bundle.folder / VMFB
    path = _bundles() / f"{_key(_identity(bundle.folder / MLIR), version)}.vmfb"
    if not path.exists():
        with _progress.step(f"Compiling the bundle's MLIR with IREE {version}"), whole_file(path) as draft:
            _iree_compiler.compile_module(bundle.folder, iree["flags"], draft)
    return path


def _bundles() -> Path:
    return cache_folder() / "bundles"


def _intact(folder: Path) -> Bundle | None:
    try:
        return Bundle(folder)
    except PacklaneError:
        return None


def _identity(path: Path) -> list[Any]:
    """Changes whenever the file does. Hashing a model would take longer than loading it."""
    status = path.stat()
    return [str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _key(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:20]
