"""A segment: an inverted index of some passages, with the cursors that moved as it was written.

It never changes, and holds no text. A hit's text is read from the log or the document.
"""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Final, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from threadkeep._storage.codec import pack, read_struct, unpack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import damaged

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Cursor(msgspec.Struct, array_like=True, frozen=True):
    """How far one session has been indexed, and which of its messages it still shows."""

    id: str
    ancestry: tuple[tuple[bytes, _Number], ...]
    upto: _Number
    watermark: _Number
    kept: frozenset[_Number]
    edits: dict[_Number, _Number]
    """For each edited message, the entry that replaces it, or 0 if it was withdrawn."""
    revision: int
    """The head's, which pruning raises."""
    partial: bool = False
    """Whether the entry `upto` is a long message, of which only the first blocks are indexed."""

    def holder(self, log: bytes, seq: int) -> bytes:
        """The log that stores an entry. `log` is this session's own."""
        return next((ancestor for ancestor, last in self.ancestry if seq <= last), log)

    def shows(self, log: bytes, holder: bytes, seq: int, version: int) -> bool:
        return (
            version <= self.upto
            and self.edits.get(seq, seq) == version
            and (seq >= self.watermark or seq in self.kept)
            and self.holder(log, version) == holder
        )


Array: TypeAlias = NDArray[Any]

MOST_PASSAGES: Final = 4096
ROLES: Final = (None, "user", "assistant", "tool")
DOCUMENT, USER, ASSISTANT, TOOL = range(4)
NEVER: Final = 2**62
_ROW_BITS: Final = 16


class Column(IntEnum):
    """What is kept of each passage. The first three are numbers of `Names`."""

    SOURCE = 0  # the log that holds the message, or the document's key
    HOLDER = 1  # the log that holds this version of it, or the document's key
    LABEL = 2  # the speaker, or the document's kind
    SEQ = 3
    VERSION = 4  # the entry with the text, or a checksum of the document
    PASSAGE = 5
    ROLE = 6
    LENGTH = 7  # in characters
    TRAITS = 8  # see `passages.Trait`
    AT = 9
    OFFSET = 10
    VALID_FROM = 11
    VALID_UNTIL = 12
    EXPIRES = 13
    DIGEST = 14  # see `passages.digest`


_NAMED: Final = slice(0, 3)
_RANGES: Final = {
    Column.SEQ: (0, 2**32 - 1),
    Column.VERSION: (0, 2**32 - 1),
    Column.PASSAGE: (0, 2**32 - 1),
    Column.ROLE: (DOCUMENT, TOOL),
    Column.LENGTH: (1, 2**16),
    Column.AT: (-NEVER, NEVER),
    Column.OFFSET: (-86_400, 86_400),
}


class Names:
    """Numbers for logs, keys and labels, so that columns hold only integers. One process's own."""

    def __init__(self) -> None:
        self.names: list[Any] = [None]
        self.numbers: dict[bytes | str | None, int] = {None: 0}
        self._lock = threading.Lock()

    def number(self, name: bytes | str | None) -> int:
        if name not in self.numbers:
            with self._lock:
                self.names.append(name)
                self.numbers.setdefault(name, len(self.names) - 1)
        return self.numbers[name]


class _Stored(msgspec.Struct, array_like=True):
    names: bytes
    cursors: bytes
    columns: list[bytes]
    terms: bytes
    spans: bytes
    rows: bytes
    counts: bytes


@dataclass(frozen=True, eq=False)
class Segment:
    """An inverted index of some passages, which never changes once it is built."""

    table: Array  # a row for each Column, and a column for each passage
    cursors: Mapping[bytes, Cursor]
    terms: Array  # ascending
    starts: Array  # where each term's postings start, and where the last one's end
    rows: Array
    counts: Array
    name: bytes = field(default_factory=lambda: os.urandom(8))

    def __len__(self) -> int:
        return int(self.table.shape[1])

    @cached_property
    def size(self) -> int:
        arrays = (self.table, self.terms, self.starts, self.rows, self.counts)
        return sum(array.nbytes for array in arrays) + 300 * len(self.cursors)

    def encode(self, names: Names) -> bytes:
        used, local = np.unique(self.table[_NAMED], return_inverse=True)
        table = np.concatenate([local.reshape(3, len(self)), self.table[_NAMED.stop :]])
        cursors = {log: msgspec.structs.astuple(one) for log, one in self.cursors.items()}
        gaps = self.rows.copy()
        gaps[1:] -= self.rows[:-1]
        gaps[self.starts[:-1]] = self.rows[self.starts[:-1]]
        stored = _Stored(
            compress(msgspec.msgpack.encode([names.names[number] for number in used.tolist()])),
            compress(pack(cursors, inline=True).data),
            [_squeeze(steps) for steps in np.diff(table, prepend=0)],
            _squeeze(np.diff(self.terms, prepend=0)),
            _squeeze(np.diff(self.starts)),
            _squeeze(gaps),
            _squeeze(self.counts),
        )
        return msgspec.msgpack.encode(stored)

    @classmethod
    def decode(cls, name: bytes, data: bytes, names: Names) -> "Segment":
        stored = read_struct(data, _Stored)
        used = read_struct(expand(stored.names), list[Any])
        try:
            table = np.stack([_widen(column) for column in stored.columns]).cumsum(axis=1)
            cursors = msgspec.convert(unpack(expand(stored.cursors)), dict[bytes, Cursor])
            _require_sound(table, used)
            terms, starts, rows, counts = _postings(stored, table.shape[1])
        except (ValueError, IndexError) as error:
            raise damaged(f"A segment of the search index cannot be read ({error})") from error
        table[_NAMED] = np.array([*map(names.number, used)], np.int64)[table[_NAMED]]
        return cls(table, cursors, terms, starts, rows, counts, name)

    def keeping(self, kept: Array, cursors: Mapping[bytes, Cursor]) -> "Segment":
        """A copy with only the passages that `kept` marks."""
        stays = kept[self.rows]
        rows = (kept.cumsum() - 1)[self.rows[stays]]
        postings = self._terms_of_postings()[stays] << _ROW_BITS | rows
        return _from_postings(self.table[:, kept], cursors, postings, self.counts[stays])

    def followed_by(self, later: "Segment") -> "Segment":
        postings = np.concatenate(
            [
                self._terms_of_postings() << _ROW_BITS | self.rows,
                later._terms_of_postings() << _ROW_BITS | later.rows + len(self),
            ]
        )
        order = postings.argsort(kind="stable")
        counts = np.concatenate([self.counts, later.counts])[order]
        table = np.concatenate([self.table, later.table], axis=1)
        return _from_postings(table, {**self.cursors, **later.cursors}, postings[order], counts)

    def _terms_of_postings(self) -> Array:
        return np.repeat(self.terms, np.diff(self.starts))


def build(
    records: Sequence[Sequence[int]], terms: Sequence[list[int]], cursors: Mapping[bytes, Cursor]
) -> Segment:
    """Make a segment from each passage's columns and terms."""
    table = np.array(records, np.int64).reshape(len(records), len(Column)).T.copy()
    rows = np.repeat(np.arange(len(terms)), np.array([len(some) for some in terms], np.int64))
    flat = np.fromiter(chain.from_iterable(terms), np.int64, len(rows))
    postings, counts = np.unique(flat << _ROW_BITS | rows, return_counts=True)
    return _from_postings(table, cursors, postings, counts.clip(max=255).astype(np.uint8))


def _from_postings(
    table: Array, cursors: Mapping[bytes, Cursor], postings: Array, counts: Array
) -> Segment:
    terms = postings >> _ROW_BITS
    firsts = np.flatnonzero(np.diff(terms, prepend=-1))
    starts = np.append(firsts, len(terms)).astype(np.int32)
    return Segment(table, cursors, terms[firsts], starts, postings.astype(np.uint16), counts)


def _require_sound(table: Array, names: Sequence[object]) -> None:
    """Searching takes each column for what it is, with no check of its own."""
    if len(table) != len(Column) or table.shape[1] > MOST_PASSAGES:
        raise ValueError("its table has the wrong shape")
    ranges = _RANGES | dict.fromkeys(list(Column)[_NAMED], (0, len(names) - 1))
    for column, (least, most) in ranges.items():
        if table[column].min(initial=least) < least or table[column].max(initial=most) > most:
            raise ValueError(f"the column {column.name} is out of range")
    if not all(name is None or isinstance(name, bytes | str) for name in names):
        raise ValueError("a name is of the wrong type")
    is_key = np.array([isinstance(name, bytes) for name in names], bool)[table[_NAMED]]
    is_message = table[Column.SEQ] > 0
    if not is_key[: Column.LABEL].all() or is_key[Column.LABEL].any():
        raise ValueError("a name is of the wrong type")
    if (is_message == (table[Column.ROLE] == DOCUMENT)).any():
        raise ValueError("a passage is neither a message's nor a document's")


def _postings(stored: _Stored, passages: int) -> tuple[Array, Array, Array, Array]:
    steps, spans, gaps, counts = map(
        _widen, (stored.terms, stored.spans, stored.rows, stored.counts)
    )
    are_positive = all(one.min(initial=1) > 0 for one in (steps[1:], spans, counts))
    sizes = len(steps), len(gaps), spans.clip(max=MOST_PASSAGES + 1).sum()
    if (
        not are_positive
        or sizes != (len(spans), len(counts), len(gaps))
        or spans.max(initial=0) > passages
    ):
        raise ValueError("its postings do not add up")
    starts = np.concatenate([[0], spans.cumsum()]).astype(np.int32)
    running = gaps.cumsum()
    rows = running - np.repeat((running - gaps)[starts[:-1]], spans)
    if len(rows) and not 0 <= rows.min() <= rows.max() < passages:
        raise ValueError("a posting names no passage")
    return steps.cumsum(), starts, rows.astype(np.uint16), counts.astype(np.uint8)


def _squeeze(values: Array) -> bytes:
    """Integers as their width and then byte planes, which compress far better than whole ones."""
    width = 8 if values.min(initial=0) < 0 else (int(values.max(initial=1)).bit_length() + 7) // 8
    planes = values.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width].T
    return bytes([width]) + compress(planes.tobytes())


def _widen(data: bytes) -> Array:
    planes = np.frombuffer(expand(data[1:]), np.uint8).reshape(data[0], -1)
    whole = np.zeros((planes.shape[1], 8), np.uint8)
    for byte, plane in enumerate(planes):
        whole[:, byte] = plane
    return whole.view("<i8").ravel()
