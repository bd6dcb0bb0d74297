"""The API's description: the OpenAPI document, and the page at /docs that is made from it."""

from collections.abc import Collection
from functools import lru_cache
from html import escape
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.routing import iter_route_contexts

from threadkeep._plain import Json
from threadkeep._server.auth.access import ENCODED_USER_HEADER, USER_HEADER
from threadkeep._server.gate import is_public
from threadkeep._server.http.encoding import encode
from threadkeep._server.http.errors import Failure
from threadkeep._server.http.routing import Router

router = Router(include_in_schema=False)

DESCRIPTION = (
    "Sessions, context, memory and handover. Send `Authorization: Bearer TOKEN`. "
    "An unknown field or query parameter is refused. A session's `ref` works in place of its id "
    "in a path: it is `sha256-` and the hex SHA-256 of the id in UTF-8. On the memory routes, "
    "`app` chooses an app's memory and `scope` a shared one; with neither, it is the user's "
    "memory outside any app. Bytes are base64. State that JSON lacks, such as a date, comes as "
    "a string, and NaN as null."
)
_STYLE = (
    ":root{color-scheme:light dark}body{font:16px/1.5 system-ui;max-width:50rem;margin:2rem auto;"
    "padding:0 1rem}h3{font:600 1rem monospace;margin:1.5rem 0 0}p{margin:.3rem 0}"
)
_USER_HEADERS = {
    USER_HEADER: "The user that the service token acts for, in UTF-8.",
    ENCODED_USER_HEADER: "The same, percent-encoded, for an id that a header cannot hold.",
}


def complete_openapi(app: FastAPI, public: Collection[str]) -> None:
    """Add to FastAPI's document what the gate asks for, and what the routes answer."""
    generate = app.openapi

    def openapi() -> Json:
        schema = generate()
        if "security" not in schema:  # FastAPI keeps the document
            _add_answers(schema, app)
            _add_access(schema, public)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _add_answers(schema: Json, app: FastAPI) -> None:
    """Describe the answers with msgspec, since they hold structs that pydantic cannot describe."""
    places, kinds = [], []
    for route in iter_route_contexts(app.routes):
        kind = getattr(route.endpoint, "answers", None)
        if kind not in (None, Response) and route.include_in_schema:
            for method in route.methods or ():
                responses = schema["paths"][route.path_format][method.lower()]["responses"]
                places.append(responses[str(route.status_code or 200)])
                kinds.append(kind)
    described, parts = msgspec.json.schema_components(
        [Failure, *kinds], ref_template="#/components/schemas/{name}"
    )
    schema["components"]["schemas"].update(parts)
    for place, answer in zip(places, described[1:], strict=True):
        place["content"] = {"application/json": {"schema": answer}}


def _add_access(schema: Json, public: Collection[str]) -> None:
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    headers = [
        {"name": name, "in": "header", "description": text, "schema": {"type": "string"}}
        for name, text in _USER_HEADERS.items()
    ]
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            if is_public(path, public):
                operation["security"] = []
            else:
                operation.setdefault("parameters", []).extend(headers)
    schema["security"] = [{"token": []}]


@router.get("/docs")
async def docs(request: Request) -> Response:
    """List the routes. FastAPI's own page would load its scripts from a third party."""
    policy = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
    return HTMLResponse(_described(request.app)[1], headers=policy)


@router.get("/openapi.json")
async def openapi(request: Request) -> Response:
    return Response(_described(request.app)[0], media_type="application/json")


@lru_cache(maxsize=1)
def _described(app: FastAPI) -> tuple[bytes, bytes]:
    """Make the document and the page once, since anyone may ask for them at any rate."""
    schema = app.openapi()
    return encode(schema), _page(schema).encode()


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
