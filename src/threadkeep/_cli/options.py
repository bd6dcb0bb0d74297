"""The options that several commands take, and the readers of their values."""

import json
import re
from datetime import timedelta
from typing import Annotated, Any, cast

import typer

from threadkeep import InputError
from threadkeep._log.catalog import Named
from threadkeep._providers.registry import FormatName, format_named, format_names, one_of

FORMAT_NAMES = one_of(format_names())


def _filled(option: typer.CallbackParam, value: str | None) -> str | None:
    """Refuse an empty name, so that a script's unset variable does not select everyone."""
    if value == "":
        raise InputError(f"{option.opts[0]} is empty. Give a name, or check the variable used.")
    return value


def name_option(flag: str, help: str) -> Any:
    """Define an option that names a user, an app or a scope."""
    metavar = "ID" if flag == "--user" else "NAME"
    return typer.Option(flag, metavar=metavar, help=help, callback=_filled)


def to_format(name: str | None) -> FormatName | None:
    return None if name is None else cast(FormatName, format_named(name).name)


def or_any(name: str | None) -> Named:
    """Turn an option that was left out into `...`, which selects any user or app."""
    return ... if name is None else name


OnlyUser = Annotated[str | None, name_option("--user", "Only this user's.")]
OnlyApp = Annotated[str | None, name_option("--app", "Only this app's.")]
Private = Annotated[
    bool, typer.Option("--private", help="Share nothing with other sessions, either way.")
]
SessionId = Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")]
StoreModel = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model for summaries and memories.")
]
Embedder = Annotated[str | None, typer.Option(metavar="NAME", help="The embedder for recall.")]
CacheBytes = Annotated[
    int, typer.Option(min=0, metavar="BYTES", help="Most memory for caching recent sessions.")
]
Overwrite = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
At = Annotated[int | None, typer.Option(metavar="ENTRY", min=0, help="As of this entry.")]
Budget = Annotated[
    int | None, typer.Option(metavar="TOKENS", min=1, help="Most tokens in a request.")
]
Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="Picks the window, prices and cache rules.")
]


Files = Annotated[
    list[str], typer.Argument(metavar="FILE", help="JSON or JSONL, or - for standard input.")
]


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

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read_duration(text: str, flag: str) -> timedelta:
    match = _DURATION.fullmatch(text.strip().lower())
    try:
        if match:
            return timedelta(**{_UNITS[match[2]]: float(match[1])})
    except OverflowError:
        pass
    raise InputError(f"{flag} is {text!r:.40}. Give a duration such as 90s, 15m, 12h, 30d or 2w.")


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{text!r:.60} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f'{text!r:.60} is not a JSON object, such as {{"amount": 20}}.')
    return value
