"""Takes an erased user's names out of the ledger of model calls, and leaves the figures."""

from itertools import islice

from threadkeep._admin import raw_rows
from threadkeep._log.calls import ledger
from threadkeep._log.head import Head
from threadkeep._storage import keys
from threadkeep._storage.database import Database
from threadkeep._storage.port import MAX_OPERATIONS, Delete, Operation, Put


def anonymise_calls(db: Database, owner: bytes) -> None:
    """Call it once their sessions have ended. One that they have started since keeps its calls."""
    pointers = raw_rows.scan(db, keys.user_calls(owner))
    while batch := list(islice(pointers, MAX_OPERATIONS // 2)):
        targets = [ledger.pointed_at(pointer.key[1:]) for pointer in batch]
        logs = list({log for log, _ in targets})
        heads = raw_rows.get_many(db, [(log, keys.HEAD) for log in logs])
        live = {
            r.partition for r in heads if r and (head := r.read(Head.decode)) and not head.deleted
        }
        stored = raw_rows.get_many(db, [place for _, place in targets])
        operations: list[Operation] = []
        for pointer, (log, place), row in zip(batch, targets, stored, strict=True):
            if log not in live:
                found = row.read(ledger.Row.decode) if row else None
                # A damaged row goes whole, since the names may still be legible in it.
                change = Put(*place, found.anonymous().encode()) if found else Delete(*place)
                operations += (Delete(pointer.partition, pointer.key), change)
        if operations:
            db.commit(operations)
