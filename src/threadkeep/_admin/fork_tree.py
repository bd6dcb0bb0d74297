"""A log, the forks that read it, and which of its entries they still show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec

from threadkeep._admin import raw_rows
from threadkeep._log.ancestry import Decode, completed
from threadkeep._log.head import Head, Meta
from threadkeep._storage import keys
from threadkeep._storage.codec import read_struct
from threadkeep._storage.database import Database
from threadkeep._storage.port import Put

_UNBOUNDED = 2**63


@dataclass(eq=False, slots=True)
class Member:
    """One log in a tree of forks. Where its records are damaged, it counts as showing all."""

    log: bytes
    head: Head | None
    meta: Meta | None
    watermark: int
    kept: frozenset[int]
    parent: "Member | None" = None
    branches_at: int = _UNBOUNDED
    forks: list["Member"] = field(default_factory=list)

    @property
    def deleted(self) -> bool:
        return self.head is not None and self.head.deleted

    @property
    def id(self) -> str:
        return self.meta.id if self.meta else unnamed(self.log)

    def walk(self) -> Iterator[tuple["Member", int]]:
        """Itself and every fork below it, parents first, with the last entry that each shares."""
        waiting = [(self, _UNBOUNDED)]
        while waiting:
            member, last = waiting.pop()
            yield member, last
            waiting += ((fork, min(last, fork.branches_at)) for fork in member.forks)

    def needed(self) -> Callable[[int], bool]:
        """Whether any session shows an entry of this log."""
        live = [(member, last) for member, last in self.walk() if not member.deleted]
        spans = {(member.watermark, last) for member, last in live}
        kept = {seq for member, last in live for seq in member.kept if seq <= last}
        return lambda seq: seq in kept or any(watermark <= seq <= last for watermark, last in spans)


def read_family(db: Database, log: bytes) -> Member:
    """Read a log and every fork below it.

    What a family shows only ever shrinks, so this stays a safe guide to what may be removed.

    Each head is read before its forks. A fork made any later shows no more than that head did.
    """
    decode = lru_cache(1024)(Meta.decode)
    root = read_member(db, log)
    waiting = [root]
    while waiting:
        parent = waiting.pop()
        for link in raw_rows.scan(db, parent.log, keys.FORK):
            fork, at = read_member(db, link.key[1:], decode), link.read(keys.read_number)
            fork.parent, fork.branches_at = parent, _UNBOUNDED if at is None else at
            parent.forks.append(fork)
        waiting += parent.forks
    return root


def read_member(db: Database, log: bytes, decode: Decode = Meta.decode) -> Member:
    found = raw_rows.get_many(db, [(log, keys.HEAD), (log, keys.META), (log, keys.KEPT)])
    head = found[0].read(Head.decode) if found[0] else None
    meta = found[1].read(lambda row: completed(db, log, decode(row), decode)) if found[1] else None
    kept = (found[2] and found[2].read(_read_kept)) or frozenset()
    # The rows are not read at one instant, so take the watermark that the kept entries go with.
    watermark = min(head.watermark, max(kept, default=0)) if head else 0
    return Member(log, head, meta, watermark, kept)


def write_kept(log: bytes, watermark: int, kept: frozenset[int]) -> Put:
    """Record the entries that pruning spared, with the watermark that they belong to."""
    return Put(log, keys.KEPT, msgspec.msgpack.encode([*sorted(kept), watermark]))


def _read_kept(value: bytes) -> frozenset[int]:
    return read_struct(value, frozenset[int])


def unnamed(log: bytes) -> str:
    """Stands for the id of a session whose description is damaged."""
    return f"<log {log.hex()}>"
