"""Finds the namespaces that no owner points at, which only damage leaves."""

from collections.abc import Sequence

from threadkeep._admin import raw_rows
from threadkeep._storage import keys
from threadkeep._storage.database import Database, damaged
from threadkeep._storage.port import Delete

_PARTITION_LENGTH = len(keys.new_namespace())


def orphaned_namespaces(db: Database, partitions: Sequence[bytes]) -> tuple[set[bytes], set[bytes]]:
    """Find the namespaces that nobody points at, and the owners whose pointer is damaged."""
    found = {
        partition for partition in partitions if partition.startswith(raw_rows.NAMESPACE_PREFIX)
    }
    # Listed afresh, since a listing that met a new namespace may have passed its owner already.
    owners = raw_rows.owners(db)
    unreadable = set()
    for row in filter(None, raw_rows.get_many(db, [(owner, keys.NAMESPACE) for owner in owners])):
        if (pointer := row.read(bytes)) is None:
            unreadable.add(row.partition)
        else:
            found.discard(pointer[-_PARTITION_LENGTH:])
    return {
        namespace for namespace in found if next(raw_rows.scan(db, namespace), None)
    }, unreadable


def erase_orphaned_namespace(db: Database, owner: bytes) -> None:
    """If the owner's pointer is damaged, their namespace is the one that nobody else points at."""
    pointer = raw_rows.get(db, owner, keys.NAMESPACE)
    if pointer is None or pointer.read(bytes) is not None:
        return
    found, unreadable = orphaned_namespaces(db, raw_rows.partitions(db))
    if unreadable - {owner} or len(found) > 1:
        raise damaged("The user's sessions are erased, but their memories cannot be told apart")
    for namespace in found:
        raw_rows.discard_jobs(db, namespace)
        db.purge(namespace)
    db.commit([Delete(owner, keys.NAMESPACE)])
