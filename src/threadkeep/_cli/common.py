"""What every subcommand shares: `--store`, `--json`, and how results are printed."""

import os
import re
import sys
from collections.abc import Iterable
from datetime import timedelta
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from threadkeep._api.sessions.session import Session
from threadkeep._api.store import SessionInfo, Store, describe, open
from threadkeep._cli.output import print_lines
from threadkeep._errors import InputError, NotFoundError
from threadkeep._plain import printable
from threadkeep._server.http.encoding import dumps
from threadkeep._storage.urls import connect, is_server

DEFAULT_STORE = "threadkeep.db"

StoreUrl = Annotated[
    str,
    typer.Option(
        "--store",
        envvar="THREADKEEP_STORE",
        metavar="URL",
        help="A file's path, postgresql://… or dynamodb://….",
    ),
]
UnusedStore = Annotated[
    str | None,
    typer.Option("--store", metavar="URL", help="Ignored: this opens no store of yours."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_MAY_HOLD_A_PASSWORD = re.compile("@|password|pwd", re.IGNORECASE)
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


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


def to_json(value: object, *, indent: int | None = 2, ascii: bool = False) -> str:
    """The same JSON as the routes give."""
    return printable(dumps(value, indent=indent, ascii=ascii))


def print_json(value: object, *, indent: int | None = 2) -> None:
    """Valid UTF-8, whatever the encoding of standard output."""
    ascii = (sys.stdout.encoding or "").lower() not in ("utf-8", "utf8")
    print(to_json(value, indent=indent, ascii=ascii), flush=True)


def print_result(value: object, lines: Iterable[str], as_json: bool) -> None:
    """A list goes under "items", as on the routes, so that fields can be added beside it."""
    if as_json:
        print_json({"items": value} if isinstance(value, list) else value)
    else:
        print_lines(lines)


def read_duration(text: str, flag: str) -> timedelta:
    match = _DURATION.fullmatch(text.strip().lower())
    try:
        if match:
            return timedelta(**{_UNITS[match[2]]: float(match[1])})
    except OverflowError:
        pass
    raise InputError(f"{flag} is {text!r:.40}. Give a duration such as 90s, 15m, 12h, 30d or 2w.")
