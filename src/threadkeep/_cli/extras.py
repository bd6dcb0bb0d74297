"""Names a missing extra when a command starts."""

from importlib.util import find_spec

from threadkeep._errors import missing_extra


def require(purpose: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra(extra, purpose)


def require_server() -> None:
    require("The server", "server", "fastapi", "uvicorn", "jwt", "prometheus_client")
