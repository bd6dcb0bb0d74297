"""Copies a store row for row, and backs up a SQLite file."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from threadkeep._admin import raw_rows
from threadkeep._admin.files import new_file
from threadkeep._admin.reports import CopyReport
from threadkeep._errors import ConflictError, InputError, StorageError
from threadkeep._storage import keys
from threadkeep._storage.database import Database, retrying, unseal
from threadkeep._storage.overlay import beneath
from threadkeep._storage.port import MAX_OPERATIONS, Delete, Operation, Put
from threadkeep._storage.sqlite.backend import MEMORY, SQLiteBackend, file_path, write_copy
from threadkeep._storage.urls import is_server
from threadkeep._storage.versions import require_usable

_MOST_PASSES = 6
_BATCH_BYTES = 2 << 20
_MARK = (keys.COPYING, keys.COPY_MARK)


def copy(source: Database, target: Database) -> CopyReport:
    """Copy every row into the target, again and again, until a whole pass finds the two equal.

    Every row was then unchanged between two passes, so the copy is the source at one instant.
    """
    require_usable(source)
    if raw_rows.get(target, *_MARK) is None:
        if _holds_data(target):
            raise InputError(
                "The destination already holds data, and was left untouched. "
                "Copy into a new file, schema or table."
            )
        target.commit([Put(*_MARK, keys.PRESENT)])
    for _ in range(_MOST_PASSES):
        if report := _Pass(source, target).run():
            target.commit([Delete(*_MARK)])
            return report
    raise ConflictError(
        "The store kept changing while it was copied. Stop its writers and run the same copy "
        "again: it sends only what has changed."
    )


def _holds_data(db: Database) -> bool:
    """A store that was only ever opened has a row for its format, and no other."""
    rows = (row for partition in raw_rows.partitions(db) for row in raw_rows.scan(db, partition))
    return any((row.partition, row.key) != (keys.SETTINGS, keys.FORMAT) for row in rows)


class _Pass:
    def __init__(self, source: Database, target: Database) -> None:
        self._source = source
        self._target = target
        self._sessions = self._rows = self._bytes = 0

    def run(self) -> CopyReport | None:
        """None if anything had to be written."""
        batch: list[Operation] = []
        size = 0
        for operation in self._differences():
            if len(batch) == MAX_OPERATIONS or size > _BATCH_BYTES:
                self._write(batch)
                batch, size = [], 0
            batch.append(operation)
            size += len(operation.value) if isinstance(operation, Put) else 0
        if not batch:
            return CopyReport(self._sessions, self._rows, self._bytes)
        self._write(batch)
        return None

    def _write(self, batch: list[Operation]) -> None:
        # Past `Database`, since the values carry their checksums already.
        retrying(partial(self._target.backend.commit, batch))

    def _differences(self) -> Iterator[Operation]:
        present = set(raw_rows.partitions(self._target))
        for partition in sorted(present.union(raw_rows.partitions(self._source)) - {keys.COPYING}):
            copies = raw_rows.scan(self._target, partition) if partition in present else iter(())
            copied = next(copies, None)
            for row in raw_rows.scan(self._source, partition):
                self._take(row)
                while copied and copied.key < row.key:
                    yield Delete(partition, copied.key)
                    copied = next(copies, None)
                same = copied == row
                if copied and copied.key == row.key:
                    copied = next(copies, None)
                if not same:
                    yield Put(partition, row.key, row.stored)
            while copied:
                yield Delete(partition, copied.key)
                copied = next(copies, None)

    def _take(self, row: raw_rows.Row) -> None:
        unseal(row.partition, row.key, row.stored)  # damage must not pass as verified
        self._sessions += row.partition.startswith(raw_rows.NAME_PREFIX)
        self._rows += 1
        self._bytes += row.size


def backup(db: Database, path: str | os.PathLike[str], *, force: bool = False) -> Path:
    if not isinstance(file := beneath(db.backend), SQLiteBackend):
        raise InputError(
            "Only a SQLite store is backed up this way. Use pg_dump or DynamoDB's backups, "
            "or `threadkeep copy`."
        )
    if isinstance(path, str) and (is_server(path) or path == MEMORY):
        raise InputError("A backup goes to a new file. For another kind of store, use copy.")
    target = file_path(path)
    try:
        with new_file(target, file, force=force) as draft:
            write_copy(file, draft)
    except StorageError as error:
        raise type(error)(f"No backup was written to {target}. {error}") from error
    except OSError as error:
        raise StorageError(
            f"{target} cannot be written: {error.strerror}. Choose a folder that exists, "
            "has room and may be written."
        ) from error
    return target
