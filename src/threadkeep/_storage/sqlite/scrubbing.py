"""Removes the bytes of deleted rows from a SQLite file and its write-ahead log.

Every connection has `secure_delete` on, so a commit zeroes what it deletes, and what is left to do
is to move the log into the file and empty it. This needs SQLite 3.55: in 3.46, balancing a tree
leaves copies of rows in the gaps of its pages.

Only a file that has been written in that way since it was made, or last rewritten, has the table
`scrubbing`. Its one row is not 0 while a scrub waits for a reader to finish.
"""

import time
from contextlib import closing

import apsw

SCHEMA = """
CREATE TABLE IF NOT EXISTS scrubbing (id INTEGER PRIMARY KEY, owed INTEGER NOT NULL);
INSERT OR IGNORE INTO scrubbing VALUES (1, 0);
"""
# Enough for the store's own reads, which are single statements.
_PATIENCE_SECONDS = 0.25


def thoroughly(cursor: apsw.Cursor, seconds: float) -> None:
    """Scrub, and wait this long for the readers of the old rows."""
    if not _has_table(cursor):
        _vacuum(cursor)
    if not _empty_log_or_owe(cursor, seconds):
        raise apsw.BusyError("a reader keeps the write-ahead log from being emptied")


def lightly(cursor: apsw.Cursor) -> None:
    """Scrub, and rewrite the file only if needed. If a reader stays, the scrub is put off."""
    if not _has_table(cursor):
        _vacuum(cursor)
    _empty_log_or_owe(cursor, _PATIENCE_SECONDS)


def finish(cursor: apsw.Cursor) -> None:
    """Make a scrub that was put off, if no reader is in its way just now."""
    ticket = _has_table(cursor) and cursor.execute("SELECT owed FROM scrubbing").get
    if ticket and _empty_log(cursor, 0):
        # A scrub that was put off meanwhile has another ticket, and stays owed.
        cursor.execute("UPDATE scrubbing SET owed = 0 WHERE owed = ?", (ticket,))


def _has_table(cursor: apsw.Cursor) -> bool:
    return bool(cursor.execute("SELECT count(*) FROM sqlite_schema WHERE name = 'scrubbing'").get)


def _vacuum(cursor: apsw.Cursor) -> None:
    cursor.execute("VACUUM")
    cursor.execute(SCHEMA)


def _empty_log_or_owe(cursor: apsw.Cursor, seconds: float) -> bool:
    if not (emptied := _empty_log(cursor, seconds)):
        cursor.execute("UPDATE scrubbing SET owed = random() | 1")
    return emptied


def _empty_log(cursor: apsw.Cursor, seconds: float) -> bool:
    deadline = time.monotonic() + seconds

    def pause(_: int = 0) -> bool:
        if in_time := time.monotonic() < deadline:
            time.sleep(0.002)
        return in_time

    # A connection of its own, for a busy handler of its own.
    with closing(apsw.Connection(cursor.connection.filename, apsw.SQLITE_OPEN_READWRITE)) as other:
        other.set_busy_handler(pause)
        # A try waits for readers through the handler, but gives way at once to another checkpoint.
        while not _checkpoint(other):
            if not pause():
                return False
    return True


def _checkpoint(connection: apsw.Connection) -> bool:
    try:
        connection.pragma("fullfsync", True)
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").get[0]
    except apsw.BusyError:
        return False
