"""Decides what of a user's data is shown to the user, or to a model that acts for them.

A private session can be about a user and not with them, a subagent's is the application's own
work, and a tool's output stays in its session.
"""

from collections.abc import Callable
from typing import TypeVar

from threadkeep import NotFoundError, Page, Session, Store
from threadkeep._plain import Json

T = TypeVar("T")


def is_ordinary(session: Session) -> bool:
    """Whether the session is neither private nor a subagent's, and is not deleted."""
    try:
        return not session.info().isolated
    except NotFoundError:
        return False


def find(store: Store, id: str, shows: Callable[[Session], bool]) -> Session | None:
    """Open a session, unless it is missing or may not be shown."""
    try:
        session = store.session(id, create=False)
    except NotFoundError:
        return None
    return session if shows(session) else None


def page_of(
    fetch: Callable[..., Page[T]],
    shows: Callable[[T], object],
    limit: int,
    cursor: str | None = None,
) -> Page[T]:
    """Fill a page with what may be shown, so that neither its size nor its cursor tells of more."""
    found: list[T] = []
    while True:
        page = fetch(limit=limit - len(found), cursor=cursor)
        found += filter(shows, page)
        if (cursor := page.cursor) is None or len(found) == limit:
            return Page(found, cursor)


def memory_export(exported: Json) -> Json:
    """Leave out what came from tools, and the raw rows, in which the index repeats every memory."""
    shown = exported | {"memories": [one for one in exported["memories"] if not one["from_tools"]]}
    return shown | {"other": []} if "other" in shown else shown
