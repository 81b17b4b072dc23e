"""The SHA-256 of files, which is computed again only when a file may have changed.

Hashing a model takes longer than loading it. So the cache notes the checksum of each large file with the
file's inode, size and times. No program can set a file's change time, so any write shows in those.
"""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._system.files import cache_folder

NOTES = "checked"
"""The folder of the cache that holds the notes."""
NOTE_SUFFIX = ".packlane.json"

_CHUNK_BYTES = 1 << 20
_SAMPLES, _SAMPLE_BYTES = 512, 4096
_SMALLEST_NOTED_BYTES = 1 << 20
# A write within one tick of a file system's clock leaves the times as they were.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def key_of(*facts: Any) -> str:
    """A file name that stands for these values."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def note_path(*facts: Any) -> Path:
    return cache_folder() / NOTES / f"{key_of(*facts)}{NOTE_SUFFIX}"


def write_note(path: Path, value: Any) -> None:
    """A note only saves work, so one that cannot be written is done without."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value))


def checksum(paths: Sequence[Path], *, afresh: bool = False) -> str:
    """Of the files one after the other. `afresh` reads them whatever the notes say."""
    states = _states(paths)
    if sum(state["size"] for state in states) < _SMALLEST_NOTED_BYTES:
        return _sha256(paths)
    note = note_path([(state["device"], state["inode"]) for state in states])
    with suppress(OSError, ValueError, TypeError):
        noted_states, noted = json.loads(note.read_text())
        if noted_states == states and not afresh:
            return str(noted)
    _wait_for_the_next_tick(max(state["changed"] for state in states))
    digest = _sha256(paths)
    if _states(paths) == states:
        write_note(note, [states, digest])
    return digest


def sampled_checksum(part: Path) -> str:
    """The fingerprint that bundle format 1 has for a large part."""
    digest = hashlib.sha256()
    with part.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        for index in range(_SAMPLES):
            offset = index * (size - _SAMPLE_BYTES) // (_SAMPLES - 1)
            digest.update(os.pread(stream.fileno(), _SAMPLE_BYTES, offset))
    return digest.hexdigest()


def _states(paths: Sequence[Path]) -> list[dict[str, int]]:
    return [
        {
            "device": status.st_dev,
            "inode": status.st_ino,
            "size": status.st_size,
            "modified": status.st_mtime_ns,
            "changed": status.st_ctime_ns,
        }
        for status in map(os.stat, paths)
    ]


def _wait_for_the_next_tick(changed_ns: int) -> None:
    tick = _FINE_TICK_NS if changed_ns % 10**9 else _COARSE_TICK_NS
    time.sleep(min(max(changed_ns + tick - time.time_ns(), 0), tick) / 1e9)


def _sha256(paths: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                digest.update(chunk)
    return digest.hexdigest()
