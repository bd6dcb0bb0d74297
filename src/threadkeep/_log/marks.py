"""Tells a cache whether what it read from a log is still what the log holds.

A failover or a restored backup can take a log's last commits away, and later writes then give the
same numbers to other entries. So a number cannot say how far a cache has read, and a mark does:

    def catch_up(self, reader: Reader) -> None:
        if not reader.holds(self.mark):
            self.clear()
        self.mark = reader.mark
        for entry in reader.entries(self.upto + 1):
            ...

A commit puts one random nonce in its rows and in the head, and builds only on the head before it.
So while the last row that a cache read still has its nonce, every earlier entry is the same too,
those of a fork's ancestors included.
"""

from typing import Final, NamedTuple

from threadkeep._errors import CorruptionError
from threadkeep._log.entries import read_nonce
from threadkeep._log.head import Head
from threadkeep._storage import keys
from threadkeep._storage.database import Database

_TRAIL_LENGTH: Final = 64


class Mark(NamedTuple):
    """Names one log's entries as of one head. It is good in any reader of that log."""

    seq: int
    watermark: int
    nonce: bytes | None
    updated: int  # tells apart the heads that were written without a nonce

    @classmethod
    def of(cls, head: Head) -> "Mark":
        return cls(head.seq, head.watermark, head.nonce, head.updated)


class Trail:
    """The last heads that this process committed in a row, which need no read to confirm."""

    def __init__(self) -> None:
        self._marks: tuple[Mark, ...] = ()

    def extend(self, old: Head, new: Head) -> None:
        """Record that `new` was committed on top of `old`."""
        marks, start = self._marks, Mark.of(old)
        earlier = marks[-_TRAIL_LENGTH:] if marks[-1:] == (start,) else (start,)
        self._marks = (*earlier, Mark.of(new))

    def joins(self, first: Mark, second: Mark) -> bool:
        marks = self._marks
        return first in marks and second in marks


def holds(db: Database, log: bytes, head: Head, mark: Mark, trail: Trail | None = None) -> bool:
    """Whether the log at `head` has every entry that it had at `mark`, unchanged.

    It reads one row if another writer has moved the head since, and otherwise nothing. In doubt,
    as over a head with no nonce, the answer is no.
    """
    if mark.watermark != head.watermark or mark.seq > head.seq:
        return False
    now = Mark.of(head)
    if mark == now or not mark.seq or (trail and trail.joins(mark, now)):
        return True
    if mark.nonce is None:
        return False
    try:
        row = db.get(log, keys.ENTRY + keys.number(mark.seq))
        return row is not None and read_nonce(row) == mark.nonce
    except CorruptionError:
        return False  # reading the entries again will say what is damaged
