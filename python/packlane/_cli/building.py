"""The commands that write a bundle or a model file."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from .. import _api
from .._bundle.options import CompileOptions
from .._errors import PacklaneError
from .._system import progress
from .._system.output import Output
from . import flags
from .compile_flags import with_compile_flags

GgufOutput = Annotated[Path, Option("-o", "--output", help="The GGUF file.")]
Mix = Annotated[str, Option("--type", help="The types of the matrices: Q8_0, Q4_K_M, IQ4_XS, F16, ...")]
Imatrix = Annotated[Path | None, Option(metavar="FILE", help="An importance matrix from llama-imatrix.")]
Loras = Annotated[
    list[Path] | None,
    Option("--lora", metavar="ADAPTER.gguf", help="An adapter to merge. It may be repeated."),
]
Workers = Annotated[int | None, Option("-t", "--threads", min=1, max=4096, help="By default, every core.")]


@with_compile_flags(for_export=True)
def compile(
    options: CompileOptions,
    output: Annotated[Path, Option("-o", "--output", help="The bundle's folder.")],
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    emit: Annotated[
        Literal["mlir", "vmfb"], Option(case_sensitive=False, help="mlir stops before IREE.")
    ] = "vmfb",
    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME=1x128", help="For an ONNX file: an input's shape, or a named axis's size."),
    ] = None,
) -> None:
    """Write a bundle from a GGUF or ONNX file: StableHLO, packed weights, IREE module and tokenizer."""
    shapes = _parse_shapes(shape or [])
    _api.compile(flags.model_path(model, hub_name, offline), output, emit=emit, shapes=shapes, **options)
    progress.note(f"Wrote {output}")


def _parse_shapes(settings: list[str]) -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = {}
    for setting in settings:
        if not (parts := re.fullmatch(r"(.+)= *\[?([0-9]{1,10}( *[xX,] *[0-9]{1,10})*)\]? *", setting)):
            raise PacklaneError(f"--shape takes a name and sizes, such as input_ids=1x128, not {setting!r}")
        sizes = list(map(int, re.findall("[0-9]+", parts[2])))
        if shapes.setdefault(parts[1].strip(), sizes) != sizes:
            raise PacklaneError(f"--shape gives two shapes for {parts[1]!r}")
    return shapes


@with_compile_flags()
def pull(
    options: CompileOptions,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    device: flags.Device = None,
) -> None:
    """Download and compile a model, so that its next start is quick and needs no network."""
    bundle = _api.open_bundle(flags.model_path(model, hub_name, offline), options, device)
    progress.note(f"Ready: {bundle.folder}")


def convert(
    output: GgufOutput,
    model: Annotated[
        Path | None, Option("-m", "--model", help="A folder with a safetensors checkpoint.")
    ] = None,
    repo: Annotated[
        str | None, Option("-hf", "--hf-repo", metavar="USER/REPO", help="A checkpoint on Hugging Face.")
    ] = None,
    offline: flags.Offline = False,
    mix: Mix = "Q8_0",
    imatrix: Imatrix = None,
    loras: Loras = None,
    threads: Workers = None,
) -> None:
    """Turn a safetensors checkpoint into a GGUF file."""
    from .. import _convert, _hub
    from .._convert.encoder import Recipe
    from .._convert.mixes import parse_mix

    recipe = Recipe(parse_mix(mix), imatrix, loras or (), threads)
    Output(output, is_gguf=True)
    if repo and not model:
        model = _hub.fetch_checkpoint(repo, offline=offline)
    elif repo or not model:
        raise PacklaneError("name one checkpoint, with -m FOLDER or -hf USER/REPO")
    _convert.convert(model, output, recipe)
    progress.note(f"Wrote {output}")


def quantize(
    output: GgufOutput,
    mix: Mix,
    model: Annotated[Path | None, Option("-m", "--model", help="A GGUF file.")] = None,
    imatrix: Imatrix = None,
    loras: Loras = None,
    allow_requantize: Annotated[
        bool, Option("--allow-requantize", help="Also take weights that are quantized already.")
    ] = False,
    threads: Workers = None,
) -> None:
    """Write a GGUF file again with other types."""
    from .._convert.encoder import Recipe
    from .._convert.quantize import quantize

    if not model or model.is_dir():
        raise PacklaneError("name a GGUF file with -m; `packlane convert` takes a checkpoint's folder")
    quantize(model, output, Recipe(mix, imatrix, loras or (), threads), allow_requantize=allow_requantize)
    progress.note(f"Wrote {output}")
