"""Output that appears whole or not at all, and the user's cache folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("PACKLANE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "packlane"


@contextmanager
def staging_folder(destination: Path) -> Iterator[Path]:
    """A temporary folder from which a rename to `destination` is atomic."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".packlane-partial-", dir=destination.parent) as folder:
        yield Path(folder)


@contextmanager
def whole_file(destination: Path) -> Iterator[Path]:
    """A path to write to. It replaces `destination` only if the block succeeds."""
    with staging_folder(destination) as folder:
        draft = folder / destination.name
        yield draft
        draft.replace(destination)
