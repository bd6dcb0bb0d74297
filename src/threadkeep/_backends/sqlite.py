"""A store in one SQLite file, or in memory."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import apsw

from threadkeep._backends.port import (
    ANY,
    FORMAT_VERSION,
    Check,
    Delete,
    Operation,
    Put,
    require_known_format,
)
from threadkeep._errors import CorruptionError, InputError, StorageError

T = TypeVar("T")
Durability = Literal["full", "process"]

MEMORY = ":memory:"
_APPLICATION_ID = 0x74686B70  # "thkp"
_BUSY_SECONDS = 30
_SYNCHRONOUS = {"full": "FULL", "process": "NORMAL"}

# An index-organised table keeps a session's head on the same page as its newest key, so an append
# dirties few pages. It wastes space on long values, which therefore go to a table of their own.
_INLINE_BYTES = 400
_SCHEMA = """
CREATE TABLE cells (
    part BLOB NOT NULL, key BLOB NOT NULL, value NOT NULL, PRIMARY KEY (part, key)
) WITHOUT ROWID;
CREATE TABLE long_values (id INTEGER PRIMARY KEY, value BLOB NOT NULL);
"""
_VALUE = """CASE typeof(c.value) WHEN 'integer'
    THEN coalesce((SELECT l.value FROM long_values l WHERE l.id = c.value), x'')
    ELSE c.value END"""
_GET = f"SELECT {_VALUE} FROM cells c WHERE part = ? AND key = ?"
_SCAN = f"SELECT key, {_VALUE} FROM cells c WHERE part = ? AND key BETWEEN ? AND ? ORDER BY key"
_INSERT = "INSERT OR IGNORE INTO cells VALUES (?, ?, ?)"
_UPDATE = "UPDATE cells SET value = ?3 WHERE part = ?1 AND key = ?2"
_SWAP = f"{_UPDATE} AND value = ?4"
_SCANS = {False: _SCAN + " LIMIT ?", True: _SCAN + " DESC LIMIT ?"}

_REMEDIES: dict[type[apsw.Error], str] = {
    apsw.NotADBError: "is not a threadkeep store. Check the path",
    apsw.CantOpenError: "cannot be opened. Check that its folder exists and that you may write it",
    apsw.ReadOnlyError: "is read-only. Make the file and its folder writable",
    apsw.FullError: "cannot grow: the disk is full. Free some space and try again",
    apsw.IOError: "cannot be read or written. Check the disk, its free space and any quota",
    apsw.BusyError: f"stayed locked for {_BUSY_SECONDS} s. End the program that holds it",
    apsw.CorruptError: "is damaged. Run `threadkeep check`, and restore from a backup",
}


class SQLiteBackend:
    """SQLite in WAL mode. Any number of threads and processes may share one file.

    With `durability="full"` a commit survives power loss. With `"process"` it survives only the
    death of the process, and is several times faster.
    """

    def __init__(self, path: str | os.PathLike[str], *, durability: Durability = "full") -> None:
        if durability not in _SYNCHRONOUS:
            raise InputError(f"durability is {durability!r}. Use 'full' or 'process'.")
        self._path = MEMORY if path == MEMORY else str(file_path(path))
        self._durability = durability
        self._lock = threading.Lock()
        self._cursor: apsw.Cursor | None = None
        self._refusal: str | None = None
        with _registry_lock:
            _registry.add(self)
        self._run(lambda cursor: None)

    def get(self, rows: Sequence[tuple[bytes, bytes]]) -> list[bytes | None]:
        return self._run(lambda cursor: [cursor.execute(_GET, row).get for row in rows])

    def scan(
        self, partition: bytes, low: bytes, high: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        query = _SCANS[reverse]
        rows: Any = self._run(lambda c: c.execute(query, (partition, low, high, limit)).fetchall())
        return rows  # type: ignore[no-any-return]

    def commit(self, operations: Sequence[Operation]) -> bool:
        return self._run(_transact, _apply_all, operations)

    def purge(self, partition: bytes) -> None:
        self._run(_transact, _purge, partition)

    def partitions(self) -> Iterator[bytes]:
        query = "SELECT min(part) FROM cells WHERE part > ?"
        partition = b""
        while partition := self._run(lambda c, after: c.execute(query, (after,)).get, partition):
            yield partition

    def scrub(self) -> None:
        self._run(_scrub)

    def close(self) -> None:
        with self._lock:
            self._refusal = "The store is closed. Open it again."
            self._disconnect()

    def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        with self._lock:
            try:
                if self._cursor is None:
                    self._cursor = self._connect()
                return work(self._cursor, *arguments)
            except apsw.Error as error:
                kind = CorruptionError if isinstance(error, apsw.CorruptError) else StorageError
                remedy = _REMEDIES.get(type(error), "failed. If it fails again, restore a backup")
                raise kind(f"{self._path} {remedy}. SQLite said: {error}") from error

    def _connect(self) -> apsw.Cursor:
        if self._refusal:
            raise StorageError(self._refusal)
        # SQLite takes a file of one byte for an empty one, and would write over it.
        with suppress(OSError):
            if self._path != MEMORY and Path(self._path).stat().st_size == 1:
                raise StorageError(f"{self._path} {_REMEDIES[apsw.NotADBError]}.")
        connection = apsw.Connection(self._path)
        try:
            connection.set_busy_handler(_wait_while_busy)
            cursor = connection.cursor()
            if not self._is_set_up(cursor):
                _transact(cursor, self._set_up, None)
            if not connection.readonly("main"):
                _use_wal(cursor)
            connection.pragma("synchronous", _SYNCHRONOUS[self._durability])
            connection.pragma("fullfsync", True)  # macOS otherwise stops at the drive's cache
            connection.pragma("trusted_schema", False)
            connection.pragma("journal_size_limit", 16 << 20)  # or it stays as large as it ever was
        except BaseException:
            connection.close()
            raise
        return cursor

    def _is_set_up(self, cursor: apsw.Cursor) -> bool:
        application, version, tables = cursor.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema)"
            " FROM pragma_application_id, pragma_user_version"
        ).get
        if application == _APPLICATION_ID:
            require_known_format(version, self._path)
            return True
        if tables or application:
            raise StorageError(
                f"{self._path} is another program's SQLite database, not a threadkeep store. "
                "It was left untouched. Choose another path."
            )
        return False

    def _set_up(self, cursor: apsw.Cursor, _: None) -> bool:
        if not self._is_set_up(cursor):
            cursor.execute(_SCHEMA)
            cursor.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            cursor.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        return True

    def _disconnect(self) -> None:
        if self._cursor is not None:
            self._cursor.connection.close()
            self._cursor = None


def write_copy(backend: SQLiteBackend, path: Path) -> None:
    """Write a consistent copy to a new file. Other connections go on writing meanwhile."""
    reader = backend if backend._path == MEMORY else SQLiteBackend(backend._path)
    try:
        reader._run(lambda cursor: cursor.execute("VACUUM INTO ?", (str(path),)))
    finally:
        if reader is not backend:
            reader.close()


def faults(backend: SQLiteBackend) -> list[str]:
    """What SQLite finds wrong with the file's own structure."""
    found = backend._run(lambda cursor: cursor.execute("PRAGMA integrity_check(20)").fetchall())
    return [str(text) for (text,) in found if text != "ok"]


def file_path(path: str | os.PathLike[str]) -> Path:
    """Absolute, so that reconnecting after a change of directory finds the same file."""
    try:
        whole = Path(path).expanduser().absolute()
        if b"\0" not in str(whole).encode():
            return whole
    except (RuntimeError, UnicodeError, TypeError, OSError):
        pass
    raise InputError(
        f"{path!a:.200} is not a usable path. Give an absolute one, in valid Unicode with no NUL."
    )


def _wait_while_busy(attempts: int) -> bool:
    # Short, even waits: SQLite's own back-off lets a busy writer starve the others.
    time.sleep(0.002)
    return attempts < _BUSY_SECONDS * 500


def _use_wal(cursor: apsw.Cursor) -> None:
    # Changing the journal mode does not call the busy handler.
    attempts = 0
    while True:
        try:
            cursor.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except apsw.BusyError:
            attempts += 1
            if not _wait_while_busy(attempts):
                raise


def _transact(cursor: apsw.Cursor, work: Callable[[apsw.Cursor, T], bool], argument: T) -> bool:
    try:
        cursor.execute("BEGIN IMMEDIATE")
        if work(cursor, argument):
            cursor.execute("COMMIT")
            return True
        return False
    finally:
        if cursor.connection.in_transaction:
            cursor.connection.execute("ROLLBACK")


def _apply_all(cursor: apsw.Cursor, operations: Sequence[Operation]) -> bool:
    return all(_apply(cursor, operation) for operation in operations)


def _apply(cursor: apsw.Cursor, operation: Operation) -> bool:
    row, expect = (operation.partition, operation.key), operation.expect
    # An append's two writes, a new row and a short row swapped, need no read first.
    if isinstance(operation, Put) and expect is None:
        cursor.execute(_INSERT, (*row, _cell(cursor, operation.value)))
        return cursor.connection.changes() == 1
    if isinstance(operation, Put) and expect is not ANY and len(operation.value) <= _INLINE_BYTES:
        cursor.execute(_SWAP, (*row, operation.value, expect))
        if cursor.connection.changes() == 1:
            return True
    held = cursor.execute("SELECT value FROM cells WHERE part = ? AND key = ?", row).get
    is_long = type(held) is int
    if expect is not ANY and expect != (cursor.execute(_GET, row).get if is_long else held):
        return False
    if isinstance(operation, Check):
        return True
    if is_long:
        cursor.execute("DELETE FROM long_values WHERE id = ?", (held,))
    if isinstance(operation, Delete):
        cursor.execute("DELETE FROM cells WHERE part = ? AND key = ?", row)
    else:
        cursor.execute(_INSERT if held is None else _UPDATE, (*row, _cell(cursor, operation.value)))
    return True


def _cell(cursor: apsw.Cursor, value: bytes) -> bytes | int:
    """What `cells` holds for a value: itself, or its number in `long_values`."""
    if len(value) <= _INLINE_BYTES:
        return value
    cursor.execute("INSERT INTO long_values (value) VALUES (?)", (value,))
    return cursor.connection.last_insert_rowid()


def _purge(cursor: apsw.Cursor, partition: bytes) -> bool:
    cursor.execute(
        "DELETE FROM long_values WHERE id IN"
        " (SELECT value FROM cells WHERE part = ? AND typeof(value) = 'integer')",
        (partition,),
    )
    cursor.execute("DELETE FROM cells WHERE part = ?", (partition,))
    return True


def _scrub(cursor: apsw.Cursor) -> None:
    # secure_delete is not enough: rebalancing a tree leaves stale copies in the gaps of its pages.
    cursor.execute("VACUUM")
    # A try waits for readers through the busy handler, but gives way at once to another checkpoint.
    deadline = time.monotonic() + _BUSY_SECONDS
    while cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").get[0]:
        if time.monotonic() > deadline:
            raise apsw.BusyError("a reader keeps the write-ahead log from being emptied")
        time.sleep(0.01)


# SQLite's locks do not survive fork(), and a child that inherits a connection can damage the file.
# So every file is closed just before a fork, and each process reconnects on its next use.
_registry: weakref.WeakSet[SQLiteBackend] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held: list[SQLiteBackend] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    _held.extend(_registry)
    for backend in _held:
        backend._lock.acquire()
        if backend._path != MEMORY:
            backend._disconnect()


def _after_fork_in_parent() -> None:
    while _held:
        _held.pop()._lock.release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    for backend in _held:
        if backend._path == MEMORY:
            backend._refusal = "A ':memory:' store cannot be used after fork(). Use a file."
            backend._disconnect()
    _after_fork_in_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
