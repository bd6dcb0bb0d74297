"""Loads what a command works on: an existing store, the user's objects, and optional extras."""

import os
import re
import sys
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any

from threadkeep import InputError, NotFoundError, Session, Store, open
from threadkeep._errors import missing_extra
from threadkeep._storage.urls import connect, is_server
from threadkeep.backends import Backend

_MAY_HOLD_A_PASSWORD = re.compile("@|password|pwd", re.IGNORECASE)


def is_missing_file(url: str) -> bool:
    # Unlike pathlib's, these functions do not raise for a path that is too long or names no home.
    found = os.path.exists(os.path.expanduser(url))  # noqa: PTH110, PTH111
    return not (found or is_server(url) or url == ":memory:")


def shown_store(url: str) -> str:
    """The store as a command that is run elsewhere would name it, unless that may be a secret."""
    if _MAY_HOLD_A_PASSWORD.search(url):
        return "STORE"
    return url if is_server(url) else os.path.abspath(os.path.expanduser(url))  # noqa: PTH100, PTH111


def connect_existing(url: str, *, set_up: bool = False) -> Backend:
    """Connect to a store without making one at a mistyped place.

    `set_up` lets a command that may run before the application create a PostgreSQL schema.
    """
    if is_missing_file(url):
        place = "that path" if _MAY_HOLD_A_PASSWORD.search(url) else f"{url:.300}"
        raise NotFoundError(
            f"There is no store at {place}. Give a file or a URL with --store or THREADKEEP_STORE."
        )
    return connect(url, create=None if set_up and is_server(url) else False)


def open_existing(place: str | Backend, *, set_up: bool = False, **options: Any) -> Store:
    """Open a store that exists, and leave its jobs alone."""
    backend = connect_existing(place, set_up=set_up) if isinstance(place, str) else place
    try:
        return open(backend, background=False, **options)
    except BaseException:
        backend.close()
        raise


def last_inputs(session: Session, at: int | None = None) -> dict[str, Any]:
    """Read the format, system prompt, tools, model and policy of the last request, if any."""
    logged = [e.data for e in session.entries(kinds=["inputs"]) if at is None or e.seq <= at]
    return logged[-1] if logged else {}


def load_object(target: str) -> object:
    """Import what `module:name` names, looking in the current folder too."""
    module, _, name = target.partition(":")
    if not module or not name or module.startswith("."):
        raise InputError(f"{target!r:.80} is not of the form module:name, such as app:store.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return attrgetter(name)(import_module(module))
    except (ImportError, AttributeError) as error:
        raise InputError(f"{target} cannot be loaded: {error}.") from error


def require(purpose: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra(extra, purpose)


def require_server() -> None:
    require("The server", "server", "fastapi", "uvicorn", "httptools", "jwt", "prometheus_client")
