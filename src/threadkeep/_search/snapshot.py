"""An owner's index at one moment. It never changes, so any number of threads may search it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from threadkeep._search.cursors import Cursor
from threadkeep._search.segments import Array, Column, Names, Segment


@dataclass(frozen=True, slots=True)
class Part:
    segment: Segment
    vectors: bytes | None = None  # the name of their row


class Item(NamedTuple):
    """Names a passage, whichever segment holds it."""

    holder: bytes
    seq: int  # 0 for a document
    version: int
    passage: int


class Snapshot:
    """A passage's slot is its place when the segments are laid end to end."""

    def __init__(
        self,
        names: Names,
        parts: Sequence[Part] = (),
        version: bytes | None = None,
        complete: bool = False,
    ) -> None:
        self.names = names
        self.parts = parts
        self.version = version
        self.complete = complete
        """Whether each of the owner's sessions and documents has been looked at."""
        self.bounds = np.cumsum([0, *(len(part.segment) for part in parts)])
        self._columns: dict[Column, Array] = {}

    def __len__(self) -> int:
        return int(self.bounds[-1])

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
    def logs(self) -> dict[str, bytes]:
        """By session id."""
        return {cursor.id: log for log, cursor in self.cursors.items()}

    def spans(self) -> Iterator[tuple[Part, slice]]:
        bounds = self.bounds.tolist()
        return zip(self.parts, map(slice, bounds, bounds[1:]), strict=True)

    def record(self, slot: int) -> list[int]:
        """A passage's columns."""
        index = int(self.bounds.searchsorted(slot, "right")) - 1
        record: list[int] = self.parts[index].segment.table[:, slot - self.bounds[index]].tolist()
        return record

    def item(self, slot: int) -> Item:
        record = self.record(slot)
        holder = self.names.names[record[Column.HOLDER]]
        return Item(holder, record[Column.SEQ], record[Column.VERSION], record[Column.PASSAGE])

    def named(self, column: Column, names: Iterable[bytes | str]) -> Array:
        """Marks the passages that have one of these names in a column."""
        numbers = [self.names.numbers[name] for name in names if name in self.names.numbers]
        return np.isin(self[column], numbers)

    def shown_by(self, log: bytes, cursor: Cursor) -> Array:
        """`Cursor.shows`, for every passage."""
        seqs, versions = self[Column.SEQ], self[Column.VERSION]
        shown, low = np.zeros(len(self), bool), 0
        for holder, last in (*cursor.ancestry, (log, cursor.upto)):
            inside = (versions > low) & (versions <= min(last, cursor.upto))
            shown |= self.named(Column.HOLDER, [holder]) & inside
            low = max(low, last)
        if cursor.floor:
            shown &= (seqs >= cursor.floor) | np.isin(seqs, list(cursor.kept))
        if cursor.edits:
            shown &= np.where(
                np.isin(seqs, list(cursor.edits)),
                np.isin(versions, list(cursor.edits.values())),
                seqs == versions,
            )
        return shown

    def showing(self, item: Item, among: Sequence[bytes] | None = None) -> bytes:
        """A log that shows a message: the one that holds it, if that does."""
        logs = self.cursors if among is None else among
        for candidates in ([item.holder] if item.holder in logs else [], logs):
            for log in candidates:
                if self.cursors[log].shows(log, item.holder, item.seq, item.version):
                    return log
        return item.holder

    def postings(self, terms: Array) -> list[tuple[Array, Array]]:
        """For each term, the slots that hold it and how often."""
        slots: list[list[Array]] = [[np.zeros(0, np.uint16)] for _ in terms]
        counts: list[list[Array]] = [[np.zeros(0, np.uint8)] for _ in terms]
        edges = np.stack([terms, terms + 1], axis=1)
        for part in self.parts:
            segment = part.segment
            spans = segment.starts[segment.terms.searchsorted(edges)].tolist()
            for (low, high), its_slots, its_counts in zip(spans, slots, counts, strict=True):
                its_slots.append(segment.rows[low:high])
                its_counts.append(segment.counts[low:high])
        firsts = np.append(0, self.bounds[:-1])
        return [
            (firsts.repeat([*map(len, rows)]) + np.concatenate(rows), np.concatenate(often))
            for rows, often in zip(slots, counts, strict=True)
        ]
