"""A log's two records: what never changes about it, and the head that every write swaps."""

from dataclasses import dataclass
from enum import IntFlag
from typing import Annotated, Any

import msgspec

from threadkeep._storage import clock, keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.database import damaged, newer
from threadkeep._storage.port import Delete, Operation, Put
from threadkeep._storage.versions import read_whole

RELIST_AFTER = 30 * clock.SECOND
"""How far a session's time in the lists may be ahead of its last write. Listing corrects for it."""
_TIME_BITS = 56
_LINKS = 8  # a fork up to this deep stores all its ancestry
_FORMAT_1_ARRAY, _ARRAY = b"\x9b", b"\x9c"  # how MessagePack begins 11 and 12 fields
_NIL = b"\xc0"

_Number = Annotated[int, msgspec.Meta(ge=0)]


class Shelf(IntFlag):
    """The part of the lists that a session is in, so that a listing never reads the others."""

    OPEN = 0
    ARCHIVED = 1
    SUBAGENT = 2


@dataclass(frozen=True, slots=True)
class Meta:
    """What never changes about a session: its id, its owner and where it was forked from."""

    id: str
    user: str | None
    created: int
    owner: bytes  # whose blobs it shares
    parent: str | None = None  # the id of the session that it was forked from
    # The logs that hold its earlier entries, oldest first and the parent's last,
    # each with the last entry to read there.
    ancestry: tuple[tuple[bytes, int], ...] = ()
    app: str | None = None
    private: bool = False
    unread: int = 0  # how many of the oldest ancestors `ancestry` lacks, until `ancestry.completed`

    @property
    def home(self) -> bytes:
        """The partition that owns its user's memories and search index, within its app."""
        return keys.home(self.owner, self.app)

    @property
    def base(self) -> int:
        """The last entry that belongs to an ancestor."""
        return self.ancestry[-1][1] if self.ancestry else 0

    @property
    def depth(self) -> int:
        """How many ancestors it has."""
        return self.unread + len(self.ancestry)

    def encode(self) -> bytes:
        # Each edit of a chat forks the last fork, so whole ancestries would add up to a square. The
        # oldest links are left to the ancestor at the next rounder depth, so the reads are few.
        depth, unit = self.depth, _LINKS
        while depth and not depth % unit:
            unit *= _LINKS
        unread = max(depth - depth % unit, self.unread)
        links = self.ancestry[unread - self.unread :]
        fields = [self.id, self.user, self.created, self.owner, self.parent, links]
        # Stored only where set, since a release that does not know them refuses the session.
        if self.app is not None or self.private or unread:
            fields += [self.app, self.private, *([unread] if unread else [])]
        return pack(fields, inline=True).data

    @classmethod
    def decode(cls, data: bytes) -> "Meta":
        try:
            fields = unpack(data)
            if type(fields) is list and len(fields) > len(cls.__slots__):
                raise newer("A session's description has a field")
            meta = cls(*fields)
            kinds = [*map(type, (meta.id, meta.user or "", meta.created, meta.owner))]
            kinds += map(type, (meta.app or "", meta.private, meta.unread))
            links = {(type(log), type(last)) for log, last in meta.ancestry}
            if kinds != [str, str, int, bytes, str, bool, int] or links - {(bytes, int)}:
                raise TypeError("A field is of the wrong type.")
            if meta.unread < 0 or (meta.unread and not links):
                raise ValueError("No ancestor has the rest of its ancestry.")
        except (TypeError, ValueError) as error:
            raise damaged("A session's description cannot be read") from error
        return meta


class Head(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Where a log stands. Every write swaps this record, which is how writers take turns."""

    seq: _Number
    caller_seq: int  # the last entry that context() did not write
    updated: _Number
    listed: _Number  # its time in the lists of sessions, which is never before `updated`
    indexes: tuple[int, ...] = ()  # `nonce`, then each index's last entry by the index's number
    behind: bool = False  # whether its user's partition marks it as having unindexed entries
    watermark: _Number = 0  # entries below this were pruned, but for those in the KEPT row
    deleted: bool = False  # it stays only while forks read its entries
    revision: int = 0  # raised by maintenance, to fail the writers that read before it
    lease: bytes = b""
    lease_until: int = 0
    shelf: _Number | None = 0  # a Shelf, or None in a head of format 1, which lacks the field

    def encode(self) -> bytes:
        data = msgspec.msgpack.encode(self)
        return _FORMAT_1_ARRAY + data[1:-1] if self.shelf is None else data

    @classmethod
    def decode(cls, data: bytes) -> "Head":
        return read_whole(_ARRAY + data[1:] + _NIL if data[:1] == _FORMAT_1_ARRAY else data, cls)

    @property
    def archived(self) -> bool:
        return bool((self.shelf or 0) & Shelf.ARCHIVED)

    @property
    def is_subagent(self) -> bool:
        return bool((self.shelf or 0) & Shelf.SUBAGENT)

    def last_in(self, index: int) -> int:
        return self.indexes[index] if 0 < index < len(self.indexes) else 0

    @property
    def nonce(self) -> bytes | None:
        """The nonce of the last commit of entries, if its writer recorded it. See `marks`.

        It takes the unused place of index 0, as a negative number, which names no entry. A field of
        its own would need a new format.
        """
        stored = self.indexes[0] if self.indexes else 0
        return stored.to_bytes(4, signed=True) if -(2**31) <= stored < 0 else None

    def with_nonce(self, nonce: bytes) -> "Head":
        return self.changed(indexes=(int.from_bytes(nonce, signed=True), *self.indexes[1:]))

    def changed(self, **fields: Any) -> "Head":
        return msgspec.structs.replace(self, **fields)


def swap_head(log: bytes, old: Head | None, new: Head) -> Put:
    return Put(log, keys.HEAD, new.encode(), old.encode() if old else None)


def relist(log: bytes, meta: Meta, old: Head | None, new: Head | None) -> list[Operation]:
    """Operations that move a session in the lists of sessions. None stands for not listed."""
    before, after = _listed_at(log, meta, old), _listed_at(log, meta, new)
    tag = list_tag(meta.user is not None, meta.app)
    return [*(Delete(*row) for row in before if row not in after), *(Put(*r, tag) for r in after)]


def _listed_at(log: bytes, meta: Meta, head: Head | None) -> list[tuple[bytes, bytes]]:
    if head is None:
        return []
    partitions = [keys.ALL_SESSIONS if head.shelf is None else keys.session_list(log)]
    if meta.user is not None:
        partitions.append(meta.owner)
        if meta.app is not None and head.shelf is not None:
            partitions.append(meta.home)
    key = keys.RECENT + list_time(head.shelf or 0, head.listed) + log
    return [(partition, key) for partition in partitions]


def list_time(shelf: int, time: int | None = None) -> bytes:
    """A place in a list, which is ordered by shelf and then by time. None is the shelf's end."""
    last = (1 << _TIME_BITS) - 1
    return keys.number(shelf << _TIME_BITS | (last if time is None else min(time, last)))


def read_list_time(key: bytes) -> int:
    return keys.read_number(key) & (1 << _TIME_BITS) - 1


def list_tag(has_user: bool, app: str | None) -> bytes:
    """The value of a list's row, by which a listing skips a session without reading it."""
    return (b"u" if has_user else b"-") + (b"" if app is None else keys.digest(app)[:4])


def open_runs_row(log: bytes) -> Put:
    """Lists a log among those that may have a tool call open."""
    return Put(keys.OPEN_RUNS, keys.OPEN_LOG + log, keys.PRESENT)
