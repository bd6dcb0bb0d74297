"""Counts what a store holds. It reads every row and writes nothing."""

from collections import Counter

from threadkeep._admin import raw_rows
from threadkeep._admin.reports import Stats
from threadkeep._jobs import queue
from threadkeep._log.entries import read_row
from threadkeep._storage import keys
from threadkeep._storage.database import Database


def measure(db: Database) -> Stats:
    counts: Counter[str] = Counter()
    for partition in raw_rows.partitions(db):
        has_data = False
        for row in raw_rows.scan(db, partition):
            if (partition, row.key) != (keys.SETTINGS, keys.FORMAT):  # even an empty store has it
                counts["bytes"] += row.size
            counts.update(_counted(row))
            has_data |= row.key.startswith((keys.MEMBER, keys.NAMESPACE))
        counts["users"] += has_data and partition.startswith(raw_rows.USER_PREFIX)
    return Stats(**counts)


def _counted(row: raw_rows.Row) -> dict[str, int]:
    home, kind = row.partition[:1], row.key[:1]
    if home == raw_rows.NAME_PREFIX:
        return {"sessions": 1}
    if home == keys.CLEANUPS:
        return {"unfinished": 1}
    if home == raw_rows.BLOBS_PREFIX and kind == keys.BLOB:
        return {"blobs": 1, "blob_bytes": row.size}
    if home == keys.LOG_PREFIX and kind == keys.ENTRY:
        return {"entries": len(row.read(read_row) or ())}
    is_job = home in (keys.LOG_PREFIX, raw_rows.NAMESPACE_PREFIX) and kind == keys.JOB
    if is_job and (job := row.read(queue.Job.decode)):
        return {f"jobs_{job.state}": 1}
    return {}
