"""Reading and decoding the body of a request, within limits on its size, its time and its structure."""

import asyncio
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request

from .errors import ApiError

MAX_BODY_BYTES = 8_000_000
MAX_STRINGS = 200_000
MAX_CONTAINERS = 50_000
MAX_VALUES = 1_200_000

_BODY_SECONDS = 60
_MAX_ARRIVING_BYTES = 32 * MAX_BODY_BYTES


class BodyReader:
    """A body that is still arriving has no place in the queue, so all such bodies share a limit."""

    def __init__(self) -> None:
        self._arriving_bytes = 0

    async def read(self, request: Request) -> bytes:
        too_large = ApiError(413, f"the body is larger than {MAX_BODY_BYTES} bytes", code="request_too_large")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._arriving_bytes += len(chunk)
                    if len(body) > MAX_BODY_BYTES:
                        raise too_large
                    if self._arriving_bytes - len(body) > _MAX_ARRIVING_BYTES and len(body) > len(chunk):
                        raise ApiError(429, "the server is busy receiving other requests", code="queue_full")
        except TimeoutError as error:
            raise ApiError(408, f"the body took more than {_BODY_SECONDS} s to arrive") from error
        finally:
            self._arriving_bytes -= len(body)
        return bytes(body)


def decode_object(body: bytes) -> dict[str, Any]:
    _check_structure(body)
    try:
        values = from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise ApiError(400, f"the body is not valid JSON: {error}") from error
    if not isinstance(values, dict):
        raise ApiError(400, "the body must be a JSON object")
    return values


def _check_structure(body: bytes) -> None:
    """Two bytes of JSON can become a large Python object, so values are counted before they are made."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    _require_at_most(unescaped.count(b'"') // 2, MAX_STRINGS, "keys and strings")
    structure = b"".join(unescaped.split(b'"')[::2])
    _require_at_most(structure.count(b"{") + structure.count(b"["), MAX_CONTAINERS, "objects and arrays")
    _require_at_most(structure.count(b","), MAX_VALUES, "values")


def _require_at_most(count: int, limit: int, kind: str) -> None:
    if count > limit:
        raise ApiError(
            413, f"the body has {count} {kind}, and the limit is {limit}", code="request_too_large"
        )
