"""The commands that run an embedding model or a reranker."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from .. import _api
from .._bundle.options import CompileOptions
from .._errors import PacklaneError
from .._system.output import Output
from . import flags
from .compile_flags import with_compile_flags
from .stdin import read_stdin


@with_compile_flags(but=("slots", "cache_type_k", "cache_type_v"))
def embed(
    options: CompileOptions,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    prompts: Annotated[list[str] | None, Option("-p", "--prompt", help="A text; may be repeated.")] = None,
    file: Annotated[
        Path | None, Option("-f", "--file", help="A UTF-8 file with a text on each line; or else stdin.")
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", help="Save a .npy file of f32 [texts, width] instead.")
    ] = None,
    pooling: flags.PoolingChoice = None,
    no_normalize: Annotated[bool, Option("--no-normalize", help="Do not scale to length 1.")] = False,
    truncate: Annotated[
        bool, Option("--truncate", help="Cut long texts where the model's authors do.")
    ] = False,
    threads: flags.Threads = None,
    device: flags.Device = None,
) -> None:
    """Print the embedding of each text as a JSON list on a line."""
    import numpy as np

    texts = _texts(prompts, "-p", file)
    path = flags.model_path(model, hub_name, offline)
    result = output and Output(
        output, [*flags.files_of(path), None if prompts else file or Path("/dev/stdin")]
    )
    embedder = _api.load_embedder(
        path,
        threads=threads,
        device=device,
        **options,
    )
    vectors = embedder.embed(texts, pooling=pooling, normalize=not no_normalize, truncate=truncate)
    if result:
        with result.draft() as draft, draft.open("wb") as stream:
            np.save(stream, vectors)
        return
    for vector in vectors:
        print(json.dumps([float(str(value)) for value in vector]))


@with_compile_flags(but=("slots", "cache_type_k", "cache_type_v"))
def rerank(
    options: CompileOptions,
    query: Annotated[str, Option("-q", "--query", help="What the documents are scored for.")],
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    documents: Annotated[
        list[str] | None, Option("-d", "--document", help="A document; may be repeated.")
    ] = None,
    file: Annotated[
        Path | None, Option("-f", "--file", help="A UTF-8 file with a document on each line; or else stdin.")
    ] = None,
    top: Annotated[int | None, Option("--top-n", min=1, help="Print only the best N.")] = None,
    truncate: Annotated[bool, Option("--truncate", help="Cut long documents to fit the context.")] = False,
    threads: flags.Threads = None,
    device: flags.Device = None,
) -> None:
    """Print each document with its index and score as JSON on a line, the most relevant first."""
    texts = _texts(documents, "-d", file)
    path = flags.model_path(model, hub_name, offline)
    scores = _api.load_reranker(path, threads=threads, device=device, **options).score(
        query, texts, truncate=truncate
    )
    for index in (-scores).argsort(kind="stable")[:top].tolist():
        print(json.dumps({"index": index, "score": float(str(scores[index])), "document": texts[index]}))


def _texts(given: list[str] | None, flag: str, file: Path | None) -> list[str]:
    """Empty lines count too, so that row N belongs to line N."""
    if given and file:
        raise PacklaneError(f"give the texts with {flag} or with -f, not both")
    if given:
        return given
    if not file and sys.stdin.isatty():
        raise PacklaneError(f"give the texts with {flag}, with -f or on stdin")
    if not (text := flags.text_of(file) if file else read_stdin()):
        raise PacklaneError(f"{file or 'stdin'}: is empty")
    return text.removesuffix("\n").split("\n")
