"""Where each kind of row lives. This is part of the stored format."""

import hashlib
import os
from typing import Final

LAST: Final = b"\xff" * 64
"""Sorts after every key suffix."""

# A name's partition has one row, which gives the session's log.
NAME: Final = b"n"

# A log's partition. The head sorts just after the entries, so the two share a page.
GRAPH: Final = b"c"  # + a letter: a graph's checkpoints and their pending writes
DESCRIPTION: Final = b"d"  # the title and metadata
ENTRY: Final = b"e"  # + the number of the row's last entry
HEAD: Final = b"f"
FORK: Final = b"g"  # + the fork's log; holds the entry that it branches at
BOOKMARKS: Final = b"h"  # alone, or + a digest: lists its keys in the gateway's index
RETRY: Final = b"i"  # + digest of a caller's key=
JOB: Final = b"j"  # + the job's name; a namespace's partition holds its jobs the same way
KEPT: Final = b"k"  # the entries below the watermark that pruning spared
META: Final = b"m"
CALL: Final = b"p"  # + log + the key of a row of the ledger; with a user, in `user_calls` instead
BLOB_USE: Final = b"r"  # + the blob's digest
SUMMARY: Final = b"s"  # + a letter: the request for the next summary, and the candidate
SPENDING: Final = b"u"  # a side call in format 1, which the migration moves to the ledger
RUN: Final = b"v"  # + a letter: the server's runs and their events
REWOUND: Final = b"w"  # + a head: withdrawn messages whose memories are yet to be taken back
ENTRY_INDEX: Final = b"x"  # + the index + the entry row's number

# A user's partition. Their sub-namespace for an app has BEHIND, NAMESPACE, MEMBER and RECENT too.
SUBNAMESPACE: Final = b"a"  # + the holder of a further namespace of theirs
BEHIND: Final = b"d"  # + a log whose entries the search index has to look at again
TOKEN: Final = b"k"  # + the id of a token for the server
NAMESPACE: Final = b"p"  # names the partition of what is derived for the user, such as memories
MEMBER: Final = b"s"  # + a log of theirs, deleted ones that forks still read included
RECENT: Final = b"t"  # + shelf and time + log; also in the lists of all sessions

# A user's namespace.
TOOL_RESULT: Final = b"c"  # + a letter: the cached results of their tools

# A blob owner's partition.
BLOB: Final = b"b"  # + digest
BLOB_COUNT: Final = b"c"  # + digest; how many logs use it

# A partition of the ledger of model calls.
TIMELY: Final = b"t"  # + the time of writing + a tag + log
BACKDATED: Final = b"b"  # likewise, for calls that were made long before they were written

LEDGER_PREFIX: Final = b"K"
LEDGERS: Final = tuple(LEDGER_PREFIX + b"%d" % digit for digit in range(8))
USER_CALLS_PREFIX: Final = b"I"
ALL_SESSIONS: Final = b"A"  # + a digit. Format 1 had one list, with no digit.
SESSION_LISTS: Final = tuple(ALL_SESSIONS + b"%d" % digit for digit in range(8))
FOUNDRY: Final = b"F"  # the memory stores of the Azure-compatible API
QUEUE: Final = b"Q"  # + a digit. Format 1 had one queue, with no digit.
QUEUES: Final = tuple(QUEUE + b"%d" % digit for digit in range(8))
SETTINGS: Final = b"S"
FORMAT: Final = b"v"  # a row of SETTINGS, from format 2 on
UPGRADING: Final = b"u"  # a row of SETTINGS, until a migration has ended
RETENTION: Final = b"r"  # a row of SETTINGS
FILTER: Final = b"f"  # a row of SETTINGS
SERVICE_TOKEN: Final = b"t"  # a row of SETTINGS
CLEANUPS: Final = b"V"  # maintenance that was begun and not finished
OPEN_RUNS: Final = b"W"  # the logs that have a tool call open
OPEN_LOG: Final = b"w"  # in that partition, + a log's key
COPYING: Final = b"Y"  # a copy into this store that was begun and not finished
COPY_MARK: Final = b"c"  # its one row
LOG_PREFIX: Final = b"L"
APP_PREFIX: Final = b"P"
TAG_BYTES: Final = 12
PRESENT: Final = b"1"
"""The value of a row that says everything by existing."""


def digest(text: str) -> bytes:
    """Hash an id with SHA-256, so that ids of any length and alphabet make short keys."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()


def new_log() -> bytes:
    """Name a new log at random, so that a reused session id never meets the old session's rows."""
    return LOG_PREFIX + os.urandom(9)


def session_list(log: bytes) -> bytes:
    """The partition that lists a session. There are several, since each takes so many writes."""
    return SESSION_LISTS[log[-1] % len(SESSION_LISTS)]


def queue(pointer: bytes) -> bytes:
    """The partition of a pointer to a job, which ends in the random name of the job's home."""
    return QUEUES[pointer[-1] % len(QUEUES)]


def ledger(log: bytes) -> bytes:
    return LEDGERS[log[-1] % len(LEDGERS)]


def user_calls(owner: bytes) -> bytes:
    """The partition of the pointers to a user's rows of the ledger."""
    return USER_CALLS_PREFIX + owner[1:]


def name(session_id: str) -> bytes:
    return b"N" + digest(session_id)


def user(user_id: str) -> bytes:
    return b"U" + digest(user_id)


def shared_scope(scope_name: str) -> bytes:
    """Name the partition of a shared scope, whose memories several users read."""
    return b"T" + digest(scope_name)


def app(app_name: str) -> bytes:
    """Names an app as the holder of its users' sub-namespaces."""
    return APP_PREFIX + digest(app_name)


def subnamespace(holder: bytes, owner: bytes) -> bytes:
    """Maintenance takes it for a shared scope's partition, but no scope's name is this short."""
    return shared_scope("")[:1] + hashlib.sha256(holder + owner).digest()[:TAG_BYTES]


def home(owner: bytes, app_name: str | None) -> bytes:
    """The partition that owns a user's memories and search index within one app."""
    return owner if app_name is None else subnamespace(app(app_name), owner)


def bookmarks(key: bytes) -> bytes:
    """Name the partition of a key of the gateway's index, which is a letter and then a digest."""
    return b"H" + key[1:2]


def new_namespace() -> bytes:
    return b"M" + os.urandom(9)


def blobs(owner: bytes) -> bytes:
    """Name the partition of the blobs of a user or, with no user, of a log and its forks."""
    return b"B" + owner


def number(value: int) -> bytes:
    """Encode a number so that its bytes sort as it does."""
    size = (value.bit_length() + 7) // 8
    return bytes([size]) + value.to_bytes(size)


def read_number(encoded: bytes) -> int:
    return int.from_bytes(encoded[1 : 1 + encoded[0]]) if encoded else 0
