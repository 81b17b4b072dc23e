"""Reading a bundle. docs/architecture.md describes the folder."""

from dataclasses import replace
from pathlib import Path

from .._errors import PacklaneError
from .._system.fields import read_text
from .._text.tokenizer import TextSettings, Tokenizer
from .checksums import checksum
from .manifest import MANIFEST, read_manifest
from .migration import sampled_fingerprint
from .options import CompileOptions, RuntimeName, runtime_of

MLIR = "model.mlir"
ARCHIVE = "model.irpa"
VMFB = "model.vmfb"
TOKENIZER = "tokenizer.json"


class Bundle:
    """A folder whose parts are all there, and are those that its manifest was written with."""

    def __init__(self, folder: Path, *, afresh: bool = False) -> None:
        """`afresh` reads every part, also one that has not changed since it was last checked."""
        self.folder = folder
        self.manifest = read_manifest(folder)
        for name, size in self.manifest["files"].items():
            part = folder / name
            if not part.is_file():
                raise PacklaneError(f"{part}: this part of the bundle is missing")
            if (found := part.stat().st_size) != size:
                raise PacklaneError(f"{part}: has {found} bytes, but the bundle was written with {size}")
            is_sampled = name in self.manifest.get("sampled_parts", ())
            fingerprint = sampled_fingerprint(part) if is_sampled else checksum([part], afresh=afresh)
            if fingerprint != self.manifest["fingerprints"][name]:
                raise PacklaneError(f"{part}: was changed, or is a part of another bundle")

    @property
    def runtime(self) -> RuntimeName:
        return runtime_of(self.manifest["target"])

    def require_runtime(self, runtime: RuntimeName | None) -> None:
        if runtime not in (None, self.runtime):
            made_for = f"target {self.manifest['target']}, which runs on {self.runtime}"
            raise PacklaneError(f"{self.folder}: made for {made_for}, not on {runtime}")

    @property
    def is_embedding_model(self) -> bool:
        return "embed" in self.manifest["entry_points"]

    @property
    def vocabulary_size(self) -> int:
        if self.is_embedding_model:
            return int(self.manifest["tensors"]["token_embd.weight"]["layout"]["shape"][0])
        return int(self.manifest["entry_points"]["decode"]["outputs"][0]["shape"][1])

    @property
    def options(self) -> CompileOptions:
        """Those that compile the same module again."""
        options: CompileOptions = self.manifest["options"]
        return options

    @property
    def slots(self) -> int:
        return self.options.get("slots") or 1

    @property
    def cache_bytes(self) -> int:
        tensors = self.manifest["tensors"]
        return sum(tensor["bytes"] for name, tensor in tensors.items() if name.endswith("_cache"))

    def load_tokenizer(self, chat_template: str | None = None) -> Tokenizer:
        """`chat_template` takes the place of the model's own."""
        if refusal := self.manifest["text"].get("refusal"):
            raise PacklaneError(refusal)
        settings = TextSettings.from_manifest(self.manifest["text"], self.folder / MANIFEST)
        if chat_template:
            settings = replace(settings, chat_template=chat_template, tool_template=None)
        return Tokenizer(read_text(self.folder / TOKENIZER), settings)
