"""Takes back what was learned from a rewind's messages, also if its process dies halfway.

Memories are in another partition, and may be too many for the rewind's commit. So that commit holds
a list of the messages and a job, which is left for a worker only if the rewind does not finish.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from threadkeep._errors import NotFoundError
from threadkeep._jobs.queue import REWIND_JOB, ClaimedJob, JobSlot
from threadkeep._log import catalog
from threadkeep._log.writer import Log
from threadkeep._memory.store.repository import Services
from threadkeep._memory.store.retraction import retract
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import read_struct
from threadkeep._storage.port import Delete, Operation, Put

_HEAD_START = 5 * clock.SECOND


def begin(log: Log, head: int, withdrawn: Sequence[int]) -> list[Operation]:
    if log.meta.user is None:
        return []
    listed = Put(log.key, keys.REWOUND + keys.number(head), msgspec.msgpack.encode(withdrawn))
    return [listed, *JobSlot(log.db, REWIND_JOB, log.key).enqueue(_HEAD_START, debounce=True)]


def finish(services: Services, log: Log) -> None:
    slot = JobSlot(log.db, REWIND_JOB, log.key)
    # Read first: a later rewind changes the job, which then stays.
    if job := slot.read():
        _retract_listed(services, log)
        if not job.claim:
            log.db.commit(slot.swap(job, None))


def run_job(services: Services, claim: ClaimedJob) -> None:
    for log, _ in catalog.load(services.db, [claim.slot.home]):
        _retract_listed(services, log)


def _retract_listed(services: Services, log: Log) -> None:
    for key, listed in list(log.db.scan(log.key, keys.REWOUND)):
        with suppress(NotFoundError):  # deleted or erased since
            retract(services, log, read_struct(listed, list[int]))
        log.db.commit([Delete(log.key, keys.REWOUND + key)])
