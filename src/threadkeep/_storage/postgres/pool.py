"""Lends connections from a psycopg pool, ours or the caller's, through outages and forks."""

import os
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGconn
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout, TooManyRequests

from threadkeep._errors import InputError, StorageError, UnavailableError
from threadkeep._storage.postgres.errors import translate
from threadkeep._storage.postgres.statements import SILENCE_SECONDS
from threadkeep._storage.postgres.url import PostgresAddress

T = TypeVar("T")
Pool = ConnectionPool[Any]

_OPEN_SECONDS = 5.0
# Pools inherited through fork(). Their locks and sockets are the parent's, so they are not touched,
# not even by their finaliser.
_inherited: list[Pool] = []


class Connections:
    """Borrows from the caller's pool, which it neither closes nor configures."""

    def __init__(self, pool: Pool, place: str) -> None:
        self.place = place
        self._pools = {os.getpid(): pool}
        self._closed = False

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call `work(connection, *arguments)`. Every driver error becomes a StorageError."""
        return self._run(self._borrow, work, *arguments)

    def run_first(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call `work` as `run` does, but fail soon and with the real cause, to open a store."""
        return self._run(self._borrow_first, work, *arguments)

    def close(self) -> None:
        self._closed = True

    def _run(self, borrow: Callable[[Pool], Any], work: Callable[..., T], *arguments: Any) -> T:
        pool = self._pool()
        try:
            connection = borrow(pool)
        except PoolClosed:
            raise StorageError(f"The pool for {self.place} is not open. Open it first.") from None
        except (PoolTimeout, TooManyRequests):
            raise UnavailableError(
                f"No connection to {self.place} came free in time. Check that the server is "
                "running, or enlarge the pool (pool_size= in the URL)."
            ) from None
        except psycopg.Error as error:
            raise translate(error, self.place) from None
        pgconn: PGconn = connection.pgconn
        try:
            return work(pgconn, *arguments)
        except psycopg.Error as error:
            # A read-only answer may come from a primary that a failover has just demoted.
            if pgconn.transaction_status != TransactionStatus.IDLE or error.sqlstate == "25006":
                self._discard_stale(pool)
            raise translate(error, self.place) from None
        finally:
            pool.putconn(connection)

    def _pool(self) -> Pool:
        if self._closed:
            raise StorageError(f"The store on {self.place} is closed. Open it again.")
        return self._pools.get(os.getpid()) or self._pool_after_fork()

    def _pool_after_fork(self) -> Pool:
        raise StorageError(
            "This store uses a pool that was made before fork(), whose connections belong to the "
            "parent. Make the pool and open the store in each worker, or open it by URL."
        )

    def _borrow(self, pool: Pool) -> Any:
        return pool.getconn()

    def _borrow_first(self, pool: Pool) -> Any:
        try:
            return pool.getconn(min(pool.timeout, _OPEN_SECONDS))
        except PoolTimeout:
            # A pool only logs why it cannot connect. Connecting as it does raises the cause.
            conninfo = pool.conninfo() if callable(pool.conninfo) else pool.conninfo
            options = pool.kwargs() if callable(pool.kwargs) else pool.kwargs
        try:
            options = {**(options or {}), "connect_timeout": 3}
            pool.connection_class.connect(conninfo, **options).close()
        except psycopg.ProgrammingError:  # Its message quotes the connection string.
            pass
        else:
            return pool.getconn()
        raise InputError("The pool's connection string is malformed. Correct it.")

    def _discard_stale(self, pool: Pool) -> None:
        """Drop dead idle connections: what cut one has usually cut all, and each costs a try."""
        pool.check()


class OwnConnections(Connections):
    """Keeps a pool of its own in each process."""

    def __init__(self, address: PostgresAddress) -> None:
        self._address = address
        self._failures: list[psycopg.Error | None] = [None]
        super().__init__(self._new_pool(), address.place)

    def run_first(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            connection = psycopg.connect(**self._address.parameters)
            try:
                outcome = work(connection.pgconn, *arguments)
            finally:
                connection.close()
        except psycopg.Error as error:
            raise translate(error, self.place) from None
        return outcome

    def close(self) -> None:
        super().close()
        if pool := self._pools.get(os.getpid()):
            pool.close()
        self._abandon_inherited()

    def _new_pool(self) -> Pool:
        failures = self._failures

        class Connection(psycopg.Connection[Any]):
            """Keeps the reason for a failed attempt, which the pool would only log."""

            @classmethod
            def connect(cls, conninfo: str = "", **options: Any) -> Self:
                try:
                    connection = super().connect(conninfo, **options)
                except psycopg.Error as error:
                    failures[0] = error
                    raise
                failures[0] = None
                return connection

        # With no reconnect_timeout, the next borrower reconnects at once, not after a back-off.
        return ConnectionPool(
            connection_class=Connection,
            kwargs={**self._address.parameters, "autocommit": True},
            min_size=0,
            max_size=self._address.pool_size,
            reconnect_timeout=0,
            open=True,
        )

    def _pool_after_fork(self) -> Pool:
        # No lock, as a fork could copy it held. Of racing threads, all take the first pool made.
        fresh = self._new_pool()
        pool = self._pools.setdefault(os.getpid(), fresh)
        if pool is not fresh:
            fresh.close()
        self._abandon_inherited()
        return pool

    def _abandon_inherited(self) -> None:
        for pid in list(self._pools):
            if pid != os.getpid() and (pool := self._pools.pop(pid, None)):
                _inherited.append(pool)

    def _borrow(self, pool: Pool) -> Any:
        earlier_failure = self._failures[0]
        deadline = time.monotonic() + SILENCE_SECONDS
        wait = 0.25
        while True:
            try:
                return pool.getconn(wait)
            except PoolTimeout:
                if time.monotonic() > deadline:
                    raise
            if (failure := self._failures[0]) not in (None, earlier_failure):
                raise failure
            wait = min(wait * 2, 2.0)

    def _discard_stale(self, pool: Pool) -> None:
        pool.drain()
