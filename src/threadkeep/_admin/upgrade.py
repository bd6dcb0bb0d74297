"""The steps that bring a store of format 1 up to format 2. `_storage/versions.py` runs them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Final

import msgspec

from threadkeep._admin import raw_rows
from threadkeep._errors import CorruptionError, NotFoundError
from threadkeep._jobs import queue
from threadkeep._log import catalog, delegations
from threadkeep._log.calls import ledger
from threadkeep._log.head import Head, Shelf, relist, swap_head
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._providers.parts import Usage
from threadkeep._storage import keys
from threadkeep._storage.codec import read_struct
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import MAX_OPERATIONS, Check, Delete, Operation, Put

_CALLS_IN_COMMIT = (MAX_OPERATIONS - 1) // 3


def _upgrade_sessions(db: Database) -> None:
    """Empty the one list that format 1 had of all sessions. What is left in it is left to do."""
    for row in raw_rows.scan(db, keys.ALL_SESSIONS, keys.RECENT):
        # A damaged session stays as it is, where `check` and `delete` find it.
        with suppress(CorruptionError, NotFoundError):
            _upgrade_session(db, raw_rows.listed_log(row.key))


def _upgrade_session(db: Database, key: bytes) -> None:
    """Its head gains a field, so an older release that is still running can no longer write it."""
    for _ in attempts("a session"):
        found = catalog.load(db, [key])
        if not found or found[0][1].deleted or found[0][1].shelf is not None:
            return
        log, head = found[0]
        shelf = Shelf.OPEN
        with suppress(CorruptionError):
            shelf = Shelf.SUBAGENT if log.read(delegations.is_subagent) else shelf
        if not _enter_calls(log, head):
            continue
        new = head.changed(shelf=int(shelf), listed=head.updated)
        if db.commit([swap_head(key, head, new), *relist(key, log.meta, head, new)]):
            return


class _SideCall(msgspec.Struct, frozen=True):
    purpose: str
    model: str | None
    usage: Usage
    at: int


def _enter_calls(log: Log, head: Head) -> bool:
    """Write a session's calls to the ledger, under keys that a repeat arrives at again.

    False if the head has moved, as it does when the session is erased.
    """
    unmoved = Check(log.key, keys.HEAD, head.encode())
    changes = chain(_replies(log, head), _side_calls(log))
    while batch := list(islice(changes, _CALLS_IN_COMMIT)):
        if not log.db.commit([*chain.from_iterable(batch), unmoved]):
            return False
    return True


def _replies(log: Log, head: Head) -> Iterator[list[Operation]]:
    from threadkeep._log.calls.billing import calls_in_log

    # An inherited call is its own session's to enter, unless that was deleted before it could.
    ancestors = catalog.load(log.db, [key for key, _ in log.meta.ancestry])
    payers = {one.key: one.meta for one, its in ancestors if its.deleted and its.shelf is None}
    payers[log.key] = log.meta
    with suppress(CorruptionError):
        for call in calls_in_log(Reader(log.db, log.key, log.meta, head)):
            seq = call.seq or 0
            holder = next((key for key, last in log.meta.ancestry if seq <= last), log.key)
            if meta := payers.get(holder):
                yield ledger.writes(holder, meta, [call], call.at, keys.number(seq))


def _side_calls(log: Log) -> Iterator[list[Operation]]:
    for row in raw_rows.scan(log.db, log.key, keys.SPENDING):
        if old := row.read(lambda value: read_struct(value, _SideCall)):
            call = ledger.Call.of(old.purpose, old.model, old.at, old.usage)
            entered = ledger.writes(log.key, log.meta, [call], call.at, row.key[-4:])
            yield [*entered, Delete(row.partition, row.key)]


def _spread_queue(db: Database) -> None:
    """Empty the one partition of format 1. A worker drops a pointer whose job has moved since."""
    rows = raw_rows.scan(db, keys.QUEUE)
    while batch := [row.key for row in islice(rows, MAX_OPERATIONS // 2)]:
        moved = (Put(queue.partition_of(key), key, keys.PRESENT) for key in batch)
        db.commit([*moved, *(Delete(keys.QUEUE, key) for key in batch)])


STEPS: Final[tuple[Callable[[Database], None], ...]] = (_upgrade_sessions, _spread_queue)
"""Each may be interrupted, repeated, and run by several processes at once, beside writers that
have finished it. So it commits on conditions, and finds its own work by what is still undone.
It must pass over damage, never purge, and cost little on an empty store: a new one runs it too.
"""


def migrate(db: Database) -> None:
    for step in STEPS:
        step(db)
