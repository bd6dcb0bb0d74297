"""Reads the text of indexed passages back from the logs and documents that hold it."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Final

from threadkeep._errors import CorruptionError, NotFoundError
from threadkeep._log import edits
from threadkeep._log.entries import Entry, Kind, read_row
from threadkeep._log.head import Head, Meta
from threadkeep._log.reader import Reader, read_head
from threadkeep._messages.record import Record
from threadkeep._search.index import documents, rows
from threadkeep._search.index.snapshot import PassageId, Snapshot
from threadkeep._search.index.source_text import SourceText
from threadkeep._search.query import Mask
from threadkeep._search.text.passages import Passage
from threadkeep._storage import keys
from threadkeep._storage.database import Database

_MOST_BYTES: Final = 48 << 20
_OVERHEAD: Final = 200


class Texts:
    """A cache of the texts that an index points at, kept while the stored index is the same.

    An item names a message by its entry's number, which a failover or a restore can give to
    another. But the index goes back with the logs, so while only this process has changed it, the
    entries that it covers are the same.
    """

    def __init__(self, db: Database, partition: bytes | None, mask: Mask) -> None:
        self._db = db
        self._partition = partition
        self._mask = mask
        self._lock = threading.Lock()
        self._indexed: Snapshot | None = None
        self._long: tuple[bytes, SourceText] | None = None
        self._clear()

    def follow(self, indexed: Snapshot) -> None:
        """Take note of the index as it is stored."""
        self._indexed = indexed

    def expire(self, *, index_is_unchanged: bool) -> None:
        """Drop what may no longer be what the logs hold. Call it before each search."""
        with self._lock:
            if self._has_unindexed or not index_is_unchanged:
                self._clear()

    def _clear(self) -> None:
        self.size = 0
        self._has_unindexed = False
        self._sources: dict[tuple[bytes, int], SourceText] = {}
        self._entries: dict[bytes, dict[int, Entry]] = {}

    def of_entry(self, reader: Reader, entry: Entry) -> SourceText:
        """A message's text. The last very long one is kept, since each turn asks for it again.

        It is known by the entry's body, which holds its digest.
        """
        if (long := self._long) and long[0] == entry.body:
            return long[1]
        message = Record.from_body(edits.content(reader, entry)).message
        text = SourceText.of_message(message, self._mask)
        if text.blocks > 1:
            self._long = entry.body, text
        return text

    def drop_long(self) -> None:
        self._long = None

    @property
    def long_size(self) -> int:
        return long[1].length if (long := self._long) else 0

    def fetch(self, items: Sequence[PassageId]) -> None:
        """Read ahead, in one request, the texts that have a row to themselves, as most do."""
        with self._lock:  # not between another thread's keeping a text and taking it
            if self.size > _MOST_BYTES:
                self._clear()
        names = {(item.holder, item.version): item for item in items}
        wanted = [v for k, v in names.items() if k not in self._sources and self._entry(v) is None]
        with suppress(CorruptionError):  # `read` will say which
            found = self._db.get_many([self._place(item) for item in wanted])
            with self._lock:
                for item, row in zip(wanted, found, strict=True):
                    self._take(item, row)

    def read(self, snapshot: Snapshot, item: PassageId) -> SourceText | None:
        """Give a passage's source, or None if it has gone since the snapshot was taken."""
        name = item.holder, item.version
        with self._lock:
            if name not in self._sources and item.seq:
                self._read_message(snapshot, item)
            elif name not in self._sources:
                self._take(item, self._db.get(*self._place(item)))
            return self._sources.get(name)

    def _entry(self, item: PassageId) -> Entry | None:
        return self._entries.get(item.holder, {}).get(item.version)

    def _place(self, item: PassageId) -> tuple[bytes, bytes]:
        if item.seq:
            return item.holder, keys.ENTRY + keys.number(item.version)
        assert self._partition
        return self._partition, rows.DOCUMENT + item.holder

    def _take(self, item: PassageId, row: bytes | None) -> None:
        if item.seq:  # a search that may not write also finds what the stored index lacks
            cursor = self._indexed.cursors.get(item.holder) if self._indexed else None
            self._has_unindexed |= cursor is None or cursor.upto < item.version
        if row and item.seq:
            entries = read_row(row)
            numbers: Sequence[int] = range(entries[0].seq, entries[-1].seq + 1)
            if len(numbers) != len(entries):  # pruning has thinned the row
                numbers = [entry.seq for entry in entries]
            self._entries.setdefault(item.holder, {}).update(zip(numbers, entries, strict=True))
            self.size += 4 * len(row) + _OVERHEAD * len(entries)
        elif row and documents.version_of(row) == item.version:
            document = documents.decode(row)
            self._keep(item, SourceText([Passage(document.text)], self._mask, document.id))

    def _read_message(self, snapshot: Snapshot, item: PassageId) -> None:
        if self._entry(item) is None:
            later = self._db.scan(item.holder, keys.ENTRY, keys.number(item.version), page=1)
            self._take(item, next((row for _, row in later), None))
        log = snapshot.showing(item)
        session = snapshot.cursors[log].id if log in snapshot.cursors else ""
        meta = Meta(session, None, 0, b"", None, ((item.holder, item.version),))
        with suppress(NotFoundError):
            if (entry := self._entry(item)) is None:
                # The reader tells damage from pruning and deletion.
                entry = Reader(self._db, log, meta, read_head(self._db, log, meta)).entry(
                    item.version
                )
            if entry.blobs:  # they are the user's, and the index may be that of one of their apps
                if (stored := self._db.get(item.holder, keys.META)) is None:
                    return
                meta = replace(meta, owner=Meta.decode(stored).owner)
            if entry.kind in (Kind.MESSAGE, Kind.REPLACE):
                self._keep(
                    item, self.of_entry(Reader(self._db, log, meta, Head(0, 0, 0, 0)), entry)
                )

    def _keep(self, item: PassageId, source: SourceText) -> None:
        self._sources[item.holder, item.version] = source
        self.size += 2 * source.length + 4 * _OVERHEAD
