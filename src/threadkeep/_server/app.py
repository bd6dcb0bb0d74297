"""Puts the application together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI

from threadkeep._api.store import Store
from threadkeep._server import inspector, operations, v1
from threadkeep._server.foundry import routes as foundry
from threadkeep._server.foundry.processing import Processor
from threadkeep._server.gate import Gate
from threadkeep._server.http.errors import reshape_framework_errors
from threadkeep._server.mcp import route as mcp_http
from threadkeep._server.openapi import complete_openapi
from threadkeep._server.runs import routes as runs
from threadkeep._server.runs.runner import Runner
from threadkeep._server.service import Service
from threadkeep._server.settings import Settings
from threadkeep._server.threads import on_thread

PUBLIC = ("/health", "/ready", "/openapi.json", "/docs", *inspector.PUBLIC)
"""The paths that need no token. They hold no stored data. A final `*` matches any ending."""

VERBATIM = ("/v1/", "/inspector/")
"""Under these, a path parameter may hold any character. Their routes must be a `Router`'s."""


def create_app(store: Store, settings: Settings, target: object = None) -> FastAPI:
    """`target` is an agent or a graph to host. The store stays the caller's to close."""
    app = FastAPI(
        title="threadkeep",
        version=version("threadkeep"),
        description="Sessions, context, memory and handover. Send `Authorization: Bearer TOKEN`.",
        lifespan=_lifespan,
        openapi_url=None,  # operations.py serves it, and /docs
        redirect_slashes=False,
        # FastAPI's own would record paths and exceptions, which can hold ids and text.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service = Service(store, settings, hosts=target is not None)
    app.state.foundry = Processor(store._resources, settings.foundry_models)
    routers = [*v1.ROUTERS, operations.router, *inspector.ROUTERS, foundry.router]
    if target is not None:
        app.state.runner = Runner(service, runs.host_for(target, store, settings.allow))
        routers.append(runs.router)
    # As one flat list, since FastAPI matches an included router's routes twice for each request.
    app.router.routes += [route for router in routers for route in router.routes]
    mcp_http.mount(app)

    reshape_framework_errors(app)
    complete_openapi(app, PUBLIC)
    app.add_middleware(Gate, service=service, public=PUBLIC, verbatim=VERBATIM)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.foundry.start()
    yield
    if app.state.service.hosts:
        await app.state.runner.close()
    await on_thread(app.state.foundry.close)
