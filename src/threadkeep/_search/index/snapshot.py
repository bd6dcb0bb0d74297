"""An owner's index at one moment. It never changes, so any number of threads may search it."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from threadkeep._search.index.segments import Array, Column, Cursor, Names, Segment


@dataclass(frozen=True, slots=True)
class IndexPart:
    """A segment of an index, with the name of its vectors if it has any."""

    segment: Segment
    vectors: bytes | None = None  # the name of their row


class PassageId(NamedTuple):
    """Names a passage, whichever segment holds it."""

    holder: bytes
    seq: int  # 0 for a document
    version: int
    passage: int


class Postings(NamedTuple):
    """Which terms stand in which slots, and how often. A term is its place among those asked."""

    terms: Array
    slots: Array
    counts: Array

    def keeping(self, kept: Array) -> "Postings":
        return Postings(self.terms[kept], self.slots[kept], self.counts[kept])


class Snapshot:
    """An index at one moment. A passage's slot is its place with the segments end to end."""

    def __init__(
        self,
        names: Names,
        parts: Sequence[IndexPart] = (),
        version: bytes | None = None,
        complete: bool = False,
    ) -> None:
        self.names = names
        self.parts = parts
        self.version = version
        self.complete = complete
        """Whether each of the owner's sessions and documents has been looked at."""
        self.bounds = np.cumsum([0, *(len(part.segment) for part in parts)])
        self._starts: list[int] = self.bounds.tolist()
        self._columns: dict[Column, Array] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, column: Column) -> Array:
        if column not in self._columns:
            pieces = [part.segment.table[column] for part in self.parts]
            self._columns[column] = np.concatenate(pieces or [np.zeros(0, np.int64)])
        return self._columns[column]

    @cached_property
    def cursors(self) -> dict[bytes, Cursor]:
        cursors: dict[bytes, Cursor] = {}
        for part in self.parts:
            cursors.update(part.segment.cursors)
        return cursors

    @cached_property
    def has_forks(self) -> bool:
        return any(cursor.ancestry for cursor in self.cursors.values())

    @cached_property
    def logs(self) -> dict[str, bytes]:
        """The key of each indexed session's log, by the session's id."""
        return {cursor.id: log for log, cursor in self.cursors.items()}

    def spans(self) -> Iterator[tuple[IndexPart, slice]]:
        return zip(self.parts, map(slice, self._starts, self._starts[1:]), strict=True)

    def record(self, slot: int) -> list[int]:
        """A passage's columns."""
        index = bisect_right(self._starts, slot) - 1
        record: list[int] = self.parts[index].segment.table[:, slot - self._starts[index]].tolist()
        return record

    def item(self, slot: int) -> PassageId:
        return self.item_of(self.record(slot))

    def item_of(self, record: Sequence[int]) -> PassageId:
        holder = self.names.names[record[Column.HOLDER]]
        return PassageId(holder, record[Column.SEQ], record[Column.VERSION], record[Column.PASSAGE])

    def named(self, column: Column, names: Iterable[bytes | str]) -> Array:
        """Marks the passages that have one of these names in a column."""
        numbers = [self.names.numbers[name] for name in names if name in self.names.numbers]
        marked: Array = (
            self[column] == numbers[0] if len(numbers) == 1 else np.isin(self[column], numbers)
        )
        return marked

    def shown_by(self, log: bytes, cursor: Cursor) -> Array:
        """Mark the passages that one session shows, as `Cursor.shows` decides for one."""
        seqs, versions = self[Column.SEQ], self[Column.VERSION]
        shown, low = np.zeros(len(self), bool), 0
        for holder, last in (*cursor.ancestry, (log, cursor.upto)):
            inside = (versions > low) & (versions <= min(last, cursor.upto))
            shown |= self.named(Column.HOLDER, [holder]) & inside
            low = max(low, last)
        if cursor.watermark:
            shown &= (seqs >= cursor.watermark) | np.isin(seqs, list(cursor.kept))
        if cursor.edits:
            shown &= np.where(
                np.isin(seqs, list(cursor.edits)),
                np.isin(versions, list(cursor.edits.values())),
                seqs == versions,
            )
        return shown

    def showing(self, item: PassageId, among: Sequence[bytes] | None = None) -> bytes:
        """A log that shows a message: the one that holds it, if that does."""
        logs = self.cursors if among is None else among
        for candidates in ([item.holder] if item.holder in logs else [], logs):
            for log in candidates:
                if self.cursors[log].shows(log, item.holder, item.seq, item.version):
                    return log
        return item.holder

    def spans_of(self, terms: Array) -> Array:
        """By segment and by term, where the term's postings start and end."""
        edges = np.stack([terms, terms + 1], axis=1)
        segments = (part.segment for part in self.parts)
        return np.stack([one.starts[one.terms.searchsorted(edges)] for one in segments])

    def postings(self, spans: Array) -> Postings:
        """All that lie in these spans."""
        lengths = np.diff(spans)[:, :, 0].T
        terms, parts = lengths.nonzero()
        lengths, ends = lengths[terms, parts], spans[parts, terms].tolist()
        rows, counts = [np.zeros(0, np.uint16)], [np.zeros(0, np.uint8)]
        for at, (low, high) in zip(parts.tolist(), ends, strict=True):
            segment = self.parts[at].segment
            rows.append(segment.rows[low:high])
            counts.append(segment.counts[low:high])
        slots = self.bounds[parts].repeat(lengths) + np.concatenate(rows)
        return Postings(terms.repeat(lengths), slots, np.concatenate(counts))

    def postings_of(self, spans: Array, slots: Array) -> Iterator[Postings]:
        """Those of a few slots, given in ascending order. Long spans cost no more than short."""
        edges = slots.searchsorted(self.bounds).tolist()
        for at, (part, span) in enumerate(self.spans()):
            terms = (spans[at, :, 0] < spans[at, :, 1]).nonzero()[0]
            if len(terms) and len(some := slots[edges[at] : edges[at + 1]]):
                rows, wanted = part.segment.rows, (some - span.start).astype(np.uint16)
                ends = spans[at, terms]
                found = [rows[low:high].searchsorted(wanted) for low, high in ends.tolist()]
                places = np.minimum(np.array(found) + ends[:, :1], ends[:, 1:] - 1)
                term, slot = (rows[places] == wanted).nonzero()
                yield Postings(terms[term], some[slot], part.segment.counts[places[term, slot]])
