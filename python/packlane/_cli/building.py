"""The commands that write a bundle or a model file."""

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
) -> None:
    """Write a bundle: StableHLO, packed weights, IREE module and tokenizer."""
    _api.compile(flags.model_path(model, hub_name, offline), output, emit=emit, **options)
    progress.note(f"Wrote {output}")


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
