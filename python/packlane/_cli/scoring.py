"""The command that measures a model's quality on a text."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from .. import _api
from .._bundle.options import CompileOptions
from .._errors import PacklaneError
from .._measure.perplexity import MIN_CHUNK, score_text, summary
from .._runtime.model import Model
from . import flags
from .compile_flags import with_compile_flags
from .tables import print_table


@with_compile_flags(but=("context", "slots"))
def perplexity(
    options: CompileOptions,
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
) -> None:
    """Measure perplexity as llama-perplexity does, and KL divergence from a base."""

    def load(path: Path, chosen: CompileOptions) -> Model:
        return _api.load(
            path, threads=threads, **(chosen if path.is_dir() else chosen | {"context": chunk_size})
        )

    text = _exact_text(file)
    path = flags.model_path(model, hub_name, offline)
    loaded = load(path, options)
    base_model = None
    if base or base_cache:
        base_path = base or path
        base_options: CompileOptions = {} if base_path.is_dir() else options.copy()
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
