"""Errors in the shape of OpenAI's."""

import os
from typing import Any

from starlette.responses import JSONResponse

from .._system.progress import note


class ApiError(Exception):
    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None):
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code

    def body(self) -> dict[str, Any]:
        kind = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}.get(
            self.status, "invalid_request_error"
        )
        # A client's own words come back in messages, and may hold lone surrogates.
        message, param = (
            text and text[:1000].encode(errors="replace").decode() for text in (str(self), self.param)
        )
        return {"error": {"message": message, "type": kind, "param": param, "code": self.code}}

    def response(self) -> JSONResponse:
        headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(self.status)
        return JSONResponse(self.body(), self.status, headers)


def model_failure(error: Exception) -> ApiError:
    """The server's log gets the whole cause. A client is not shown one that may hold a path."""
    if isinstance(error, ApiError):
        return error
    note(f"error: {error}")
    return ApiError(
        500, "the model failed; the server's log has the cause" if os.sep in str(error) else str(error)
    )
