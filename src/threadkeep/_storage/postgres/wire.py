"""Runs one statement on a PostgreSQL connection, and translates what goes wrong.

This uses psycopg's libpq layer, below its cursors. There a statement is one round trip with a time
limit, and is the same whatever autocommit, row factory or adapters the connection's owner has set.
"""

import selectors
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from struct import Struct

import psycopg
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from threadkeep._errors import CorruptionError, StorageError, UnavailableError

SILENCE_SECONDS = 30.0
BOOL, BYTEA, BIGINT, TEXT = 16, 17, 20, 25
_ARRAY_OF = {BYTEA: 1001, BIGINT: 1016}

Parameter = tuple[int, bytes | None]
"""A type's OID, and a value in PostgreSQL's binary form."""

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_pack_length = Struct("!i").pack
_pack_array_header = Struct("!iiiii").pack
_NULL = _pack_length(-1)


def array(kind: int, values: Sequence[bytes | None], of_array: int = 0) -> Parameter:
    parts = [_pack_array_header(1, None in values, kind, len(values), 1)]
    for value in values:
        parts += (_NULL,) if value is None else (_pack_length(len(value)), value)
    return of_array or _ARRAY_OF[kind], b"".join(parts)


def execute(
    connection: PGconn,
    statement: bytes,
    parameters: Sequence[Parameter] = (),
    patience: float | None = SILENCE_SECONDS,
) -> PGresult:
    """Raises psycopg's errors, also when the server is silent for `patience` seconds."""
    types = [kind for kind, _ in parameters]
    values = [value for _, value in parameters]
    connection.send_query_params(
        statement, values, types, [Format.BINARY] * len(values), Format.BINARY
    )
    results = []
    while connection.flush():
        _receive(connection, selectors.EVENT_READ | selectors.EVENT_WRITE, patience)
    while True:
        while connection.is_busy():
            _receive(connection, selectors.EVENT_READ, patience)
        if (result := connection.get_result()) is None:
            break
        results.append(result)
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result)
    return results[0]


def _receive(connection: PGconn, events: int, patience: float | None) -> None:
    with _Selector() as selector:
        selector.register(connection.socket, events)
        if not selector.select(patience):
            raise psycopg.OperationalError(f"no answer in {patience:g} s")
    connection.consume_input()


@contextmanager
def transaction(connection: PGconn) -> Iterator[None]:
    """A read-committed transaction, rolled back unless the block executes COMMIT."""
    execute(connection, b"BEGIN ISOLATION LEVEL READ COMMITTED")
    try:
        yield
    finally:
        if connection.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            execute(connection, b"ROLLBACK")


_CREDENTIALS = "Check the user and password in the URL, and the server's pg_hba.conf"
_DATABASE = "Check the database's name, or create it and run `threadkeep migrate`"
_MIGRATE = "Run `threadkeep migrate` as a role that may create tables in the schema"
_GRANTS = (
    "Grant this role CONNECT on the database, USAGE on the schema, SELECT on threadkeep_format, "
    "and SELECT, INSERT, UPDATE and DELETE on threadkeep_rows"
)
_REMEDIES = {
    "25006": "The server is read-only. Connect to the primary, or make it writable",
    "3F000": _MIGRATE,
    "42501": _GRANTS,
    "42883": _MIGRATE,
    "42P01": _MIGRATE,
    "53100": "The server's disk is full. Free some space and try again",
    "54000": "Write or read less at once",
}
# libpq gives no SQLSTATE for a refused connection, only the words of the server or of PgBouncer.
_REFUSALS = {
    "authentication failed": _CREDENTIALS,
    "no password supplied": _CREDENTIALS,
    "pg_hba.conf": _CREDENTIALS,
    "no such user": _CREDENTIALS,
    'role "': _CREDENTIALS,
    "permission denied for database": _GRANTS,
    "no such database": _DATABASE,
    "does not exist": _DATABASE,
    "certificate": "Check sslmode and sslrootcert in the URL",
    "does not support SSL": "Check sslmode in the URL",
    "invalid ": "Check the options in the URL",
}
# Connection, rollback, resources, lock timeout, operator intervention.
_PASSING = ("08", "40", "53", "55P03", "57")


def translate(error: psycopg.Error, place: str) -> StorageError:
    state = error.sqlstate or ""
    # The primary message only: the detail and the context can quote stored values.
    cause = " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")
    if state in ("XX001", "XX002"):
        return CorruptionError(f"{place} is damaged: {cause}. Restore it from a backup.")
    remedy = _REMEDIES.get(state)
    refused = not state and cause.startswith(("connection failed", "connection is bad"))
    if refused and "too many connections" not in cause:  # which names a role too, and passes
        remedy = next((advice for words, advice in _REFUSALS.items() if words in cause), None)
    if remedy is None and (state.startswith(_PASSING) or not state):
        return UnavailableError(
            f"{place} is unavailable: {cause}. Check that the server is running, reachable and "
            "not overloaded, and try again."
        )
    remedy = remedy or "The server's log says more"
    return StorageError(f"{place}: {cause}. {remedy}.")
