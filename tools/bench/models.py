"""Makes the models that speed and accuracy are measured on, once, and prints their paths."""

import argparse
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf

from packlane._errors import PacklaneError
from packlane._system import progress
from packlane._system.files import cache_folder, whole_file
from tools import generated_models
from tools._process import PACKLANE, output_of, run_tool
from tools.model_lists import Sizes, delta_net, gemma4, gpt_oss, lfm
from tools.oracle import llama_cpp


def _convert(repository: str, weight_type: str, output: Path) -> None:
    with whole_file(output) as draft:
        output_of([*PACKLANE, "convert", "-hf", repository, "--type", weight_type, "-o", draft])


def _quantize_smollm2(file_type: str, output: Path) -> None:
    llama_cpp.quantize(model_path("smollm2-135m-F16"), output, file_type)


_QUANTIZED_SMOLLM2 = {
    f"smollm2-135m-{file_type}": functools.partial(_quantize_smollm2, file_type)
    for file_type in ("Q8_0", "Q4_0", "Q4_K_M")
}


def _layers(tensor: str, layers: tuple[int, ...], type_name: str) -> dict[str, str]:
    return {f"blk.{layer}.{tensor}": type_name for layer in layers}


# The main type of each mix, and the exceptions that llama-quantize makes for Llama 3.2 1B.
_FAVOURED_LAYERS = (0, 1, 4, 7, 10, 13, 14, 15)
_MIXES = {
    "Q8_0": ("Q8_0", {}),
    "Q4_0": ("Q4_0", {"token_embd": "Q6_K"}),
    "Q4_K_M": (
        "Q4_K",
        {"token_embd": "Q6_K"}
        | _layers("attn_v", _FAVOURED_LAYERS, "Q6_K")
        | _layers("ffn_down", _FAVOURED_LAYERS, "Q6_K"),
    ),
    "Q6_K": ("Q6_K", {}),
    "IQ4_XS": ("IQ4_XS", {"token_embd": "Q6_K", "*.attn_v": "Q5_K"}),
    "IQ2_XS": ("IQ2_XS", {"token_embd": "Q5_K", "*.attn_v": "Q4_K"} | _layers("ffn_down", (0, 1), "Q2_K")),
    "TQ2_0": ("TQ2_0", {"token_embd": "Q6_K"}),
}


def llama_shape(shape: str, mix: str) -> generated_models.GeneratedModel:
    weight_type, exceptions = _MIXES[mix]
    return dataclasses.replace(
        generated_models.SHAPES[shape],
        weight_type=weight_type,
        types=exceptions,
        keys={"general.file_type": int(gguf.LlamaFileType[f"MOSTLY_{mix}"])},
    )


def _generate(shape: str, mix: str, output: Path) -> None:
    """Random weights, which are as fast as real ones, with Llama 3's real vocabulary."""
    vocabulary = llama_cpp.vocabulary_file("llama-bpe")
    generated_models.write_model(
        dataclasses.replace(llama_shape(shape, mix), vocabulary_file=vocabulary), output
    )


def _generate_family(name: str, output: Path) -> None:
    """The shape of a published model. Gemma has its real vocabulary."""
    mix: dict[str, Any] = {
        "weight_type": "Q4_K",
        "types": {"*token_embd": "Q6_K", "*.attn_v": "Q6_K", "*[02468].ffn_down": "Q6_K"},
    }
    if name.startswith("qwen"):
        sizes = Sizes(
            layers=24,
            width=1024,
            heads=8,
            kv_heads=2,
            head_size=256,
            feed_forward_width=3584,
            vocabulary=248320,
            context=262144,
            key_heads=16,
            value_heads=16,
            state_size=128,
            value_size=128,
        )
        model = delta_net("qwen35", sizes, tokenizer=True, **mix)
    elif name.startswith("gemma"):
        sizes = Sizes(
            layers=35,
            width=1536,
            heads=8,
            kv_heads=1,
            head_size=256,
            feed_forward_width=6144,
            vocabulary=262144,
            context=131072,
            window=512,
        )
        model = gemma4(
            sizes,
            period=5,
            shared=20,
            per_layer=256,
            vocabulary_file=llama_cpp.vocabulary_file("gemma-4"),
            **mix,
        )
    elif name.startswith("lfm"):
        sizes = Sizes(
            layers=16,
            width=2048,
            heads=32,
            kv_heads=8,
            head_size=64,
            feed_forward_width=8192,
            vocabulary=65536,
            context=128000,
        )
        model = lfm("lfm2", sizes, [2, 5, 8, 10, 12, 14], tokenizer=True, **mix)
    else:
        sizes = Sizes(
            layers=4,
            width=2880,
            heads=64,
            kv_heads=8,
            head_size=64,
            feed_forward_width=2880,
            vocabulary=201088,
            context=131072,
            window=128,
            experts=32,
            used_experts=4,
            expert_width=2880,
        )
        model = gpt_oss(sizes, tokenizer=True)
    generated_models.write_model(model, output)


FAMILY_MODELS = ("qwen3.5-0.8b-Q4_K_M", "gemma4-e2b-Q4_K_M", "lfm2-1.2b-Q4_K_M", "gpt-oss-4-layers-MXFP4")
LARGE_MODEL = "8b-Q4_K_M"
_GENERATED = {f"1b-{mix}": functools.partial(_generate, "llama-3.2-1b", mix) for mix in _MIXES}
_RECIPES: dict[str, Callable[[Path], None]] = {
    "smollm2-135m-F16": functools.partial(_convert, "HuggingFaceTB/SmolLM2-135M-Instruct", "F16"),
    "smollm2-360m-Q8_0": functools.partial(_convert, "HuggingFaceTB/SmolLM2-360M-Instruct", "Q8_0"),
    "granite-4.0-350m-BF16": functools.partial(_convert, "ibm-granite/granite-4.0-350m", "BF16"),
    **_QUANTIZED_SMOLLM2,
    **_GENERATED,
    **{name: functools.partial(_generate_family, name) for name in FAMILY_MODELS},
    LARGE_MODEL: functools.partial(_generate, "llama-3.1-8b", "Q4_K_M"),
}

REAL_MODELS = tuple(_QUANTIZED_SMOLLM2)
ALL_MODELS = (*REAL_MODELS, *_GENERATED, *FAMILY_MODELS)


def model_path(name_or_file: str) -> Path:
    """A named model is made if it is not cached. Anything else must be an existing file."""
    if name_or_file not in _RECIPES:
        if not Path(name_or_file).is_file():
            raise PacklaneError(f"{name_or_file} is neither a file nor one of {', '.join(_RECIPES)}")
        return Path(name_or_file)
    path = cache_folder() / "tools" / "models" / f"{name_or_file}.gguf"
    if not path.exists():
        # Not a `step`: recipes have steps of their own, and bars do not nest.
        progress.note(f"Making {path.name} ...")
        _RECIPES[name_or_file](path)
    return path


def add_models_option(parser: argparse.ArgumentParser, default: tuple[str, ...] = REAL_MODELS) -> None:
    parser.add_argument(
        "-m",
        "--models",
        nargs="+",
        default=default,
        metavar="MODEL",
        help=f"GGUF files or names (default: {' '.join(default)})",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.models", description=__doc__)
    add_models_option(parser, ALL_MODELS)
    for name in parser.parse_args().models:
        print(model_path(name))


if __name__ == "__main__":
    run_tool(main)
