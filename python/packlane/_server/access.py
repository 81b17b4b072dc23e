"""Who may call the server: API keys, and the checks that keep other people's web pages out.

A browser lets any page send a request to this machine. Without a key, the server therefore refuses a request
that names another page as its origin, or that reaches it under a name which a stranger could point here.
"""

import ipaddress
import secrets
import socket
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import Request

from .._errors import PacklaneError
from .errors import ApiError

ANY = "*"

# No one outside the local network can register a name that ends so.
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".home.arpa")


@dataclass(frozen=True)
class Access:
    keys: Sequence[str] = ()
    origins: Sequence[str] = ()
    """As `parse_origin` gives them."""
    hosts: Sequence[str] = ()
    """As `parse_host` gives them."""
    is_loopback: bool = True

    def check_browser(self, request: Request) -> None:
        """For every route. A page cannot know a key, so with one there is nothing to check."""
        if self.keys:
            return
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if host and not self._allows_host(_host_name(host)):
            message = f"the host {host!r} is not allowed; start the server with --allowed-host or --api-key"
            raise ApiError(403, message, code="host_not_allowed")
        if origin is not None:
            is_own = origin.lower().partition("://")[2] == host.lower()
            if not (is_own or {origin.lower(), ANY} & set(self.origins)):
                message = f"the origin {origin!r} is not allowed; start the server with --cors-origin"
                raise ApiError(403, message, code="origin_not_allowed")
        elif (
            request.headers.get("content-type", "").lower().startswith("text/plain")
            and request.method == "POST"
        ):
            message = "a body must have the type application/json, since any web page may send text/plain"
            raise ApiError(403, message, code="content_type_not_allowed")

    def identify(self, request: Request) -> Hashable:
        """The client, as far as it can be told from others: by its key or, without keys, by its address."""
        if not self.keys:
            return request.client and request.client.host
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = (bearer if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", ""))
        for number, key in enumerate(self.keys):
            if any(secrets.compare_digest(one.strip().encode("latin-1"), key.encode()) for one in given):
                return number
        raise ApiError(401, "the API key is missing or wrong", code="invalid_api_key")

    def _allows_host(self, name: str) -> bool:
        if name == "localhost" or name.endswith(".localhost") or {name, ANY} & set(self.hosts):
            return True
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name).version)
        is_private = bool(name) and ("." not in name or name.endswith(_PRIVATE_SUFFIXES))
        return not self.is_loopback and (is_private or name == socket.gethostname().lower())


def parse_origin(text: str) -> str:
    """As a browser would send it."""
    if text in (ANY, "null"):
        return text
    with suppress(ValueError):
        parts = urlsplit(text.strip().lower())
        if parts.scheme and parts.netloc and parts.path in ("", "/"):
            usual_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
            return f"{parts.scheme}://{parts.netloc.removesuffix(usual_port)}"
    raise PacklaneError(f"--cors-origin takes an origin such as https://app.example.com, or *, not {text!r}")


def parse_host(text: str) -> str:
    if not (name := _host_name(text.strip().rpartition("://")[2])):
        raise PacklaneError(f"--allowed-host takes a name such as llm.example.com, or *, not {text!r}")
    return name


def _host_name(host: str) -> str:
    """Without the port, and in lower case."""
    with suppress(ValueError):
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    return ""
