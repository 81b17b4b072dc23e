"""The socket, and uvicorn on it."""

import ipaddress
import socket
from contextlib import closing, suppress

import uvicorn

from .. import _progress
from .._bundle import Bundle
from .._embedder import Embedder
from .._errors import PacklaneError
from .._model import Model
from .app import make_app
from .completions import Completions
from .embeddings import Embedding

_SHUTDOWN_SECONDS = 3


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise PacklaneError(f"cannot listen on {host} port {port}: {error}") from error


def serve(
    listener: socket.socket,
    bundle: Bundle,
    *,
    name: str,
    threads: int | None,
    device: str | None,
    api_key: str | None,
    queue: int,
) -> None:
    """Runs until SIGINT or SIGTERM."""
    service: Completions | Embedding
    if bundle.is_embedding_model:
        service = Embedding(Embedder(bundle, threads, device), name)
    else:
        service = Completions(Model(bundle, threads, device), name)
    host, port, *_ = listener.getsockname()
    if api_key is None and not ipaddress.ip_address(host).is_loopback:
        _progress.note("note: anyone who can reach this address can use the model; --api-key sets a key")
    _progress.note(f"Serving {name} at http://{f'[{host}]' if ':' in host else host}:{port}/v1")
    config = uvicorn.Config(
        make_app(service, name, api_key, queue),
        log_level="warning",
        lifespan="off",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    with closing(service), suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
