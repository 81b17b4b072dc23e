"""The socket, and uvicorn on it."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from types import FrameType

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from .._errors import PacklaneError
from .._system import progress
from .access import Access
from .app import App
from .call import Service
from .records import Log

STALLED_SECONDS: float = 30
"""A client that takes this long to send its headers, or to read on, may be dropped."""

_SHUTDOWN_SECONDS = 2


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise PacklaneError(f"cannot listen on {host} port {port}: {error}") from error


def serve(listener: socket.socket, services: Sequence[Service], *, access: Access, queue: int) -> None:
    """Runs until SIGINT or SIGTERM."""
    host, port, *_ = listener.getsockname()
    access = replace(access, is_loopback=ipaddress.ip_address(host).is_loopback)
    if not access.keys and not access.is_loopback:
        progress.note("note: anyone who can reach this address can use the model; --api-key sets a key")
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    greeting = f"Serving {', '.join(service.name for service in services)} at {url}/v1"
    if any("/v1/chat/completions" in service.routes for service in services):
        greeting += f" (chat page: {url}/)"
    with closing(Log()) as log:
        Server(App(services, access, queue, log.write), greeting).run([listener])


class Server(uvicorn.Server):
    """Ends its requests with an error when it is stopped, instead of cancelling them."""

    def __init__(self, app: App, greeting: str) -> None:
        # A header that names another address would let one client pass for another.
        config = uvicorn.Config(
            app, http=_Connection, ws="none", lifespan="off", proxy_headers=False, log_level="error"
        )
        super().__init__(config)
        self._app = app
        self._greeting = greeting

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        progress.note(self._greeting)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.closing.set()
        asyncio.get_running_loop().call_later(_SHUTDOWN_SECONDS, self._drop_connections)
        await super().shutdown(sockets)

    def _drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


class _Connection(H11Protocol):
    """Drops a client that stalls. uvicorn would keep its socket and its buffers for ever."""

    _watchdog: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(None)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._watchdog.cancel()

    def _watch(self, earlier: object) -> None:
        unsent = self.transport.get_write_buffer_size()
        waits_for_client = unsent > 0 or self.cycle is None or self.cycle.response_complete
        progress = (self.cycle, unsent, waits_for_client)
        if waits_for_client and progress == earlier:
            self.transport.abort()
        else:
            self._watchdog = self.loop.call_later(STALLED_SECONDS, self._watch, progress)
