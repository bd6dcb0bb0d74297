"""A store in one SQLite file, or in memory."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import apsw

from threadkeep._errors import CorruptionError, InputError, StorageError
from threadkeep._storage.port import (
    ANY,
    TABLES_VERSION,
    Backend,
    Check,
    Delete,
    Operation,
    Put,
    require_known_format,
)
from threadkeep._storage.sqlite import scrubbing
from threadkeep._storage.urgency import writes_are_optional
from threadkeep._threads import step_aside

T = TypeVar("T")
Durability = Literal["full", "process"]

MEMORY = ":memory:"
OWNER_ONLY = 0o600
_APPLICATION_ID = 0x74686B70  # "thkp"
_BUSY_SECONDS = 30
_STALL_SECONDS = 0.1  # a lock that is held for longer is not held for an everyday commit
_READERS = 4
_SECONDS_BETWEEN_SCRUBS = 1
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


class NoStoreError(StorageError):
    """The file holds something other than a store."""


_KINDS: dict[type[apsw.Error], type[StorageError]] = {
    apsw.CorruptError: CorruptionError,
    apsw.NotADBError: NoStoreError,
}


class _Link:
    """One connection, opened when it is first needed, for one thread at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.cursor: apsw.Cursor | None = None
        self.taken = 0.0  # when its last user got it
        self.asked = 0.0  # when that user began to wait, which is what a timeout counts from

    def wait_while_busy(self, attempts: int) -> bool:
        # Short, even waits: SQLite's own back-off lets a busy writer starve the others.
        time.sleep(0.002)
        return self.is_worth_waiting_for(self.asked)

    def is_worth_waiting_for(self, asked: float) -> bool:
        now = time.monotonic()
        if now - self.taken > _STALL_SECONDS:
            if writes_are_optional.get():
                return False
            step_aside()
        return now - asked < _BUSY_SECONDS

    def disconnect(self) -> None:
        if self.cursor is not None:
            self.cursor.connection.close()
            self.cursor = None


class SQLiteBackend:
    """SQLite in WAL mode. Any number of threads and processes may share one file.

    With `durability="full"` a commit survives power loss. With `"process"` it survives only the
    death of the process, and is several times faster. A missing or empty file becomes a new
    store unless `migrate` is false. A file that this creates is for its owner alone.

    Writes take turns on one connection. Reads use it while it is free, for its cached pages, and
    otherwise have their own, so that they never wait for a write.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, durability: Durability = "full", migrate: bool = True
    ) -> None:
        if durability not in _SYNCHRONOUS:
            raise InputError(f"durability is {durability!r}. Use 'full' or 'process'.")
        self._path = MEMORY if path == MEMORY else str(file_path(path))
        self._durability = durability
        self._main = _Link()
        self._links = [self._main, *(_Link() for _ in range(_READERS * (self._path != MEMORY)))]
        self._refusal: str | None = None
        self._may_set_up = migrate or self._path == MEMORY
        self._has_written = False
        self._next_scrub = 0.0
        with _registry_lock:
            _registry.add(self)
        self._run(lambda cursor: None)
        self._may_set_up = False  # a file that is empty on reconnecting has lost its data

    def get(self, rows: Sequence[tuple[bytes, bytes]]) -> list[bytes | None]:
        return self._read(lambda cursor: [cursor.execute(_GET, row).get for row in rows])

    def scan(
        self, partition: bytes, low: bytes, high: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        query = _SCANS[reverse]
        bounds = partition, low, high, limit
        rows: Any = self._read(lambda cursor: cursor.execute(query, bounds).fetchall())
        return rows  # type: ignore[no-any-return]

    def commit(self, operations: Sequence[Operation]) -> bool:
        return self._run(lambda cursor: self._write(cursor, _transact, _apply_all, operations))

    def purge(self, partition: bytes) -> None:
        self._run(self._write, _transact, _purge, partition)

    def partitions(self) -> Iterator[bytes]:
        query = "SELECT min(part) FROM cells WHERE part > ?"
        partition = b""
        while partition := self._read(lambda c, after: c.execute(query, (after,)).get, partition):
            yield partition

    def scrub(self) -> None:
        """Clear deleted rows from the file and its log. Raises if a reader stays for 30 s."""
        if self._path != MEMORY:
            self._run(self._write, scrubbing.thoroughly, _BUSY_SECONDS)

    def _scrub_lightly(self) -> None:
        if self._path != MEMORY:
            self._run(self._write, scrubbing.lightly)

    def close(self) -> None:
        self._refusal = "The store is closed. Open it again."
        for link in reversed(self._links):
            with link.lock:
                if link is self._main and link.cursor is not None and self._has_written:
                    link.asked = link.taken = time.monotonic()
                    self._finish_scrub(link.cursor)
                link.disconnect()

    def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Wait for the main connection. That and any wait for the file share one timeout."""
        link, asked = self._main, time.monotonic()
        while not link.lock.acquire(timeout=0.02):
            if not link.is_worth_waiting_for(asked):
                raise StorageError(f"{self._path} {_REMEDIES[apsw.BusyError]}.")
        return self._use(link, asked, work, arguments)

    def _read(self, work: Callable[..., T], *arguments: Any) -> T:
        for link in self._links:
            if link.lock.acquire(False):
                break
        else:
            link.lock.acquire()  # the last one, which only reads
        return self._use(link, time.monotonic(), work, arguments)

    def _use(
        self, link: _Link, asked: float, work: Callable[..., T], arguments: Sequence[Any]
    ) -> T:
        """Run `work` on a connection whose lock the caller has taken, and release that."""
        try:
            link.asked, link.taken = asked, time.monotonic()
            if link.cursor is None:
                link.cursor = self._connect(link)
            return work(link.cursor, *arguments)
        except apsw.Error as error:
            kind = _KINDS.get(type(error), StorageError)
            remedy = _REMEDIES.get(type(error), "failed. If it fails again, restore a backup")
            raise kind(f"{self._path} {remedy}. SQLite said: {error}") from error
        finally:
            link.lock.release()

    def _write(self, cursor: apsw.Cursor, work: Callable[..., T], *arguments: Any) -> T:
        if not self._has_written:
            _use_wal(cursor, self._main)  # only now, so that reading a backup leaves it as it is
            self._has_written = True
        result = work(cursor, *arguments)
        if time.monotonic() >= self._next_scrub:
            self._finish_scrub(cursor)
        return result

    def _finish_scrub(self, cursor: apsw.Cursor) -> None:
        """Try again a scrub that a reader held up, in this process or another."""
        # It stays owed, and must not fail a commit that has been made.
        with suppress(apsw.Error):
            scrubbing.finish(cursor)
        self._next_scrub = time.monotonic() + _SECONDS_BETWEEN_SCRUBS

    def _connect(self, link: _Link) -> apsw.Cursor:
        if self._refusal:
            raise StorageError(self._refusal)
        had_log = self._path != MEMORY and self._prepare_file()
        connection = apsw.Connection(self._path, apsw.SQLITE_OPEN_READWRITE)
        try:
            connection.set_busy_handler(link.wait_while_busy)
            connection.pragma("secure_delete", True)
            cursor = connection.cursor()
            if not self._is_set_up(cursor):
                if not self._may_set_up:
                    raise NoStoreError(f"{self._path} {_REMEDIES[apsw.NotADBError]}.")
                _transact(cursor, self._set_up, None)
            if self._may_set_up and not connection.readonly("main"):
                _use_wal(cursor, link)
            connection.pragma("synchronous", _SYNCHRONOUS[self._durability])
            connection.pragma("fullfsync", True)  # macOS otherwise stops at the drive's cache
            connection.pragma("trusted_schema", False)
            connection.pragma("journal_size_limit", 16 << 20)  # or it stays as large as it ever was
        except BaseException:
            # Closing would otherwise move the log into a file that is damaged, or not ours.
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, had_log)
            connection.close()
            raise
        return cursor

    def _prepare_file(self) -> bool:
        """Create the file, or refuse one that SQLite would ruin. Returns whether it has a log."""
        path = os.path.realpath(self._path)
        # The log first: a new store has its first page before it has a log.
        has_log, size = bool(_size(f"{path}-wal")), _size(path)
        if size == 1:  # SQLite takes a file of one byte for an empty one
            raise NoStoreError(f"{self._path} {_REMEDIES[apsw.NotADBError]}.")
        if size == 0 and (has_log or not self._may_set_up):
            raise CorruptionError(
                f"{self._path} is empty, and was left untouched. If it was a store, it has been "
                "cut to 0 bytes: restore a backup. Otherwise check the path."
            )
        if self._may_set_up:
            with suppress(OSError):  # SQLite then says why it cannot be opened
                create_file(path)
        return has_log

    def _is_set_up(self, cursor: apsw.Cursor) -> bool:
        application, version, tables = cursor.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema)"
            " FROM pragma_application_id, pragma_user_version"
        ).get
        if application == _APPLICATION_ID:
            require_known_format(version, self._path)
            return True
        if tables or application:
            raise NoStoreError(
                f"{self._path} is another program's SQLite database, not a threadkeep store. "
                "It was left untouched. Choose another path."
            )
        return False

    def _set_up(self, cursor: apsw.Cursor, _: None) -> bool:
        if not self._is_set_up(cursor):
            cursor.execute(_SCHEMA + scrubbing.SCHEMA)
            cursor.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            cursor.execute(f"PRAGMA user_version = {TABLES_VERSION}")
        return True


def write_copy(backend: SQLiteBackend, path: Path) -> None:
    """Write a consistent copy to a new file. Other connections go on writing meanwhile."""
    _run_afresh(backend, lambda cursor: cursor.execute("VACUUM INTO ?", (str(path),)))


def faults(backend: SQLiteBackend) -> list[str]:
    """What is wrong with the file's own structure, as it is on the disk now."""

    def look(cursor: apsw.Cursor) -> list[str]:
        said = cursor.execute("PRAGMA integrity_check(20)").fetchall()
        found = [f"SQLite reports: {text}" for (text,) in said if text != "ok"]
        # SQLite reads what is missing of the last page as zeros.
        if (_size(cursor.connection.filename) or 0) % cursor.connection.pragma("page_size"):
            found.append("The file ends in the middle of a page: it has been cut short.")
        return found

    return _run_afresh(backend, look)


def leave_as_found(backend: SQLiteBackend) -> None:
    """Keep closing from moving the write-ahead log into a damaged file."""
    for link in backend._links:
        with link.lock:
            if link.cursor is not None and _size(link.cursor.connection.filename_wal):
                link.cursor.connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)


def _run_afresh(backend: SQLiteBackend, work: Callable[[apsw.Cursor], T]) -> T:
    """Run `work` on a new connection, which has no cached pages and blocks no call."""
    if backend._path == MEMORY or backend._refusal:
        return backend._run(work)
    with closing(SQLiteBackend(backend._path, migrate=False)) as reader:
        return reader._run(work)


def files_of(backend: Backend) -> list[str]:
    """The real paths that a store uses, whether or not each exists just now."""
    if not isinstance(backend, SQLiteBackend) or backend._path == MEMORY:
        return []
    return [os.path.realpath(backend._path) + end for end in ("", "-wal", "-shm", "-journal")]


def create_file(path: str) -> bool:
    """Create an empty file for its owner alone, unless the name is taken.

    SQLite gives a database's -wal, -shm and journal the mode of the database.
    """
    # Closing a descriptor would drop the locks that another thread had taken on the file.
    with _creating:
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OWNER_ONLY))
        except FileExistsError:
            return False
        with suppress(OSError):  # not every file system has modes
            Path(path).chmod(OWNER_ONLY)  # the umask may have taken the owner's rights too
    return True


def _size(path: str) -> int | None:
    try:
        return Path(path).stat().st_size
    except OSError:
        return None


def file_path(path: str | os.PathLike[str]) -> Path:
    """Make a path absolute, so that reconnecting from another directory finds the same file."""
    try:
        whole = Path(path).expanduser().absolute()
        if b"\0" not in str(whole).encode():
            return whole
    except (RuntimeError, UnicodeError, TypeError, OSError):
        pass
    raise InputError(
        f"{path!a:.200} is not a usable path. Give an absolute one, in valid Unicode with no NUL."
    )


def _use_wal(cursor: apsw.Cursor, link: _Link) -> None:
    # Changing the journal mode does not call the busy handler.
    while True:
        try:
            cursor.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except apsw.BusyError:
            if not link.wait_while_busy(0):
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


# SQLite's locks do not survive fork(), and a child that inherits a connection can damage the file.
# So every file is closed just before a fork, and each process reconnects on its next use.
_registry: weakref.WeakSet[SQLiteBackend] = weakref.WeakSet()
_registry_lock = threading.Lock()
_creating = threading.Lock()
_held: list[SQLiteBackend] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    _held.extend(_registry)
    for backend in _held:
        for link in backend._links:
            link.lock.acquire()
            if backend._path != MEMORY:
                link.disconnect()


def _after_fork_in_parent() -> None:
    while _held:
        for link in _held.pop()._links:
            link.lock.release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    for backend in _held:
        if backend._path == MEMORY:
            backend._refusal = "A ':memory:' store cannot be used after fork(). Use a file."
            backend._main.disconnect()
    _after_fork_in_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
