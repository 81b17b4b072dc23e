"""Makes the real models that speed and accuracy are measured on, once, and prints their paths."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

from packlane import _progress
from packlane._errors import PacklaneError
from packlane._files import cache_folder, whole_file
from tools import llama_cpp
from tools._process import PACKLANE, output_of, run_tool

_SMOLLM2_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _convert_smollm2(output: Path) -> None:
    with whole_file(output) as draft:
        output_of([*PACKLANE, "convert", "-hf", _SMOLLM2_REPOSITORY, "--type", "F16", "-o", draft])


def _quantize_smollm2(file_type: str, output: Path) -> None:
    llama_cpp.quantize(model_path("smollm2-135m-F16"), output, file_type)


_QUANTIZED_SMOLLM2 = {
    f"smollm2-135m-{file_type}": functools.partial(_quantize_smollm2, file_type)
    for file_type in ("Q8_0", "Q4_0", "Q4_K_M")
}
_RECIPES: dict[str, Callable[[Path], None]] = {"smollm2-135m-F16": _convert_smollm2, **_QUANTIZED_SMOLLM2}

DEFAULT_MODELS = tuple(_QUANTIZED_SMOLLM2)


def model_path(name_or_file: str) -> Path:
    """A named model is made if it is not cached. Anything else must be an existing file."""
    if name_or_file not in _RECIPES:
        if not Path(name_or_file).is_file():
            raise PacklaneError(f"{name_or_file} is neither a file nor one of {', '.join(_RECIPES)}")
        return Path(name_or_file)
    path = cache_folder() / "tools" / "models" / f"{name_or_file}.gguf"
    if not path.exists():
        # Not a `step`: recipes have steps of their own, and bars do not nest.
        _progress.note(f"Making {path.name} ...")
        _RECIPES[name_or_file](path)
    return path


def add_models_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m",
        "--models",
        nargs="+",
        default=DEFAULT_MODELS,
        metavar="MODEL",
        help=f"GGUF files or names (default: {' '.join(DEFAULT_MODELS)})",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark_models", description=__doc__)
    add_models_option(parser)
    for name in parser.parse_args().models:
        print(model_path(name))


if __name__ == "__main__":
    run_tool(main)
