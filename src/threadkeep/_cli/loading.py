"""Loads what a command needs: an existing store, the user's own objects, and optional extras."""

import os
import re
import sys
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any

from threadkeep._api.sessions.info import SessionInfo, describe
from threadkeep._api.sessions.session import Session
from threadkeep._api.store import Store, open
from threadkeep._errors import InputError, NotFoundError, missing_extra
from threadkeep._storage.urls import connect, is_server

_MAY_HOLD_A_PASSWORD = re.compile("@|password|pwd", re.IGNORECASE)


def is_missing_file(url: str) -> bool:
    # Unlike pathlib's, these functions do not raise for a path that is too long or names no home.
    found = os.path.exists(os.path.expanduser(url))  # noqa: PTH110, PTH111
    return not (found or is_server(url) or url == ":memory:")


def open_existing(url: str, *, set_up: bool = False, **options: Any) -> Store:
    """Open a store without making one at a mistyped place, or starting on its jobs.

    `set_up` lets a command that may run before the application create a PostgreSQL schema.
    """
    if is_missing_file(url):
        place = "that path" if _MAY_HOLD_A_PASSWORD.search(url) else f"{url:.300}"
        raise NotFoundError(
            f"There is no store at {place}. Give a file or a URL with --store or THREADKEEP_STORE."
        )
    backend = connect(url, create=None if set_up and is_server(url) else False)
    try:
        return open(backend, background=False, **options)
    except BaseException:
        backend.close()
        raise


def load_object(target: str) -> object:
    """What `module:name` names, looking in the current folder too."""
    module, _, name = target.partition(":")
    if not module or not name or module.startswith("."):
        raise InputError(f"{target!r:.80} is not of the form module:name, such as app:store.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return attrgetter(name)(import_module(module))
    except (ImportError, AttributeError) as error:
        raise InputError(f"{target} cannot be loaded: {error}.") from error


def info_of(session: Session) -> SessionInfo:
    return describe(session._log, session._log.head())


def require(purpose: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra(extra, purpose)


def require_server() -> None:
    require("The server", "server", "fastapi", "uvicorn", "jwt", "prometheus_client")
