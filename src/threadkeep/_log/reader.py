"""Reads one session's entries, through the logs that it was forked from."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

import msgspec

from threadkeep._errors import CorruptionError, InputError, NotFoundError, ThreadkeepError
from threadkeep._log import marks
from threadkeep._log.blobs import Blobs
from threadkeep._log.entries import Entry, EntryIndex, read_row
from threadkeep._log.head import Head, Meta
from threadkeep._log.marks import Mark, Trail
from threadkeep._plain import require_count
from threadkeep._storage import keys
from threadkeep._storage.codec import read_struct, unpack
from threadkeep._storage.database import Database, NewerRowError, damaged

T = TypeVar("T")

_SEQ, _LAST = attrgetter("seq"), itemgetter(1)


class PrunedError(NotFoundError):
    """Entries were pruned while they were being read."""


class MissingRowError(CorruptionError):
    """The head counts on a row that is not there."""


class Memo:
    """Indexes of entries, which an open log keeps from read to read while it holds the entries."""

    def __init__(self) -> None:
        self._kept: tuple[Mark | None, dict[object, Any]] = None, {}

    def indexes(self, reader: "Reader") -> dict[object, Any]:
        mark, indexes = self._kept
        if not reader.holds(mark):
            indexes = {}
        self._kept = reader.mark, indexes
        return indexes


class Reader:
    """The entries up to one head, or to an earlier entry.

    Whatever keeps them from one reader to the next must keep `mark` too, and ask `holds`.
    """

    def __init__(
        self,
        db: Database,
        log: bytes,
        meta: Meta,
        head: Head,
        upto: int | None = None,
        *,
        trail: Trail | None = None,
        memo: Memo | None = None,
    ) -> None:
        self._db = db
        self._log = log
        self._kept: frozenset[int] | None = None
        self.meta = meta
        self.head = head
        self.upto = head.seq if upto is None else upto
        self._trail = trail
        self._memo = memo
        self._indexes: dict[object, Any] | None = None

    @property
    def mark(self) -> Mark:
        """Names the entries up to the head, even in a reader that stops earlier. It is free."""
        return Mark.of(self.head)

    def holds(self, mark: Mark | None) -> bool:
        """Whether nothing that was read under `mark` has been lost or pruned since. See `marks`."""
        return mark is not None and marks.holds(self._db, self._log, self.head, mark, self._trail)

    @property
    def memo(self) -> dict[object, Any]:
        """The log's `Memo`, emptied if its entries no longer hold. Take an index out to use it."""
        if self._indexes is None:
            self._indexes = self._memo.indexes(self) if self._memo else {}
        return self._indexes

    def as_of(self, seq: int | None) -> "Reader":
        if seq is None:
            return self
        if require_count(seq, "at") > self.upto:
            raise InputError(
                f"{self.name} has {self.upto} entries, so there is no entry {seq}. "
                "Give a number that append() or head returned."
            )
        if seq < self.head.watermark:
            raise NotFoundError(
                f"{self.name} was pruned before entry {self.head.watermark}. "
                "Give that or a later one."
            )
        return self._until(seq)

    def before(self, seq: int) -> "Reader":
        """What is left of the entries before this one, however far below the watermark it lies."""
        return self._until(min(seq - 1, self.upto))

    def _until(self, seq: int) -> "Reader":
        return Reader(self._db, self._log, self.meta, self.head, seq, trail=self._trail)

    @property
    def name(self) -> str:
        return session_name(self.meta.id)

    @property
    def kept(self) -> frozenset[int]:
        """The entries below the watermark that are still part of the session."""
        if self._kept is None:
            stored = self._db.get(self._log, keys.KEPT) if self.head.watermark else None
            kept = read_struct(stored, frozenset[int]) if stored else frozenset[int]()
            # The row ends with the watermark that it was written for.
            if kept and max(kept) > self.head.watermark:
                raise self._missing(self.head.watermark, "the pruning past entry")
            self._kept = kept
        return self._kept

    def shows(self, seq: int) -> bool:
        return 1 <= seq <= self.upto and (seq >= self.head.watermark or seq in self.kept)

    def entries(self, start: int = 1) -> Iterator[Entry]:
        """In order, from `start` on. A missing or damaged entry is an error, never skipped."""
        if start < self.head.watermark:
            yield from self.pick(seq for seq in self.kept if start <= seq < self.head.watermark)
        for log, low, high in self._segments(max(start, self.head.watermark)):
            wanted = low
            for row in self._rows(log, low, min(high - low + 1, 256)):
                for entry in row:
                    if entry.seq == wanted <= high:
                        wanted += 1
                        yield entry
                if wanted > high or not row or row[-1].seq >= wanted:
                    break
            if wanted <= high:
                raise self._missing(wanted)

    def backwards(self) -> Iterator[Entry]:
        """Newest first, down to the watermark."""
        high, length = self.upto, 8
        while high >= max(self.head.watermark, 1):
            low = max(high - length + 1, self.head.watermark, 1)
            yield from reversed(list(self.as_of(high).entries(low)))
            high, length = low - 1, min(length * 4, 512)

    def pick(self, seqs: Iterable[int]) -> list[Entry]:
        """These entries in order, leaving out any that were pruned."""
        found: dict[int, Entry] = {}
        wanted = sorted({seq for seq in seqs if self.shows(seq)})
        for seq in wanted:
            if seq not in found:
                log, _, high = next(self._segments(seq))
                row = next(self._rows(log, seq, 1), ())
                start = bisect_left(row, seq, key=_SEQ)
                end = bisect_right(row, min(high, wanted[-1]), key=_SEQ)
                found.update((entry.seq, entry) for entry in row[start:end])
            if seq not in found:
                raise self._missing(seq)
        return [found[seq] for seq in wanted]

    def entry(self, seq: int) -> Entry:
        if not self.shows(require_count(seq, "The entry's number")):
            raise NotFoundError(f"{self.name} has no entry {seq}, or it was pruned.")
        return self.pick([seq])[0]

    def indexed(
        self, index: EntryIndex, start: int = 1, *, reverse: bool = False
    ) -> Iterator[Entry]:
        """The entries of one index from `start` on, read lazily."""
        last = self.head.last_in(index)
        if last < start:
            return
        awaited = last if self.shows(last) else None
        for entry in self._marked(index, start, reverse):
            if entry.seq == awaited:
                awaited = None
            elif reverse and awaited:
                break
            yield entry
        if awaited:
            raise self._missing(awaited, "the index of entry")

    def _marked(self, index: EntryIndex, start: int, reverse: bool) -> Iterator[Entry]:
        for log, low, high in self._segments(start, self.head.last_in(index), reverse):
            for row in self._indexed_rows(log, index, low, high, reverse):
                for entry in reversed(row) if reverse else row:
                    if entry.index == index and low <= entry.seq <= high and self.shows(entry.seq):
                        yield entry

    def latest(self, index: EntryIndex) -> Entry | None:
        return next(self.indexed(index, reverse=True), None)

    def body(self, entry: Entry) -> Any:
        return self.value(entry, entry.body)

    def struct(self, entry: Entry, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.body(entry), kind)
        except msgspec.ValidationError as error:
            raise damaged(f"{self.name} has an unreadable entry {entry.seq} ({error})") from error

    def value(self, entry: Entry, packed: bytes) -> Any:
        """Unpack the entry's body, or a packed value inside it. Blobs load only when met."""
        loaded: dict[bytes, bytes] = {}

        def load(digest: bytes) -> bytes:
            if not loaded:
                loaded.update(Blobs(self._db, self.meta.owner, self._log).load(entry.blobs))
            if digest not in loaded:
                raise self._missing(entry.seq, "a large value of entry")
            return loaded[digest]

        return unpack(packed, load)

    def _segments(
        self, start: int, end: int | None = None, reverse: bool = False
    ) -> Iterator[tuple[bytes, int, int]]:
        """The logs that hold the entries from `start` to `end`, each with its first and last."""
        ancestry, end = self.meta.ancestry, self.upto if end is None else min(end, self.upto)
        first, final = (bisect_left(ancestry, seq, key=_LAST) for seq in (start, end))
        for at in range(final, first - 1, -1) if reverse else range(first, final + 1):
            log, last = ancestry[at] if at < len(ancestry) else (self._log, self.upto)
            low, high = max(start, ancestry[at - 1][1] + 1 if at else 1), min(last, self.upto)
            if low <= high:
                yield log, low, high

    def _rows(self, log: bytes, start: int, page: int) -> Iterator[Sequence[Entry]]:
        try:
            for key, value in self._db.scan(log, keys.ENTRY, keys.number(start), page=page):
                yield read_row(value)
                start = keys.read_number(key) + 1
        except NewerRowError as error:
            raise NewerRowError(f"{self.name} cannot be read at entry {start}. {error}") from error
        except CorruptionError as error:
            raise CorruptionError(f"{self.name} is damaged at entry {start}: {error}") from error

    def _indexed_rows(
        self, log: bytes, index: EntryIndex, low: int, high: int, reverse: bool
    ) -> Iterator[Sequence[Entry]]:
        # A mark is keyed by the row's first entry in the index, and holds the row's key.
        prefix = keys.ENTRY_INDEX + bytes([index])
        marks = self._db.scan(log, prefix, high=keys.number(high), reverse=True, page=4)
        rows: list[bytes] = []
        batch = 1
        for _, row in marks:
            if keys.read_number(row) < low:
                break
            rows.append(row)
            if reverse and len(rows) == batch:
                yield from self._fetch(log, rows)
                rows, batch = [], min(batch * 4, 64)
        yield from self._fetch(log, rows if reverse else rows[::-1])

    def _fetch(self, log: bytes, rows: Sequence[bytes]) -> Iterator[Sequence[Entry]]:
        values = self._db.get_many([(log, keys.ENTRY + row) for row in rows])
        for row, value in zip(rows, values, strict=True):
            if value is not None:
                yield read_row(value)
            elif self.shows(seq := keys.read_number(row)):
                raise self._missing(seq)

    def _missing(self, seq: int, what: str = "entry") -> ThreadkeepError:
        if read_head(self._db, self._log, self.meta).watermark > max(seq, self.head.watermark):
            return PrunedError(f"{self.name} was pruned during the read. Read it again.")
        return MissingRowError(str(damaged(f"{self.name} is missing {what} {seq}")))


def read_head(db: Database, log: bytes, meta: Meta) -> Head:
    stored = db.get(log, keys.HEAD)
    if stored is None or (head := Head.decode(stored)).deleted:
        raise NotFoundError(
            f"{session_name(meta.id)} was deleted. Open it again to start a new one with that id."
        )
    return head


def session_name(session_id: str) -> str:
    """For messages: short, and free of control characters."""
    return f"Session {session_id[:80] + '…' * (len(session_id) > 80)!r}"
