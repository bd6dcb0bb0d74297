"""What a long job asks of its worker as it goes. Outside a job, none of it does anything."""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Final

from threadkeep._storage.database import Database
from threadkeep._storage.urgency import in_background

# Python runs one thread at a time, so a job that computes slows every call beside it.
_QUIET_SECONDS: Final = 0.025
_LONGEST_PAUSE_SECONDS: Final = 0.1
_SHARE_SECONDS: Final = 0.015  # what it gets after such a pause, however busy the store is


class OutOfTimeError(Exception):
    """The job has stored what it did, and leaves the rest to the next worker."""


class Pace:
    """The course of one run of a job. It is to end by `ends()`, on the monotonic clock."""

    def __init__(
        self, db: Database, ends: Callable[[], float], renew: Callable[[], None] = lambda: None
    ) -> None:
        self.db = db
        self.ends = ends
        self.renew = renew
        self.progressed = time.monotonic()
        self.undisturbed_until = 0.0

    def follow(self, job: Callable[[], None]) -> None:
        """Run the job. Call it on a thread of its own."""
        _current.set(self)
        in_background.set(True)
        job()


_current: ContextVar[Pace | None] = ContextVar("threadkeep_pace", default=None)


def give_way() -> None:
    """Pause while this process is using the store for its users."""
    pace = _current.get()
    if pace is None or (started := time.monotonic()) < pace.undisturbed_until:
        return
    while (now := time.monotonic()) < pace.db.used_at + _QUIET_SECONDS and pace.ends() == math.inf:
        if now > started + _LONGEST_PAUSE_SECONDS:
            pace.undisturbed_until = now + _SHARE_SECONDS
            return
        time.sleep(_QUIET_SECONDS)


def is_out_of_time() -> bool:
    return (pace := _current.get()) is not None and time.monotonic() > pace.ends()


def made_progress() -> None:
    """Call it after storing a part of the work, which restarts the job's deadline.

    Raises OutOfTimeError if the worker is closing, and has waited long enough.
    """
    if pace := _current.get():
        if is_out_of_time():
            raise OutOfTimeError
        pace.progressed = time.monotonic()
        pace.renew()
