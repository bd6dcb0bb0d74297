"""Translates psycopg's errors into ours, each with its remedy."""

import psycopg

from threadkeep._errors import CorruptionError, StorageError, UnavailableError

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
