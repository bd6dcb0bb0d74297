"""What every subcommand shares: `--store`, `--json`, and output that is safe for a terminal."""

import base64
import dataclasses
import json
import os
import re
import sys
from collections.abc import Mapping
from datetime import date, time, timedelta
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from threadkeep._api.store import Store, open
from threadkeep._backends.urls import is_server
from threadkeep._errors import InputError, NotFoundError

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
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# Control codes but for tab and newline, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MAY_HOLD_A_PASSWORD = re.compile("@|password|pwd", re.IGNORECASE)
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def open_existing(url: str, **options: Any) -> Store:
    """Open a store without making a new file at a mistyped path."""
    # Unlike pathlib's, these functions do not raise for a path that is too long or names no home.
    found = os.path.exists(os.path.expanduser(url))  # noqa: PTH110, PTH111
    if not is_server(url) and url != ":memory:" and not found:
        place = "that path" if _MAY_HOLD_A_PASSWORD.search(url) else f"{url:.300}"
        raise NotFoundError(
            f"There is no store at {place}. Give a file or a URL with --store or THREADKEEP_STORE."
        )
    return open(url, **options)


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


def printable(text: str) -> str:
    """Stored text with whatever a terminal would obey spelled out instead."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def to_json(value: object, *, indent: int | None = 2, ascii: bool = False) -> str:
    return printable(json.dumps(value, ensure_ascii=ascii, indent=indent, default=_jsonable))


def print_json(value: object) -> None:
    """Valid UTF-8, whatever the encoding of standard output."""
    print(to_json(value, ascii=(sys.stdout.encoding or "").lower() not in ("utf-8", "utf8")))


def _jsonable(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {
            f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.name[0] != "_"
        }
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, set | frozenset) else str(value)


def read_duration(text: str, flag: str) -> timedelta:
    match = _DURATION.fullmatch(text.strip().lower())
    try:
        if match:
            return timedelta(**{_UNITS[match[2]]: float(match[1])})
    except OverflowError:
        pass
    raise InputError(f"{flag} is {text!r:.40}. Give a duration such as 90s, 15m, 12h, 30d or 2w.")
