"""Adds to FastAPI's OpenAPI document what the gate asks for, and what the routes answer."""

from collections.abc import Collection

import msgspec
from fastapi import FastAPI, Response
from fastapi.routing import iter_route_contexts

from threadkeep._plain import Json
from threadkeep._server.auth.access import ENCODED_USER_HEADER, USER_HEADER
from threadkeep._server.gate import is_public
from threadkeep._server.http.errors import Failure

_USER_HEADERS = {
    USER_HEADER: "The user that the service token acts for, in UTF-8.",
    ENCODED_USER_HEADER: "The same, percent-encoded, for an id that a header cannot hold.",
}


def complete_openapi(app: FastAPI, public: Collection[str]) -> None:
    generate = app.openapi

    def openapi() -> Json:
        schema = generate()
        if "security" not in schema:  # FastAPI keeps the document
            _add_answers(schema, app)
            _add_access(schema, public)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _add_answers(schema: Json, app: FastAPI) -> None:
    """By msgspec, since the library's results hold structs that pydantic cannot describe."""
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
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            if is_public(path, public):
                operation["security"] = []
            else:
                operation.setdefault("parameters", []).extend(
                    {
                        "name": name,
                        "in": "header",
                        "description": text,
                        "schema": {"type": "string"},
                    }
                    for name, text in _USER_HEADERS.items()
                )
    schema["security"] = [{"token": []}]
