"""The file that a user names with `-o` or `--graph`."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .._bundle.bundle import MANIFEST, parts_in
from .._errors import PacklaneError
from .files import whole_file


class Output:
    """It is checked when it is made, so that a bad name is refused before any work is done."""

    def __init__(self, path: Path, inputs: Iterable[Path | None] = (), *, is_gguf: bool = False) -> None:
        """An input may be a folder. A GGUF file is replaced only by another, and replaces nothing else."""
        self.path = path
        try:
            path.stat()
        except FileNotFoundError:
            return
        if path.is_dir():
            raise PacklaneError(f"{path}: is a folder; name the file to write")
        if not path.is_file():
            return
        for given in filter(None, inputs):
            if any(map(path.samefile, _files_of(given))):
                raise PacklaneError(f"{path}: is also an input, so it is not replaced")
        if not self._is_stream():
            self._require_replaceable(is_gguf)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A path to write to. Its contents reach the output only if the block succeeds."""
        if not self._is_stream():
            with whole_file(self.path.resolve()) as draft:
                yield draft
            return
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder) / "draft")
            with draft.open("rb") as source, self.path.open("ab") as stream:
                shutil.copyfileobj(source, stream)

    def _is_stream(self) -> bool:
        """Whether it is a pipe, a device, or a file that the shell has opened, as behind /dev/stdout."""
        path = self.path
        while path.is_symlink():
            if path.parent.resolve().is_relative_to("/proc"):
                return True
            path = path.parent / path.readlink()
        return path.exists() and not path.is_file()

    def _require_replaceable(self, is_gguf: bool) -> None:
        if not os.access(self.path, os.W_OK):
            raise PacklaneError(f"{self.path}: is read-only, so it is not replaced")
        with self.path.open("rb") as file:
            magic = file.read(4)
        if magic and (magic == b"GGUF") != is_gguf:
            kind = "not a GGUF file" if is_gguf else "a GGUF file"
            raise PacklaneError(f"{self.path}: exists and is {kind}, so it is not replaced")


def _files_of(given: Path) -> list[Path]:
    """A file itself, or the parts of a bundle."""
    files = parts_in(given) if (given / MANIFEST).is_file() else [given]
    return [file for file in files if file.exists()]
