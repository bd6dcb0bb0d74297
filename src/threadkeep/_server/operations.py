"""Routes for those who run the server: health, readiness and metrics."""

from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from threadkeep._server.http.routing import Router
from threadkeep._server.service import Calling

router = Router(tag="operations")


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
    await request.app.state.service.ping()
    return Status("ok")


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(call: Calling) -> Response:
    """This process's figures, for Prometheus."""
    call.caller.require_service("read the metrics")
    return Response(generate_latest(call.service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
