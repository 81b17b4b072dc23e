"""The routes, and the life of a request from its first byte to its last."""

import asyncio
import time
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._errors import PacklaneError
from .access import Access
from .bodies import BodyReader
from .call import Call, Handler, Queue, Service
from .errors import ApiError
from .replies import event

_MODEL_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/rerank")
# They parse, render templates and tokenize. A few keep one large request from holding up the others.
_PREPARING_THREADS = 4


class App:
    def __init__(self, service: Service, name: str, access: Access, queue: int) -> None:
        self.access = access
        self.bodies = BodyReader()
        self.queue = Queue(service.slots + queue, ThreadPoolExecutor(_PREPARING_THREADS))
        self.closing = asyncio.Event()
        """Once it is set, every request to the model ends with an error."""
        self._service = service
        self._card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "packlane"}
        routes = [
            Route("/health", self._health),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._models),
        ]
        for path in _MODEL_ROUTES:
            routes.append(
                Route(path, _Endpoint(self, service.routes.get(path, self._unsuited)), methods=["POST"])
            )
        kinds = (ApiError, PacklaneError, HTTPException, Exception)
        self._routes: ASGIApp = Starlette(
            routes=routes, exception_handlers=dict.fromkeys(kinds, _error_response)
        )
        if access.origins:
            self._routes = CORSMiddleware(
                self._routes,
                access.origins,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                allow_private_network=True,
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self.access.check_browser(Request(scope))
        except ApiError as error:
            await error.response()(scope, receive, send)
        else:
            await self._routes(scope, receive, send)

    async def _health(self, _: Request) -> Response:
        service = self._service
        load = {"slots": service.slots, "busy_slots": service.busy_slots, "requests": self.queue.requests}
        return JSONResponse({"status": "ok", **load})

    async def _models(self, request: Request) -> Response:
        self.access.identify(request)
        wanted = request.path_params.get("name")
        if wanted not in (None, self._card["id"]):
            raise ApiError(404, f"there is no model {wanted!r}", param="model", code="model_not_found")
        return JSONResponse(self._card if wanted else {"object": "list", "data": [self._card]})

    async def _unsuited(self, _: Call) -> Response:
        raise ApiError(
            400, f"{self._card['id']} serves only {' and '.join(self._service.routes)}", param="model"
        )


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{request.method} {request.url.path}: {error.detail}")
    elif not isinstance(error, ApiError):
        error = (
            ApiError(400, str(error)) if isinstance(error, PacklaneError) else ApiError(500, "internal error")
        )
    return error.response()


class _Endpoint:
    """Plain ASGI, so that a request's work stops when its client goes or the server closes."""

    def __init__(self, app: App, handle: Handler) -> None:
        self._app = app
        self._handle = handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent: list[Message] = []

        async def send_and_note(message: Message) -> None:
            await send(message)
            sent[:] = [message]

        with suppress(ClientDisconnect):
            request = self._serve(Request(scope, receive), send_and_note)
            if await _ends_before(request, self._app.closing.wait()):
                return
            error = ApiError(503, "the server is shutting down", code="shutting_down")
            if not sent:
                raise error
            if sent[0].get("more_body", sent[0]["type"] == "http.response.start"):
                await send({"type": "http.response.body", "body": event(error.body()).encode()})

    async def _serve(self, request: Request, send: Send) -> None:
        client = self._app.access.identify(request)
        call = self._app.queue.admit(await self._app.bodies.read(request), client)

        async def respond() -> None:
            response = await self._handle(call)
            if not isinstance(response, StreamingResponse):
                call.leave_queue()
            await response(request.scope, _never, send)

        try:
            # Once the body is read, the only message left is the disconnect.
            await _ends_before(respond(), request.receive())
        finally:
            call.close()


async def _ends_before(work: Awaitable[None], interruption: Awaitable[object]) -> bool:
    """Runs both until one ends. The other is cancelled, and has stopped when this returns."""
    tasks = asyncio.ensure_future(work), asyncio.ensure_future(interruption)
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        # A cancelled stream may still send a chunk, which must come before the response's last one.
        await asyncio.wait(tasks)
    if has_ended := not tasks[0].cancelled():
        tasks[0].result()
    return has_ended


async def _never() -> Message:
    return await asyncio.Future[Message]()
