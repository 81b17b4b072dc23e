"""Routes, and what guards them: the key, the size of a body and the length of the queue."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from .._errors import PacklaneError
from .completions import Completions
from .embeddings import Embedding
from .errors import ApiError

Handler = Callable[[bytes, ExitStack], Awaitable[Response]]
"""Takes the body. What it puts on the stack runs when the response is sent or the client has gone."""

MAX_BODY_BYTES = 8_000_000
_BODY_SECONDS = 60
_MODEL_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings")


@dataclass
class _Guard:
    api_key: str | None
    capacity: int
    requests: int = 0

    def check_key(self, request: Request) -> None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if self.api_key is not None and not (
            scheme.lower() == "bearer"
            and secrets.compare_digest(key.strip().encode("latin-1"), self.api_key.encode())
        ):
            raise ApiError(401, "the API key is missing or wrong", code="invalid_api_key")

    def admit(self, cleanup: ExitStack) -> None:
        if self.requests >= self.capacity:
            raise ApiError(429, f"the server is busy with {self.requests} requests", code="queue_full")
        self.requests += 1
        cleanup.callback(self._leave)

    def _leave(self) -> None:
        self.requests -= 1


def make_app(service: Completions | Embedding, name: str, api_key: str | None, queue: int) -> Starlette:
    guard = _Guard(api_key, service.slots + queue)
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "packlane"}

    async def health(_: Request) -> Response:
        load = {"slots": service.slots, "busy_slots": service.busy_slots, "requests": guard.requests}
        return JSONResponse({"status": "ok", **load})

    async def models(request: Request) -> Response:
        guard.check_key(request)
        wanted = request.path_params.get("name")
        if wanted not in (None, name):
            raise ApiError(404, f"there is no model {wanted!r}", param="model", code="model_not_found")
        return JSONResponse(card if wanted else {"object": "list", "data": [card]})

    async def unsuited(_: bytes, __: ExitStack) -> Response:
        raise ApiError(400, f"{name} serves only {' and '.join(service.routes)}", param="model")

    routes = [Route("/health", health), Route("/v1/models", models), Route("/v1/models/{name:path}", models)]
    for path in _MODEL_ROUTES:
        routes.append(Route(path, _Endpoint(service.routes.get(path, unsuited), guard), methods=["POST"]))
    kinds = (ApiError, PacklaneError, HTTPException, Exception)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(kinds, _error_response))


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{request.method} {request.url.path}: {error.detail}")
    elif not isinstance(error, ApiError):
        error = (
            ApiError(400, str(error)) if isinstance(error, PacklaneError) else ApiError(500, "internal error")
        )
    return error.response()


@dataclass
class _Endpoint:
    """Plain ASGI, so that a request counts, and its client is watched, until its last byte is sent."""

    handle: Handler
    guard: _Guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        self.guard.check_key(request)
        with ExitStack() as cleanup, suppress(ClientDisconnect):
            self.guard.admit(cleanup)
            body = await _read_body(request)

            async def respond() -> None:
                response = await self.handle(body, cleanup)
                await response(scope, _never, send)

            # Once the body is read, the only message left is the disconnect.
            work, gone = asyncio.create_task(respond()), asyncio.ensure_future(receive())
            cleanup.callback(work.cancel)
            cleanup.callback(gone.cancel)
            await asyncio.wait((work, gone), return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                work.result()


async def _never() -> Message:
    return await asyncio.Future[Message]()


async def _read_body(request: Request) -> bytes:
    too_large = ApiError(413, f"the body is larger than {MAX_BODY_BYTES} bytes", code="request_too_large")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError as error:
        raise ApiError(408, f"the body took more than {_BODY_SECONDS} s to arrive") from error
    return bytes(body)
