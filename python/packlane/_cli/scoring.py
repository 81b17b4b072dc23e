"""The command that measures a model's quality on a text."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .. import _api
from .._bundle.options import CompileOptions
from .._errors import PacklaneError
from .._measure.perplexity import MIN_CHUNK, score_text, summary
from .._runtime.model import Model
from . import flags
from .tables import print_table


def perplexity(
    call: typer.Context,
    file: Annotated[Path, Option("-f", "--file", help="The text, in UTF-8.")],
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    chunk_size: Annotated[
        int,
        Option("-c", "--ctx-size", min=MIN_CHUNK, max=flags.MAX_COUNT, help="Tokens in a chunk."),
    ] = 512,
    chunks: Annotated[int | None, Option(min=1, help="Score at most this many chunks.")] = None,
    base: Annotated[
        Path | None, Option(help="Also measure the KL divergence from this GGUF file or bundle.")
    ] = None,
    base_cache: Annotated[
        str | None,
        Option(
            metavar="TYPE",
            parser=str.lower,
            help="The base's cache type. Without --base, the base is the model with this cache.",
        ),
    ] = None,
    as_json: flags.AsJson = False,
    threads: flags.Threads = None,
    cache_type_k: flags.CacheTypeK = None,
    cache_type_v: flags.CacheTypeV = None,
    target: flags.Target = None,
    kernels: flags.KernelChoice = None,
    profile: flags.Profile = None,
    strict: flags.Strict = False,
    pre_tokenizer: flags.PreTokenizer = None,
) -> None:
    """Measure perplexity as llama-perplexity does, and KL divergence from a base."""

    def load(path: Path, options: CompileOptions) -> Model:
        if not path.is_dir():
            options["context"] = chunk_size
        return _api.load(path, threads=threads, **options)

    text = _exact_text(file)
    path = flags.model_path(model, hub_name, offline)
    loaded = load(path, flags.compile_options(call))
    base_model = None
    if base or base_cache:
        base_path = base or path
        base_options: CompileOptions = {} if base_path.is_dir() else flags.compile_options(call)
        if base_cache or not base_path.is_dir():
            base_options["cache_type_k"] = base_options["cache_type_v"] = base_cache or "f16"
        base_model = load(base_path, base_options)
    figures = summary(score_text(loaded, text, chunk_size, chunks, base_model))
    if as_json:
        print(json.dumps(figures, indent=2))
        return
    rows = [
        [name, f"{value:.6g} ± {figures[f'{name}_error']:.2g}" if name != "tokens" else value]
        for name, value in figures.items()
        if not name.endswith("_error")
    ]
    print_table(["measure", "value"], rows)


def _exact_text(file: Path) -> str:
    """With any BOM and CRs, which llama.cpp scores too."""
    try:
        return file.read_bytes().decode()
    except UnicodeDecodeError as error:
        raise PacklaneError(f"{file}: not UTF-8 text, at byte {error.start}") from error
