"""The GGUF file, or set of shards, that a bundle is compiled from."""

from pathlib import Path

from .. import _core
from .._errors import PacklaneError
from .bundle import Bundle
from .checksums import checksum


def source_of(bundle: Bundle, moved_to: Path | None = None, *, afresh: bool = False) -> _core.GgufFile:
    bundle.require_language_model()
    path = moved_to or bundle.manifest.source_path
    if not path.is_file():
        raise PacklaneError(
            f"{path}: the bundle's source is not there; name it with -m, or for `verify` with --source"
        )
    file = _core.GgufFile(path)
    if checksum(file.paths, afresh=afresh) != bundle.manifest.source_sha256:
        raise PacklaneError(f"{path}: not the file that the bundle was compiled from")
    return file
