"""Finds the spaces that no owner points at, which only damage leaves."""

from collections.abc import Sequence

from threadkeep._backends.port import Delete
from threadkeep._log import keys
from threadkeep._log.database import Database, damaged
from threadkeep._upkeep import rows

_SPACE_LENGTH = len(keys.new_space())


def orphaned_spaces(db: Database, partitions: Sequence[bytes]) -> tuple[set[bytes], set[bytes]]:
    """Those among `partitions`, and the owners whose pointer is damaged."""
    spaces = {partition for partition in partitions if partition.startswith(rows.SPACE_PREFIX)}
    # Listed afresh, since a listing that met a new space may have passed its owner already.
    owners = rows.owners(db)
    unreadable = set()
    for row in filter(None, rows.get_many(db, [(owner, keys.SPACE) for owner in owners])):
        if (pointer := row.read(bytes)) is None:
            unreadable.add(row.partition)
        else:
            spaces.discard(pointer[-_SPACE_LENGTH:])
    return {space for space in spaces if next(rows.scan(db, space), None)}, unreadable


def erase_astray_space(db: Database, owner: bytes) -> None:
    """If the owner's pointer is damaged, their space is the one that nobody else points at."""
    pointer = rows.get(db, owner, keys.SPACE)
    if pointer is None or pointer.read(bytes) is not None:
        return
    spaces, unreadable = orphaned_spaces(db, rows.partitions(db))
    if unreadable - {owner} or len(spaces) > 1:
        raise damaged("The user's sessions are erased, but their memories cannot be told apart")
    for space in spaces:
        rows.discard_jobs(db, space)
        db.purge(space)
    db.commit([Delete(owner, keys.SPACE)])
