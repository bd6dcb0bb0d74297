"""What upkeep has begun. Each is noted in the commit that calls for it, so none is forgotten."""

import os
from collections.abc import Iterator
from typing import Final, TypeVar

import msgspec

from threadkeep._backends.port import Delete, Operation, Put
from threadkeep._log import keys
from threadkeep._log.database import Database
from threadkeep._log.head import Head, Meta, swap_head
from threadkeep._log.keys import CHORES
from threadkeep._log.values import read_struct
from threadkeep._upkeep import rows

T = TypeVar("T")

ERASE: Final = b"e"  # + a user's partition; holds the time that the erasure began
PURGE: Final = b"p"  # + a partition that nothing points at any more
SWEEP: Final = b"s"  # + a log that was pruned or deleted


class Sweep(msgspec.Struct, array_like=True, frozen=True):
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
        Put(CHORES, SWEEP + log, msgspec.msgpack.encode(sweep)),
    ]
    if has_user:
        operations.append(Put(meta.home, keys.BEHIND + log, keys.PRESENT))
    return operations


def pending(db: Database, prefix: bytes, kind: type[T]) -> Iterator[tuple[bytes, T, Delete]]:
    """Each chore's subject and record, and the operation that ticks it off.

    A damaged one is left for `check` to report, and holds up no other.
    """
    for row in list(rows.scan(db, CHORES, prefix)):
        if (chore := row.read(lambda value: read_struct(value, kind))) is not None:
            yield row.key[1:], chore, Delete(CHORES, row.key, row.value)


def note_purge(partition: bytes) -> Put:
    return Put(CHORES, PURGE + partition, keys.PRESENT)


def purge_noted(db: Database) -> None:
    for partition in rows.suffixes(db, CHORES, PURGE):
        db.purge(partition)
        db.commit([Delete(CHORES, PURGE + partition)])
