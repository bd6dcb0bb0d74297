"""A durable job queue.

A job lives in the partition of what it works on, a log or a namespace, and goes with it. There
is one job of a kind for each of them, so asking again coalesces. It carries no payload: its
handler reads what is to be done from the store. The queue's own partitions only point at jobs.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import islice
from typing import Annotated, Any, Literal

import msgspec

from threadkeep._errors import LeaseError
from threadkeep._storage import clock, keys
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import Check, Delete, Operation, Put
from threadkeep._storage.versions import read_whole

INDEX_JOB, REWIND_JOB = "index", "rewind"
"""Named here, so that a store can offer to run them without loading search and memory."""

MOST_ATTEMPTS = 5
_FIRST_BACK_OFF = 2 * clock.SECOND
_NEVER = 2**62  # where failed jobs are listed
_PAGE = 32


_Time = Annotated[int, msgspec.Meta(ge=0, le=_NEVER)]


class Job(msgspec.Struct, array_like=True, frozen=True):
    """A queued job as it is stored: when it is due, who holds it, and how it has fared."""

    due: _Time
    listed: _Time  # its time in the queue, which may be earlier than `due` but never later
    attempts: Annotated[int, msgspec.Meta(ge=0)] = 0
    claim: bytes = b""
    again: _Time = 0  # when to run again, if it was asked for while it ran
    error: str = ""

    @classmethod
    def decode(cls, data: bytes) -> "Job":
        return read_whole(data, cls)

    @property
    def failed(self) -> bool:
        return self.listed == _NEVER

    @property
    def state(self) -> Literal["waiting", "running", "failed"]:
        if self.failed:
            return "failed"
        return "running" if self.claim and self.due > clock.now() else "waiting"

    def changed(self, **fields: Any) -> "Job":
        return msgspec.structs.replace(self, **fields)


@dataclass(frozen=True, slots=True)
class JobSlot:
    """Where the job of one kind, for one log or namespace, is kept."""

    db: Database
    kind: str
    home: bytes

    def read(self) -> Job | None:
        stored = self.db.get(self.home, self._key)
        return None if stored is None else Job.decode(stored)

    def enqueue(self, delay: int = 0, *, debounce: bool = False) -> list[Operation]:
        """Operations to commit with the job's cause. If that fails, ask for them afresh.

        A waiting job keeps the earlier of the two times, or with `debounce` the later.
        """
        old, due = self.read(), clock.now() + delay
        if old is None or old.failed:
            return self.swap(old, Job(due, due))
        if old.claim:
            again = due if debounce or not old.again else min(due, old.again)
            return self.swap(old, old.changed(again=again))
        if old.attempts:
            due = max(due, old.due)  # new causes must not defeat the back-off
        elif not debounce:
            due = min(due, old.due)
        return self.swap(old, old.changed(due=due, listed=min(old.listed, due)))

    def swap(self, old: Job | None, new: Job | None) -> list[Operation]:
        expected = None if old is None else msgspec.msgpack.encode(old)
        operations: list[Operation] = [
            Delete(self.home, self._key, expected)
            if new is None
            else Put(self.home, self._key, msgspec.msgpack.encode(new), expected)
        ]
        was, now = (job.listed if job else None for job in (old, new))
        if was != now and was is not None:
            operations.append(Delete(*self.pointer(was)))
        if was != now and now is not None:
            operations.append(Put(*self.pointer(now), keys.PRESENT))
        return operations

    def check(self, job: Job | None) -> Check:
        return Check(self.home, self._key, None if job is None else msgspec.msgpack.encode(job))

    def pointer(self, listed: int) -> tuple[bytes, bytes]:
        key = _kind_prefix(self.kind) + keys.number(listed) + self.home
        return keys.queue(key), key

    @property
    def _key(self) -> bytes:
        return keys.JOB + self.kind.encode()


@dataclass(frozen=True, slots=True)
class ClaimedJob:
    """One worker's hold on a job. It lapses unless renewed, and then another worker may run it."""

    slot: JobSlot
    token: bytes

    def commit(self, operations: Sequence[Operation]) -> bool:
        """Commit a result, provided that the job is still ours and its home was not deleted."""
        for _ in attempts("a job"):
            job = self._held()
            if self.slot.db.commit([*operations, self.slot.check(job)]):
                return True
            if self.slot.read() == job:
                break
        return False

    def renew(self, hold: int) -> None:
        until = clock.now() + hold
        self._change(lambda job: job.changed(due=until, listed=until))

    def finish(self) -> None:
        self._change(lambda job: Job(job.again, job.again) if job.again else None)

    def hand_back(self) -> None:
        """Leave a job that is going well to the next worker, which may start on it at once."""
        now = clock.now()
        self._change(lambda job: Job(now, now))

    def fail(self, error: str) -> None:
        self._change(lambda job: _after_failure(job, error))

    def _held(self) -> Job:
        job = self.slot.read()
        if job is None or job.claim != self.token:
            raise LeaseError("The job was deleted, or passed to another worker.")
        return job

    def _change(self, change: Callable[[Job], Job | None]) -> None:
        for _ in attempts("a job"):
            job = self._held()
            if self.slot.db.commit(self.slot.swap(job, change(job))):
                return


def _after_failure(job: Job, error: str) -> Job:
    # Its text is part of a condition, which has to stay small.
    error = error[:500].encode("utf-8", "replace").decode()
    due = clock.now() + _FIRST_BACK_OFF * 4 ** (min(job.attempts, MOST_ATTEMPTS) - 1)
    if job.attempts < MOST_ATTEMPTS:
        return Job(due, due, job.attempts, error=error)
    # A cause that came during the last attempt gets its own attempts, as one just after it would.
    return Job(due, due, error=error) if job.again else Job(due, _NEVER, job.attempts, error=error)


def listed(db: Database, kind: str | None = None) -> Iterator[tuple[JobSlot, int]]:
    """The queue's pointers, each kind's in order of time. The job may have gone since."""
    prefix = b"" if kind is None else _kind_prefix(kind)
    return _slots(db, (_pointers(db, one, prefix, prefix + keys.LAST) for one in keys.QUEUES))


def due(db: Database, kinds: Collection[str]) -> Iterator[tuple[JobSlot, int]]:
    """The pointers of these kinds whose time has come."""
    # Workers ask this often, so a short partition is read once for all kinds.
    fronts = {one: [*islice(_pointers(db, one, b"", keys.LAST), _PAGE)] for one in keys.QUEUES}
    for low in map(_kind_prefix, kinds):
        high = low + keys.number(clock.now()) + keys.LAST
        found = [
            [key for key in front if low <= key <= high]
            if len(front) < _PAGE or front[-1] > high
            else _pointers(db, partition, low, high)
            for partition, front in fronts.items()
        ]
        yield from _slots(db, found)


def _pointers(db: Database, partition: bytes, low: bytes, high: bytes) -> Iterator[bytes]:
    return (key for key, _ in db.scan(partition, b"", low, high, page=_PAGE))


def _slots(db: Database, pointers: Iterable[Iterable[bytes]]) -> Iterator[tuple[JobSlot, int]]:
    for key in merge(*pointers):
        name, _, rest = key.partition(b"\0")
        if rest and name.isascii() and (home := rest[1 + rest[0] :]):
            yield JobSlot(db, name.decode(), home), keys.read_number(rest)


def claim(slot: JobSlot, listed_at: int, hold: int, *, early: bool = False) -> ClaimedJob | None:
    """Take the job if it is due. `early` takes one that is only waiting out its delay."""
    job, now = slot.read(), clock.now()
    if job is None or job.listed != listed_at:
        slot.db.commit([Delete(*slot.pointer(listed_at)), slot.check(job)])
        return None
    if job.failed or (job.due > now and (job.claim or not early)):
        if not job.failed and job.listed < job.due:
            slot.db.commit(slot.swap(job, job.changed(listed=job.due)))
        return None
    if job.attempts >= MOST_ATTEMPTS:
        slot.db.commit(slot.swap(job, _after_failure(job, "Its worker died while running it.")))
        return None
    token = os.urandom(8)
    taken = Job(now + hold, now + hold, job.attempts + 1, token, error=job.error)
    return ClaimedJob(slot, token) if slot.db.commit(slot.swap(job, taken)) else None


def revive(slot: JobSlot) -> bool:
    """Give a failed job a fresh set of attempts."""
    job = slot.read()
    return bool(job and job.failed and slot.db.commit(slot.enqueue()))


def discard(db: Database, home: bytes) -> int:
    """Remove every job of a log or namespace, and return how many there were."""
    slots = [JobSlot(db, kind.decode(), home) for kind, _ in db.scan(home, keys.JOB)]
    for slot in slots:
        for _ in attempts("a job"):
            if (job := slot.read()) is None or db.commit(slot.swap(job, None)):
                break
    return len(slots)


def _kind_prefix(kind: str) -> bytes:
    return kind.encode() + b"\0"
