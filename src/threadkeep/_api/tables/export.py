"""One run of an export: finds the sources that changed, and writes the rows that differ."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from importlib import metadata
from itertools import groupby
from operator import itemgetter
from typing import Final

import apsw

from threadkeep._admin.reports import Problem, TablesReport
from threadkeep._api.tables import model_calls, sqlite
from threadkeep._api.tables.conversations import CONVERSATIONS
from threadkeep._api.tables.destination import UNSETTLED, Destination
from threadkeep._api.tables.memories import MEMORIES
from threadkeep._api.tables.schema import TABLES, Row
from threadkeep._api.tables.sources import Fields, SourceKind
from threadkeep._api.usage import Costing
from threadkeep._errors import CorruptionError, InputError, StorageError, missing_extra
from threadkeep._models.profile import Prices
from threadkeep._storage.database import Database
from threadkeep._storage.overlay import beneath
from threadkeep._storage.sqlite.backend import file_path, files_of
from threadkeep._storage.urls import is_server

_BUFFER_BYTES = 4 << 20
_FORMS: Final = "a SQLite file such as 'tables.sqlite', 'postgresql://…', or a folder for Parquet"


def export_tables(
    db: Database, to: str | os.PathLike[str], prices: Mapping[str, Prices] | None
) -> TablesReport:
    kinds = (CONVERSATIONS, MEMORIES, model_calls.source_kind(Costing(prices)))
    # Under another release or other prices, the same store may give other rows.
    setting = (
        metadata.version("threadkeep"),
        metadata.version("genai-prices"),
        sorted((prices or {}).items()),
    )
    try:
        with _open(db, to) as destination:
            destination.prepare()
            run = _Run(db, destination)
            for kind, source, version, is_new in _changed(db, kinds, destination, repr(setting)):
                run.bring_up_to_date(kind, source, version, is_new)
            run.flush()
    except (OSError, apsw.Error) as error:
        raise StorageError(
            f"The tables cannot be written ({error}). Check that the folder exists, that you may "
            "write in it, and that the disk has room."
        ) from error
    added, removed = ({table: one[table] for table in TABLES} for one in (run.added, run.removed))
    return TablesReport(added, removed, tuple(dict.fromkeys(run.problems)))


def _open(db: Database, to: str | os.PathLike[str]) -> AbstractContextManager[Destination]:
    given = os.fsdecode(to) if isinstance(to, str | os.PathLike) else ""
    if given.startswith(("postgresql://", "postgres://")):
        try:
            from threadkeep._api.tables.postgres import open_schema
        except ImportError as error:
            raise missing_extra("postgres", "Exporting to PostgreSQL") from error
        return open_schema(given)
    if not given.strip() or given == ":memory:" or is_server(given):
        raise InputError(f"Tables are exported to {_FORMS}.")  # not quoted: it may hold a password
    path = file_path(given)
    if os.path.realpath(path) in files_of(beneath(db.backend)):
        raise InputError(f"{path} is the store itself, and was left untouched. Choose a new path.")
    if not (path.is_dir() or given.endswith(("/", os.sep))):
        if path.exists() or path.suffix.lower() in (".sqlite", ".sqlite3", ".db"):
            return sqlite.open_file(path)
        if path.suffix.lower() not in ("", ".parquet"):
            raise InputError(f"Tables cannot be exported as {path.suffix}. Give {_FORMS}.")
    try:
        from threadkeep._api.tables.parquet import open_folder
    except ImportError as error:
        raise missing_extra("parquet", "Exporting to a folder of Parquet") from error
    return open_folder(path)


def _changed(
    db: Database, kinds: Sequence[SourceKind], destination: Destination, setting: str
) -> Iterator[tuple[SourceKind, str, str | None, bool]]:
    """Each source to read, with its version, and whether the destination has never had it.

    The version is from before the reading, so a write in between is met by the next run. It is
    None for a source that was not found, which may be gone, or may have moved past the survey.
    """
    by_letter = {kind.letter: kind for kind in kinds}
    parts = (
        (kind.letter + key.hex(), hashlib.sha256(state).digest())
        for kind in kinds
        for key, state in kind.survey(db)
    )
    # A database with no name is a temporary file, so a store of any size is sorted on disk.
    with closing(apsw.Connection("")) as notes:
        notes.execute("BEGIN; CREATE TABLE notes (source, part, version)")
        notes.executemany("INSERT INTO notes VALUES (?, NULL, ?)", destination.versions())
        notes.executemany("INSERT INTO notes VALUES (?, ?, NULL)", parts)
        for source, group in groupby(
            notes.execute("SELECT * FROM notes ORDER BY 1, 2"), itemgetter(0)
        ):
            digest, exported, version = hashlib.sha256(setting.encode()), None, None
            for _, part, its_version in group:
                if part is None:
                    exported = its_version
                else:
                    digest.update(part)
                    version = digest.hexdigest()[:32]
            if version != exported:
                yield by_letter[source[0]], source, version, exported is None


class _Run:
    """Writes the difference between each source and its rows in the destination."""

    def __init__(self, db: Database, destination: Destination) -> None:
        self._db = db
        self._destination = destination
        self._waiting: dict[str, list[Row]] = defaultdict(list)
        self._waiting_bytes = 0
        self.added: Counter[str] = Counter()
        self.removed: Counter[str] = Counter()
        self.problems: list[Problem] = []

    def bring_up_to_date(
        self, kind: SourceKind, source: str, version: str | None, is_new: bool
    ) -> None:
        held = {t: set() if is_new else self._destination.hashes(t, source) for t in kind.tables}
        reading = _Reading(self, source, held)
        try:
            kind.read(self._db, bytes.fromhex(source[1:]), reading)
        except CorruptionError as error:
            reading.damaged(error)
        for table, hashes in held.items():
            if gone := hashes - reading.found[table]:
                self._destination.remove(table, source, gone)
                self.removed[table] += len(gone)
        if not reading.is_settled or (version is None and any(reading.found.values())):
            version = UNSETTLED
        self._destination.record(source, version)

    def add(self, table: str, row: Row) -> None:
        self._waiting[table].append(row)
        self._waiting_bytes += row.size
        if self._waiting_bytes > _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        for table, rows in self._waiting.items():
            self._destination.add(table, rows)
            self.added[table] += len(rows)
        self._waiting.clear()
        self._waiting_bytes = 0


class _Reading:
    """The `Output` for one source. It passes on the rows that the destination does not hold."""

    def __init__(self, run: _Run, source: str, held: Mapping[str, set[int]]) -> None:
        self._run = run
        self._source = source
        self._held = held
        self.found: dict[str, set[int]] = {table: set() for table in held}
        self.is_settled = True

    def row(self, table: str, fields: Fields) -> None:
        row = Row.of(table, self._source, fields)
        if row.hash not in self.found[table] and row.hash not in self._held[table]:
            self._run.add(table, row)
        self.found[table].add(row.hash)

    def damaged(self, error: CorruptionError, session: str | None = None) -> None:
        self._run.problems.append(Problem(str(error), session))
        self.is_settled = False
