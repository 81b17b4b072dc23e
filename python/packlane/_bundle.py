"""Reading a bundle. docs/architecture.md describes the folder and its manifest."""

import json
from pathlib import Path
from typing import Any

from ._errors import PacklaneError
from ._fields import Fields
from ._options import CompileOptions
from ._tokenizer import TextSettings, Tokenizer

FORMAT_VERSION = 1

MANIFEST = "manifest.json"
MLIR = "model.mlir"
ARCHIVE = "model.irpa"
VMFB = "model.vmfb"
TOKENIZER = "tokenizer.json"

_KEYS = {
    **dict.fromkeys(("architecture", "target", "kernels"), str),
    **dict.fromkeys(
        ("source", "iree", "options", "entry_points", "kernel_work", "text", "tensors", "files"), dict
    ),
    "context": int,
    "report": list,
}


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise PacklaneError(f"{folder}: not a bundle, as it has no {MANIFEST}")
    try:
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise PacklaneError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(manifest, dict) or "packlane_bundle" not in manifest:
        raise PacklaneError(f"{path}: not the manifest of a Packlane bundle")
    fields = Fields(manifest, str(path))
    if (version := fields.get("packlane_bundle", int)) != FORMAT_VERSION:
        raise PacklaneError(f"{folder}: bundle format {version} needs a newer Packlane")
    for key, kind in _KEYS.items():
        fields.get(key, kind)
    return manifest


class Bundle:
    """A folder whose parts are all there, at the sizes that its manifest states."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        for name, size in self.manifest["files"].items():
            part = folder / name
            if not part.is_file():
                raise PacklaneError(f"{part}: this part of the bundle is missing")
            if (found := part.stat().st_size) != size:
                raise PacklaneError(f"{part}: has {found} bytes, but the bundle was written with {size}")

    @property
    def options(self) -> CompileOptions:
        """Those that compile the same module again."""
        options: CompileOptions = self.manifest["options"]
        return options

    @property
    def cache_bytes(self) -> int:
        tensors = self.manifest["tensors"]
        return sum(tensor["bytes"] for name, tensor in tensors.items() if name.endswith("_cache"))

    def load_tokenizer(self) -> Tokenizer:
        if refusal := self.manifest["text"].get("refusal"):
            raise PacklaneError(refusal)
        text = (self.folder / TOKENIZER).read_text(encoding="utf-8")
        return Tokenizer(text, TextSettings(**self.manifest["text"]))
