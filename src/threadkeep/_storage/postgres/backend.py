"""A store in one PostgreSQL table."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

from psycopg.pq.abc import PGconn
from psycopg_pool import ConnectionPool

from threadkeep._errors import InputError
from threadkeep._storage.port import ANY, MAX_OPERATIONS, Check, Delete, Operation, Put
from threadkeep._storage.postgres import schema as postgres_schema
from threadkeep._storage.postgres import url as postgres_url
from threadkeep._storage.postgres.pool import Connections, OwnConnections
from threadkeep._storage.postgres.statements import execute, transaction
from threadkeep._storage.postgres.vectors import PgVector

_PAGE_ROWS = 1000
_MAX_LIMIT = 2**63 - 1
# A message to the server holds at most 1 GB, and one more value may add 512 MB to this.
_CALL_BYTES = 16 << 20

_Step = tuple[bytes, bytes, bytes, bytes | None, bytes | None]
"""An operation as threadkeep_commit takes it: lock, partition, key, expectation and value."""


class PostgresBackend:
    """PostgreSQL, by URL or through the caller's `psycopg_pool.ConnectionPool`.

    It keeps no state in a session, so it works behind PgBouncer in transaction mode. Missing
    tables are created unless `migrate` is false. After `fork()` a store opened by URL reconnects,
    and one on the caller's pool raises StorageError.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        pool: ConnectionPool[Any] | None = None,
        schema: str | None = None,
        migrate: bool = True,
    ) -> None:
        if (url is None) == (pool is None):
            raise InputError("Give PostgresBackend a URL or pool=, and not both.")
        address = None if url is None else postgres_url.parse(url)
        if address and address.schema is not None:
            if schema not in (None, address.schema):
                raise InputError("schema= differs from the URL's schema. Give only one of them.")
            schema = address.schema
        if schema is not None:
            postgres_schema.check_name(schema)
        self._connections: Connections
        if address:
            self._connections = OwnConnections(address)
        elif isinstance(pool, ConnectionPool):
            self._connections = Connections(pool, "PostgreSQL")
        else:
            raise InputError(
                f"pool= takes a psycopg_pool.ConnectionPool, and got {type(pool).__name__}. "
                "The async API uses a synchronous pool too."
            )
        try:
            self._schema = self._connections.run_first(
                postgres_schema.prepare, schema, migrate, self._connections.place
            )
        except BaseException:
            self.close()
            raise
        quoted = postgres_schema.quote(self._schema)
        self._write_statements(quoted)
        self._candidates = PgVector(self._connections, quoted, migrate)

    def _write_statements(self, schema: str) -> None:
        rows = f"{schema}.threadkeep_rows"
        scan = f"SELECT key, value FROM {rows} WHERE part = $1 AND key BETWEEN $2 AND $3"
        self._get_one = f"SELECT (SELECT value FROM {rows} WHERE part = $1 AND key = $2)"
        self._get_many = f"""SELECT (SELECT value FROM {rows} WHERE part = w.p AND key = w.k)
            FROM unnest($1::bytea[], $2::bytea[]) WITH ORDINALITY w(p, k, n) ORDER BY n"""
        self._scan = f"{scan} ORDER BY key LIMIT $4"
        self._scan_back = f"{scan} ORDER BY key DESC LIMIT $4"
        self._keys = f"""SELECT key FROM {rows} WHERE part = $1 AND key > $2
            ORDER BY key LIMIT {MAX_OPERATIONS}"""
        # One index probe for each partition, where DISTINCT would read every row.
        self._partitions = f"""WITH RECURSIVE found(p) AS (
                (SELECT part FROM {rows} WHERE part > $1 ORDER BY part LIMIT 1)
                UNION ALL
                SELECT (SELECT part FROM {rows} WHERE part > p ORDER BY part LIMIT 1)
                FROM found WHERE p IS NOT NULL
            ) SELECT p FROM found WHERE p IS NOT NULL LIMIT {_PAGE_ROWS}"""
        self._commit = f"CALL {schema}.threadkeep_commit($1::bigint[], $2, $3, $4, $5, $6, NULL)"
        # Visits only the pages that changed, and blocks no writer.
        self._vacuum = f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP false, TRUNCATE false) {rows}"

    def __repr__(self) -> str:
        return f"<PostgresBackend: {self._connections.place}, schema {self._schema}>"

    def get(self, rows: Sequence[tuple[bytes, bytes]]) -> list[bytes | None]:
        if len(rows) == 1:
            return self._column(self._get_one, *rows[0])
        values = []
        for start in range(0, len(rows), _PAGE_ROWS):
            columns = zip(*rows[start : start + _PAGE_ROWS], strict=True)
            values += self._column(self._get_many, *map(list, columns))
        return values

    def scan(
        self, partition: bytes, low: bytes, high: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        statement = self._scan_back if reverse else self._scan
        return self._connections.run(
            execute, statement, (partition, low, high, min(limit, _MAX_LIMIT))
        )

    def commit(self, operations: Sequence[Operation]) -> bool:
        """Commit in one round trip, unless the values pass 16 MB."""
        calls: list[list[_Step]] = [[]]
        size = 0
        for step in sorted(map(self._step, operations)):
            if size > _CALL_BYTES:
                calls.append([])
                size = 0
            calls[-1].append(step)
            size += len(step[4] or b"")
        if len(calls) == 1:
            return self._connections.run(self._call, calls[0], True)
        return self._connections.run(self._call_in_parts, calls)

    def purge(self, partition: bytes) -> None:
        # Through commits, because a bare DELETE would take row locks out of order.
        after = b""
        while keys := self._column(self._keys, partition, after):
            self.commit([Delete(partition, key) for key in keys])
            after = keys[-1]

    def partitions(self) -> Iterator[bytes]:
        after = b""
        while page := self._column(self._partitions, after):
            yield from page
            after = page[-1]

    def scrub(self) -> None:
        """Vacuum the tables. For a role that does not own them, this is left to autovacuum."""
        self._connections.run(execute, self._vacuum, (), None)
        self._connections.run(self._candidates.vacuum)

    def _scrub_lightly(self) -> None:
        """Leave it to autovacuum: a vacuum reads the whole index and overwrites no bytes."""

    def close(self) -> None:
        self._connections.close()

    def _column(self, statement: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self._connections.run(execute, statement, parameters)]

    def _step(self, operation: Operation) -> _Step:
        partition, key, expect = operation.partition, operation.key, operation.expect
        # Part of the stored format: every version that writes to a store must lock alike.
        row = b"%s\0%d:%s%s" % (self._schema.encode(), len(partition), partition, key)
        value = None
        if isinstance(operation, Put):
            value = operation.value
        elif isinstance(operation, Check):
            value = b""
        lock = blake2b(row, digest_size=8).digest()
        return lock, partition, key, b"" if expect is ANY else expect, value

    def _call(self, connection: PGconn, steps: Sequence[_Step], whole: bool) -> bool:
        locks, *columns = zip(*steps, strict=True)
        numbers = [int.from_bytes(lock, signed=True) for lock in locks]
        [(applied,)] = execute(connection, self._commit, [numbers, *map(list, columns), whole])
        return bool(applied)

    def _call_in_parts(self, connection: PGconn, calls: Sequence[Sequence[_Step]]) -> bool:
        with transaction(connection):
            if not all(self._call(connection, steps, False) for steps in calls):
                return False
            execute(connection, "COMMIT")
            return True
