"""Reads an export as its users would, from each kind of destination."""

import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg

from threadkeep._api.tables.schema import TABLES


class File:
    def __init__(self, folder):
        self.to = folder / "tables.sqlite"

    def query(self, sql):
        with closing(sqlite3.connect(self.to)) as connection:
            return connection.execute(sql).fetchall()

    def files(self):
        return list(self.to.parent.glob("tables.sqlite*"))

    def holds(self, text):
        return any(text.encode() in file.read_bytes() for file in self.files())


class Folder:
    def __init__(self, folder):
        self.to = folder / "tables"

    def query(self, sql):
        with duckdb.connect() as connection:
            for table in TABLES:
                connection.sql(f"CREATE VIEW {table} AS FROM '{self.to}/{table}/*.parquet'")
            return connection.sql(sql).fetchall()

    def files(self):
        return [file for file in self.to.rglob("*") if file.is_file()]

    def holds(self, text):
        """Parquet is compressed, so each file is decoded, hidden ones too."""
        for file in self.files():
            found = file.read_bytes()
            if found.startswith(b"PAR1"):
                rows = f"SELECT COLUMNS(*)::text FROM read_parquet('{file}')"
                found = repr(duckdb.sql(rows).fetchall()).encode()
            if text.encode() in found:
                return True
        return False


class Schema:
    def __init__(self, server):
        self._url = server.url(server.new_database())
        self.to = f"{self._url}{'&' if '?' in self._url else '?'}schema=My%20Tables"

    def query(self, sql):
        with psycopg.connect(self._url, autocommit=True) as connection:
            connection.execute('SET search_path = "My Tables"')
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def files(self):
        return []

    def holds(self, text):
        self.query("CHECKPOINT")
        [(data, oid)] = self.query(
            "SELECT current_setting('data_directory'), oid FROM pg_database "
            "WHERE datname = current_database()"
        )
        files = Path(data, "base", str(oid)).iterdir()
        return any(text.encode() in file.read_bytes() for file in files)


def contents(place):
    return {table: sorted(place.query(f"SELECT _source, _hash FROM {table}")) for table in TABLES}


def changes(report):
    """Rows added and removed, for the tables that had any."""
    pairs = {table: (report.added[table], report.removed[table]) for table in TABLES}
    return {table: pair for table, pair in pairs.items() if any(pair)}
