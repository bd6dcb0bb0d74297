"""The middleware that checks each request's token and limits, and logs and counts it.

A path needs a token unless it is listed as public, so a new route cannot forget to ask for one.
"""

import time
from collections.abc import Collection
from http import HTTPMethod
from urllib.parse import quote_from_bytes

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadkeep._server import logger
from threadkeep._server.http.body import SMALL_BODY, read_body, require_shallow
from threadkeep._server.http.errors import describe, error_response
from threadkeep._server.service import Metrics, Service
from threadkeep._threads import on_thread

_HEADERS = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))


def is_public(path: str, public: Collection[str]) -> bool:
    """Whether a path needs no token. An entry that ends in `*` matches any ending."""
    return any(path.startswith(one[:-1]) if one[-1] == "*" else path == one for one in public)


class Gate:
    def __init__(
        self, app: ASGIApp, service: Service, public: Collection[str], verbatim: tuple[str, ...]
    ) -> None:
        self._app = app
        self._public = public
        self._verbatim = verbatim
        self._metrics = service.metrics
        self._max_body = service.settings.max_body
        self._access = service.access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            with self._metrics.in_flight.track_inprogress():
                await self._answer(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 0
        state = scope.setdefault("state", {})

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], list(message.get("headers", ()))
                named = {name for name, _ in headers}
                message["headers"] = headers + [h for h in _HEADERS if h[0] not in named]
            await send(message)

        try:
            await self._app(scope, await self._admit(scope, receive), sending)
        except ClientDisconnect:
            status = 499
        except Exception as error:  # noqa: BLE001 (uvicorn would log its text)
            trusted = "caller" in state and state["caller"].is_service
            if status:
                describe(error, trusted=trusted)  # too late for an answer, but not for the log
            else:
                await error_response(error, trusted=trusted)(scope, receive, sending)
        finally:
            route = getattr(scope.get("route"), "path", None) or "-"
            record(self._metrics, scope["method"], route, status, time.perf_counter() - began)

    async def _admit(self, scope: Scope, receive: Receive) -> Receive:
        if scope["path"].startswith(self._verbatim):
            # Routed before it is decoded, so that an id may hold a slash.
            scope["path"] = quote_from_bytes(scope["raw_path"], safe="/%")
            scope["threadkeep.undecoded"] = True
        request, limit = Request(scope, receive), SMALL_BODY
        if not is_public(scope["path"], self._public):
            address = request.client.host if request.client else None
            scope["state"]["caller"] = await self._access.identify(request.headers, address)
            limit = self._max_body
        body = await read_body(request, limit)
        if len(body) > SMALL_BODY:
            await on_thread(require_shallow, body)
        else:
            require_shallow(body)
        waiting: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        return replay


def record(metrics: Metrics, method: str, route: str, status: int, seconds: float) -> None:
    """Log and count a request by its route's pattern, since a path can hold ids and text."""
    method = method if method in HTTPMethod.__members__ else "-"
    metrics.requests.labels(method, route, status).inc()
    metrics.seconds.labels(method, route).observe(seconds)
    logger.info("%s %s %d %.1f ms", method, route, status, seconds * 1000)
