"""What a store tells of its sessions together: lists, searches, and what they cost."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import islice
from typing import TYPE_CHECKING

from threadkeep._api.page import Page
from threadkeep._api.resources import Resources
from threadkeep._api.sessions.info import SessionInfo, describe_listed
from threadkeep._errors import InputError
from threadkeep._log import catalog
from threadkeep._log.catalog import Listed, Named, Position, Whose
from threadkeep._plain import require_count, require_flag
from threadkeep._storage import clock

if TYPE_CHECKING:
    from threadkeep._api.text_search import SessionMatch
    from threadkeep._api.usage import UsageRow
    from threadkeep._models.profile import Prices

_CURSOR = re.compile(r"([0-9]{1,19})-((?:[0-9a-f]{2}){1,32})-([0-9]{1,19})")
_LARGEST_BATCH = 200


class Listings:
    _resources: Resources

    def sessions(
        self,
        *,
        user: Named = ...,
        app: Named = ...,
        archived: bool | None = None,
        subagents: bool = False,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[SessionInfo]:
        """Sessions with their titles, the last written first.

        `user` and `app` narrow them, and None means "has none". `archived=False` leaves archived
        ones out, and True gives only those. Subagents' sessions come only with `subagents`.
        A session that is written to while you page moves to the front, so later pages miss it.
        """
        batch = min(require_count(limit, "limit", least=1) + 4, _LARGEST_BATCH)
        listed = self._listed(Whose(user, app), archived, subagents, cursor, batch)
        page = list(islice(listed, limit))
        more = _cursor_after(page[-1]) if next(listed, None) else None
        return Page(map(describe_listed, page), more)

    def search(
        self,
        query: str,
        *,
        user: Named = ...,
        app: Named = ...,
        archived: bool | None = None,
        subagents: bool = False,
        limit: int = 20,
        cursor: str | None = None,
    ) -> Page[SessionMatch]:
        """Find the sessions whose messages and title hold all these words, the last written first.

        Words in double quotes are a phrase. It is for the store's operator: it sees private
        sessions and tool results, and without `user` everyone's. It reads sessions until the page
        is full, and writes nothing. The other arguments are those of sessions().
        """
        from threadkeep._api import text_search

        words = text_search.read_query(query)
        require_count(limit, "limit", least=1)
        listed = self._listed(Whose(user, app), archived, subagents, cursor, _LARGEST_BATCH)
        found = list(islice(text_search.matches(words, listed), limit))
        more = _cursor_after(found[-1][0]) if next(listed, None) else None
        return Page((match for _, match in found), more)

    def usage(
        self,
        *,
        user: Named = ...,
        app: Named = ...,
        since: clock.Time | date | None = None,
        until: clock.Time | date | None = None,
        by: str | Sequence[str] = (),
        prices: Mapping[str, Prices] | None = None,
    ) -> list[UsageRow]:
        """Sum the model calls from `since` up to but not including `until`, deleted sessions' too.

        `by` takes any of "day", "month", "user", "app", "model", "session", "purpose", "seq",
        "miss" and "deleted". Without it there is one row, the total. Days are those of the UTC
        offset that `since`, or else `until`, is given in. `prices` is by model name. It opens no
        session.
        """
        from threadkeep._api.usage import report

        return report(self._resources.db, Whose(user, app), since, until, by, prices)

    def _listed(
        self, whose: Whose, archived: bool | None, subagents: bool, cursor: str | None, batch: int
    ) -> Iterator[Listed]:
        return catalog.listing(
            self._resources.db,
            whose,
            archived=None if archived is None else require_flag(archived, "archived"),
            subagents=require_flag(subagents, "subagents"),
            after=None if cursor is None else _read_cursor(cursor),
            batch=batch,
        )


def _cursor_after(last: Listed) -> str:
    updated, log, listed = last.position
    return f"{updated}-{log.hex()}-{listed}"


def _read_cursor(cursor: str) -> Position:
    if not (isinstance(cursor, str) and (parts := _CURSOR.fullmatch(cursor))):
        raise InputError(f"{cursor!r:.60} is not a cursor. Pass the `cursor` of the page before.")
    return Position(int(parts[1]), bytes.fromhex(parts[2]), int(parts[3]))
