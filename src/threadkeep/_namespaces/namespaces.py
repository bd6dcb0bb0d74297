"""A namespace holds what is derived for one user or shared scope: indexes, memories and their jobs.

Its partition has a random name, and every commit to it checks that the owner still points there.
So work that began before an erasure cannot put anything back after it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from threadkeep._errors import NotFoundError
from threadkeep._jobs import queue
from threadkeep._storage import keys
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import Check, Delete, Operation, Put

_ERASING = b"!"


class ErasedError(NotFoundError):
    """The owner was erased while the work ran."""


@dataclass(frozen=True, slots=True)
class Namespace:
    """The partition that holds one owner's derived data. Commits to it fail after an erasure."""

    db: Database
    owner: bytes
    partition: bytes

    @property
    def guard(self) -> Check:
        return Check(self.owner, keys.NAMESPACE, self.partition)

    def commit(self, operations: Sequence[Operation]) -> bool:
        """As `Database.commit`, with one more operation. Raises ErasedError after an erasure."""
        if self.db.commit([*operations, self.guard]):
            return True
        if self.db.get(self.owner, keys.NAMESPACE) != self.partition:
            raise ErasedError("The data was erased while this ran. Nothing was written.")
        return False


def find_namespace(db: Database, owner: bytes) -> Namespace | None:
    partition = db.get(owner, keys.NAMESPACE)
    return None if not partition or partition[:1] == _ERASING else Namespace(db, owner, partition)


def open_namespace(db: Database, owner: bytes) -> Namespace:
    """Find or make an owner's namespace. Do so before reading what will go into it."""
    for _ in attempts("a memory scope"):
        partition = db.get(owner, keys.NAMESPACE)
        if partition is None:
            db.commit([Put(owner, keys.NAMESPACE, keys.new_namespace(), None)])
        elif partition[:1] == _ERASING:
            erase_namespace(db, owner)
        else:
            return Namespace(db, owner, partition)
    raise AssertionError("attempts() ends by raising")


def erase_namespace(db: Database, owner: bytes) -> None:
    """Remove an owner's namespace. It is safe to repeat, and beside another erasure."""
    for _ in attempts("a memory scope"):
        pointer = db.get(owner, keys.NAMESPACE)
        if pointer is None:
            return
        if pointer[:1] != _ERASING:
            db.commit([Put(owner, keys.NAMESPACE, _ERASING + pointer, pointer)])
            continue
        queue.discard(db, pointer[1:])
        db.purge(pointer[1:])
        db.commit([Delete(owner, keys.NAMESPACE, pointer)])
        return
