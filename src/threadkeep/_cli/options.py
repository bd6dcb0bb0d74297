"""Options that several commands take."""

from typing import Annotated, Any

import typer

from threadkeep._errors import InputError
from threadkeep._log.catalog import Named

FORMAT_NAMES = "anthropic, converse, openai-chat or openai-responses"


def _filled(option: typer.CallbackParam, value: str | None) -> str | None:
    """An unset variable in a script must not come to mean everyone, or no one."""
    if value == "":
        raise InputError(f"{option.opts[0]} is empty. Give a name, or check the variable used.")
    return value


def name_option(flag: str, help: str) -> Any:
    """An option that names a user, an app or a scope."""
    metavar = "ID" if flag == "--user" else "NAME"
    return typer.Option(flag, metavar=metavar, help=help, callback=_filled)


def or_any(name: str | None) -> Named:
    """An option that was left out selects any user or app, where None selects those with none."""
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
Overwrite = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
At = Annotated[int | None, typer.Option(metavar="ENTRY", min=0, help="As of this entry.")]
Budget = Annotated[
    int | None, typer.Option(metavar="TOKENS", min=1, help="Most tokens in a request.")
]
Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="Picks the window, prices and cache rules.")
]
