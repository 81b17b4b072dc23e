"""The commands that write a bundle or a model file."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from .. import _api
from .._bundle.options import WeightPlacement
from .._errors import PacklaneError
from .._system import progress
from .._system.output import Output
from . import flags


def compile(
    call: typer.Context,
    output: Annotated[Path, Option("-o", "--output", help="The bundle's folder.")],
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    emit: Annotated[
        Literal["mlir", "vmfb"], Option(case_sensitive=False, help="mlir stops before IREE.")
    ] = "vmfb",
    context: flags.Context = None,
    slots: flags.Slots = None,
    cache_type_k: flags.CacheTypeK = None,
    cache_type_v: flags.CacheTypeV = None,
    target: flags.Target = None,
    kernels: flags.KernelChoice = None,
    profile: flags.Profile = None,
    strict: flags.Strict = False,
    block_order: flags.BlockOrder = None,
    shard: flags.Shard = None,
    pre_tokenizer: flags.PreTokenizer = None,
    weights: Annotated[
        WeightPlacement | None, Option(case_sensitive=False, help="Where weights go. By default the archive.")
    ] = None,
    inline_limit: Annotated[
        int | None, Option(min=1, max=flags.MAX_COUNT, help="With by-size, the most bytes kept inline.")
    ] = None,
    encodings_on_types: Annotated[
        bool, Option("--encodings-on-types", help="Put each encoding on its tensor type.")
    ] = False,
    quant_types: Annotated[
        bool, Option("--quant-types", help="Use !quant.uniform types where they are exact.")
    ] = False,
    dump_passes: Annotated[Path | None, Option(help="A folder for the graph after each pass.")] = None,
) -> None:
    """Write a bundle: StableHLO, packed weights, IREE module and tokenizer."""
    _api.compile(flags.model_path(model, hub_name, offline), output, emit=emit, **flags.compile_options(call))
    progress.note(f"Wrote {output}")


def convert(
    output: Annotated[Path, Option("-o", "--output", help="The GGUF file.")],
    model: Annotated[
        Path | None, Option("-m", "--model", help="A folder with a safetensors checkpoint.")
    ] = None,
    repo: Annotated[
        str | None, Option("-hf", "--hf-repo", metavar="USER/REPO", help="A checkpoint on Hugging Face.")
    ] = None,
    offline: flags.Offline = False,
    weight_type: Annotated[str, Option("--type", help="The encoding of the matrices.")] = "Q8_0",
) -> None:
    """Turn a safetensors checkpoint into a GGUF file."""
    from .. import _convert, _hub

    _convert.parse_weight_type(weight_type)
    Output(output, is_gguf=True)
    if repo and not model:
        model = _hub.fetch_checkpoint(repo, offline=offline)
    elif repo or not model:
        raise PacklaneError("name one checkpoint, with -m FOLDER or -hf USER/REPO")
    _convert.convert(model, output, weight_type)
    progress.note(f"Wrote {output}")
