"""The command that serves a model over HTTP."""

import os
from typing import Annotated

from typer import Option

from .. import _api
from .._bundle.options import CompileOptions
from .._errors import PacklaneError
from .._runtime.embedder import Embedder
from .._runtime.reranker import Reranker
from .._runtime.speculation import Speculation
from . import flags
from .compile_flags import with_compile_flags

_KEYS = "PACKLANE_API_KEY"


@with_compile_flags()
def serve(
    options: CompileOptions,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    api_keys: Annotated[
        list[str] | None,
        Option(
            "--api-key",
            help=f"Clients must send it as a bearer token. May be repeated, or be lines of ${_KEYS}.",
        ),
    ] = None,
    origins: Annotated[
        list[str] | None,
        Option(
            "--cors-origin",
            metavar="ORIGIN",
            help="A web page that may call the server, or *. May be repeated.",
        ),
    ] = None,
    hosts: Annotated[
        list[str] | None,
        Option(
            "--allowed-host",
            metavar="NAME",
            help="A name that a proxy passes on as Host, or *. May be repeated.",
        ),
    ] = None,
    alias: Annotated[str | None, Option("-a", "--alias", help="The model's name in replies.")] = None,
    queue: Annotated[int, Option(min=0, max=4096, help="Requests that may wait for a slot.")] = 64,
    chat_template: flags.ChatTemplate = None,
    chat_template_file: flags.ChatTemplateFile = None,
    pooling: flags.PoolingChoice = None,
    spec_type: flags.SpecType = None,
    draft_model: flags.DraftModel = None,
    min_draft: flags.MinDraft = Speculation.min_draft,
    max_draft: flags.MaxDraft = Speculation.max_draft,
    threads: flags.Threads = None,
    device: flags.Device = None,
) -> None:
    """Serve an OpenAI-compatible API."""
    from .._server import listening
    from .._server.access import Access, parse_host, parse_origin
    from .._server.call import Service
    from .._server.completions import Completions
    from .._server.embeddings import Embedding
    from .._server.reranking import Reranking

    keys = [key.strip() for key in api_keys or os.environ.get(_KEYS, "").splitlines()]
    if not all(keys):
        raise PacklaneError("--api-key is empty")
    access = Access(keys, list(map(parse_origin, origins or [])), list(map(parse_host, hosts or [])))
    template = flags.chat_template(chat_template, chat_template_file)
    # First, so that a port in use is reported before a long compile.
    with listening.listen(host, port) as listener:
        path = flags.model_path(model, hub_name, offline)
        speculation = flags.speculation(spec_type, draft_model, min_draft, max_draft)
        bundle = _api.open_bundle(path, _api.options_for(speculation, options), device)
        name = alias or hub_name or path.absolute().name.removesuffix(".gguf")
        service: Service
        if bundle.task == "embed":
            service = Embedding(Embedder(bundle, threads, device), name, pooling)
        elif pooling:
            raise PacklaneError(f"{path}: --pooling is for an embedding model, and this is none")
        elif bundle.task == "rank":
            service = Reranking(Reranker(bundle, threads, device), name)
        else:
            service = Completions(_api.open_model(bundle, threads, device, template, speculation), name)
        listening.serve(listener, service, name=name, access=access, queue=queue)
