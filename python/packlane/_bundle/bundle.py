"""Reading a bundle. docs/architecture.md describes the folder."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, cast

from .. import _core
from .._errors import PacklaneError
from .._system.fields import read_text
from .._text.tokenizer import TextSettings, Tokenizer
from .checksums import checksum, sampled_checksum
from .options import CompileOptions, RuntimeName, core_options, runtime_of

MANIFEST = "manifest.json"
MLIR = "model.mlir"
ARCHIVE = "model.irpa"
VMFB = "model.vmfb"
TOKENIZER = "tokenizer.json"
GRAPHS = "program.json"
ARTIFACTS = "stablehlo"

Task = Literal["generate", "embed", "rank", "program"]
# What a model of each task gives, and the command that runs it.
_TASKS = {"generate": ("text", "run"), "embed": ("embeddings", "embed"), "rank": ("scores", "rerank")}


class Bundle:
    """A folder whose parts are all there, and are those that its manifest was written with."""

    def __init__(self, folder: Path, *, afresh: bool = False) -> None:
        """`afresh` reads every part, also one that has not changed since it was last checked."""
        self.folder = folder
        self.manifest = _core.read_manifest(folder)
        try:
            core_options(self.options)
        except PacklaneError as error:
            raise PacklaneError(f"{folder / MANIFEST}: options: {error}") from error
        for name, written in self.manifest.parts.items():
            part = folder / name
            if not part.is_file():
                raise PacklaneError(f"{part}: this part of the bundle is missing")
            if (found := part.stat().st_size) != written.bytes:
                raise PacklaneError(
                    f"{part}: has {found} bytes, but the bundle was written with {written.bytes}"
                )
            fingerprint = sampled_checksum(part) if written.is_sampled else checksum([part], afresh=afresh)
            if fingerprint != written.fingerprint:
                raise PacklaneError(f"{part}: was changed, or is a part of another bundle")

    @property
    def runtime(self) -> RuntimeName:
        return runtime_of(self.manifest.target)

    def require_runtime(self, runtime: RuntimeName | None) -> None:
        if runtime not in (None, self.runtime):
            made_for = f"target {self.manifest.target}, which runs on {self.runtime}"
            raise PacklaneError(f"{self.folder}: made for {made_for}, not on {runtime}")

    @property
    def task(self) -> Task:
        if self.manifest.architecture == "program":
            return "program"
        entry_points = self.manifest.entry_points()
        return "embed" if "embed" in entry_points else "rank" if "rank" in entry_points else "generate"

    def require_language_model(self) -> None:
        if self.task == "program":
            raise PacklaneError(
                f"{self.folder}: holds a program, which `packlane.load_program` opens in Python"
            )

    def require_task(self, task: Task) -> None:
        if task != "program":
            self.require_language_model()
        elif self.task != "program":
            raise PacklaneError(
                f"{self.folder}: holds a language model, which `packlane.load` opens in Python"
            )
        if task != self.task:
            (does, command), (wanted, _) = _TASKS[self.task], _TASKS[task]
            raise PacklaneError(
                f"{self.manifest.source_path}: this {self.manifest.architecture} model gives {does}, "
                f"and no {wanted}; use `packlane {command}`"
            )

    @property
    def options(self) -> CompileOptions:
        """Those that compile the same module again."""
        return cast(CompileOptions, self.manifest.options)

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: part.fingerprint for name, part in self.manifest.parts.items()}

    def load_tokenizer(self, chat_template: str | None = None) -> Tokenizer:
        """`chat_template` takes the place of the model's own."""
        stored = json.loads(self.manifest.text)
        if refusal := stored.get("refusal"):
            raise PacklaneError(refusal)
        settings = TextSettings.from_manifest(stored, self.folder / MANIFEST)
        if chat_template:
            settings = replace(settings, chat_template=chat_template, tool_template=None)
        return Tokenizer(read_text(self.folder / TOKENIZER), settings)


def parts_in(folder: Path) -> list[Path]:
    """The files that Packlane wrote into a bundle, with the manifest last. Another folder has none."""
    with suppress(PacklaneError):
        return [folder / name for name in (*_core.read_manifest(folder).parts, MANIFEST)]
    return []
