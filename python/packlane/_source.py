"""The GGUF file, or set of shards, that a bundle is compiled from."""

import hashlib
from pathlib import Path

from . import _core
from ._bundle import Bundle
from ._errors import PacklaneError

_CHUNK_BYTES = 1 << 20


def source_hash(file: _core.GgufFile) -> str:
    """The SHA-256 of the shards one after the other."""
    digest = hashlib.sha256()
    for path in file.paths:
        with path.open("rb") as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                digest.update(chunk)
    return digest.hexdigest()


def source_of(bundle: Bundle, moved_to: Path | None = None) -> _core.GgufFile:
    recorded = bundle.manifest["source"]
    path = moved_to or Path(recorded["path"])
    if not path.is_file():
        raise PacklaneError(
            f"{path}: the bundle's source is not there; name it with -m, or for `verify` with --source"
        )
    file = _core.GgufFile(path)
    if source_hash(file) != recorded["sha256"]:
        raise PacklaneError(f"{path}: not the file that the bundle was compiled from")
    return file
