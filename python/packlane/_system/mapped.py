"""Mapped files, which another program may overwrite while they are being read."""

import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import _core
from .._errors import PacklaneError


def _version(file: int | Path) -> tuple[int, ...] | None:
    with suppress(FileNotFoundError):
        status = os.stat(file)  # noqa: PTH116  (it may be a descriptor)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


@contextmanager
def unchanged(file: _core.GgufFile) -> Iterator[None]:
    """If the file changes during the block, that error takes the place of the block's result."""
    versions = {path: _version(path) for path in file.paths}
    guard = _core.TruncationGuard(file)
    try:
        yield
    finally:
        del guard
        for path, version in versions.items():
            if _version(path) != version:
                raise PacklaneError(f"{path}: was changed while it was being read")


class MappedPart:
    """A part of a bundle. It may be renamed or deleted while it is mapped, but not written to."""

    def __init__(self, path: Path, *, writable: bool = False) -> None:
        """Writes to a `writable` mapping stay in this process."""
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._version = _version(self._descriptor)
        mapping = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY if writable else mmap.ACCESS_READ)
        # Every token walks all the weights, and with small pages a tenth of that goes to page tables.
        with suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
        self.bytes = memoryview(mapping)
        self._guard = _core.TruncationGuard(self.bytes)

    def require_unchanged(self) -> None:
        if _version(self._descriptor) != self._version:
            raise PacklaneError(f"{self.path}: was changed while the model was loaded; load it again")
