"""The tables and the procedure of a PostgreSQL store, and their creation."""

from psycopg import errors
from psycopg.pq.abc import PGconn

from threadkeep._errors import CorruptionError, InputError, StorageError
from threadkeep._storage.port import TABLES_VERSION, require_known_format
from threadkeep._storage.postgres.statements import execute, transaction

# In the procedure, an empty expectation means any value, and NULL no row. An empty value means a
# check, and NULL a delete. The port allows no empty values, so both are free to mean this.
#
# A row that does not exist cannot be locked, so every row has an advisory lock, which callers pass
# in ascending order: no deadlock. Each statement must see what was committed while its lock was
# awaited, hence READ COMMITTED, which only a procedure can switch to within one round trip.
_OBJECTS = (
    """CREATE TABLE {schema}.threadkeep_rows (
        part bytea NOT NULL, key bytea NOT NULL, value bytea NOT NULL, PRIMARY KEY (part, key))""",
    # Values arrive compressed.
    "ALTER TABLE {schema}.threadkeep_rows ALTER value SET STORAGE EXTERNAL",
    """CREATE PROCEDURE {schema}.threadkeep_commit(
        locks bigint[], parts bytea[], keys bytea[], expected bytea[], new_values bytea[],
        whole boolean, INOUT applied boolean
    ) LANGUAGE plpgsql AS $threadkeep$
    DECLARE
        p bytea; k bytea; e bytea; v bytea; ignored text;
    BEGIN
        IF current_setting('transaction_isolation') <> 'read committed' THEN
            COMMIT;
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        END IF;
        IF current_setting('synchronous_commit') = 'off' THEN
            ignored := set_config('synchronous_commit', 'on', true);
        END IF;
        -- Plans are cached, and one made while the table was small would go on reading all of it.
        ignored := set_config('enable_seqscan', 'off', true);
        FOR i IN 1 .. cardinality(locks) LOOP
            p := parts[i]; k := keys[i]; e := expected[i]; v := new_values[i];
            IF v = '' THEN
                ignored := pg_advisory_xact_lock_shared(locks[i]);
            ELSE
                ignored := pg_advisory_xact_lock(locks[i]);
            END IF;
            IF v <> '' AND e <> '' THEN
                UPDATE {schema}.threadkeep_rows SET value = v
                WHERE part = p AND key = k AND value = e;
                applied := FOUND;
            ELSIF v <> '' AND e IS NULL THEN
                INSERT INTO {schema}.threadkeep_rows VALUES (p, k, v) ON CONFLICT DO NOTHING;
                applied := FOUND;
            ELSIF v <> '' THEN
                INSERT INTO {schema}.threadkeep_rows VALUES (p, k, v)
                ON CONFLICT (part, key) DO UPDATE SET value = excluded.value;
                applied := true;
            ELSE
                applied := e IS NOT DISTINCT FROM '' OR e IS NOT DISTINCT FROM
                    (SELECT value FROM {schema}.threadkeep_rows WHERE part = p AND key = k);
                IF applied AND v IS NULL THEN
                    DELETE FROM {schema}.threadkeep_rows WHERE part = p AND key = k;
                END IF;
            END IF;
            IF NOT applied THEN
                IF whole THEN
                    ROLLBACK;
                END IF;
                RETURN;
            END IF;
        END LOOP;
    END $threadkeep$""",
    f"CREATE VIEW {{schema}}.threadkeep_format AS SELECT {TABLES_VERSION} AS version",
)
TAKE_MIGRATION_LOCK = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'thrdkeep')})"
_DEFAULT_SCHEMA = """SELECT coalesce(
    (SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE c.oid = to_regclass('threadkeep_format')), current_schema(), 'public')::text"""
# No row: no schema. NULL: a schema with no store.
_FIND = """SELECT (SELECT 1 FROM pg_class WHERE relnamespace = n.oid
    AND relname = 'threadkeep_format') FROM pg_namespace n WHERE nspname = $1"""
_OPENING_SECONDS = 8.0


def check_name(schema: str) -> None:
    if not (isinstance(schema, str) and schema.isprintable() and 0 < len(schema.encode()) < 64):
        raise InputError("A schema's name has 1 to 63 bytes of printable text. Choose another.")
    if "$" in schema:  # It could end the quotation of the procedure's body.
        raise InputError("A schema's name may not hold '$'. Choose another.")


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def prepare(connection: PGconn, schema: str | None, migrate: bool, place: str) -> str:
    """Find the store, or create it, and return its schema. A current store costs no DDL or lock."""
    if schema is None:
        schema = str(execute(connection, _DEFAULT_SCHEMA, patience=_OPENING_SECONDS)[0][0])
        check_name(schema)
    if _is_current(connection, schema, place):
        return schema
    missing = f"{place} has no threadkeep tables in schema {quote(schema)}"
    if not migrate:
        raise StorageError(f"{missing}. Run `threadkeep migrate` to create them.")
    try:
        _create(connection, schema, place)
    except (errors.InsufficientPrivilege, errors.ReadOnlySqlTransaction) as error:
        raise StorageError(
            f"{missing}, and they cannot be made: {error.diag.message_primary}. Run "
            "`threadkeep migrate` on the primary, as a role that may create them."
        ) from None
    return schema


def _is_current(connection: PGconn, schema: str, place: str) -> bool:
    if execute(connection, _FIND, [schema], _OPENING_SECONDS) != [(1,)]:
        return False
    query = f"SELECT max(version) FROM {quote(schema)}.threadkeep_format"
    [(version,)] = execute(connection, query, patience=_OPENING_SECONDS)
    if version is None:
        raise CorruptionError(f"{place} records no format version. Restore it from a backup.")
    require_known_format(version, place)
    return True


def _create(connection: PGconn, schema: str, place: str) -> None:
    with transaction(connection):
        execute(connection, TAKE_MIGRATION_LOCK)
        if _is_current(connection, schema, place):
            return
        # IF NOT EXISTS would need the right to create schemas even where this one exists.
        if not execute(connection, _FIND, [schema]):
            execute(connection, f"CREATE SCHEMA {quote(schema)}")
        for statement in _OBJECTS:
            execute(connection, statement.format(schema=quote(schema)))
        execute(connection, "COMMIT")
