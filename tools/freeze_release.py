"""Stores what this version makes and documents, for the tests that hold later versions to it.

Run it once at a release whose bundle format or public API is new. It writes one archive with tiny models,
their bundles and results, the C++ examples, the docs' Python blocks and the command line's flags.
"""

import argparse
import json
import re
import shutil
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer.main

import packlane
from packlane._cli.commands import make_app
from tools._process import run_tool
from tools.generated_models import GeneratedModel, write_model
from tools.oracle.embedding_fixtures import write_bert

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "tests" / "fixtures" / "releases"

_LLAMA = GeneratedModel(
    width=64,
    layers=1,
    heads=2,
    kv_heads=1,
    head_size=32,
    feed_forward_width=64,
    vocabulary=272,
    tokenizer=True,
)
_MODELS = {
    "llama": _LLAMA,
    "gemma2": replace(
        _LLAMA, architecture="gemma2", layers=2, tied_head=True, keys={"attention.sliding_window": 5}
    ),
}
_BUNDLES: dict[str, tuple[str, packlane.CompileOptions]] = {
    "tuned-slots": ("gemma2", {"target": "x86-64-v3", "slots": 3, "context": 256}),
    "portable": ("llama", {"target": "x86-64", "context": 64}),
    "quantized-cache": (
        "llama",
        {"target": "x86-64-v3", "cache_type_k": "turbo4", "cache_type_v": "q8_0", "context": 64},
    ),
    "embedding": ("bert", {"target": "x86-64-v3"}),
    "xla": ("llama", {"target": "xla", "context": 64}),
}
_TOKENS = [(7 * index * index + 3) % 272 for index in range(21)]
_TEXTS = ["ab c", "the end"]


def _write_bundle(name: str, folder: Path) -> None:
    source, options = _BUNDLES[name]
    bundle = packlane.compile(folder / f"{source}.gguf", folder / name, **options)
    if source == "bert":
        np.savez(folder / f"{name}.npz", texts=_TEXTS, vectors=packlane.load_embedder(bundle).embed(_TEXTS))
    else:
        model = packlane.load(bundle)
        reply = model.chat("hello", max_tokens=8, sampling=packlane.Sampling(temperature=0))
        reply.text()
        np.savez(folder / f"{name}.npz", tokens=_TOKENS, logits=model.logits(_TOKENS), reply=reply.tokens)
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["source"]["path"] = f"{source}.gguf"
    (bundle / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")


def command_flags() -> dict[str, list[str]]:
    """Every spelling of every flag, by command."""
    commands = typer.main.get_command(make_app()).commands  # type: ignore[attr-defined]
    return {name: [flag for one in command.params for flag in one.opts] for name, command in commands.items()}


def _write_documented_use(folder: Path) -> None:
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "flags.json").write_text(json.dumps(command_flags(), indent=1))
    (folder / "pages").mkdir()
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        if blocks := re.findall(r"^```(?:sh|python)\n.*?^```\n", page.read_text(), re.MULTILINE | re.DOTALL):
            (folder / "pages" / page.name).write_text("\n".join(blocks))


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.freeze_release", description=__doc__)
    parser.add_argument("name", help="the release's commit")
    name = parser.parse_args().name
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for source, model in _MODELS.items():
            write_model(model, folder / f"{source}.gguf")
        write_bert(folder / "bert.gguf", packed=True)
        for bundle in _BUNDLES:
            _write_bundle(bundle, folder)
        _write_documented_use(folder)
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tarfile.open(FOLDER / f"{name}.tar.xz", "x:xz") as archive:
            archive.add(folder, ".", filter=_anonymous)


if __name__ == "__main__":
    run_tool(main)
