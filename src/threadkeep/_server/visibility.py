"""What of a user's data is shown to the user, or to a model that acts for them.

A private session can be about a user and not with them, a subagent's is the application's own
work, and a tool's output stays in its session.
"""

from collections.abc import Callable
from typing import TypeVar

from threadkeep._api.page import Page
from threadkeep._errors import NotFoundError
from threadkeep._log import catalog, delegations
from threadkeep._log.writer import Log
from threadkeep._plain import Json
from threadkeep._storage import keys
from threadkeep._storage.database import Database

T = TypeVar("T")

_TAG_CHARS = 16


def claimed(id: str, user: str) -> str:
    """The id of a private session that the user's own token starts.

    The mark is in the id, so that it is stored in the same commit and no fork inherits it. Users
    never choose ids, so it needs no secret.
    """
    return f"{id}-{keys.digest(keys.digest(user).hex() + id).hex()[:_TAG_CHARS]}"


def is_claimed(log: Log) -> bool:
    meta = log.meta
    base = meta.id[: -_TAG_CHARS - 1]
    return meta.private and meta.user is not None and meta.id == claimed(base, meta.user)


def is_on_the_record(log: Log) -> bool:
    """Whether the session is neither private nor a subagent's, and still there."""
    try:
        return not log.read(delegations.is_private)
    except NotFoundError:
        return False


def by_id(db: Database, shows: Callable[[Log], bool]) -> Callable[[str], bool]:
    return lambda id: (log := catalog.find(db, id)) is not None and shows(log)


def page_of(
    fetch: Callable[..., Page[T]], shows: Callable[[T], bool], limit: int, cursor: str | None = None
) -> Page[T]:
    """A full page of what may be shown, so that neither its size nor its cursor tells of more."""
    found: list[T] = []
    while True:
        page = fetch(limit=limit - len(found), cursor=cursor)
        found += filter(shows, page)
        if (cursor := page.cursor) is None or len(found) == limit:
            return Page(found, cursor)


def memory_export(exported: Json) -> Json:
    """Without the raw rows too, among which the search index repeats every memory."""
    shown = exported | {"memories": [one for one in exported["memories"] if not one["from_tools"]]}
    return shown | {"other": []} if "other" in shown else shown


def user_export(exported: Json, shows: Callable[[str], bool]) -> Json:
    return memory_export(exported) | {
        "sessions": [_without_runs(one) for one in exported["sessions"] if shows(one["id"])],
        "apps": {app: memory_export(one) for app, one in exported["apps"].items()},
        "annexes": [*map(memory_export, exported["annexes"])],
    }


def _without_runs(session: Json) -> Json:
    """A run's events repeat its session, and add what its subagents said."""
    rows = session["other"]
    return session | {"other": [row for row in rows if not row["key"].startswith(keys.RUN.hex())]}
