"""Counts what a store holds. It reads every row and writes nothing."""

from collections import Counter

from threadkeep._log import jobs, keys
from threadkeep._log.database import Database
from threadkeep._log.entries import read_row
from threadkeep._upkeep import rows
from threadkeep._upkeep.reports import Stats


def measure(db: Database) -> Stats:
    counts: Counter[str] = Counter()
    for partition in rows.partitions(db):
        has_data = False
        for row in rows.scan(db, partition):
            counts["bytes"] += row.size
            counts.update(_counted(row))
            has_data |= row.key.startswith((keys.MEMBER, keys.SPACE))
        counts["users"] += has_data and partition.startswith(rows.USER_PREFIX)
    return Stats(**counts)


def _counted(row: rows.Row) -> dict[str, int]:
    home, kind = row.partition[:1], row.key[:1]
    if home == rows.NAME_PREFIX:
        return {"sessions": 1}
    if home == keys.CHORES:
        return {"unfinished": 1}
    if home == rows.BLOBS_PREFIX and kind == keys.BLOB:
        return {"blobs": 1, "blob_bytes": row.size}
    if home == keys.LOG_PREFIX and kind == keys.ENTRY:
        return {"entries": len(row.read(read_row) or ())}
    is_job = home in (keys.LOG_PREFIX, rows.SPACE_PREFIX) and kind == keys.JOB
    if is_job and (job := row.read(jobs.Job.decode)):
        return {f"jobs_{job.state}": 1}
    return {}
