"""Brings an index level with its owner's sessions and documents, and clears their marks."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Final, TypeVar

from threadkeep._errors import CorruptionError, NotFoundError, VersionError
from threadkeep._jobs import pace
from threadkeep._log import catalog
from threadkeep._log.entries import EntryIndex
from threadkeep._log.head import Head, swap_head
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._search.index import newest, rows
from threadkeep._search.index.changes import IndexChange, holds_message
from threadkeep._search.index.documents import Document, decode, version_of
from threadkeep._search.index.index import Index, IndexDamagedError, MovedOnError
from threadkeep._search.index.snapshot import IndexPart, Snapshot
from threadkeep._search.query import EntryRange, Mask, Query
from threadkeep._storage import keys
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import MAX_OPERATIONS, Check, Delete, Operation

T = TypeVar("T")

_logger = logging.getLogger("threadkeep.search")
_MARKS_WITH_A_CHANGE: Final = 4
_DOCUMENTS_AT_ONCE: Final = 512
_MOST_WAITING: Final = 64  # entries
# More than either is a backlog. Each takes a few tenths of a second to index.
MOST_ENTRIES: Final = 2_048
MOST_CHARS: Final = 256 << 10
# Up to these, it is quicker to index than to find out how much there is.
_FEW_CHARS: Final = 4_096
_FEW_SOURCES: Final = 16
_CHARS_FOR_A_TEXT: Final = 64
_LOGS_AT_ONCE: Final = 64


class BacklogError(Exception):
    """More waits to be indexed than a reply should wait for."""


@dataclass
class _Step:
    """One change, and what it settles."""

    change: IndexChange
    logs: int = 0
    documents: int = 0
    clearings: list[list[Operation]] = field(default_factory=list)


class CatchUp:
    """One update of an index, under its lock. Without `write`, it happens only in memory.

    One that is `bounded` raises BacklogError sooner than start on a backlog.
    """

    def __init__(
        self, db: Database, owner: bytes, index: Index, mask: Mask, write: bool, *, bounded: bool
    ) -> None:
        self._bounded = bounded
        self._spent = 0
        self._base = index.snapshot
        self._log_keys: list[bytes] = []
        self._document_keys: list[bytes] = []
        self._db = db
        self._owner = owner
        self._index = index
        self._mask = mask
        self._write = write and index.namespace is not None
        self._behind: set[bytes] = set()
        self._marks: dict[bytes, bytes] = {}
        self._suppressions: set[bytes] = set()
        self.damaged: dict[bytes, str] = {}

    def run(self, unwanted: Sequence[EntryRange] = (), *, steps: int | None = None) -> Snapshot:
        """Index what is new, in at most `steps` commits. What lies in `unwanted` may wait."""
        was_reset = from_scratch = False
        for _ in attempts("the search index"):
            try:
                return self._run(from_scratch, unwanted, steps)
            except MovedOnError:
                continue
            except IndexDamagedError as error:
                _logger.warning("The search index is being made again. %s", error)
                # A second time, a process with other rules is making it too. Leave it to that one.
                self._write = self._write and not was_reset
                if was_reset := self._write:
                    self._index.reset()
                from_scratch = not self._write
        raise AssertionError("attempts() ends by raising")

    def _run(
        self, from_scratch: bool, unwanted: Sequence[EntryRange], steps: int | None
    ) -> Snapshot:
        # The marks come first: whoever clears one has changed the index by then.
        self._behind = set(rows.suffixes(self._db, self._owner, keys.BEHIND))
        namespace = self._index.namespace
        self._marks = dict(self._db.scan(namespace.partition, rows.CHANGED)) if namespace else {}
        snapshot = Snapshot(self._index.snapshot.names) if from_scratch else self._index.refresh()
        if snapshot.complete and not self._marks and self._can_wait(snapshot, unwanted):
            return snapshot
        log_keys = set(self._behind)
        documents = {key for key in self._marks if key.startswith(rows.DOCUMENT_KEY)}
        self._suppressions = self._marks.keys() - documents
        if not snapshot.complete:
            log_keys.update(rows.suffixes(self._db, self._owner, keys.MEMBER), snapshot.cursors)
            documents.update(
                rows.suffixes(self._db, namespace.partition, rows.DOCUMENT) if namespace else ()
            )
            if self._write:
                self._index.sweep()
                snapshot = self._index.snapshot
        self._base, self._spent = snapshot, 0
        self._log_keys, self._document_keys = sorted(log_keys), sorted(documents)
        if self._bounded and len(log_keys) + len(documents) > _FEW_SOURCES:
            self._require_no_backlog()
        logs, document_keys = self._load(self._log_keys), sorted(documents)
        if self._bounded and sum(self._waiting(log) for _, log in logs if log) > MOST_ENTRIES:
            raise BacklogError
        made = 0
        while True:
            step = self._step(snapshot, logs, document_keys)
            parts, whole = self._index.changed(step.change, in_one_commit=self._write)
            if whole:
                del logs[: step.logs], document_keys[: step.documents]
                self._suppressions = set()
            done = whole and not logs and not document_keys
            if self._write:
                complete = snapshot.complete or (done and self._damage_is_marked())
                self._store(parts, complete, step.clearings if whole else [])
                snapshot = self._index.snapshot
            else:
                snapshot = Snapshot(snapshot.names, parts)
            if done or (made := made + 1) == steps:
                return snapshot
            pace.made_progress()

    def with_newest(self, query: Query) -> Snapshot:
        """After a BacklogError: the index as it is stored, with the newest of what waits."""
        base = self._base
        change = IndexChange(base, self._index.namespace, self._mask, self._index.texts)
        if self._suppressions:
            change.drop_suppressed()

        def read(key: bytes, reader: Reader) -> None:
            last = newest.last_out_of_view(query, reader.meta.id, reader.upto)
            change.read_newest(key, reader, last)

        wanted = newest.logs_to_read(self._db, base, self._log_keys, self._behind, query)
        for key, log in self._load(wanted):
            try:
                if log is None:
                    change.end_session(key)
                else:
                    log.read(partial(read, key))
            except NotFoundError:
                change.end_session(key)
            except (CorruptionError, VersionError) as error:
                self._report(key, error)
        by_time = sorted(self._document_keys, key=lambda key: self._marks.get(key, b""))
        if some := by_time[-newest.DOCUMENTS :]:
            change.read_documents(self._documents(some))
        return Snapshot(base.names, self._index.changed(change, in_one_commit=False)[0])

    def _spend(self, chars: int) -> None:
        self._spent += chars + _CHARS_FOR_A_TEXT
        if self._bounded and self._spent > _FEW_CHARS:
            if chars > MOST_CHARS:
                raise BacklogError
            self._require_no_backlog()

    def _waiting(self, log: Log) -> int:
        """How many of a log's own entries the index has yet to look at."""
        head, cursor = log.last_seen, self._base.cursors.get(log.key)
        done = cursor.upto - cursor.partial if cursor else log.meta.base
        return 0 if head.deleted else max(head.seq - max(done, head.watermark - 1), 0)

    def _require_no_backlog(self) -> None:
        """Count the entries that wait, and then their text, only as far as the limits."""
        entries, chars = len(self._document_keys), 0
        unread: list[Log] = []
        for some in _batches(self._log_keys, _LOGS_AT_ONCE):
            logs = [log for _, log in self._load(some) if log]
            entries += sum(map(self._waiting, logs))
            unread += filter(self._waiting, logs)
            if entries > MOST_ENTRIES:
                break
        if entries > MOST_ENTRIES:
            raise BacklogError
        for log in unread:
            start = log.last_seen.seq - self._waiting(log) + 1
            with suppress(NotFoundError, CorruptionError, VersionError):  # indexing meets it too
                reader = log.reader()
                for entry in filter(holds_message, reader.entries(start)):
                    chars += len(entry.body)
                    chars += self._index.texts.of_entry(reader, entry).length if entry.blobs else 0
                    if chars > MOST_CHARS:
                        raise BacklogError
        self._bounded = False

    def _can_wait(self, snapshot: Snapshot, unwanted: Sequence[EntryRange]) -> bool:
        """Whether all that is new is in view, as on most turns. It is then indexed in batches."""
        starts = {span.session: span.first for span in unwanted if span.last is None}
        for key in self._behind:
            cursor = snapshot.cursors.get(key)
            if cursor is None or starts.get(cursor.id, math.inf) > cursor.upto + 1 - cursor.partial:
                return False
            try:
                stored = self._db.get(key, keys.HEAD)
                head = Head.decode(stored) if stored else None
            except CorruptionError:
                return False
            if head is None or head.deleted or head.seq > cursor.upto + _MOST_WAITING:
                return False
            if head.revision != cursor.revision or head.last_in(EntryIndex.EDITS) > cursor.upto:
                return False
        return True

    def _step(
        self, base: Snapshot, logs: Sequence[tuple[bytes, Log | None]], documents: Sequence[bytes]
    ) -> _Step:
        step = _Step(
            IndexChange(base, self._index.namespace, self._mask, self._index.texts, self._spend)
        )
        if self._suppressions:
            step.change.drop_suppressed()
            step.clearings += map(self._clear_mark, self._suppressions)
        for key, log in logs:
            if step.change.is_full or not self._read_log(step, key, log):
                return step
            step.logs += 1
        for some in _batches(documents, _DOCUMENTS_AT_ONCE):
            if step.change.is_full:
                break
            step.change.read_documents(self._documents(some))
            indexed = (key for key in some if key in self._marks and key not in self.damaged)
            step.clearings += map(self._clear_mark, indexed)
            step.documents += len(some)
        return step

    def _read_log(self, step: _Step, key: bytes, log: Log | None) -> bool:
        def read(reader: Reader) -> Head | None:
            return reader.head if step.change.read_session(key, reader) else None

        head = None
        try:
            if log is None:
                step.change.end_session(key)
            elif (head := log.read(read)) is None:
                return False
        except NotFoundError:
            step.change.end_session(key)
            head = next((head for _, head in catalog.load(self._db, [key])), None)
        except (CorruptionError, VersionError) as error:
            self._report(key, error)
            return True
        if key in self._behind:
            unmoved: Operation = Check(key, keys.HEAD, None)
            if head:
                unmoved = swap_head(key, head, head.changed(behind=False))
            step.clearings.append([unmoved, Delete(self._owner, keys.BEHIND + key)])
        return True

    def _load(self, log_keys: Sequence[bytes]) -> list[tuple[bytes, Log | None]]:
        """Parents before their forks, and what has ended last, so that little is read twice."""
        try:
            found = {log.key: (log, head) for log, head in catalog.load(self._db, log_keys)}
        except CorruptionError as error:
            if len(log_keys) > 1:
                return [one for key in log_keys for one in self._load([key])]
            self._report(log_keys[0], error)
            return []
        # A user's own partition also lists their sessions in apps, which have indexes of their own.
        ours = (one for one in found.values() if one[0].meta.home == self._owner)
        ordered = sorted(ours, key=lambda one: (one[1].deleted, one[0].meta.created))
        gone = [(key, None) for key in log_keys if key not in found]
        return [*((log.key, log) for log, _ in ordered), *gone]

    def _documents(
        self, document_keys: Sequence[bytes]
    ) -> dict[bytes, tuple[int, Document] | None]:
        assert self._index.namespace
        places = [(self._index.namespace.partition, rows.DOCUMENT + key) for key in document_keys]
        try:
            stored = zip(document_keys, self._db.get_many(places), strict=True)
            return {key: (version_of(row), decode(row)) if row else None for key, row in stored}
        except CorruptionError as error:
            if len(places) > 1:
                return {key: self._documents([key])[key] for key in document_keys}
            self._report(document_keys[0], error)
            return {document_keys[0]: None}

    def _store(
        self, parts: Sequence[IndexPart], complete: bool, marks: list[list[Operation]]
    ) -> None:
        namespace, index = self._index.namespace, self._index
        assert namespace
        if not marks and (parts, complete) == (index.snapshot.parts, index.snapshot.complete):
            return
        if 0 < len(marks) <= _MARKS_WITH_A_CHANGE and index.store(
            parts, complete, [*chain(*marks)]
        ):
            return
        if not index.store(parts, complete):
            raise MovedOnError
        # A mark whose source has moved on stays, for the next search.
        width = max(map(len, marks), default=1)
        for some in _batches(marks, (MAX_OPERATIONS - 1) // width):
            if not namespace.commit([*chain(*some)]) and len(some) > 1:
                for clearing in some:
                    namespace.commit(clearing)

    def _clear_mark(self, key: bytes) -> list[Operation]:
        assert self._index.namespace
        return [Delete(self._index.namespace.partition, rows.CHANGED + key, self._marks[key])]

    def _damage_is_marked(self) -> bool:
        """Whether the next search will look at each damaged source again anyway."""
        return all(key in self._behind or key in self._marks for key in self.damaged)

    def _report(self, source: bytes, error: Exception) -> None:
        _logger.warning("Part of a search's sources cannot be read. %s", error)
        self.damaged[source] = str(error)


def _batches(items: Sequence[T], length: int) -> Iterator[Sequence[T]]:
    return (items[start : start + length] for start in range(0, len(items), length))
