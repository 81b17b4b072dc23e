"""The command that serves a model over HTTP."""

from typing import Annotated

import typer
from typer import Option

from .. import _api
from .._errors import PacklaneError
from . import flags


def serve(
    call: typer.Context,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    api_key: Annotated[
        str | None, Option(envvar="PACKLANE_API_KEY", help="Clients must send it as a bearer token.")
    ] = None,
    alias: Annotated[str | None, Option("-a", "--alias", help="The model's name in replies.")] = None,
    slots: flags.Slots = None,
    queue: Annotated[int, Option(min=0, max=4096, help="Requests that may wait for a slot.")] = 64,
    threads: flags.Threads = None,
    device: flags.Device = None,
    context: flags.Context = None,
    cache_type_k: flags.CacheTypeK = None,
    cache_type_v: flags.CacheTypeV = None,
    target: flags.Target = None,
    kernels: flags.KernelChoice = None,
    profile: flags.Profile = None,
) -> None:
    """Serve an OpenAI-compatible API."""
    from .._server import listening

    if api_key is not None and not api_key.strip():
        raise PacklaneError("--api-key is empty")
    # First, so that a port in use is reported before a long compile.
    with listening.listen(host, port) as listener:
        path = flags.model_path(model, hub_name, offline)
        bundle = _api.open_bundle(path, flags.compile_options(call), device)
        name = alias or hub_name or path.absolute().name.removesuffix(".gguf")
        listening.serve(
            listener, bundle, name=name, threads=threads, device=device, api_key=api_key, queue=queue
        )
