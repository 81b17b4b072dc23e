"""Output that appears whole or not at all, and the user's cache folder."""

import errno
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import PacklaneError

_STAGING_PREFIX = ".packlane-partial-"
# A staging folder is locked a moment after it is made.
_SECONDS_TO_LOCK = 2
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def cache_folder() -> Path:
    if chosen := os.environ.get("PACKLANE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "packlane"


def can_create_in(folder: Path) -> bool:
    """Whether this process may write in the folder, or make it if it is absent."""
    return os.access(next(filter(os.path.exists, (folder, *folder.absolute().parents))), os.W_OK | os.X_OK)


@contextmanager
def staging_folder(destination: Path) -> Iterator[Path]:
    """A temporary folder from which a rename to `destination` is atomic."""
    if not can_create_in(destination.parent):
        raise PacklaneError(f"{destination}: cannot be written: its folder is read-only")
    destination.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(destination.parent)
    try:
        with (
            tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=destination.parent) as folder,
            _lock(Path(folder)),
        ):
            yield Path(folder)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise PacklaneError(f"{destination}: cannot be written: {error.strerror}") from error


@contextmanager
def whole_file(destination: Path) -> Iterator[Path]:
    """A path to write to. It replaces `destination` only if the block succeeds."""
    with staging_folder(destination) as folder:
        draft = folder / destination.name
        yield draft
        _prepare_to_replace(draft, destination)
        draft.replace(destination)
        _sync(destination.parent)


def replace_folder(draft: Path, destination: Path) -> None:
    """Moves `draft`, which is in a staging folder. What was at `destination` ends up in there."""
    import ctypes

    for path in draft.rglob("*"):
        _sync(path)
    _prepare_to_replace(draft, destination)
    paths = _AT_FDCWD, os.fsencode(draft), _AT_FDCWD, os.fsencode(destination)
    try:
        draft.rename(destination)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        if ctypes.CDLL(None).renameat2(*paths, _RENAME_EXCHANGE) != 0:
            _replace_in_two_steps(draft, destination)
    _sync(destination.parent)


def _replace_in_two_steps(draft: Path, destination: Path) -> None:
    """Network file systems cannot swap two names at once."""
    replaced = destination.rename(draft.with_name("replaced"))
    try:
        draft.rename(destination)
    except BaseException:
        replaced.rename(destination)
        raise


def _prepare_to_replace(draft: Path, destination: Path) -> None:
    """The draft gets the permissions of what it replaces, and reaches the disk before its name does."""
    with suppress(FileNotFoundError):
        shutil.copymode(destination, draft)
    _sync(draft)


def _sync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # A folder may allow writing but not reading.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


@contextmanager
def _lock(folder: Path) -> Iterator[bool]:
    """Says whether it got the lock, which ends with the process however that dies."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        is_locked = False
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        yield is_locked
    finally:
        os.close(descriptor)


def _remove_abandoned(parent: Path) -> None:
    """Staging folders of processes that were killed."""
    for folder in parent.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _SECONDS_TO_LOCK:
                with _lock(folder) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(folder)
