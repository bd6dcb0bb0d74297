"""Routes for those who run the server: health, readiness, metrics and the API's description."""

from dataclasses import dataclass
from functools import lru_cache
from html import escape
from typing import Any, NamedTuple

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from threadkeep._plain import Json
from threadkeep._server.http.encoding import encode
from threadkeep._server.http.routing import Router
from threadkeep._server.service import Calling

router = Router(tag="operations")

_STYLE = (
    ":root{color-scheme:light dark}body{font:16px/1.5 system-ui;max-width:50rem;margin:2rem auto;"
    "padding:0 1rem}h3{font:600 1rem monospace;margin:1.5rem 0 0}p{margin:.3rem 0}"
)


@dataclass(frozen=True, slots=True)
class Status:
    status: str


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def health() -> Status:
    """The process is up. It needs no token."""
    return Status("ok")


@router.head("/ready", include_in_schema=False)
@router.get("/ready")
async def ready(request: Request) -> Status:
    """The store answers, or else 503. It needs no token."""
    await request.app.state.service.probe()
    return Status("ok")


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(call: Calling) -> Response:
    """This process's figures, for Prometheus."""
    call.caller.require_service("read the metrics")
    return Response(generate_latest(call.service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/docs", include_in_schema=False)
async def docs(request: Request) -> Response:
    """Written here, since FastAPI's own page loads its scripts from a third party."""
    policy = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
    return HTMLResponse(_described(request.app).page, headers=policy)


@router.get("/openapi.json", include_in_schema=False)
async def openapi(request: Request) -> Response:
    return Response(_described(request.app).document, media_type="application/json")


class _Description(NamedTuple):
    document: bytes
    page: bytes


@lru_cache(maxsize=1)
def _described(app: FastAPI) -> _Description:
    """Made once, since anyone may ask for it at any rate."""
    schema = app.openapi()
    return _Description(encode(schema), _page(schema).encode())


def _page(schema: Json) -> str:
    routes = (
        _route_html(method, path, operation, schema["components"]["schemas"])
        for path, operations in schema["paths"].items()
        for method, operation in operations.items()
    )
    return (
        f'<!doctype html><html lang="en"><title>threadkeep API</title><style>{_STYLE}</style>'
        f"<h1>threadkeep API</h1><p>{escape(schema['info']['description'])} "
        f'<a href="openapi.json">openapi.json</a> has every type.</p>{"".join(routes)}</html>'
    )


def _route_html(method: str, path: str, operation: Json, schemas: Json) -> str:
    query = [p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"]
    answer = next(iter(operation["responses"].values()))
    lines = {
        "Query": query,
        "Body": _fields(operation.get("requestBody", {}), schemas),
        "Answer": _fields(answer, schemas),
    }
    listed = "".join(
        f"<p>{title}: <code>{escape(', '.join(names))}</code></p>"
        for title, names in lines.items()
        if names
    )
    text = escape(operation.get("description", ""))
    return f"<h3>{method.upper()} {escape(path)}</h3><p>{text}</p>{listed}"


def _fields(holder: Json, schemas: Json) -> list[str]:
    schema: Any = holder.get("content", {}).get("application/json", {}).get("schema", {})
    schema = schema.get("anyOf", [schema])[0]
    return list(
        schemas.get(schema.get("$ref", "").rpartition("/")[2], schema).get("properties", ())
    )
