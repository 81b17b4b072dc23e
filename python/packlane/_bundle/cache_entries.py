"""What the cache holds, as `packlane cache` shows it.

The cache's folder may also hold a user's files. So Packlane marks each entry with a record, and removes only
the files that a record or a bundle's manifest names.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .. import _core
from .._errors import PacklaneError
from .._system.fields import Fields
from .._system.files import cache_folder
from .bundle import MANIFEST, parts_in
from .checksums import NOTE_SUFFIX, NOTES, checksum, write_note
from .cross import KERNELS

BUNDLES, MODELS = "bundles", "models"
CONVERTED_SUFFIX = ".packlane.gguf"

_RECORD = f"entry{NOTE_SUFFIX}"
_KEY = "[0-9a-f]" * 20
_MODULE = re.compile(r"[0-9a-f]{64}\.vmfb")
_OBJECT = re.compile(r"\w+-[0-9a-f]{64}\.o")
_ID_LENGTH = 8


@dataclass(frozen=True)
class Entry:
    id: str
    kind: str
    model: str
    path: Path
    bytes: int
    made: float
    stale: str | None
    """Why nothing will use it again, if so."""
    files: Sequence[Path]

    def goes_by(self, name: str) -> bool:
        spellings = (self.id, self.id.partition(":")[0])
        return name.lower() in map(str.lower, spellings) or self.model == str(Path(name).absolute())

    def remove(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)
            # Folders go too, once they are empty.
            with suppress(OSError):
                for folder in file.relative_to(cache_folder()).parents[:-2]:
                    (cache_folder() / folder).rmdir()


def build_id() -> list[int]:
    """Changes when Packlane is built or installed again."""
    status = Path(_core.__file__).stat()
    return [status.st_size, int(status.st_mtime)]


def mark_bundles(folder: Path, sources: Sequence[Path], digest: str | None) -> None:
    """Records what the bundles, or the module, in this folder were last asked for."""
    record = {"sources": [str(path.absolute()) for path in sources], "sha256": digest, "build": build_id()}
    if read_record(folder / _RECORD).values != record:
        write_note(folder / _RECORD, record)


def read_record(path: Path) -> Fields:
    """One that is absent or damaged is empty."""
    with suppress(PacklaneError):
        return Fields.from_json(path)
    return Fields({}, str(path))


def list_entries() -> list[Entry]:
    """The newest first."""
    return sorted([*_bundle_entries(), *_model_entries(), *_kernel_entries()], key=lambda entry: -entry.made)


def remove_notes() -> None:
    for path in (cache_folder() / NOTES).glob(f"{_KEY}{NOTE_SUFFIX}"):
        path.unlink(missing_ok=True)


def _bundle_entries() -> Iterator[Entry]:
    for folder in (cache_folder() / BUNDLES).glob(f"{_KEY}/"):
        parts = [part for bundle in folder.glob(f"{_KEY}/") for part in parts_in(bundle)]
        record = read_record(folder / _RECORD)
        if record.values:
            modules = [path for path in folder.iterdir() if _MODULE.fullmatch(path.name)]
            files, model = [*parts, *modules, folder / _RECORD], record.list_of("sources", str)[0]
        elif parts:
            manifest = next(part for part in parts if part.name == MANIFEST)
            files, model = parts, Fields.from_json(manifest).table("source").get("path", str)
        else:
            continue
        kind = "bundle" if parts else "module"
        yield _entry(folder.name[:_ID_LENGTH], kind, model, folder, files, _why_stale(record))


def _why_stale(record: Fields) -> str | None:
    sources = list(map(Path, record.list_of("sources", str, [])))
    if not all(map(Path.exists, sources)):
        return "its source is gone"
    if record.values and "sha256" not in record:
        return None
    if record.values.get("build") != build_id():
        return "made by another build"
    return None if checksum(sources) == record.get("sha256", str) else "its source has changed"


def _model_entries() -> Iterator[Entry]:
    for path in (cache_folder() / MODELS).glob(f"*/*/*{NOTE_SUFFIX}"):
        if "model" not in (record := read_record(path)):
            continue
        quant = path.name.removesuffix(NOTE_SUFFIX)
        model, converted = path.parent / record.get("model", str), path.with_name(quant + CONVERTED_SUFFIX)
        kind, files = ("converted", [converted, path]) if model == converted else ("link", [path])
        name = f"{'/'.join(path.parts[-3:-1])}:{quant}"
        stale = None if model.exists() else "its file is gone"
        yield _entry(name, kind, str(model.absolute()), files[0], files, stale)


def _kernel_entries() -> Iterator[Entry]:
    for folder in (cache_folder() / KERNELS).glob(f"{_KEY}/"):
        if objects := [path for path in folder.iterdir() if _OBJECT.fullmatch(path.name)]:
            yield _entry(folder.name[:_ID_LENGTH], "kernels", "for Arm", folder, objects, None)


def _entry(name: str, kind: str, model: str, path: Path, files: list[Path], stale: str | None) -> Entry:
    found = [file.lstat() for file in files if file.exists()]
    # Bundles share their archive through hard links.
    size = sum({status.st_ino: status.st_size for status in found}.values())
    return Entry(name, kind, model, path, size, max(status.st_mtime for status in found), stale, files)
