"""Runs one statement on a PostgreSQL connection, with a limit on the server's silence.

psycopg converts the values, but its cursors are not used: they have no time limit, and they add a
quarter to the processor time of a turn. Nor do the settings of a connection's owner matter here.
"""

import selectors
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap, PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGconn

SILENCE_SECONDS = 30.0

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def execute(
    connection: PGconn,
    statement: str,
    parameters: Sequence[object] = (),
    patience: float | None = SILENCE_SECONDS,
    adapters: AdaptersMap | None = None,
) -> list[Any]:
    """Return a statement's rows as tuples, in one round trip. Placeholders are $1, $2 and so on.

    Raises psycopg's errors, also when the server is silent for `patience` seconds.
    """
    convert = Transformer(adapters)
    values = convert.dump_sequence(parameters, [PyFormat.BINARY] * len(parameters))
    connection.send_query_params(
        statement.encode(), values, convert.types, convert.formats, Format.BINARY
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
    convert.set_pgresult(results[0])
    return convert.load_rows(0, results[0].ntuples, tuple)


def _receive(connection: PGconn, events: int, patience: float | None) -> None:
    with _Selector() as selector:
        selector.register(connection.socket, events)
        if not selector.select(patience):
            raise psycopg.OperationalError(f"no answer in {patience:g} s")
    connection.consume_input()


@contextmanager
def transaction(connection: PGconn) -> Iterator[None]:
    """Open a read-committed transaction, which is rolled back unless the block executes COMMIT."""
    execute(connection, "BEGIN ISOLATION LEVEL READ COMMITTED")
    try:
        yield
    finally:
        if connection.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            execute(connection, "ROLLBACK")
