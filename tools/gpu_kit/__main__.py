"""Writes the GPU kit: IREE's runtime, compiled modules, expected results and the script that runs them."""

import argparse
import dataclasses
import gzip
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from packlane import _core
from packlane._bundle import iree_compiler
from packlane._system import progress
from packlane._system.files import replace_folder, staging_folder
from tools import generated_models
from tools._process import output_of, run_tool
from tools.bench.models import llama_shape
from tools.gpu_kit.run import TARGETS, module_name
from tools.listed_models import ListedModel
from tools.model_lists import Sizes, delta_net

_CONTEXT = 1024
# Past one batch, and then a few steps.
_PROMPT_TOKENS, _STEPS = 140, 4
_POOL_TENSORS = {"Q4_K": "blk.0.ffn_up.weight", "Q6_K": "token_embd.weight"}
_CHECKED: dict[str, generated_models.GeneratedModel | ListedModel] = {
    "small": generated_models.GeneratedModel(
        width=256,
        heads=4,
        head_size=64,
        feed_forward_width=512,
        context=_CONTEXT,
        tied_head=True,
        weight_type="Q4_K",
        types={"token_embd": "Q6_K", "*.attn_k": "Q8_0", "*.attn_v": "IQ4_XS", "*.attn_output": "F16"},
    ),
    "hybrid": delta_net("qwen35moe", Sizes(layers=4, experts=8, used_experts=2, shared_width=32)),
}
_TIMED = {"1b": "llama-3.2-1b", "8b": "llama-3.1-8b"}


def _write_modules(source: Path, folder: Path, targets: list[str], *, with_archive: bool) -> dict[str, Any]:
    """Gives what the script needs to know about the model."""
    folder.mkdir()
    work = {}
    for target in targets:
        with progress.step(f"Compiling {folder.name} for {target}"):
            compiled = _core.compile_model(
                _core.GgufFile(source), _core.CompileOptions(target=target, context=_CONTEXT)
            )
            compiled.module.write_text(source.parent)
            module = source.with_name("model.vmfb")
            iree_compiler.compile_module(source.parent, compiled.manifest.iree_flags, module)
            (folder / module_name(target)).write_bytes(gzip.compress(module.read_bytes()))
            work[target] = {name: one.description for name, one in compiled.manifest.kernel_work.items()}
    if with_archive:
        compiled.module.write_archive(folder / "model.irpa", lambda _done, _total: None)
    stored = _core.GgufFile(source).tensors()
    weights = {
        name: {"type": tensor["encoding"], "bytes": tensor["bytes"]}
        for name, tensor in compiled.module.tensors().items()
        if name in stored
    }
    unread = weights["token_embd.weight"]["bytes"] if "output.weight" in weights else 0
    return {
        "batch": compiled.module.entry_points()["prefill"]["inputs"][0]["shape"][0],
        "weights": weights,
        "bytes_per_token": sum(weight["bytes"] for weight in weights.values()) - unread,
        "kernels": work,
    }


def _write_expected(source: Path, folder: Path) -> None:
    file, options = _core.GgufFile(source), _core.CompileOptions(context=_CONTEXT)
    tokens = np.arange(_PROMPT_TOKENS + _STEPS) * 1009 % _core.ModelProgram(file, options).vocabulary
    logits = np.reshape(_core.eager_logits(file, options, tokens.tolist()), (len(tokens), -1))
    np.savez(folder / "expected.npz", tokens=tokens, logits=logits[_PROMPT_TOKENS - 1 :])


def _download_runtime(folder: Path) -> None:
    """The wheel for Python 3.12 also serves every later one."""
    wheel = f"iree-base-runtime=={iree_compiler.installed_version()}"
    for version in ("3.11", "3.12"):
        options = ["--no-deps", "--only-binary", ":all:", "--python-version", version, "--dest", folder]
        output_of([sys.executable, "-m", "pip", "download", *map(str, options), wheel])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_kit", description=__doc__)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("build/gpu-kit"), help="default: %(default)s"
    )
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--shapes", nargs="*", choices=_TIMED, default=list(_TIMED), help="those to time")
    options = parser.parse_args()
    output = options.output.resolve()
    if output.exists() and not (output / "kit.json").exists():
        parser.error(f"{output} exists and is not a kit; name another folder")
    with staging_folder(output) as staging, tempfile.TemporaryDirectory() as scratch:
        kit, source = staging / "kit", Path(scratch) / "model.gguf"
        kit.mkdir()
        models = {}
        for name, model in _CHECKED.items():
            generated_models.write_model(model, source)
            models[name] = _write_modules(source, kit / name, options.targets, with_archive=True)
            _write_expected(source, kit / name)
        for name in options.shapes:
            shape = dataclasses.replace(llama_shape(_TIMED[name], "Q4_K_M"), rope_freqs=False)
            generated_models.write_shapes(shape, source)
            models[name] = _write_modules(source, kit / name, options.targets, with_archive=False)
        (kit / "kit.json").write_text(
            json.dumps({"targets": options.targets, "models": models, "pools": _POOL_TENSORS})
        )
        _download_runtime(kit)
        shutil.copy(Path(__file__).with_name("run.py"), kit)
        replace_folder(kit, output)
    print(f"Copy {options.output} to a machine with a GPU, and there run: python {output.name}/run.py")


if __name__ == "__main__":
    run_tool(main)
