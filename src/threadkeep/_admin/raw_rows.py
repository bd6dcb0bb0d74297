"""Reads and removes rows that may be damaged, for work that goes on where `Database` refuses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final, TypeVar

from threadkeep._errors import CorruptionError
from threadkeep._jobs import queue
from threadkeep._storage import keys
from threadkeep._storage.database import Database, retrying, unseal
from threadkeep._storage.port import MAX_OPERATIONS, Delete

T = TypeVar("T")

USER_PREFIX: Final = keys.user("")[:1]
NAME_PREFIX: Final = keys.name("")[:1]
BLOBS_PREFIX: Final = keys.blobs(b"")
NAMESPACE_PREFIX: Final = keys.new_namespace()[:1]
_PAGE = 100
_BLOB_PAGE = 8  # each may be many megabytes


@dataclass(frozen=True, slots=True)
class Row:
    """A row as it is stored, whose checksum has not been checked yet."""

    partition: bytes
    key: bytes
    stored: bytes

    @property
    def value(self) -> bytes:
        """Raises CorruptionError if the row fails its checksum."""
        return unseal(self.partition, self.key, self.stored)

    @property
    def size(self) -> int:
        return len(self.partition) + len(self.key) + len(self.stored)

    def read(self, decode: Callable[[bytes], T]) -> T | None:
        """None if the row is damaged."""
        try:
            return decode(self.value)
        except CorruptionError:
            return None


def get(db: Database, partition: bytes, key: bytes) -> Row | None:
    return get_many(db, [(partition, key)])[0]


def get_many(db: Database, places: Sequence[tuple[bytes, bytes]]) -> list[Row | None]:
    values = retrying(lambda: db.backend.get(places)) if places else []
    return [None if v is None else Row(*place, v) for place, v in zip(places, values, strict=True)]


def read(db: Database, partition: bytes, key: bytes, decode: Callable[[bytes], T]) -> T | None:
    """None if the row is missing or damaged."""
    row = get(db, partition, key)
    return row.read(decode) if row else None


def scan(
    db: Database, partition: bytes, prefix: bytes = b"", high: bytes = keys.LAST
) -> Iterator[Row]:
    low, high, last = prefix or b"\0", prefix + high, None
    limit = (
        _BLOB_PAGE if partition.startswith(BLOBS_PREFIX) and prefix != keys.BLOB_COUNT else _PAGE
    )
    while True:
        page = retrying(partial(db.backend.scan, partition, low, high, limit=limit))
        yield from (Row(partition, key, stored) for key, stored in page if key != last)
        if len(page) < limit:
            return
        low = last = page[-1][0]


def suffixes(db: Database, partition: bytes, prefix: bytes) -> list[bytes]:
    return [row.key[len(prefix) :] for row in scan(db, partition, prefix)]


def partitions(db: Database) -> list[bytes]:
    return retrying(lambda: sorted(db.backend.partitions()))


def owners(db: Database) -> list[bytes]:
    """The partitions of all users and shared scopes."""
    prefixes = (USER_PREFIX, keys.shared_scope("")[:1])
    return retrying(lambda: sorted(p for p in db.backend.partitions() if p.startswith(prefixes)))


def homes(db: Database, owner: bytes) -> list[bytes]:
    """A user's own partition, and their sub-namespace in each app."""
    apps = (
        keys.APP_PREFIX + tag for tag in suffixes(db, owner, keys.SUBNAMESPACE + keys.APP_PREFIX)
    )
    return [owner, *(keys.subnamespace(app, owner) for app in apps)]


def remove(db: Database, rows: Iterable[Row]) -> None:
    """Delete rows unconditionally, in as many commits as it takes."""
    deletes = [Delete(row.partition, row.key) for row in rows]
    for start in range(0, len(deletes), MAX_OPERATIONS):
        db.commit(deletes[start : start + MAX_OPERATIONS])


def discard_jobs(db: Database, home: bytes) -> None:
    if found := list(scan(db, home, keys.JOB)):
        remove(db, (row for row in found if row.read(queue.Job.decode) is None))
        queue.discard(db, home)


def listed_logs(db: Database, lists: Iterable[bytes]) -> Iterator[bytes]:
    """The logs in these lists of sessions, the last written last within each."""
    return (listed_log(row.key) for one in lists for row in scan(db, one, keys.RECENT))


def listed_log(recency_key: bytes) -> bytes:
    """The log that a row of a recency index stands for."""
    return recency_key[2 + recency_key[1] :]
