"""The command that serves models over HTTP."""

import os
import re
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .. import _api, _core
from .._bundle.bundle import Bundle
from .._bundle.options import CompileOptions, core_options
from .._errors import PacklaneError
from .._hub_names import parse_hub_name
from .._runtime.embedder import Embedder
from .._runtime.reply_settings import ReplySettings
from .._runtime.reranker import Reranker
from .._runtime.speculation import Speculation
from . import flags, pasted
from .compile_flags import with_compile_flags
from .reply_flags import with_reply_flags

_KEYS = "PACKLANE_API_KEY"
_FILE_ENDING = re.compile(r"(-\d{5}-of-\d{5})?(\.packlane)?\.gguf$", re.IGNORECASE)
_ONLY_A_TYPE = re.compile(r"((ggml-)?model[-._]|ud-)?([it]?q\d\w*|b?f16|f32|[mn][xv]fp4)", re.IGNORECASE)
_OPTIONS_OF_GENERATORS = ("context", "slots", "cache_type_k", "cache_type_v", "prediction_head")


@with_compile_flags()
@with_reply_flags
def serve(
    options: CompileOptions,
    settings: ReplySettings,
    call: typer.Context,
    model: Annotated[
        list[Path] | None,
        Option("-m", "--model", help="A GGUF file, a bundle or a checkpoint's folder. May be repeated."),
    ] = None,
    hub_name: Annotated[
        list[str] | None,
        Option(
            "-hf", "--hf-repo", metavar="USER/REPO[:QUANT]", help="A model on Hugging Face. May be repeated."
        ),
    ] = None,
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
    aliases: Annotated[
        list[str] | None,
        Option("-a", "--alias", help="A model's name in requests: one for each, in their order."),
    ] = None,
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
    """Serve the APIs of OpenAI and Anthropic, and a chat page."""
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
    speculation = flags.speculation(spec_type, draft_model, min_draft, max_draft)
    given: dict[str, list[Path | str]] = {"model": list(model or []), "hub_name": list(hub_name or [])}
    sources: list[Path | str] = [given[name].pop(0) for name in call.meta[pasted.GIVEN] if name in given]
    names = model_names(sources, aliases or [])
    # The port comes first, so that one in use is reported before a long compile.
    with listening.listen(host, port) as listener, ExitStack() as loaded:
        services: list[Service] = []
        for source, name in zip(sources, names, strict=True):
            is_path = isinstance(source, Path)
            path = flags.model_path(
                Path(source) if is_path else None, None if is_path else str(source), offline
            )
            chosen = _api.options_for(speculation, options)
            bundle = _api.open_bundle(path, chosen if len(sources) == 1 else _suited(chosen, path), device)
            service: Service
            if bundle.task == "embed":
                service = Embedding(Embedder(bundle, threads, device), name, pooling)
            elif pooling and len(sources) == 1:
                raise PacklaneError(f"{path}: --pooling is for an embedding model, and this is none")
            elif bundle.task == "rank":
                service = Reranking(Reranker(bundle, threads, device), name)
            else:
                service = Completions(
                    _api.open_model(bundle, threads, device, template, speculation), name, settings
                )
            services.append(loaded.enter_context(closing(service)))
        listening.serve(listener, services, access=access, queue=queue)


def model_names(sources: list[Path | str], aliases: list[str]) -> list[str]:
    """A source is a path, or a name on the hub."""
    if not sources:
        raise PacklaneError("name one model or more, with -m PATH or -hf USER/REPO")
    if len(sources) == 1:
        aliases = aliases[-1:]
    if aliases and len(aliases) != len(sources):
        raise PacklaneError(
            f"there are {len(sources)} models and {len(aliases)} of --alias; give one for each"
        )
    own = list(map(_own_name, sources))
    names = aliases or [
        f"{source.absolute().parent.name}:{name}"
        if isinstance(source, Path) and (own.count(name) > 1 or _ONLY_A_TYPE.fullmatch(name))
        else name
        for source, name in zip(sources, own, strict=True)
    ]
    if doubled := [name for name in names if names.count(name) > 1]:
        raise PacklaneError(f"two models have the name {doubled[0]}; --alias gives them others")
    return names


def _own_name(source: Path | str) -> str:
    if isinstance(source, str):
        return str(parse_hub_name(source))
    return _FILE_ENDING.sub("", Path(os.path.abspath(source)).name)  # noqa: PTH100  (links keep their name)


def _suited(options: CompileOptions, path: Path) -> CompileOptions:
    """Beside other models, one that does not generate keeps its own context and needs no slots."""
    plain: CompileOptions = {
        key: value for key, value in options.items() if key not in _OPTIONS_OF_GENERATORS
    }  # type: ignore[assignment]
    if path.is_dir():
        return options if Bundle(path).task == "generate" else plain
    return options if _core.ModelProgram(_core.GgufFile(path), core_options(plain)).generates else plain
