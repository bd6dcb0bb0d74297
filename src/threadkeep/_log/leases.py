"""Leases. The holder is named in the session's head, so the swap that commits a write fences it."""

import os
import time

from threadkeep._errors import LeaseError
from threadkeep._log.head import swap_head
from threadkeep._log.writer import Log
from threadkeep._storage import clock
from threadkeep._storage.database import attempts


def acquire(log: Log, ttl: int, wait: int) -> Log:
    """The same log, writing as the holder of a new lease. Times are in microseconds."""
    token = os.urandom(8)
    deadline = time.monotonic() + wait / clock.SECOND
    while (busy_for := _try_acquire(log, token, ttl)) is not None:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise LeaseError(
                f"{log.name} is leased to another worker for {busy_for / clock.SECOND:.1f} s more, "
                "unless it renews. Try again later, or pass wait=."
            )
        time.sleep(min(0.1, remaining))
    return Log(log.db, log.key, log.meta, log.head(), token, log.trail)


def _try_acquire(log: Log, token: bytes, ttl: int) -> int | None:
    for _ in attempts(log.name):
        head, now = log.head(), clock.now()
        if head.lease not in (b"", token) and head.lease_until > now:
            return head.lease_until - now
        taken = head.changed(lease=token, lease_until=now + ttl)
        if log.db.commit([swap_head(log.key, head, taken)]):
            break
    return None


def renew(log: Log, ttl: int) -> None:
    """A lease that ran out can be renewed for as long as nobody else has taken it."""
    for _ in attempts(log.name):
        head = log.head()
        log.require_lease(head)
        if log.db.commit([swap_head(log.key, head, head.changed(lease_until=clock.now() + ttl))]):
            return


def release(log: Log) -> None:
    """Does nothing if the lease has passed to another worker."""
    for _ in attempts(log.name):
        head = log.head()
        freed = head.changed(lease=b"", lease_until=0)
        if head.lease != log.lease or log.db.commit([swap_head(log.key, head, freed)]):
            return
