"""Works out what an index lacks, by reading the sessions and documents that were marked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Final, NamedTuple

import msgspec
import numpy as np

from threadkeep._jobs import pace
from threadkeep._log import delegations, edits
from threadkeep._log.entries import Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._search.index import documents, newest, rows, segments
from threadkeep._search.index.documents import Document
from threadkeep._search.index.segments import MOST_PASSAGES, NEVER, ROLES, Column, Cursor, Segment
from threadkeep._search.index.snapshot import Snapshot
from threadkeep._search.index.source_text import BLOCK_CHARS, NUMBERS_PER_BLOCK, SourceText
from threadkeep._search.index.texts import Texts
from threadkeep._search.query import Mask
from threadkeep._search.text import passages
from threadkeep._search.text.passages import Passage
from threadkeep._search.text.terms import index_terms
from threadkeep._storage import keys

_LOG_BYTES: Final = len(keys.new_log())
_MOST_CHARS: Final = 1 << 20
_CHARS_AT_EACH_END: Final = 1_000


class _Place(NamedTuple):
    """The columns that all passages of one message or document share."""

    source: bytes
    holder: bytes
    seq: int
    version: int
    times: Sequence[int]


class IndexChange:
    """What to add to a snapshot and what to drop from it, in one commit.

    `spend` is told the length of each text before it is indexed, and may raise to prevent that.
    """

    def __init__(
        self,
        base: Snapshot,
        namespace: Namespace | None,
        mask: Mask,
        texts: Texts,
        spend: Callable[[int], None] = lambda chars: None,
    ) -> None:
        self._texts = texts
        self._spend = spend
        self._chars = 0
        self.base = base
        self.dropped = np.zeros(len(base), bool)
        self.ended: set[bytes] = set()
        self.cursors: dict[bytes, Cursor] = {}
        self._namespace = namespace
        self._mask = mask
        self._records: list[Sequence[int]] = []
        self._terms: list[list[int]] = []
        self._held: dict[bytes, set[int]] = {}
        self._listed_from: dict[bytes, int] = {}
        self._private: set[bytes] = set()  # logs

    @property
    def is_full(self) -> bool:
        return (
            len(self._records) + len(self.cursors) >= MOST_PASSAGES * 0.98
            or self._chars >= _MOST_CHARS
            or (self._chars > 0 and pace.is_out_of_time())
        )

    def segments(self) -> Iterator[Segment]:
        for start in range(0, len(self._records) or bool(self.cursors), MOST_PASSAGES):
            some = slice(start, start + MOST_PASSAGES)
            cursors = {} if start else self.cursors
            yield segments.build(self._records[some], self._terms[some], cursors)

    def read_session(self, log: bytes, reader: Reader) -> bool:
        """Add a session's new messages. Gives False if the change filled up before the last."""
        old = self._cursor(log)
        cursor = _cursor_at(reader, old)
        if cursor == old:
            return True
        start, again = (old.upto + 1 - old.partial, []) if old else self._inherited(cursor)
        hidden = self._begin(log, cursor, reader)
        reached, partial = (old.upto, old.partial) if old else (0, False)
        try:
            for entry in reader.pick(again):
                self._read_entry(log, cursor, reader, entry, hidden, whole=True)
            reached = max(reached, start - 1)
            for entry in reader.entries(start):
                if self.is_full:
                    return False
                partial = not self._read_entry(log, cursor, reader, entry, hidden)
                reached = entry.seq
                if partial:
                    return False
            reached, partial = cursor.upto, False
        finally:
            self._move(log, old, msgspec.structs.replace(cursor, upto=reached, partial=partial))
        return True

    def read_newest(self, log: bytes, reader: Reader, last: int) -> None:
        """Add a few messages up to `last`, and pass over the rest. This must never be stored."""
        old = self._cursor(log)
        cursor = _cursor_at(reader, old)
        hidden = self._begin(log, cursor, reader)
        first = max(old.upto + 1 - old.partial if old else 1, last - newest.LONGEST_TURN + 1)
        room, has_user = newest.CHARS_EACH, False
        for entry in reader.before(last + 1).backwards() if first <= last else ():
            is_near = room > 0 and last - entry.seq < newest.ENTRIES_EACH
            if entry.seq < first or (has_user and not is_near):
                break
            # What the user last said may lie further back, behind a turn's many tool calls.
            place = self._wanted(log, cursor, reader, entry, hidden)
            if place is None or (entry.blobs and not is_near):
                continue
            text = self._texts.of_entry(reader, entry)
            has_user |= text.is_users
            if (is_near or text.is_users) and (start := self._take_up(place, first)) is not None:
                for number, passage in text.ends(_CHARS_AT_EACH_END):
                    if number >= start * NUMBERS_PER_BLOCK:
                        self._add([passage], number, place)
                room -= min(text.length, 2 * _CHARS_AT_EACH_END)
        self._move(log, old, cursor)

    def _begin(self, log: bytes, cursor: Cursor, reader: Reader) -> set[int]:
        """Note whether a session is private, and give the numbers of its suppressed messages."""
        if delegations.is_private(reader):
            self._private.update([log, *dict(cursor.ancestry)])
        return documents.suppressed(self._namespace, log, reader.meta) if self._namespace else set()

    def _move(self, log: bytes, old: Cursor | None, new: Cursor) -> None:
        self.cursors[log] = new
        if old and (old.watermark, old.kept, old.edits) != (new.watermark, new.kept, new.edits):
            self._drop_unshown(log, old)

    def end_session(self, log: bytes) -> None:
        if old := self._cursor(log):
            self.ended.add(log)
            self._drop_unshown(log, old)

    def drop_suppressed(self) -> None:
        assert self._namespace
        marks = defaultdict(list)
        for key, _ in self._namespace.db.scan(self._namespace.partition, rows.SUPPRESSED):
            marks[key[:_LOG_BYTES]].append(keys.read_number(key[_LOG_BYTES:]))
        for log, seqs in marks.items():
            slots = np.flatnonzero(self.base.named(Column.SOURCE, [log]))
            self.dropped[slots[np.isin(self.base[Column.SEQ][slots], seqs)]] = True

    def read_documents(self, stored: dict[bytes, tuple[int, Document] | None]) -> None:
        """Take in changed documents: by key, each with its version, or None if it is gone."""
        versions = {key: found[0] for key, found in stored.items() if found}
        unchanged = set()
        for slot in np.flatnonzero(self.base.named(Column.HOLDER, stored)).tolist():
            item = self.base.item(slot)
            if versions.get(item.holder) == item.version:
                unchanged.add(item.holder)
            else:
                self.dropped[slot] = True
        for key, found in stored.items():
            if found and key not in unchanged:
                version, document = found
                times = (
                    document.at,
                    document.offset,
                    -NEVER if document.valid_from is None else document.valid_from,
                    NEVER if document.valid_until is None else document.valid_until,
                    NEVER if document.expires is None else document.expires,
                )
                self._spend(len(document.text))
                cut = SourceText([Passage(document.text)], self._mask, document.id).block(0)
                self._add(cut, 0, _Place(key, key, 0, version, times), document.kind)

    def _wanted(
        self, log: bytes, cursor: Cursor, reader: Reader, entry: Entry, hidden: set[int]
    ) -> _Place | None:
        """Where an entry's passages belong, if it holds a message that the session shows."""
        if not holds_message(entry):
            return None
        seq = entry.seq if entry.kind is Kind.MESSAGE else edits.target(entry)
        holder = cursor.holder(log, entry.seq)
        if seq in hidden or not cursor.shows(log, holder, seq, entry.seq):
            return None
        original = entry if seq == entry.seq else reader.entry(seq)
        times = (original.at, original.offset, original.at, NEVER, NEVER)
        return _Place(cursor.holder(log, seq), holder, seq, entry.seq, times)

    def _read_entry(
        self,
        log: bytes,
        cursor: Cursor,
        reader: Reader,
        entry: Entry,
        hidden: set[int],
        *,
        whole: bool = False,
    ) -> bool:
        """Gives False if the change filled up in the middle of a long message."""
        place = self._wanted(log, cursor, reader, entry, hidden)
        if place is None or (start := self._take_up(place, entry.seq)) is None:
            return True
        text = self._texts.of_entry(reader, entry)
        self._spend(text.length - start * BLOCK_CHARS)
        before = len(self._records)
        for block in range(start, text.blocks):
            if len(self._records) > before and self.is_full and not whole:
                return False
            self._add(text.block(block), block * NUMBERS_PER_BLOCK, place)
        return True

    def _take_up(self, place: _Place, least: int) -> int | None:
        """The first block of a message that the index lacks, if any. It counts as held from now."""
        held, name = self._versions_in(place.holder, least), (place.holder, place.version)
        start = None if place.version in held else 0
        if name in self._unfinished:
            self._unfinished.remove(name)
            start = self._blocks_held(*name)
        held.add(place.version)
        return start

    @cached_property
    def _unfinished(self) -> set[tuple[bytes, int]]:
        partial = ((log, one) for log, one in self.base.cursors.items() if one.partial)
        return {(one.holder(log, one.upto), one.upto) for log, one in partial}

    def _blocks_held(self, holder: bytes, version: int) -> int:
        slots = self.base.named(Column.HOLDER, [holder]) & (self.base[Column.VERSION] == version)
        numbers = self.base[Column.PASSAGE][slots & ~self.dropped]
        return int(numbers.max(initial=-1)) // NUMBERS_PER_BLOCK + 1

    def _add(
        self, found: Sequence[Passage], first: int, place: _Place, kind: str | None = None
    ) -> None:
        source, holder, seq, version, times = place
        number = self.base.names.number
        for index, passage in enumerate(found, first):
            pace.give_way()
            self._chars += len(passage.text)
            text, traits = passage.text, passages.traits(passage, holder in self._private)
            names = number(source), number(holder), number(kind or passage.speaker)
            shape = ROLES.index(passage.role), len(text), traits
            self._records.append(
                (*names, seq, version, index, *shape, *times, passages.digest(passage))
            )
            self._terms.append(index_terms(text))

    def _cursor(self, log: bytes) -> Cursor | None:
        return None if log in self.ended else self.cursors.get(log) or self.base.cursors.get(log)

    def _inherited(self, fork: Cursor) -> tuple[int, list[int]]:
        """Where a new fork has to be read from, and the earlier entries that its parent hides."""
        parent = self._cursor(fork.ancestry[-1][0]) if fork.ancestry else None
        if parent is None or (parent.watermark, parent.kept) != (fork.watermark, fork.kept):
            return 1, []
        start = min(parent.upto - parent.partial, fork.ancestry[-1][1]) + 1
        versions = (fork.edits.get(seq, seq) for seq in parent.edits)
        return start, [version for version in versions if 0 < version < start]

    def _versions_in(self, holder: bytes, least: int) -> set[int]:
        """At least those from `least` on, so that a new turn does not list the whole history."""
        held = self._held.setdefault(holder, set())
        if least < (listed_from := self._listed_from.get(holder, NEVER)):
            # Asked for an earlier one after all, it lists the rest at once.
            least = self._listed_from[holder] = least if listed_from == NEVER else 0
            versions = self.base[Column.VERSION]
            slots = (least <= versions) & (versions < listed_from) & ~self.dropped
            held.update(versions[slots & self.base.named(Column.HOLDER, [holder])].tolist())
        return held

    def _drop_unshown(self, log: bytes, old: Cursor) -> None:
        """Drop what a session showed, and none of its family does now."""
        lost = self.base.shown_by(log, old)
        root = old.holder(log, 0)
        for other, cursor in {**self.base.cursors, **self.cursors}.items():
            if other not in self.ended and cursor.holder(other, 0) == root and lost.any():
                lost &= ~self.base.shown_by(other, cursor)
        self.dropped |= lost
        for slot in np.flatnonzero(lost).tolist() if self._held else ():
            item = self.base.item(slot)
            self._held.get(item.holder, set()).discard(item.version)


def holds_message(entry: Entry) -> bool:
    is_replacement = entry.kind is Kind.REPLACE and entry.index is EntryIndex.EDITS
    return entry.kind is Kind.MESSAGE or is_replacement


def _cursor_at(reader: Reader, old: Cursor | None) -> Cursor:
    edited = dict(old.edits) if old else {}
    for entry in reader.indexed(EntryIndex.EDITS, old.upto + 1 if old else 1):
        if edited.get(seq := edits.target(entry)) != 0:
            edited[seq] = entry.seq if entry.kind is Kind.REPLACE else 0
    edited = {seq: version for seq, version in edited.items() if reader.shows(seq)}
    meta, head = reader.meta, reader.head
    return Cursor(
        meta.id, meta.ancestry, reader.upto, head.watermark, reader.kept, edited, head.revision
    )
