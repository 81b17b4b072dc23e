"""The routes, and the life of a request from its first byte to its last."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._errors import PacklaneError
from . import page
from .access import Access
from .bodies import BodyReader, decode_object
from .call import Queue, Service
from .errors import ApiError
from .events import Json
from .records import Metrics, Record

MODEL_ROUTES = (
    *(
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/responses",
        "/v1/messages",
        "/v1/messages/count_tokens",
    ),
    *("/v1/embeddings", "/v1/rerank", "/tokenize", "/detokenize"),
)
# Monitors ask for these every few seconds.
_UNLOGGED = ("/health", "/metrics")
# They parse, render templates and tokenize. A few keep one large request from holding up the others.
_PREPARING_THREADS = 4
_RECORD = "packlane.record"


class App:
    def __init__(
        self, services: Sequence[Service], access: Access, queue: int, log: Callable[[str], None]
    ) -> None:
        self.access = access
        self.bodies = BodyReader()
        slots = sum(service.slots for service in services)
        self.queue = Queue(slots + queue, ThreadPoolExecutor(_PREPARING_THREADS))
        self.closing = asyncio.Event()
        """Once it is set, every request to a model ends with an error."""
        self._services = {service.name: service for service in services}
        self._log = log
        self._created = int(time.time())
        busy_slots = {service.name: partial(getattr, service, "busy_slots") for service in services}
        self._metrics = Metrics(lambda: self.queue.requests, busy_slots)
        routes = [
            Route("/health", self._health),
            Route("/metrics", self._show_metrics),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._models),
            *page.routes(),
            *(Route(path, _Endpoint(self), methods=["POST"]) for path in MODEL_ROUTES),
        ]
        self._paths = {route.path for route in routes}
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
        request = Request(scope)
        scope[_RECORD] = record = Record(
            request.client.host if request.client else "", request.method, scope["path"]
        )

        async def send_and_note(message: Message) -> None:
            record.status = message.get("status", record.status)
            await send(message)

        try:
            self.access.check_browser(request)
        except ApiError as error:
            await error.response(record.path)(scope, receive, send_and_note)
        else:
            await self._routes(scope, receive, send_and_note)
        finally:
            if record.path not in _UNLOGGED:
                self._metrics.add(record, record.path if record.path in self._paths else "other")
                self._log(record.line())

    def service_for(self, path: str, name: object) -> Service:
        """Many clients send a fixed name, so any name will do where only one model could be meant."""
        suited = [service for service in self._services.values() if path in service.routes]
        if not isinstance(name, str | None):
            raise ApiError(400, "model: must be a string", param="model")
        if (named := self._services.get(name or "")) in suited:
            return named
        if named or not suited:
            others = [named] if named else self._services.values()
            offers = "; ".join(f"{one.name} serves only {', '.join(one.routes)}" for one in others)
            raise ApiError(400, offers, param="model")
        if len(suited) == 1 or not name:
            return suited[0]
        names = ", ".join(service.name for service in suited)
        raise ApiError(
            404, f"there is no model {name!r}, only {names}", param="model", code="model_not_found"
        )

    async def _health(self, _: Request) -> Response:
        services = self._services.values()
        slots, busy = sum(one.slots for one in services), sum(one.busy_slots for one in services)
        return JSONResponse(
            {"status": "ok", "slots": slots, "busy_slots": busy, "requests": self.queue.requests}
        )

    async def _show_metrics(self, request: Request) -> Response:
        self.access.identify(request)
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_LATEST)

    async def _models(self, request: Request) -> Response:
        self.access.identify(request)
        if (wanted := request.path_params.get("name")) is None:
            return JSONResponse({"object": "list", "data": list(map(self._card, self._services.values()))})
        if wanted not in self._services:
            raise ApiError(404, f"there is no model {wanted!r}", param="model", code="model_not_found")
        return JSONResponse(self._card(self._services[wanted]))

    def _card(self, service: Service) -> Json:
        card = {"id": service.name, "object": "model", "created": self._created, "owned_by": "packlane"}
        return card | {"routes": list(service.routes)}


async def _error_response(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{request.method} {path}: {error.detail}")
    elif not isinstance(error, ApiError):
        error = (
            ApiError(400, str(error)) if isinstance(error, PacklaneError) else ApiError(500, "internal error")
        )
    return error.response(path)


class _Endpoint:
    """Plain ASGI, so that a request's work stops when its client goes or the server closes."""

    def __init__(self, app: App) -> None:
        self._app = app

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
                await send({"type": "http.response.body", "body": error.event(scope["path"]).encode()})

    async def _serve(self, request: Request, send: Send) -> None:
        client = self._app.access.identify(request)
        body = await self._app.bodies.read(request)
        call = self._app.queue.admit(client, request.scope[_RECORD])

        async def respond() -> None:
            call.body = await call.in_thread(lambda: decode_object(body))
            service = self._app.service_for(call.record.path, call.body.get("model"))
            call.record.model = service.name
            response = await service.routes[call.record.path](call)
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
