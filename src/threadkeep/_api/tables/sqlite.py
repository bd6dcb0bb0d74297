"""Exported tables in a SQLite file."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Final

import apsw

from threadkeep._api.tables.destination import Destination
from threadkeep._api.tables.schema import TABLES, Row, Type
from threadkeep._errors import InputError, StorageError
from threadkeep._storage import clock
from threadkeep._storage.sqlite.backend import OWNER_ONLY, create_file

_APPLICATION_ID: Final = int.from_bytes(b"thkt")
_BUSY_SECONDS = 30


class SQLiteTables(Destination):
    """Times are text in UTC, which SQLite's date functions read."""

    TYPES: ClassVar[Mapping[Type, str]] = {
        "text": "TEXT",
        "integer": "INTEGER",
        "real": "REAL",
        "boolean": "INTEGER",
        "time": "TIMESTAMP",
    }

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def query(self, sql: str, *parameters: Any) -> Iterable[tuple[Any, ...]]:
        return self._connection.execute(sql.replace("$", "?"), parameters)

    def run_each(self, sql: str, parameters: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(sql.replace("$", "?"), map(tuple, parameters))

    def has(self, table: str) -> bool:
        return self._connection.table_exists("main", table)

    def values(self, table: str, row: Row) -> Iterable[object]:
        for kind, value in zip(TABLES[table].values(), row.values, strict=True):
            if kind == "time" and value is not None:
                yield clock.to_datetime(value).replace(tzinfo=None).isoformat(" ", "microseconds")
            else:
                yield value


@contextmanager
def open_file(path: Path) -> Iterator[Destination]:
    with connected(path) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield SQLiteTables(connection)
        connection.execute("COMMIT")
        # Removed rows are zeroed. But if a user has turned the write-ahead log on, it has copies.
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").get[0]:
            raise apsw.BusyError


@contextmanager
def connected(path: Path) -> Iterator[apsw.Connection]:
    """Open a file that an export made, or make one. What is not committed is rolled back."""
    try:
        if not create_file(os.path.realpath(path)):
            _require_ours(path)
        with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READWRITE)) as connection:
            connection.set_busy_timeout(int(_BUSY_SECONDS * 1000))
            connection.pragma("secure_delete", True)
            if not connection.pragma("application_id"):
                connection.pragma("application_id", _APPLICATION_ID)
            yield connection
    except apsw.BusyError as error:
        raise StorageError(
            f"{path} stayed locked for {_BUSY_SECONDS} s, by a query or by another export. "
            "End that, and export again."
        ) from error
    except apsw.Error as error:
        raise StorageError(
            f"{path} cannot be written ({error}). Check the disk's free space and the file's "
            "permissions. If it is damaged, or its tables were altered, delete it and export again."
        ) from error


def _require_ours(path: Path) -> None:
    if path.is_file() and not path.stat().st_size:
        path.chmod(OWNER_ONLY)
        return
    # As immutable, or SQLite might roll back or checkpoint another program's database.
    uri, flags = f"{path.as_uri()}?immutable=1", apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    if path.is_file():
        with suppress(apsw.NotADBError), closing(apsw.Connection(uri, flags)) as connection:
            connection.pragma("writable_schema", True)  # an export that died may have cut it short
            if connection.pragma("application_id") == _APPLICATION_ID:
                return
    raise InputError(
        f"{path} was not made by export-tables, and was left untouched. Choose a new path."
    )
