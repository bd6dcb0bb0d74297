"""Puts the application together, and runs it on uvicorn."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI

from threadkeep import InputError, Store
from threadkeep._server import inspector, openapi, operations, v1
from threadkeep._server.foundry import routes as foundry
from threadkeep._server.foundry.processing import Processor
from threadkeep._server.gate import Gate
from threadkeep._server.gateway.proxy import Gateway
from threadkeep._server.gateway.upstreams import upstreams_of
from threadkeep._server.http.errors import reshape_framework_errors
from threadkeep._server.http.protocol import Protocol
from threadkeep._server.mcp.route import mount_mcp
from threadkeep._server.runs import routes as runs
from threadkeep._server.runs.runner import Runner
from threadkeep._server.service import Service
from threadkeep._server.settings import Settings
from threadkeep._threads import on_thread

PUBLIC = ("/health", "/ready", "/openapi.json", "/docs", *inspector.PUBLIC)
"""The paths that need no token. They hold no stored data. A final `*` matches any ending."""

VERBATIM = ("/v1/", "/inspector/")
"""Under these, a path parameter may hold any character. Their routes must be a `Router`'s."""


def create_app(store: Store, settings: Settings, target: object = None) -> FastAPI:
    """Make the application. `target` is an agent or graph to host. The caller closes the store."""
    app = FastAPI(
        title="threadkeep",
        version=version("threadkeep"),
        description=openapi.DESCRIPTION,
        lifespan=_lifespan,
        openapi_url=None,  # openapi.py serves it, and /docs
        redirect_slashes=False,
        # FastAPI's own would record paths and exceptions, which can hold ids and text.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service = Service(store, settings, hosts=target is not None)
    app.state.foundry = Processor(store, settings.foundry_models)
    routers = [*v1.ROUTERS, operations.router, openapi.router, *inspector.ROUTERS, foundry.router]
    if target is not None:
        app.state.runner = Runner(service, runs.host_for(target, store, settings.allow))
        routers.append(runs.router)
    # As one flat list, since FastAPI matches an included router's routes twice for each request.
    app.router.routes += [route for router in routers for route in router.routes]
    mount_mcp(app)

    reshape_framework_errors(app)
    openapi.complete_openapi(app, PUBLIC)
    app.add_middleware(Gate, service=service, public=PUBLIC, verbatim=VERBATIM)
    if settings.upstreams:
        # Outside the gate, since Authorization holds the provider's key there.
        taken = {getattr(route, "path", "/").split("/")[1] for route in app.routes}
        upstreams = upstreams_of(settings.upstreams, taken)
        app.add_middleware(Gateway, service=service, upstreams=upstreams, taken=taken)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.foundry.start()
    yield
    if app.state.service.hosts:
        await app.state.runner.close()
    await on_thread(app.state.foundry.close)


def listen(host: str, port: int) -> socket.socket:
    """Open the socket to serve on. Port 0 takes a free one."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        bound = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host!r:.80}, port {port}: {error}. Choose another --host or --port."
        ) from None
    # asyncio turns Nagle's delay off only on a socket that names TCP as its protocol.
    return socket.socket(family, kind, protocol, bound.detach())


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_server(app: FastAPI) -> uvicorn.Server:
    """Make a server to start with `run([listener])`. SIGINT, SIGTERM or `should_exit` stops it."""
    # It would show paths and query strings, to any handler that a hosted application adds.
    logging.getLogger("uvicorn.access").disabled = True
    config = uvicorn.Config(
        app,
        http=Protocol,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # outlasts a load balancer's idle connections
        timeout_graceful_shutdown=app.state.service.settings.grace,
    )
    return uvicorn.Server(config)
