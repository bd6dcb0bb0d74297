"""The page and its files. They hold no stored data, and so need no token."""

from functools import cache
from importlib.resources import files
from pathlib import PurePath

from fastapi import Response

from threadkeep import NotFoundError
from threadkeep._server.http.routing import Router

router = Router(include_in_schema=False)

_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # With no trusted type allowed, the browser refuses to read any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
}


@cache
def _files() -> dict[str, bytes]:
    found = (files(__package__) / "static").iterdir()
    return {one.name: one.read_bytes() for one in found if PurePath(one.name).suffix in _TYPES}


@router.get("/")
def page() -> Response:
    return static("index.html")


@router.get("/static/{file}")
def static(file: str) -> Response:
    if file not in _files():
        raise NotFoundError("The inspector has no such file. Load its page again.")
    return Response(_files()[file], media_type=_TYPES[PurePath(file).suffix], headers=_HEADERS)
