"""Pending clean-ups. Each is noted in the commit that calls for it, so none is forgotten."""

import os
from collections.abc import Iterator
from typing import Final, TypeVar

import msgspec

from threadkeep._admin import raw_rows
from threadkeep._log.head import Head, Meta, swap_head
from threadkeep._storage import keys
from threadkeep._storage.codec import read_struct
from threadkeep._storage.database import Database
from threadkeep._storage.keys import CLEANUPS
from threadkeep._storage.port import Delete, Operation, Put

T = TypeVar("T")

ERASE: Final = b"e"  # + a user's partition; holds the time that the erasure began
PURGE: Final = b"p"  # + a partition that nothing points at any more
SWEEP: Final = b"s"  # + a log that was pruned or deleted


class Sweep(msgspec.Struct, array_like=True, frozen=True):
    """A note that a log was pruned or deleted, and its rows have yet to be removed."""

    nonce: bytes  # so that finishing one sweep does not tick off the next
    owner: bytes
    root: bytes  # the log that its family began as
    with_forks: bool


def withdraw(
    log: bytes, meta: Meta, old: Head | None, new: Head, *, with_forks: bool = False
) -> list[Operation]:
    """Operations that swap in a head which shows less, and arrange for the rest to follow."""
    has_user = meta.user is not None
    new = new.changed(revision=new.revision + 1, behind=has_user)
    root = meta.ancestry[0][0] if meta.ancestry else log
    sweep = Sweep(os.urandom(8), meta.owner, root, with_forks)
    operations: list[Operation] = [
        swap_head(log, old, new),
        Put(CLEANUPS, SWEEP + log, msgspec.msgpack.encode(sweep)),
    ]
    if has_user:
        operations.append(Put(meta.home, keys.BEHIND + log, keys.PRESENT))
    return operations


def pending(db: Database, prefix: bytes, kind: type[T]) -> Iterator[tuple[bytes, T, Delete]]:
    """Each clean-up's subject and record, and the operation that ticks it off.

    A damaged one is left for `check` to report, and holds up no other.
    """
    for row in list(raw_rows.scan(db, CLEANUPS, prefix)):
        if (cleanup := row.read(lambda value: read_struct(value, kind))) is not None:
            yield row.key[1:], cleanup, Delete(CLEANUPS, row.key, row.value)


def note_purge(partition: bytes) -> Put:
    return Put(CLEANUPS, PURGE + partition, keys.PRESENT)


def purge_noted(db: Database) -> None:
    for partition in raw_rows.suffixes(db, CLEANUPS, PURGE):
        db.purge(partition)
        db.commit([Delete(CLEANUPS, PURGE + partition)])
