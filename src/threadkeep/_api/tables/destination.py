"""What every destination does, in the SQL that SQLite and PostgreSQL share.

Beside the tables there is a manifest, with the version of each source that the rows came from. A
run is one transaction, so the two always agree.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Final

from threadkeep._api.tables.schema import LAYOUT, TABLES, Row, Type
from threadkeep._errors import VersionError

MANIFEST: Final = "threadkeep_export"
UNSETTLED: Final = ""
"""The version of a source that the next run must read."""

_LAYOUT_ROW: Final = "!layout"  # no source's name begins with "!"


class Destination(ABC):
    """The exported tables, inside the transaction of one run."""

    TYPES: ClassVar[Mapping[Type, str]]

    @abstractmethod
    def query(self, sql: str, *parameters: object) -> Iterable[tuple[Any, ...]]:
        """Run a statement whose parameters are written as $1, $2 and so on."""

    @abstractmethod
    def run_each(self, sql: str, parameters: Iterable[Sequence[object]]) -> None:
        """Run a statement once for each list of parameters."""

    @abstractmethod
    def has(self, table: str) -> bool: ...

    def stream(self, sql: str) -> Iterable[tuple[Any, ...]]:
        """As `query`, for more rows than memory should hold."""
        return self.query(sql)

    def columns(self, table: str) -> Mapping[str, Type]:
        return TABLES[table]

    def values(self, table: str, row: Row) -> Iterable[object]:
        return row.values

    def prepare(self) -> None:
        """Make the tables that are missing. Ones that exist stay, with the views on them."""
        if not self.has(MANIFEST):
            self.query(f"CREATE TABLE {MANIFEST} (source text PRIMARY KEY, version text NOT NULL)")
            self.record(_LAYOUT_ROW, str(LAYOUT))
        if self.version(_LAYOUT_ROW) != str(LAYOUT):
            raise VersionError(
                "The destination was written by another release of threadkeep, with other "
                "columns, and was left untouched. Upgrade threadkeep, or export to a new place."
            )
        for table in TABLES:
            if not self.has(table):
                self.create(table)
                self.query(
                    f"UPDATE {MANIFEST} SET version = $1 WHERE source NOT LIKE '!%'", UNSETTLED
                )

    def create(self, table: str) -> None:
        own = "".join(
            f'"{name}" {self.TYPES[kind]}, ' for name, kind in self.columns(table).items()
        )
        self.query(f"CREATE TABLE {table} ({own}_source text NOT NULL, _hash bigint NOT NULL)")
        self.query(f"CREATE INDEX threadkeep_{table} ON {table} (_source, _hash)")

    def versions(self) -> Iterator[tuple[Any, ...]]:
        yield from self.stream(f"SELECT source, version FROM {MANIFEST} WHERE source NOT LIKE '!%'")

    def version(self, source: str) -> str | None:
        found = [*self.query(f"SELECT version FROM {MANIFEST} WHERE source = $1", source)]
        return found[0][0] if found else None

    def record(self, source: str, version: str | None) -> None:
        """None takes the source out of the manifest."""
        if version is None:
            self.query(f"DELETE FROM {MANIFEST} WHERE source = $1", source)
        else:
            upsert = "ON CONFLICT (source) DO UPDATE SET version = excluded.version"
            self.query(f"INSERT INTO {MANIFEST} VALUES ($1, $2) {upsert}", source, version)

    def hashes(self, table: str, source: str) -> set[int]:
        return {
            one for (one,) in self.query(f"SELECT _hash FROM {table} WHERE _source = $1", source)
        }

    def add(self, table: str, rows: Sequence[Row]) -> None:
        names = [*self.columns(table), "_source", "_hash"]
        listed = ", ".join(f'"{name}"' for name in names)
        marks = ", ".join(f"${number}" for number in range(1, len(names) + 1))
        self.run_each(
            f"INSERT INTO {table} ({listed}) VALUES ({marks})",
            ((*self.values(table, row), row.source, row.hash) for row in rows),
        )

    def remove(self, table: str, source: str, hashes: Collection[int]) -> None:
        sql = f"DELETE FROM {table} WHERE _source = $1 AND _hash = $2"
        self.run_each(sql, ((source, one) for one in hashes))
