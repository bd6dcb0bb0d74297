"""Candidate search with pgvector, in two tables that hold only copies.

Each copy hangs on its row of threadkeep_rows by a foreign key, so the commit that deletes the row
deletes it too, whichever process makes that commit.
"""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from struct import pack
from typing import Any, NamedTuple, TypeVar

from psycopg import adapters, errors
from psycopg.adapt import AdaptersMap, Dumper
from psycopg.pq import Format
from psycopg.pq.abc import PGconn
from psycopg.types import TypeInfo

from threadkeep._errors import StorageError, UnavailableError
from threadkeep._storage.postgres.pool import Connections
from threadkeep._storage.postgres.schema import TAKE_MIGRATION_LOCK
from threadkeep._storage.postgres.statements import execute, transaction

T = TypeVar("T")

_logger = logging.getLogger("threadkeep.search")
_TYPE = """SELECT t.oid, t.typarray, t.typnamespace::regnamespace::text, to_regclass($1) IS NOT NULL
    FROM pg_extension e JOIN pg_type t ON t.typnamespace = e.extnamespace
    WHERE e.extname = 'vector' AND t.typname = 'halfvec'"""
_TABLES = (
    """CREATE TABLE {schema}.threadkeep_vector_sets (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        part bytea NOT NULL, key bytea NOT NULL, label bytea NOT NULL, UNIQUE (part, key),
        FOREIGN KEY (part, key) REFERENCES {schema}.threadkeep_rows ON DELETE CASCADE)""",
    """CREATE TABLE {schema}.threadkeep_vectors (
        of_set bigint NOT NULL REFERENCES {schema}.threadkeep_vector_sets ON DELETE CASCADE,
        place bigint NOT NULL, vector {extension}.halfvec NOT NULL)""",
    "CREATE INDEX ON {schema}.threadkeep_vectors (of_set)",
)
_LABELS = "SELECT key, label FROM {schema}.threadkeep_vector_sets WHERE part = $1"
_PUT = """WITH added AS (
        INSERT INTO {schema}.threadkeep_vector_sets (part, key, label) VALUES ($1, $2, $3)
        ON CONFLICT DO NOTHING RETURNING id
    ) INSERT INTO {schema}.threadkeep_vectors SELECT id, p, v FROM added,
        unnest($4::bigint[], $5) w(p, v)"""
# Exact, as an approximate index would be shared, and make one user's hits depend on the others.
_NEAREST = """SELECT key, place, {extension}.cosine_distance(vector, $3) AS distance
    FROM {schema}.threadkeep_vector_sets JOIN {schema}.threadkeep_vectors ON of_set = id
    WHERE part = $1 AND key = ANY($2) ORDER BY distance LIMIT $4"""


class _Half(bytes):
    """A vector of big-endian 16-bit floats, which is sent as a halfvec."""


class _Extension(NamedTuple):
    """How pgvector is installed: the OIDs of its halfvec type, and where it is."""

    type: int
    array_type: int
    schema: str  # quoted
    has_tables: bool


class PgVector:
    """Implements `port.CandidateSearch`. If the server refuses once, the process stops asking."""

    def __init__(self, connections: Connections, quoted_schema: str, may_create: bool) -> None:
        self._connections = connections
        self._schema = quoted_schema
        self._may_create = may_create
        self._found: _Extension | None = None
        self._refused = False

    def labels(self, partition: bytes) -> dict[bytes, bytes] | None:
        def read(connection: PGconn) -> dict[bytes, bytes] | None:
            if not (found := self._find(connection)) or not found.has_tables:
                return {} if self._may_create else None
            return dict(self._rows(connection, found, _LABELS, partition))

        return self._try(read)

    def put(
        self, partition: bytes, key: bytes, label: bytes, vectors: Sequence[tuple[int, bytes]]
    ) -> None:
        def write(connection: PGconn) -> None:
            found = self._find(connection)
            if not (found and found.has_tables) and not (found := self._create(connection)):
                self._refused = True
                return
            places, values = [place for place, _ in vectors], [_Half(one) for _, one in vectors]
            try:
                self._rows(connection, found, _PUT, partition, key, label, places, values)
            except errors.ForeignKeyViolation:
                return  # the row was deleted meanwhile

        self._try(write)

    def nearest(
        self, partition: bytes, keys: Sequence[bytes], query: bytes, count: int
    ) -> list[tuple[bytes, int, float]] | None:
        def search(connection: PGconn) -> list[tuple[bytes, int, float]] | None:
            if not (found := self._find(connection)):
                return None
            rows = self._rows(connection, found, _NEAREST, partition, [*keys], _Half(query), count)
            return [(key, place, 1 - distance) for key, place, distance in rows]

        return self._try(search)

    def vacuum(self, connection: PGconn) -> None:
        if (found := self._find(connection)) and found.has_tables:
            tables = f"{self._schema}.threadkeep_vectors, {self._schema}.threadkeep_vector_sets"
            execute(connection, f"VACUUM (SKIP_LOCKED, TRUNCATE false) {tables}", (), None)

    def _try(self, work: Callable[[PGconn], T]) -> T | None:
        try:
            return None if self._refused else self._connections.run(work)
        except StorageError as error:
            _logger.debug("pgvector is not used. %s", error)
            self._refused = not isinstance(error, UnavailableError)
            return None

    def _find(self, connection: PGconn) -> _Extension | None:
        if not (self._found and self._found.has_tables):
            self._found = self._look(connection)
        return self._found

    def _look(self, connection: PGconn) -> _Extension | None:
        rows = execute(connection, _TYPE, [f"{self._schema}.threadkeep_vectors"])
        return _Extension(*rows[0]) if rows else None

    def _create(self, connection: PGconn) -> _Extension | None:
        if not self._may_create:
            return None
        with transaction(connection):
            # Writers queue behind the lock that the foreign key needs, so it must not wait long.
            execute(connection, "SET LOCAL lock_timeout = '1s'")
            execute(connection, TAKE_MIGRATION_LOCK)
            execute(connection, "CREATE EXTENSION IF NOT EXISTS vector")
            if (found := self._look(connection)) is None:
                return None  # older than 0.7
            for statement in () if found.has_tables else _TABLES:
                self._rows(connection, found, statement)
            execute(connection, "COMMIT")
        return found

    def _rows(
        self, connection: PGconn, found: _Extension, statement: str, *parameters: Any
    ) -> list[Any]:
        text = statement.format(schema=self._schema, extension=found.schema)
        return execute(
            connection, text, parameters, adapters=_adapters(found.type, found.array_type)
        )


@cache
def _adapters(type_oid: int, array_oid: int) -> AdaptersMap:
    class HalfDumper(Dumper):
        format, oid = Format.BINARY, type_oid

        def dump(self, obj: _Half) -> bytes:
            return pack("!HH", len(obj) // 2, 0) + obj

    known = AdaptersMap(adapters)
    known.types.add(TypeInfo("halfvec", type_oid, array_oid))
    known.register_dumper(_Half, HalfDumper)
    return known
