"""What the cache holds, as `packlane cache` shows it."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ._errors import PacklaneError
from ._files import cache_folder
from ._manifest import read_manifest

_ID_LENGTH = 8


@dataclass(frozen=True)
class Entry:
    id: str
    kind: str
    model: str
    path: Path
    bytes: int
    made: float

    def goes_by(self, name: str) -> bool:
        spellings = (self.id, self.id.partition(":")[0])
        return name.lower() in map(str.lower, spellings) or self.model == str(Path(name).absolute())

    def remove(self) -> None:
        if self.path.is_dir() and not self.path.is_symlink():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)


def list_entries() -> list[Entry]:
    """The newest first."""
    return sorted(_entries(), key=lambda entry: -entry.made)


def _entries() -> Iterator[Entry]:
    for path in cache_folder().glob("bundles/[!.]*"):
        yield _entry(path.name[:_ID_LENGTH], "bundle" if path.is_dir() else "module", _source_of(path), path)
    for path in cache_folder().glob("models/*/*/*.gguf"):
        repo = "/".join(path.parts[-3:-1])
        kind, model = ("link", str(path.readlink())) if path.is_symlink() else ("converted", str(path))
        yield _entry(f"{repo}:{path.stem}", kind, model, path)


def _entry(name: str, kind: str, model: str, path: Path) -> Entry:
    # Bundles share their archive through hard links.
    sizes = {status.st_ino: status.st_size for status in map(Path.lstat, [path, *path.rglob("*")])}
    return Entry(name, kind, model, path, sum(sizes.values()), path.lstat().st_mtime)


def _source_of(bundles: Path) -> str:
    for folder in bundles.glob("*"):
        with suppress(PacklaneError):
            return str(read_manifest(folder)["source"]["path"])
    return ""
