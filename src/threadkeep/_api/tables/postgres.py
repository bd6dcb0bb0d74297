"""Exported tables in a schema of a PostgreSQL database."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Final

import psycopg

from threadkeep._api.tables.destination import MANIFEST, Destination
from threadkeep._api.tables.schema import TABLES, Row, Type
from threadkeep._errors import InputError, StorageError
from threadkeep._storage import clock
from threadkeep._storage.postgres.errors import translate
from threadkeep._storage.postgres.schema import check_name, quote
from threadkeep._storage.postgres.url import parse

_DEFAULT_SCHEMA: Final = "threadkeep_export"
_LOCK_SECONDS = 30
_OWED: Final = "!rewrite:"  # in the manifest, + a table whose files still hold removed rows


class PostgresTables(Destination):
    """The connection's search path is the schema alone."""

    TYPES: ClassVar[Mapping[Type, str]] = {
        "text": "text",
        "integer": "bigint",
        "real": "double precision",
        "boolean": "boolean",
        "time": "timestamptz",
    }

    def __init__(self, connection: psycopg.Connection[Any], schema: str) -> None:
        self._connection = connection
        self._schema = schema

    def query(self, sql: str, *parameters: object) -> Iterable[tuple[Any, ...]]:
        cursor = self._connection.execute(sql.encode(), parameters)
        return cursor.fetchall() if cursor.description else ()

    def stream(self, sql: str) -> Iterable[tuple[Any, ...]]:
        with self._connection.cursor(MANIFEST) as cursor:
            cursor.itersize = 5_000
            yield from cursor.execute(sql.encode())

    def run_each(self, sql: str, parameters: Iterable[Sequence[object]]) -> None:
        self._connection.cursor().executemany(sql.encode(), parameters)

    def has(self, table: str) -> bool:
        return [*self.query("SELECT to_regclass($1)", self._qualified(table))] != [(None,)]

    def create(self, table: str) -> None:
        super().create(table)
        # The planner's statistics hold samples of the values, which would outlive their rows.
        texts = (name for name, kind in TABLES[table].items() if kind == "text")
        changes = ", ".join(f'ALTER "{name}" SET STATISTICS 0' for name in texts)
        self.query(f"ALTER TABLE {table} {changes}")

    def values(self, table: str, row: Row) -> Iterable[object]:
        for kind, value in zip(TABLES[table].values(), row.values, strict=True):
            yield clock.to_datetime(value) if kind == "time" and value is not None else value

    def remove(self, table: str, source: str, hashes: Collection[int]) -> None:
        sql = f"DELETE FROM {table} WHERE _source = $1 AND _hash = ANY($2)"
        self.query(sql, source, list(hashes))
        self.record(_OWED + table, os.urandom(8).hex())

    def enter(self) -> None:
        """Begin the transaction's work, once any other export to this schema has ended."""
        self.query(f"SET LOCAL lock_timeout = {int(_LOCK_SECONDS * 1000)}")
        self.query("SET LOCAL idle_in_transaction_session_timeout = 0")  # while the store is read
        self.query(
            "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", self._qualified(MANIFEST)
        )
        # IF NOT EXISTS would need the right to create schemas even where this one exists.
        if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = $1", self._schema):
            self.query(f"CREATE SCHEMA {quote(self._schema)}")
        self.query(f"SET LOCAL search_path = {quote(self._schema)}")
        if not self.has(MANIFEST) and (taken := [table for table in TABLES if self.has(table)]):
            raise InputError(
                f"The schema {quote(self._schema)} has a table {taken[0]} that export-tables did "
                "not make, and was left untouched. Name another with ?schema=NAME in the URL."
            )

    def rewrite(self, table: str, ticket: str) -> None:
        """Only this takes deleted rows out of a table's files. It runs outside a transaction."""
        self.query(f"VACUUM FULL {self._qualified(table)}")
        # A later export that removed more has left another ticket, which stays.
        done = f"DELETE FROM {self._qualified(MANIFEST)} WHERE source = $1 AND version = $2"
        self.query(done, _OWED + table, ticket)

    def _qualified(self, table: str) -> str:
        return f"{quote(self._schema)}.{table}"


@contextmanager
def open_schema(url: str) -> Iterator[Destination]:
    address = parse(url)
    check_name(schema := _DEFAULT_SCHEMA if address.schema is None else address.schema)
    parameters: dict[str, Any] = address.parameters | {"client_encoding": "UTF8"}
    try:
        with psycopg.connect(
            **parameters,
            autocommit=True,
            prepare_threshold=None,  # for PgBouncer
            cursor_factory=psycopg.RawCursor,
        ) as connection:
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            tables = PostgresTables(connection, schema)
            with connection.transaction():
                tables.enter()
                yield tables
                owed = {table: tables.version(_OWED + table) for table in TABLES}
            for table, ticket in owed.items():
                if ticket:
                    tables.rewrite(table, ticket)
    except psycopg.Error as error:
        if not error.sqlstate:
            raise translate(error, address.place) from None
        # The primary message only: the detail and the context can quote the rows.
        raise StorageError(
            f"{address.place}: {error.diag.message_primary}. The role must own the tables in "
            f"{quote(schema)} or be able to create them, and no other export may be running."
        ) from None
