"""Stores what llama.cpp's converter makes of a tiny checkpoint of each family.

Needs torch and transformers, which nothing else here does, and llama.cpp's gguf-py on PYTHONPATH.
"""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import gguf
from safetensors.numpy import load_file, save_file

from packlane._system.files import whole_file
from tools._process import run_tool
from tools.oracle import llama_cpp
from tools.oracle._llama_cpp_build import folder as llama_cpp_folder
from tools.tiny_checkpoints import CONFIGS, CONVERSION_FIXTURE, seeded_weights, summary


def save_with_transformers(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The config as transformers respells it, and the tensors that it saves."""
    transformers = importlib.import_module("transformers")
    (folder / "config.json").write_text(json.dumps(config))
    model = getattr(transformers, config["architectures"][0])(transformers.AutoConfig.from_pretrained(folder))
    model.save_pretrained(folder)
    return {
        "saved_config": json.loads((folder / "config.json").read_text()),
        "shapes": {name: values.shape for name, values in load_file(folder / "model.safetensors").items()},
    }


def convert_with_llama_cpp(architecture: str, folder: Path) -> Path:
    converter = importlib.import_module("conversion").get_model_class(architecture)
    # It knows byte-level vocabularies only by a list of hashes, which no tiny one is in.
    with mock.patch.object(converter, "set_vocab"):
        converter(folder, gguf.LlamaFileType.MOSTLY_Q8_0, folder / "model.gguf").write()
    return folder / "model.gguf"


def record(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    saved = save_with_transformers(config, folder)
    save_file(seeded_weights(saved["shapes"]), folder / "model.safetensors")
    # Its Gemma 3 converter counts the tokens.
    tokens = {
        "model": {"vocab": list(range(config.get("text_config", config)["vocab_size"]))},
        "added_tokens": [],
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokens))
    return saved | summary(convert_with_llama_cpp(config["architectures"][0], folder))


def main() -> None:
    argparse.ArgumentParser(
        prog="python -m tools.oracle.make_conversion_fixture", description=__doc__
    ).parse_args()
    llama_cpp.build()
    sys.path.append(str(llama_cpp_folder() / "source"))
    lines = []
    for name, config in CONFIGS.items():
        with tempfile.TemporaryDirectory() as folder:
            lines.append(f"{json.dumps(name)}: {json.dumps(record(config, Path(folder)))}")
    with whole_file(CONVERSION_FIXTURE) as draft:
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    run_tool(main)
