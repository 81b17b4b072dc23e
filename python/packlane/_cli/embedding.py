"""The command that runs an embedding model."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .. import _api
from .._embedder import Pooling
from .._errors import PacklaneError
from .._files import whole_file
from . import flags


def embed(
    call: typer.Context,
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
    pooling: Annotated[
        Pooling | None, Option(case_sensitive=False, help="By default the model's own.")
    ] = None,
    no_normalize: Annotated[bool, Option("--no-normalize", help="Do not scale to length 1.")] = False,
    truncate: Annotated[bool, Option("--truncate", help="Cut texts that exceed the context.")] = False,
    threads: flags.Threads = None,
    device: flags.Device = None,
    context: flags.Context = None,
    target: flags.Target = None,
    kernels: flags.KernelChoice = None,
) -> None:
    """Print the embedding of each text as a JSON list on a line."""
    import numpy as np

    if prompts and file:
        raise PacklaneError("give the texts with -p or with -f, not both")
    if not prompts and not file and sys.stdin.isatty():
        raise PacklaneError("give the texts with -p, with -f or on stdin")
    # Empty lines count too, so that row N belongs to line N.
    texts = prompts or flags.text_of(file or Path("/dev/stdin")).removesuffix("\n").split("\n")
    embedder = _api.load_embedder(
        flags.model_path(model, hub_name, offline),
        threads=threads,
        device=device,
        **flags.compile_options(call),
    )
    vectors = embedder.embed(texts, pooling=pooling, normalize=not no_normalize, truncate=truncate)
    if output:
        with whole_file(output) as draft, draft.open("wb") as stream:
            np.save(stream, vectors)
        return
    for vector in vectors:
        print(json.dumps([float(str(value)) for value in vector]))
