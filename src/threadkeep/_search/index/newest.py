"""What a turn searches while a backlog waits: the stored index, and the newest of the rest.

It is made in memory, and its cost does not depend on how much waits. It leaves messages out, but
shows none that was withdrawn, deleted or forgotten since the index was stored.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Final

from threadkeep._errors import CorruptionError, VersionError
from threadkeep._log.entries import EntryIndex
from threadkeep._log.head import Head
from threadkeep._search.index.segments import Cursor
from threadkeep._search.index.snapshot import Snapshot
from threadkeep._search.query import Query
from threadkeep._storage import keys
from threadkeep._storage.database import Database

SESSIONS: Final = 4
DOCUMENTS: Final = 64
ENTRIES_EACH: Final = 24
CHARS_EACH: Final = 6_000
LONGEST_TURN: Final = 256  # entries


def logs_to_read(
    db: Database, stored: Snapshot, waiting: Collection[bytes], behind: set[bytes], query: Query
) -> list[bytes]:
    """The turn's own log, those written last, and those that may show less than is indexed."""
    heads = dict(_heads(db, waiting))
    live = {log: head for log, head in heads.items() if head and not head.deleted}
    by_time = sorted(live, key=lambda log: (log in behind, live[log].updated))
    # An import that is still going on must not crowd out the chats that have had a request.
    chats = [log for log in by_time if live[log].last_in(EntryIndex.INPUTS)]
    wanted = [*by_time[-SESSIONS:], *chats[-SESSIONS // 2 :]]
    wanted += (log for log in heads if _has_lost(stored.cursors.get(log), live.get(log)))
    if query.branch and (own := db.get(keys.name(query.branch), keys.NAME)) and own in heads:
        wanted.append(own)
    return sorted(set(wanted))


def last_out_of_view(query: Query, session: str, head: int) -> int:
    starts: Mapping[str, int] = {
        one.session: one.first for one in query.exclude if one.last is None
    }
    return min(head, starts.get(session, head + 1) - 1)


def _heads(db: Database, logs: Collection[bytes]) -> Iterator[tuple[bytes, Head | None]]:
    try:
        rows = db.get_many([(log, keys.HEAD) for log in logs])
    except CorruptionError:  # the job reports it
        for log in logs if len(logs) > 1 else ():
            yield from _heads(db, [log])
        return
    for log, row in zip(logs, rows, strict=True):
        with suppress(CorruptionError, VersionError):
            yield log, Head.decode(row) if row else None


def _has_lost(cursor: Cursor | None, head: Head | None) -> bool:
    if cursor is None or head is None:
        return cursor is not None
    return head.revision != cursor.revision or head.last_in(EntryIndex.EDITS) > cursor.upto
