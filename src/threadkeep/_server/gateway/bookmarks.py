"""The index from a digest to a place in a session. It holds no text and no credential.

A bookmark says where a history was reached. An end says that a session stops there, and several
may, since conversations can open alike. Each session lists its rows, so that they go with it.
Nothing here is trusted to be current: the log decides whether a session still ends at a place.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import msgspec

from threadkeep import NotFoundError, Session, Store
from threadkeep._api.internals import log_of, resources_of
from threadkeep._log.entries import BY_CONTEXT, EntryIndex
from threadkeep._server.gateway.history import Traits, digest
from threadkeep._storage import keys
from threadkeep._storage.bookmarks import BOOKMARKS, bookmarks
from threadkeep._storage.codec import read_struct
from threadkeep._storage.database import attempts
from threadkeep._storage.port import Check, Delete, Operation, Put

MOST_AT_ONCE = 40
"""Bookmarks that one commit has room for."""
_MOST_ENDS = 8  # that are tried for one history
_BOOKMARK, _END = b"b", b"e"


class Place(msgspec.Struct, array_like=True, frozen=True):
    """A session as of an entry."""

    session: str
    log: bytes  # which a session that is deleted and started again does not share
    seq: int
    upto: int  # messages after `seq` and up to here are of a reply that the client never got whole
    digest: bytes  # of the history so far
    traits: Traits
    reads_back: bool  # its requests offer the tool that reads shortened results


class Bookmarks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._db = resources_of(store).db

    def find(self, digests: Sequence[bytes]) -> Iterator[tuple[int, Place]]:
        """The position and the place of each digest that is known, in order, read lazily."""
        start, size = 0, 8
        while batch := digests[start : start + size]:
            rows = self._db.get_many([_row(_BOOKMARK + one) for one in batch])
            for position, row in enumerate(rows, start):
                if row is not None:
                    yield position, read_struct(row, Place)
            start, size = start + size, 100

    def ends(self, history: bytes, system: bytes) -> Iterator[Place]:
        """The sessions that stopped at a history, first those with the same system prompt."""
        for prefix in (_END + history + system, _END + history):
            rows = self._db.scan(*_row(prefix), page=_MOST_ENDS)
            yield from (read_struct(row, Place) for _, row in islice(rows, _MOST_ENDS))

    def open(self, place: Place) -> Session | None:
        try:
            session = self._store.session(place.session, create=False)
        except NotFoundError:
            return None
        return session if log_of(session).key == place.log else None

    def save(
        self, session: Session, marks: Mapping[bytes, Place], ends: Sequence[Place], system: bytes
    ) -> None:
        """Add bookmarks, and say where the session now ends. Raises NotFoundError if it is gone."""
        log = log_of(session)
        marked = {_BOOKMARK + name: place for name, place in marks.items()}
        ended = {_END + place.digest + system + log.key: place for place in ends}
        rows: list[Operation] = [
            Put(*_row(key), msgspec.msgpack.encode(place))
            for key, place in (marked | ended).items()
        ]
        if marked:
            name = BOOKMARKS + digest(*marked)[:8]
            rows.append(Put(log.key, name, msgspec.msgpack.encode(list(marked))))
        for attempt in attempts(log.name):
            head = log.head() if attempt else log.last_seen
            listed = self._db.get(log.key, BOOKMARKS)
            old = read_struct(listed, list[bytes]) if listed else []
            operations: list[Operation] = [
                Put(log.key, BOOKMARKS, msgspec.msgpack.encode(list(ended)), listed),
                *(Delete(*_row(key)) for key in old if key not in ended),
                # So that nothing is added once a deletion has begun.
                Check(log.key, keys.HEAD, head.changed(deleted=False).encode()),
            ]
            if self._db.commit([*operations, *rows]):
                return


def log_key(session: Session) -> bytes:
    return log_of(session).key


def is_pruned(session: Session) -> bool:
    return log_of(session).last_seen.watermark > 1


def quiet_until(session: Session, seq: int, until: int | None = None) -> int | None:
    """The head, or `until`, unless a message was added or edited between `seq` and there."""
    beside = (EntryIndex.PINS, EntryIndex.STATE)
    return log_of(session).read(
        lambda reader: (
            reader.upto
            if reader.head.caller_seq <= seq <= reader.upto
            or all(e.kind in BY_CONTEXT or e.index in beside for e in reader.entries(seq + 1))
            else None
        ),
        until,
    )


def _row(key: bytes) -> tuple[bytes, bytes]:
    return bookmarks(key), key
