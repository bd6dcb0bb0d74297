"""Removes the bytes of deleted rows from a SQLite file and its write-ahead log.

The table `scrubbing` has one row, which is not 0 while a scrub waits for a reader to finish. Only a
file that has been written with `secure_delete` since it was made, or last rewritten, has the table.
"""

import ctypes
import time
from collections.abc import Callable
from contextlib import closing

import apsw

from threadkeep._backends.sqlite_pages import clear_gaps

SCHEMA = """
CREATE TABLE IF NOT EXISTS scrubbing (id INTEGER PRIMARY KEY, owed INTEGER NOT NULL);
INSERT OR IGNORE INTO scrubbing VALUES (1, 0);
"""
# Enough for the store's own reads, which are single statements.
PATIENCE_SECONDS = 0.25
_OWE = "UPDATE scrubbing SET owed = random() | 1 RETURNING owed"


def rewrite(cursor: apsw.Cursor, seconds: float) -> None:
    """Write the file anew, and wait this long for the readers of the old one."""
    _vacuum(cursor)
    if not _empty_log(cursor.connection, seconds):
        cursor.execute(_OWE).fetchall()
        raise apsw.BusyError("a reader keeps the write-ahead log from being emptied")


def in_place(cursor: apsw.Cursor, seconds: float = PATIENCE_SECONDS) -> None:
    """Clear the traces where they lie. If a reader needs them for longer, the scrub stays owed."""
    if not _has_table(cursor):
        _vacuum(cursor)
    if not is_owed(cursor):
        cursor.execute(_OWE).fetchall()
    connection = cursor.connection
    with closing(_beside(connection)) as other:
        try:
            cursor.execute("BEGIN IMMEDIATE")
            if not _within(seconds, lambda: _checkpoint(other, "PASSIVE")):
                return
            size, pages = connection.pragma("page_size"), connection.pragma("page_count")
            cleared = not _has_moved(connection) and clear_gaps(connection.filename, size, pages)
            # A cached page would bring its gap back. A commit empties other connections' caches.
            ticket = cursor.execute(_OWE).get
            cursor.execute("COMMIT")
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            connection.release_memory()
    if not cleared:
        _vacuum(cursor)
    if _empty_log(connection, PATIENCE_SECONDS):
        cursor.execute("UPDATE scrubbing SET owed = 0 WHERE owed = ?", (ticket,))


def is_owed(cursor: apsw.Cursor) -> bool:
    return _has_table(cursor) and bool(cursor.execute("SELECT owed FROM scrubbing").get)


def _has_table(cursor: apsw.Cursor) -> bool:
    return bool(cursor.execute("SELECT count(*) FROM sqlite_schema WHERE name = 'scrubbing'").get)


def _vacuum(cursor: apsw.Cursor) -> None:
    cursor.execute("VACUUM")
    cursor.execute(SCHEMA)


def _beside(connection: apsw.Connection) -> apsw.Connection:
    """A second connection, which may checkpoint while the first holds the write lock."""
    other = apsw.Connection(connection.filename, apsw.SQLITE_OPEN_READWRITE)
    other.set_busy_timeout(50)
    other.pragma("fullfsync", True)
    return other


def _has_moved(connection: apsw.Connection) -> bool:
    """Whether its path now names another file, which our lock does not cover."""
    moved = ctypes.c_int(0)
    connection.file_control("main", apsw.SQLITE_FCNTL_HAS_MOVED, ctypes.addressof(moved))
    return bool(moved.value)


def _empty_log(connection: apsw.Connection, seconds: float) -> bool:
    with closing(_beside(connection)) as other:
        # Waiting inside the checkpoint keeps writers from getting ahead of it.
        deadline = time.monotonic() + seconds
        other.set_busy_handler(lambda _: _pause(deadline))
        return _within(seconds, lambda: _checkpoint(other, "TRUNCATE"))


def _checkpoint(connection: apsw.Connection, mode: str) -> bool:
    """Whether the whole log is now in the file."""
    try:
        busy, frames, moved = connection.execute(f"PRAGMA wal_checkpoint({mode})").get
    except apsw.BusyError:
        return False
    return bool(not busy and frames == moved)


def _within(seconds: float, attempt: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not attempt():
        if not _pause(deadline):
            return False
    return True


def _pause(deadline: float) -> bool:
    if time.monotonic() >= deadline:
        return False
    time.sleep(0.002)
    return True
