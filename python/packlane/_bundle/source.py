"""The GGUF file, or set of shards, that a bundle is compiled from."""

from pathlib import Path

from .. import _core
from .._errors import PacklaneError
from .bundle import Bundle
from .checksums import checksum


def source_of(bundle: Bundle, moved_to: Path | None = None, *, afresh: bool = False) -> _core.GgufFile:
    recorded = bundle.manifest["source"]
    path = moved_to or Path(recorded["path"])
    if not path.is_file():
        raise PacklaneError(
            f"{path}: the bundle's source is not there; name it with -m, or for `verify` with --source"
        )
    file = _core.GgufFile(path)
    if checksum(file.paths, afresh=afresh) != recorded["sha256"]:
        raise PacklaneError(f"{path}: not the file that the bundle was compiled from")
    return file
