"""Errors in the shape of the API that a route belongs to."""

import os
from typing import Any

from starlette.responses import JSONResponse

from .._system.progress import note
from .events import event, named_event

_KINDS = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}
_ANTHROPIC_KINDS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
}


class ApiError(Exception):
    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None):
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code

    def response(self, path: str) -> JSONResponse:
        headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(self.status)
        return JSONResponse(self._body(path), self.status, headers)

    def event(self, path: str) -> str:
        """The last event of a stream that fails."""
        body = self._body(path)
        if path == "/v1/responses":
            return named_event(body["error"] | body | {"type": "error"})
        return named_event(body) if "type" in body else event(body)

    def _body(self, path: str) -> dict[str, Any]:
        # A client's own words come back in messages, and may hold lone surrogates.
        message, param = (
            text and text[:1000].encode(errors="replace").decode() for text in (str(self), self.param)
        )
        if path.startswith("/v1/messages"):
            kind = _ANTHROPIC_KINDS.get(self.status, "invalid_request_error")
            return {"type": "error", "error": {"type": kind, "message": message}}
        kind = _KINDS.get(self.status, "invalid_request_error")
        return {"error": {"message": message, "type": kind, "param": param, "code": self.code}}


def model_failure(error: Exception) -> ApiError:
    """The server's log gets the whole cause. A client is not shown one that may hold a path."""
    note(f"error: {error}")
    return ApiError(
        500, "the model failed; the server's log has the cause" if os.sep in str(error) else str(error)
    )
