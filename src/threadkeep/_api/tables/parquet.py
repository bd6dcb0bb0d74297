"""Exported tables as a folder of Parquet files for each.

A file never changes: one that loses a row is replaced. A SQLite file, which holds no text, says
which file has each row. New files stay hidden until it has committed.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import apsw
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from threadkeep._api.tables.destination import MANIFEST, UNSETTLED, Destination
from threadkeep._api.tables.schema import TABLES, Row, Type
from threadkeep._api.tables.sqlite import SQLiteTables, connected
from threadkeep._errors import InputError, StorageError
from threadkeep._storage.sqlite.backend import create_file

_INDEX: Final = ".threadkeep-export"
_OURS: Final = re.compile(r"\.?threadkeep-[0-9a-f]{16}\.(parquet|partial)")
_FILE_BYTES = 64 << 20  # before compression
_SMALL_BYTES: Final = 1 << 20
_MOST_SMALL: Final = 8
_ROWS_AT_ONCE: Final = 8_192
_TYPES: Final[Mapping[Type, pa.DataType]] = {
    "text": pa.string(),
    "integer": pa.int64(),
    "real": pa.float64(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("us", tz="UTC"),
}


class _Files:
    """The files of one table."""

    def __init__(self, folder: Path, table: str) -> None:
        self.folder = folder / table
        columns = [(name, _TYPES[kind]) for name, kind in TABLES[table].items()]
        self.schema = pa.schema([*columns, ("_source", pa.string()), ("_hash", pa.int64())])
        self.outdated: set[str] = set()
        self.newest = ""  # the file that is being written, or was last
        self._writer: pq.ParquetWriter | None = None
        self._written = 0

    def path(self, id: str) -> Path:
        return self.folder / f"threadkeep-{id}.parquet"

    def draft(self, id: str) -> Path:
        return self.folder / f".threadkeep-{id}.partial"

    def make_room(self) -> None:
        """Begin a new file, unless the one being written can take more."""
        if self._writer is None or self._written > _FILE_BYTES:
            self.close()
            self.newest, self._written = os.urandom(8).hex(), 0
            create_file(str(draft := self.draft(self.newest)))
            self._writer = pq.ParquetWriter(draft, self.schema, compression="zstd")

    def write(self, rows: pa.Table) -> None:
        assert self._writer
        self._writer.write_table(rows)
        self._written += rows.nbytes

    def close(self) -> None:
        if writer := self._writer:
            self._writer = None
            writer.close()
            with self.draft(self.newest).open("rb+") as file:
                os.fsync(file.fileno())


class ParquetTables(SQLiteTables):
    """Its SQLite tables have, in place of a row's values, the file that holds them."""

    def __init__(self, connection: apsw.Connection, folder: Path) -> None:
        super().__init__(connection)
        self._files = {table: _Files(folder, table) for table in TABLES}

    def columns(self, table: str) -> Mapping[str, Type]:
        return {"file": "text"}

    def values(self, table: str, row: Row) -> Iterable[object]:
        return [self._files[table].newest]

    def create(self, table: str) -> None:
        super().create(table)
        self.query(f"CREATE INDEX {table}_by_file ON {table} (file)")
        self.query("CREATE TABLE IF NOT EXISTS files (id TEXT PRIMARY KEY, of TEXT NOT NULL)")

    def prepare(self) -> None:
        """Finish what a crash left, and have the rows of any file that is gone written again."""
        super().prepare()
        self.publish()
        for table, files in self._files.items():
            for id in self._listed(table):
                if not files.path(id).exists():
                    lost = f"SELECT _source FROM {table} WHERE file = $2"
                    sql = f"UPDATE {MANIFEST} SET version = $1 WHERE source IN ({lost})"
                    self.query(sql, UNSETTLED, id)
                    self.query(f"DELETE FROM {table} WHERE file = $1", id)
                    self.query("DELETE FROM files WHERE id = $1", id)

    def add(self, table: str, rows: Sequence[Row]) -> None:
        files = self._with_room(table)
        columns = zip(*((*row.values, row.source, row.hash) for row in rows), strict=True)
        files.write(pa.table([*map(list, columns)], schema=files.schema))
        super().add(table, rows)

    def remove(self, table: str, source: str, hashes: Collection[int]) -> None:
        sql = f"DELETE FROM {table} WHERE _source = $1 AND _hash = $2 RETURNING file"
        for one in hashes:
            self._files[table].outdated.update(id for (id,) in self.query(sql, source, one))

    def write_replacements(self) -> None:
        """Move on the rows of each file that lost some, and of small files if they are many."""
        for table, files in self._files.items():
            paths = {id: files.path(id) for id in self._listed(table)}
            small = {
                id for id, p in paths.items() if p.exists() and p.stat().st_size < _SMALL_BYTES
            }
            for id in files.outdated | (small if len(small) > _MOST_SMALL else set()):
                self._replace(table, id)
            if not self._listed(table):
                self._with_room(table)  # a query needs a file, even of no rows
            files.close()

    def publish(self) -> None:
        """Make the folders hold the files that are listed, and no others of ours."""
        for table, files in self._files.items():
            files.folder.mkdir(0o700, exist_ok=True)
            listed = self._listed(table)
            wanted = {path for id in listed for path in (files.path(id), files.draft(id))}
            # In this order, so that a query in between never counts a row twice.
            for path in files.folder.iterdir():
                if path not in wanted and _OURS.fullmatch(path.name):
                    path.unlink()
            for id in listed:
                with suppress(FileNotFoundError):
                    files.draft(id).rename(files.path(id))

    def discard(self) -> None:
        """After a failure, remove the files that this run began."""
        for files in self._files.values():
            with suppress(OSError, pa.ArrowException):
                files.close()
            for draft in files.folder.glob(files.draft("*").name):
                draft.unlink()

    def _listed(self, table: str) -> list[str]:
        return [id for (id,) in self.query("SELECT id FROM files WHERE of = $1", table)]

    def _with_room(self, table: str) -> _Files:
        (files := self._files[table]).make_room()
        self.query("INSERT OR IGNORE INTO files VALUES ($1, $2)", files.newest, table)
        return files

    def _replace(self, table: str, id: str) -> None:
        self.query("DELETE FROM files WHERE id = $1", id)
        hashes = [one for (one,) in self.query(f"SELECT _hash FROM {table} WHERE file = $1", id)]
        if not hashes:
            return
        files, left = self._with_room(table), pa.array(hashes, pa.int64())
        try:
            with pq.ParquetFile(files.path(id)) as old:
                for batch in old.iter_batches(_ROWS_AT_ONCE):
                    rows = pa.Table.from_batches([batch])
                    files.write(rows.filter(pc.is_in(rows["_hash"], value_set=left)))
        except (pa.ArrowInvalid, KeyError) as error:
            raise StorageError(
                f"{files.path(id)} is damaged. Delete it and export again, which writes it anew."
            ) from error
        self.query(f"UPDATE {table} SET file = $1 WHERE file = $2", files.newest, id)


@contextmanager
def open_folder(folder: Path) -> Iterator[Destination]:
    if not folder.exists():
        folder.mkdir(0o700)
    elif not folder.is_dir() or (not (folder / _INDEX).exists() and any(folder.iterdir())):
        raise InputError(
            f"{folder} was not made by export-tables, and was left untouched. "
            "Choose a new or an empty folder."
        )
    with connected(folder / _INDEX) as connection:
        # Keeps another export out after the commit too, while the files are given their names.
        connection.execute("BEGIN EXCLUSIVE; PRAGMA locking_mode = EXCLUSIVE")
        tables = ParquetTables(connection, folder)
        try:
            yield tables
            tables.write_replacements()
            connection.execute("COMMIT")
        except BaseException:
            tables.discard()
            raise
        tables.publish()
