"""A store's background jobs, as callers see and run them."""

import threading
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Literal

from threadkeep._api.resources import Resources
from threadkeep._errors import InputError
from threadkeep._jobs import queue
from threadkeep._log import catalog
from threadkeep._plain import require_count
from threadkeep._storage import clock, keys

_OVERDUE_AFTER = 10 * clock.SECOND  # workers look every second


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A queued job. `error` is that of its last failed attempt."""

    kind: str
    session: str | None
    """None for a job on a whole scope, such as indexing or embedding."""
    state: Literal["waiting", "running", "failed"]
    due: datetime
    attempts: int
    error: str | None
    overdue: bool = False
    """Whether it has been due for so long that an idle worker would have taken it."""


class Queue:
    _resources: Resources

    def drain(self) -> int:
        """Run the queued jobs now, without their delays, and wait for those running elsewhere.

        Returns how many succeeded. One that fails stays queued with its error: see `jobs`.
        """
        return self._resources.worker.drain()

    def work(self, stop: threading.Event | None = None) -> None:
        """Be a worker: run jobs as they fall due, until `stop` is set or the store is closed."""
        self._resources.worker.work(stop_event(stop))

    def jobs(self, *, limit: int = 1000) -> list[JobInfo]:
        """The jobs that wait, run or have failed for good, by kind and then by time."""
        found = (
            _describe(slot, job)
            for slot, listed in queue.listed(self._resources.db)
            if (job := slot.read()) and job.listed == listed
        )
        return list(islice(found, require_count(limit, "limit")))

    def job_kinds(self) -> list[str]:
        """The kinds of job that this process can run, given the store's model and embedder."""
        return sorted(self._resources.worker.kinds)

    def retry_jobs(self) -> int:
        """Queue the failed jobs again. Returns how many there were."""
        revived = sum(queue.revive(slot) for slot, _ in list(queue.listed(self._resources.db)))
        if revived:
            self._resources.jobs_were_queued()
        return revived


def stop_event(stop: threading.Event | None) -> threading.Event:
    if stop is not None and not hasattr(stop, "is_set"):
        raise InputError(f"stop must be a threading.Event, not {type(stop).__name__}.")
    return stop or threading.Event()


def _describe(slot: queue.JobSlot, job: queue.Job) -> JobInfo:
    logs = catalog.load(slot.db, [slot.home]) if slot.home.startswith(keys.LOG_PREFIX) else []
    return JobInfo(
        slot.kind,
        logs[0][0].meta.id if logs else None,
        job.state,
        clock.to_datetime(job.due),
        job.attempts,
        job.error or None,
        job.state == "waiting" and job.due < clock.now() - _OVERDUE_AFTER,
    )
