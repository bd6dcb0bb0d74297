"""The router and body types of all routes, which keep JSON and path parameters verbatim."""

import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, Generic, TypeVar

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict

from threadkeep import InputError
from threadkeep._server.http.body import SMALL_BODY
from threadkeep._server.http.encoding import decode, encode, unescape
from threadkeep._threads import on_thread

T = TypeVar("T")

SessionRef = Annotated[str, Path(description="The session's id, percent-encoded, or its `ref`.")]
App = Annotated[str | None, Query(min_length=1, description="The app, for data kept within one.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Time = str | float

_FAILURE = {"$ref": "#/components/schemas/Failure"}


class Arguments(BaseModel):
    """A request's body. A misspelt field is refused, and not read as one left out."""

    model_config = ConfigDict(extra="forbid", strict=True)

    def given(self, *without: str) -> dict[str, Any]:
        """The fields that were sent and not null, so that the library's defaults apply."""
        return {
            name: value
            for name in self.model_fields_set.difference(without)
            if (value := getattr(self, name)) is not None
        }


@dataclass(frozen=True, slots=True)
class Listed(Generic[T]):
    items: list[T]


@dataclass(frozen=True, slots=True)
class Paged(Generic[T]):
    """Pass `cursor` to get the next page. It is null on the last."""

    items: list[T]
    cursor: str | None


@dataclass(frozen=True, slots=True)
class Written:
    """The number of the last entry written."""

    seq: int


def idempotency_key(request: Request, key: str | None) -> str | None:
    """Take the key from the body's `key`, or from the Idempotency-Key header."""
    header = request.headers.get("idempotency-key")
    if header is not None:
        with suppress(UnicodeError):  # Starlette reads headers as Latin-1, and most send UTF-8
            header = header.encode("latin-1").decode()
    if None not in (header, key) and header != key:
        raise InputError("The Idempotency-Key header and the body's key differ. Send one.")
    return header if key is None else key


class _Parsed(Request):
    async def json(self) -> Any:
        return self.scope["threadkeep.json"]


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        known = {field.alias for field in self.dependant.query_params}

        async def verbatim(request: Request) -> Response:
            # Ignoring ?dry_run= or ?user= where it does not apply would do real harm.
            strict = request.scope["query_string"] and self.path.startswith("/v1/")
            if strict and (unknown := request.query_params.keys() - known):
                raise InputError(f"This route has no query parameter {min(unknown)!r:.40}.")
            scope, body = request.scope, await request.body()
            if scope.get("threadkeep.undecoded"):
                given = scope["path_params"].items()
                scope["path_params"] = {name: unescape(v, "The path") for name, v in given}
            # No cookie authorises a request, so a body of any declared type is safe to read.
            others = [header for header in scope["headers"] if header[0] != b"content-type"]
            scope["headers"] = [*others, (b"content-type", b"application/json")]
            parsed = _Parsed(scope, request.receive)
            parsed._body = body
            caller = scope["state"].get("caller")
            user, reads = caller and caller.token_user, request.method == "GET"
            async with request.app.state.service.concurrency.of(user, reads=reads):
                if len(body) > SMALL_BODY:
                    scope["threadkeep.json"] = await on_thread(decode, body)
                else:
                    scope["threadkeep.json"] = decode(body) if body else None
                return await handle(parsed)

        return verbatim


class Router(APIRouter):
    """A router whose endpoints return a Response, None for 204, or any value to send as JSON.

    The return annotation documents the answer. A plain `def` runs on a thread, and may block.
    """

    def __init__(self, prefix: str = "", tag: str | None = None, **options: Any) -> None:
        failure = {"description": "An error", "content": {"application/json": {"schema": _FAILURE}}}
        super().__init__(
            prefix=prefix,
            tags=[tag] if tag else None,
            route_class=_Route,
            responses={"4XX": failure, "5XX": failure},
            generate_unique_id_function=lambda route: f"{tag}_{route.name}" if tag else route.name,
            **options,
        )

    def add_api_route(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        if inspect.signature(endpoint).return_annotation is None:
            options["status_code"] = 204
        status = options.get("status_code") or 200
        options["response_model"] = None  # see openapi.py

        def answer(result: object) -> Response:
            if isinstance(result, Response):
                return result
            if status == 204:
                return Response(status_code=204)
            return Response(encode(result), status, media_type="application/json")

        @wraps(endpoint)
        async def blocking(**arguments: Any) -> Response:
            return await on_thread(lambda: answer(endpoint(**arguments)))

        @wraps(endpoint)
        async def awaiting(**arguments: Any) -> Response:
            return answer(await endpoint(**arguments))

        wrapped = awaiting if inspect.iscoroutinefunction(endpoint) else blocking
        wrapped.__dict__["answers"] = inspect.signature(endpoint).return_annotation
        super().add_api_route(path, wrapped, **options)
