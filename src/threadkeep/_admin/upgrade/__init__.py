"""The steps that bring a store of format 1 up to format 2. `_storage/versions.py` runs them."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Final

from threadkeep._admin import raw_rows
from threadkeep._errors import CorruptionError, NotFoundError
from threadkeep._log import catalog, delegations
from threadkeep._log.head import Shelf, relist, swap_head
from threadkeep._storage import keys
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import MAX_OPERATIONS, Delete, Put


def _upgrade_sessions(db: Database) -> None:
    """Empty the one list that format 1 had of all sessions. What is left in it is left to do."""
    for row in raw_rows.scan(db, keys.ALL_SESSIONS, keys.RECENT):
        # A damaged session stays as it is, where `check` and `delete` find it.
        with suppress(CorruptionError, NotFoundError):
            _upgrade_session(db, raw_rows.listed_log(row.key))


def _upgrade_session(db: Database, key: bytes) -> None:
    """Its head gains a field, so an older release that is still running can no longer write it."""
    from threadkeep._admin.upgrade.ledger_backfill import enter_calls

    for _ in attempts("a session"):
        found = catalog.load(db, [key])
        if not found or found[0][1].deleted or found[0][1].shelf is not None:
            return
        log, head = found[0]
        shelf = Shelf.OPEN
        with suppress(CorruptionError):
            shelf = Shelf.SUBAGENT if log.read(delegations.is_subagent) else shelf
        if not enter_calls(log, head):
            continue
        new = head.changed(shelf=int(shelf), listed=head.updated)
        if db.commit([swap_head(key, head, new), *relist(key, log.meta, head, new)]):
            return


def _spread_queue(db: Database) -> None:
    """Empty the one partition of format 1. A worker drops a pointer whose job has moved since."""
    rows = raw_rows.scan(db, keys.QUEUE)
    while batch := [row.key for row in islice(rows, MAX_OPERATIONS // 2)]:
        moved = (Put(keys.queue(key), key, keys.PRESENT) for key in batch)
        db.commit([*moved, *(Delete(keys.QUEUE, key) for key in batch)])


STEPS: Final[tuple[Callable[[Database], None], ...]] = (_upgrade_sessions, _spread_queue)
"""Each may be interrupted, repeated, and run by several processes at once, beside writers that
have finished it. So it commits on conditions, and finds its own work by what is still undone.
It must pass over damage, never purge, and cost little on an empty store: a new one runs it too.
"""


def migrate(db: Database) -> None:
    for step in STEPS:
        step(db)
