"""The chat page, whose files are in the folder `page_files`."""

from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_FILES = {
    "/": ("index.html", "text/html"),
    "/chat.js": ("chat.js", "text/javascript"),
    "/markdown.js": ("markdown.js", "text/javascript"),
    "/chat.css": ("chat.css", "text/css"),
}
# The browser loads nothing from elsewhere, and runs no script that is written into the page.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def routes() -> list[Route]:
    """They need no key, since the page is where a user enters it."""
    return [Route(path, _send) for path in _FILES]


async def _send(request: Request) -> Response:
    name, kind = _FILES[request.scope["path"]]
    return Response(
        (files(__package__) / "page_files" / name).read_bytes(), headers=_HEADERS, media_type=kind
    )
