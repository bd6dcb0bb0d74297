"""MCP at /mcp. Each request has a server of its own, bound to the caller's user.

So no state is kept between requests, and any process can answer any of them.
"""

from importlib.util import find_spec

from fastapi import FastAPI, Response
from starlette.types import Receive, Scope, Send

from threadkeep._errors import missing_extra
from threadkeep._server.http.errors import describe
from threadkeep._server.http.routing import App
from threadkeep._server.mcp.tools import REMEMBERING, WRITING, Tools
from threadkeep._server.service import Call, Calling


def mount_mcp(app: FastAPI) -> None:
    app.add_api_route("/mcp", _answer, methods=["POST"], include_in_schema=False)


def _answer(call: Calling, app: App = None) -> Response:
    """Prepare the answer on a thread, since the SDK's first import is slow."""
    return _Exchange(call, app)


class _Exchange(Response):
    """A response that leaves it to the SDK to read the body and to answer."""

    def __init__(self, call: Call, app: str | None) -> None:
        super().__init__()
        caller, settings = call.caller, call.service.settings
        tools = Tools(call.store, caller.require_user(), settings.shared_scopes, app=app)
        if find_spec("mcp") is None:
            raise missing_extra("mcp", "/mcp")
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from threadkeep._server.mcp.server import make_server

        def explain(error: Exception) -> str:
            return str(describe(error, trusted=caller.is_service)[1]["message"])

        self._call = call
        self._manager = StreamableHTTPSessionManager(
            make_server(tools, explain, WRITING if call.may_edit else REMEMBERING),
            json_response=True,
            stateless=True,
            max_request_body_size=settings.max_body,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        user = self._call.caller.token_user
        async with self._call.service.concurrency.of(user), self._manager.run():
            await self._manager.handle_request(scope, receive, send)
