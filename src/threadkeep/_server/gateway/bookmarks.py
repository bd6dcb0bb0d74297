"""The index from a digest to a place in a session. It holds no text and no credential.

A bookmark says where a history was reached. An end says that a session stops there, and several
may, since conversations can open alike. Each session lists its rows, so that they go with it.
Nothing here is trusted to be current: the log decides whether a session still ends at a place.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from threadkeep import NotFoundError, Session, Store
from threadkeep._api.internals import log_of, resources_of
from threadkeep._log.entries import BY_CONTEXT, Draft, EntryIndex, Kind
from threadkeep._messages.record import Record
from threadkeep._server.gateway.history import Traits, digest
from threadkeep._storage import keys
from threadkeep._storage.codec import pack_plain, read_struct
from threadkeep._storage.database import attempts
from threadkeep._storage.port import Check, Delete, Operation, Put

MOST_AT_ONCE = 24
"""Bookmarks of messages or of ids that a commit has room for, beside its entries."""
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


class Update(NamedTuple):
    """The bookmarks to add, and where the session then ends."""

    marks: Mapping[bytes, Place]
    ends: Sequence[Place]
    system: bytes  # a digest of the system prompt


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

    def ends(self, history: bytes, system: bytes = b"") -> Iterator[Place]:
        """The sessions that stopped at a history, under this system prompt or under any."""
        rows = self._db.scan(*_row(_END + history + system), page=_MOST_ENDS)
        return (read_struct(row, Place) for _, row in islice(rows, _MOST_ENDS))

    def open(self, place: Place) -> Session | None:
        try:
            session = self._store.session(place.session, create=False)
        except NotFoundError:
            return None
        return session if log_of(session).key == place.log else None

    def append(
        self,
        session: Session,
        records: Sequence[Record],
        expect: int,
        answers: str | None,
        update: Callable[[int], Update],
    ) -> int:
        """Add messages, in one commit with the update for the last one's entry."""
        drafts = [
            Draft(Kind.MESSAGE, pack_plain(one.body()), is_reply=one.is_reply, answers=answers)
            for one in records
        ]
        return resources_of(session).append(
            log_of(session),
            drafts,
            expect=expect,
            rows=lambda head: self._rows(log_key(session), update(head.seq)),
        )

    def save(self, session: Session, update: Update) -> None:
        """Make an update with no message. Raises NotFoundError if the session is gone."""
        log = log_of(session)
        for _ in attempts(log.name):
            # So that nothing is added once a deletion has begun.
            unmoved = Check(log.key, keys.HEAD, log.head().encode())
            if self._db.commit([*self._rows(log.key, update), unmoved]):
                return

    def _rows(self, log: bytes, update: Update) -> list[Operation]:
        encode = msgspec.msgpack.encode
        marked = {_BOOKMARK + name: place for name, place in update.marks.items()}
        ended = {_END + place.digest + update.system + log: place for place in update.ends}
        listed = self._db.get(log, keys.BOOKMARKS)
        old = read_struct(listed, list[bytes]) if listed else []
        rows: list[Operation] = [
            Put(log, keys.BOOKMARKS, encode(list(ended)), listed),
            *(Delete(*_row(key)) for key in old if key not in ended),
            *(Put(*_row(key), encode(place)) for key, place in (marked | ended).items()),
        ]
        if marked:
            rows.append(Put(log, keys.BOOKMARKS + digest(*marked)[:8], encode(list(marked))))
        return rows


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
    return keys.bookmarks(key), key
