"""Runs queued jobs: now, in a loop, or on a background thread."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from threadkeep._errors import (
    CorruptionError,
    LeaseError,
    NotFoundError,
    ThreadkeepError,
    log_warning,
)
from threadkeep._jobs import pace, queue
from threadkeep._storage import clock
from threadkeep._storage.database import Database
from threadkeep._threads import start_detached

Handler = Callable[[queue.ClaimedJob], None]
"""Does a job. It may run more than once, so it commits its results through the claim."""

_HOLD = 60 * clock.SECOND
_POLL_SECONDS = 1.0
_SETTLE_SECONDS = 5.0
_LAST_STEP_SECONDS = 3.0  # for a chore to store what it has, once the time to settle is over
_DEADLINE_SECONDS = 600.0  # since a job began, or last stored a part of its work
_HEAD_START_SECONDS = 1.0  # before the next job starts beside one that is still running
_MOST_OF_A_KIND = 8


class Worker:
    """Runs a store's jobs, of the kinds that it has handlers for.

    `chores` are the kinds that every store can run, having no need of a model or an embedder. They
    run no code but ours, and keep to `pace`. No thread polls for them alone: see `hurry`.
    """

    def __init__(
        self,
        db: Database,
        handlers: Mapping[str, Handler],
        hold: int = _HOLD,
        *,
        chores: Mapping[str, Handler] | None = None,
    ) -> None:
        self.handlers = dict(handlers)
        self._chores = dict(chores or {})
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
        self._running: dict[threading.Thread, str] = {}  # the kind of job that each watches over
        self._hurried: dict[queue.JobSlot, None] = {}
        self._hurrying: threading.Thread | None = None
        self._end = math.inf

    @property
    def kinds(self) -> list[str]:
        return [*self.handlers, *self._chores]

    def run_due(self) -> int:
        """Run each job that is due, once, and one after another. Returns how many ran."""
        due = queue.due(self._db, self.kinds)
        return sum(self.run_one(slot, listed) for slot, listed in due)

    def drain(self) -> int:
        """Run every job without its delay, and wait for those running elsewhere.

        A job that fails is left to its back-off. Returns how many succeeded here.
        """
        succeeded, failed = 0, set()
        while True:
            ran = waiting = False
            for kind in self.kinds:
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
        self._notice_fork()
        with self._starting:
            if self._thread is None and not self._closed:
                arguments = (lambda: self._closed, self._wake)
                self._thread = threading.Thread(
                    target=self._loop, args=arguments, name="threadkeep-jobs", daemon=True
                )
                self._thread.start()
        self._wake.set()

    def hurry(self, slot: queue.JobSlot) -> None:
        """Run a queued chore in the background, unless another worker has it.

        Closing the store, or the end of the program, gives it a few seconds more. So processes
        that each live for one request get it done between them.
        """
        self._notice_fork()
        with self._starting, suppress(RuntimeError):  # no thread starts once Python is exiting
            self._hurried[slot] = None
            if self._hurrying is None and not self._closed:
                thread = threading.Thread(target=self._do_chores, name="threadkeep-chores")
                thread.daemon = False
                thread.start()
                self._hurrying = thread

    def close(self) -> None:
        """A job that outlasts a short wait is abandoned. Its claim lapses, and it runs again."""
        self._notice_fork()
        self._closed = True
        self._wake.set()
        end = self._ends()
        chores = [one for one, kind in self._running.copy().items() if kind in self._chores]
        for thread, more in (
            (self._thread, 0.0),
            *((one, _LAST_STEP_SECONDS) for one in (self._hurrying, *chores)),
        ):
            if thread and thread is not threading.current_thread():
                thread.join(end + more - time.monotonic())

    def _notice_fork(self) -> None:
        if self._process != os.getpid():
            self._reset()  # threads do not survive fork()

    def _ends(self) -> float:
        """When long jobs are to stop: never, until the store closes or the program ends."""
        if self._end == math.inf and (self._closed or not threading.main_thread().is_alive()):
            self._end = time.monotonic() + _SETTLE_SECONDS
        return self._end

    def _loop(self, stopped: Callable[[], bool], wake: threading.Event) -> None:
        mine: list[threading.Thread] = []
        while not stopped():
            mine, busy = [thread for thread in mine if thread.is_alive()], False
            with self._surviving():
                for slot, listed in queue.due(self._db, self.kinds):
                    if stopped():
                        break
                    if thread := self._start(slot, listed):
                        mine.append(thread)
                        thread.join(_HEAD_START_SECONDS)
                        busy = True
            if not busy and wake.wait(_POLL_SECONDS) and not stopped():
                wake.clear()
        for thread in mine:
            thread.join()

    def _start(self, slot: queue.JobSlot, listed: int) -> threading.Thread | None:
        """Jobs that hang can take up the places of their own kind, and of no other."""
        if [*self._running.copy().values()].count(slot.kind) >= _MOST_OF_A_KIND:
            return None
        if (claim := self._claim(slot, listed)) is None:
            return None

        def watch() -> None:
            with self._surviving():
                self._run(claim)
            with self._starting:
                self._running.pop(thread, None)

        thread = threading.Thread(target=watch, name="threadkeep-jobs", daemon=True)
        with self._starting:
            thread.start()
            self._running[thread] = slot.kind
        return thread

    def _do_chores(self) -> None:
        while True:
            with self._starting:
                if not self._hurried or time.monotonic() > self._ends():
                    self._hurrying = None
                    return
                del self._hurried[slot := next(iter(self._hurried))]
            with self._surviving():
                self._do_chore(slot)

    def _do_chore(self, slot: queue.JobSlot) -> None:
        """On this thread, since the program may be ending, and then no other can start."""

        def run() -> None:
            pace.give_way()
            if (job := slot.read()) and (claim := self._claim(slot, job.listed)):
                course.renew = partial(claim.renew, self._hold)
                self._conclude(claim, partial(self._chores[slot.kind], claim))

        course = pace.Pace(self._db, self._ends)
        course.follow(run)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - the next look at the queue may go better
            if not self._closed:
                cause = error if isinstance(error, ThreadkeepError) else type(error).__name__
                log_warning("jobs", "The job queue cannot be read or written: %s", cause)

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
        """Run a job on a thread that can be abandoned, and keep its claim until its deadline."""
        from concurrent.futures import wait

        kind, course = claim.slot.kind, pace.Pace(self._db, self._ends)
        handler = self.handlers.get(kind) or self._chores[kind]
        job = start_detached(partial(course.follow, partial(handler, claim)), "threadkeep-job")
        while not wait([job], min(self._hold / clock.SECOND, _DEADLINE_SECONDS) / 3).done:
            if time.monotonic() - course.progressed > _DEADLINE_SECONDS:
                return self._conclude(claim, _time_out)
            if not _renewed(partial(claim.renew, self._hold)):
                return False
        return self._conclude(claim, job.result)

    def _conclude(self, claim: queue.ClaimedJob, outcome: Callable[[], None]) -> bool:
        try:
            outcome()
        except pace.OutOfTimeError:
            with suppress(LeaseError):
                claim.hand_back()
            return False
        except BaseException as error:  # noqa: BLE001 - whatever it is, it becomes the job's state
            # The message may quote a user's text, so it stays out of the log.
            log_warning("jobs", "A %s job failed with %s", claim.slot.kind, type(error).__name__)
            with suppress(LeaseError):
                claim.fail(f"{type(error).__name__}: {error}")
            return False
        with suppress(LeaseError):
            claim.finish()
        return True


def _time_out() -> None:
    raise TimeoutError(f"The job made no progress for {_DEADLINE_SECONDS:g} s, and was abandoned.")


def _renewed(renew: Callable[[], None]) -> bool:
    """False once it is lost for good. The holder finds that out at its next write."""
    try:
        renew()
    except (LeaseError, NotFoundError):
        return False
    except ThreadkeepError as error:
        log_warning("jobs", "A lease could not be renewed: %s", error)
    return True


@contextmanager
def renewing(renew: Callable[[], None], lifetime: int) -> Iterator[None]:
    """Keep a lease alive from another thread, for as long as the block runs."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(lifetime / clock.SECOND / 3) and _renewed(renew):
            pass

    thread = threading.Thread(target=beat, name="threadkeep-renewal", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
