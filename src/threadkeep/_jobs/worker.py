"""Runs queued jobs: now, in a loop, or on a background thread."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from threadkeep._errors import (
    CorruptionError,
    LeaseError,
    NotFoundError,
    ThreadkeepError,
    log_warning,
)
from threadkeep._jobs import queue
from threadkeep._storage import clock
from threadkeep._storage.database import Database

Handler = Callable[[queue.ClaimedJob], None]
"""Does a job. It may run more than once, so it commits its results through the claim."""

_HOLD = 60 * clock.SECOND
_POLL_SECONDS = 1.0
_SETTLE_SECONDS = 5.0


class Worker:
    """Runs a store's jobs, of the kinds that it has handlers for."""

    def __init__(self, db: Database, handlers: Mapping[str, Handler], hold: int = _HOLD) -> None:
        self.handlers = dict(handlers)
        self._db = db
        self._hold = hold
        self._closed = False
        self._damaged: set[queue.JobSlot] = set()
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._wake = threading.Event()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    def run_due(self, stop: Callable[[], bool] = lambda: False) -> int:
        """Run each job that is due, once. Returns how many ran."""
        ran = 0
        for kind in self.handlers:
            for slot, listed in queue.listed(self._db, kind, clock.now()):
                if stop():
                    return ran
                if claim := self._claim(slot, listed):
                    self._run(claim)
                    ran += 1
        return ran

    def drain(self) -> int:
        """Run every job without its delay, and wait for those running elsewhere.

        A job that fails is left to its back-off. Returns how many succeeded here.
        """
        succeeded, failed = 0, set()
        while True:
            ran = waiting = False
            for kind in self.handlers:
                for slot, listed in queue.listed(self._db, kind):
                    if (kind, slot.home) in failed:
                        continue
                    if claim := queue.claim(slot, listed, self._hold, early=True):
                        ran = True
                        if self._run(claim):
                            succeeded += 1
                        else:
                            failed.add((kind, slot.home))
                    elif (job := slot.read()) and not job.failed:
                        waiting = True
            if not ran and not waiting:
                return succeeded
            if not ran:
                time.sleep(0.02)

    def work(self, stop: threading.Event) -> None:
        """Run jobs as they fall due, until `stop` is set or the store is closed."""
        self._loop(lambda: stop.is_set() or self._closed, stop)

    def wake(self) -> None:
        """Have the background thread look at the queue, starting it if need be."""
        if self._process != os.getpid():
            self._reset()  # threads do not survive fork()
        with self._starting:
            if self._thread is None and not self._closed:
                arguments = (lambda: self._closed, self._wake)
                self._thread = threading.Thread(
                    target=self._loop, args=arguments, name="threadkeep-jobs", daemon=True
                )
                self._thread.start()
        self._wake.set()

    def close(self) -> None:
        """A job that outlasts a short wait is abandoned. Its claim lapses, and it runs again."""
        self._closed = True
        self._wake.set()
        thread = self._thread
        if thread and thread is not threading.current_thread() and self._process == os.getpid():
            thread.join(_SETTLE_SECONDS)

    def _loop(self, stopped: Callable[[], bool], wake: threading.Event) -> None:
        while not stopped():
            try:
                busy = self.run_due(stopped)
            except ThreadkeepError as error:
                busy = 0
                if not stopped():
                    log_warning("jobs", "The job queue cannot be read: %s", error)
            if not busy and wake.wait(_POLL_SECONDS) and not stopped():
                wake.clear()

    def run_one(self, slot: queue.JobSlot, listed: int) -> bool:
        """Run this job now. False if it is not due, or another worker has it."""
        if claim := self._claim(slot, listed):
            self._run(claim)
        return claim is not None

    def _claim(self, slot: queue.JobSlot, listed: int) -> queue.ClaimedJob | None:
        try:
            return queue.claim(slot, listed, self._hold)
        except CorruptionError as error:
            # It stays at the front of the queue, and must not hold up those behind it.
            if slot not in self._damaged:
                self._damaged.add(slot)
                log_warning("jobs", "A %s job cannot be read: %s", slot.kind, error)
            return None

    def _run(self, claim: queue.ClaimedJob) -> bool:
        try:
            with renewing(lambda: claim.renew(self._hold), self._hold):
                self.handlers[claim.slot.kind](claim)
        except Exception as error:  # noqa: BLE001 - whatever it is, it becomes the job's state
            # The message may quote a user's text, so it stays out of the log.
            log_warning("jobs", "A %s job failed with %s", claim.slot.kind, type(error).__name__)
            with suppress(LeaseError):
                claim.fail(f"{type(error).__name__}: {error}")
            return False
        with suppress(LeaseError):
            claim.finish()
        return True


@contextmanager
def renewing(renew: Callable[[], None], lifetime: int) -> Iterator[None]:
    """Keep a lease or a claim alive from another thread, for as long as the block runs."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(lifetime / clock.SECOND / 3):
            try:
                renew()
            except (LeaseError, NotFoundError):
                return  # the holder finds out at its next write
            except ThreadkeepError as error:
                log_warning("jobs", "A lease could not be renewed: %s", error)

    thread = threading.Thread(target=beat, name="threadkeep-renewal", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
