"""MCP at /mcp. Each request has a server of its own, bound to the caller's user.

So no state is kept between requests, and any process can answer any of them.
"""

from importlib import import_module
from importlib.util import find_spec

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from threadkeep._errors import MissingExtraError
from threadkeep._server.access import Caller
from threadkeep._server.errors import describe
from threadkeep._server.mcp_tools import Tools
from threadkeep._server.service import Service


def mount(app: FastAPI) -> None:
    app.add_route("/mcp", _Endpoint(app.state.service), methods=["POST"], include_in_schema=False)  # type: ignore[arg-type]


class _Endpoint:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._loaded = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller: Caller = scope["state"]["caller"]
        settings = self._service.settings
        tools = Tools(self._service.store, caller.require_user(), settings.shared_scopes)
        if not self._loaded:
            await run_in_threadpool(_load)  # it is slow, and would hold up other requests
            self._loaded = True
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from threadkeep._server.mcp_server import make_server

        def explain(error: Exception) -> str:
            return str(describe(error, trusted=caller.is_service)[1]["message"])

        manager = StreamableHTTPSessionManager(
            make_server(tools, explain),
            json_response=True,
            stateless=True,
            max_request_body_size=settings.max_body,
        )
        async with manager.run():
            await manager.handle_request(scope, receive, send)


def _load() -> None:
    if find_spec("mcp") is None:
        raise MissingExtraError.needing("mcp", "/mcp")
    import_module("threadkeep._server.mcp_server")
