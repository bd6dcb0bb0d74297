"""A worker's exclusive turn on a session."""

from contextlib import ExitStack, suppress
from typing import Generic, TypeVar

from threadkeep._errors import NotFoundError
from threadkeep._jobs.worker import renewing
from threadkeep._log import leases
from threadkeep._log.writer import Log

S = TypeVar("S")


class Lease(Generic[S]):
    """One worker's hold on a session. Get one from `Session.lease`.

    Write through `session`, which `with` also gives. Once another worker has taken the lease over,
    those writes raise LeaseError.
    """

    session: S

    def __init__(self, session: S, log: Log, ttl: int, renew: bool) -> None:
        self.session = session
        self._log = log
        self._ttl = ttl
        self._renewal = ExitStack()
        if renew:
            self._renewal.enter_context(renewing(lambda: leases.renew(log, ttl), ttl))

    def __enter__(self) -> S:
        return self.session

    def __exit__(self, *exception: object) -> None:
        self.release()

    def renew(self) -> None:
        """Hold it for another `ttl`. Raises LeaseError if it has passed to another worker."""
        leases.renew(self._log, self._ttl)

    def release(self) -> None:
        """Harmless if it was already released or lost."""
        self._renewal.close()
        with suppress(NotFoundError):
            leases.release(self._log)
