"""One owner's index in this process: loading it, and storing changes to it."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Final

import msgspec

from threadkeep._errors import CorruptionError, VersionError
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._search.index import rows, vectors
from threadkeep._search.index.changes import IndexChange
from threadkeep._search.index.remote_vectors import Remote
from threadkeep._search.index.segments import MOST_PASSAGES, Names, Segment
from threadkeep._search.index.snapshot import IndexPart, Snapshot
from threadkeep._search.index.texts import Texts
from threadkeep._search.index.units import Units
from threadkeep._search.index.vectors import Vectors
from threadkeep._search.text.terms import analyzer, forget_words
from threadkeep._storage.codec import read_struct
from threadkeep._storage.database import damaged
from threadkeep._storage.port import ANY, Delete, Operation, Put, candidate_search

LAYOUT: Final = 3
"""Raise it with any change to passages, segments or vectors. An older index is then made again."""


class _Start(msgspec.Struct, array_like=True):
    layout: int


class Manifest(msgspec.Struct, array_like=True, frozen=True):
    """The stored list of an index's segments, and of the rules that it was made under."""

    layout: int
    version: bytes
    complete: bool
    parts: list[tuple[bytes, bytes | None]]  # the names of a segment and of its vectors
    mask: str  # the fingerprint of the filter that it was made under
    analyzer: str  # see `terms.analyzer`

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        # The number is read alone, since a later layout may differ in all the rest.
        if read_struct(data, _Start).layout > LAYOUT:
            raise VersionError(
                "The search index was written by a newer threadkeep. Upgrade this one, or make "
                "the index again with memory.reindex()."
            )
        return read_struct(data, cls)


# These keep a commit within the backends' limit on operations.
_MOST_REWRITTEN: Final = 8
_MOST_MERGED: Final = 8


class MovedOnError(Exception):
    """Another writer changed the index while it was being read. Start again."""


class IndexDamagedError(CorruptionError):
    """The index's own rows are damaged or outdated. It can be made again from what it indexes."""


class Index:
    """One owner's index in memory. Hold `lock` to change it; `snapshot` is searched without."""

    def __init__(self, namespace: Namespace | None, texts: Texts, mask: str) -> None:
        self.mask = mask
        self.namespace = namespace
        self.texts = texts
        self.lock = threading.RLock()
        self.building = threading.Lock()
        """Held by the thread that indexes a backlog, which it does in a copy of its own."""
        self.snapshot = Snapshot(Names())
        self.layout: Units | None = None  # of the snapshot last searched
        self._vectors: dict[bytes, Vectors] = {}
        candidates = namespace and candidate_search(namespace.db.backend)
        self.remote = Remote(candidates, namespace) if namespace and candidates else None

    @property
    def size(self) -> int:
        """Roughly the bytes that it holds in memory."""
        keyword = sum(part.segment.size for part in self.snapshot.parts) + 150 * len(self.snapshot)
        matrices = sum(some.matrix.nbytes for some in list(self._vectors.values()))
        return keyword + matrices + self.texts.size + self.texts.long_size

    def refresh(self) -> Snapshot:
        """Read only the segments that this process lacks."""
        unchanged = self.namespace is None or self._read([rows.VERSION])[0] == self.snapshot.version
        self.texts.expire(index_is_unchanged=unchanged)
        if unchanged:
            return self.snapshot
        version, stored = self._read([rows.VERSION, rows.MANIFEST])
        names = self.snapshot.names
        if stored is None and version is None:
            return self._adopt(Snapshot(names))
        with _derived():
            manifest = Manifest.decode(stored) if stored else None
        if manifest is None or manifest.version != version:
            raise self._lacking(version)
        if manifest.layout != LAYOUT:
            raise IndexDamagedError("An earlier release wrote it.")
        if manifest.mask != self.mask:
            raise IndexDamagedError("The filter has changed.")
        if manifest.analyzer != analyzer():
            raise IndexDamagedError("The stemmer or the rules for terms have changed.")
        if len(dict(manifest.parts)) < len(manifest.parts):
            raise IndexDamagedError("A segment is listed twice.")
        known = {part.segment.name: part.segment for part in self.snapshot.parts}
        wanted = [name for name, _ in manifest.parts if name not in known]
        for name, data in zip(wanted, self._require(rows.SEGMENT, wanted, version), strict=True):
            with _derived():
                known[name] = Segment.decode(name, data, names)
        parts = [IndexPart(known[name], vectors_name) for name, vectors_name in manifest.parts]
        return self._adopt(Snapshot(names, parts, version, manifest.complete))

    def vectors(self, parts: Sequence[IndexPart]) -> list[Vectors | None]:
        """Load these parts' vectors, which a store with no embedder seldom needs."""
        for part in parts:
            if (name := part.vectors) and name not in self._vectors:
                [data] = self._require(rows.VECTORS, [name], self.snapshot.version)
                with _derived():
                    self._vectors[name] = Vectors.decode(name, data, len(part.segment))
        return [self._vectors[part.vectors] if part.vectors else None for part in parts]

    def vectors_or_outlines(self, parts: Sequence[IndexPart]) -> list[Vectors | None]:
        """An outline for each that is not loaded, and that the database can search."""
        outlines = self.remote.outlines(parts) if self.remote else {}
        return [
            outlines[part.vectors]
            if part.vectors in outlines and part.vectors not in self._vectors
            else self.vectors([part])[0]
            for part in parts
        ]

    def send_vectors(self) -> None:
        """Give the database the copies that it lacks."""
        for part in self.remote.lacking(self.snapshot.parts) if self.remote else ():
            with self.lock:
                [some] = self.vectors([part]) if part in self.snapshot.parts else [None]
            if some and self.remote:
                self.remote.send(some)

    def part(self, segment: Segment, its_vectors: Vectors | None) -> IndexPart:
        if its_vectors is None:
            return IndexPart(segment)
        self._vectors[its_vectors.name] = its_vectors
        return IndexPart(segment, its_vectors.name)

    def changed(self, change: IndexChange, *, in_one_commit: bool) -> tuple[list[IndexPart], bool]:
        """The parts after a change, and whether they hold all of it.

        What is too much for one commit is dropped in steps, and the cursors move with the last.
        """
        spans = list(change.base.spans())
        thinned = [at for at, (_, span) in enumerate(spans) if change.dropped[span].any()]
        ended = change.ended
        naming = [at for at, (part, _) in enumerate(spans) if ended & part.segment.cursors.keys()]
        touched = sorted({*thinned, *naming})
        whole = not in_one_commit or len(touched) <= _MOST_REWRITTEN
        if not whole:
            # A cursor says what there is to drop, so it stays until that is done.
            touched, ended = (thinned or naming)[:_MOST_REWRITTEN], set() if thinned else ended
        parts = list(change.base.parts)
        for at in touched:
            part, span = spans[at]
            kept = ~change.dropped[span]
            cursors = {log: c for log, c in part.segment.cursors.items() if log not in ended}
            [old] = self.vectors([part])
            parts[at] = self.part(part.segment.keeping(kept, cursors), old and old.keeping(kept))
        parts = [part for part in parts if len(part.segment) or part.segment.cursors]
        if whole:
            parts += map(IndexPart, change.segments())
        return (self._merged(parts) if in_one_commit and whole else parts), whole

    def store(
        self, parts: Sequence[IndexPart], complete: bool, also: Sequence[Operation] = ()
    ) -> bool:
        """Commit these as the index. False if another writer was first, or `also` fails."""
        assert self.namespace
        old, partition = self.snapshot, self.namespace.partition
        new = Snapshot(old.names, parts, os.urandom(8), complete)
        operations = self._swap(new, old.version)
        before, after = _rows(old.parts), _rows(parts)
        for key in after.keys() - before.keys():
            is_segment = key.startswith(rows.SEGMENT)
            data = after[key].encode(old.names) if is_segment else self._vectors[key[1:]].encode()
            operations.append(Put(partition, key, data))
        operations += (Delete(partition, key) for key in before.keys() - after.keys())
        if stored := self.namespace.commit([*operations, *also]):
            self._adopt(new)
        return stored

    def reset(self) -> None:
        """Empty it. The rows go after the manifest, and `sweep` gets them if this is stopped."""
        assert self.namespace
        empty = Snapshot(self.snapshot.names, (), os.urandom(8))
        swap = self._swap(empty, None)
        swap[0].expect = ANY
        self.namespace.commit(swap)
        self.texts.expire(index_is_unchanged=False)
        self._adopt(empty)

    def sweep(self) -> None:
        """Remove the rows that the manifest does not list, without reading them as data."""
        assert self.namespace
        db, partition = self.namespace.db, self.namespace.partition
        parts = self.snapshot.parts
        listed = _rows(parts)
        for prefix in (rows.SEGMENT, rows.VECTORS):
            for name in rows.suffixes(db, partition, prefix, page=8):
                stale = [Delete(partition, prefix + name)]
                if prefix + name not in listed and not self.store(parts, False, stale):
                    raise MovedOnError

    def _swap(self, new: Snapshot, old_version: bytes | None) -> list[Operation]:
        assert self.namespace and new.version
        names = [(part.segment.name, part.vectors) for part in new.parts]
        manifest = Manifest(LAYOUT, new.version, new.complete, names, self.mask, analyzer())
        return [
            Put(self.namespace.partition, rows.VERSION, new.version, old_version),
            Put(self.namespace.partition, rows.MANIFEST, manifest.encode()),
        ]

    def _merged(self, parts: Iterable[IndexPart]) -> list[IndexPart]:
        """Join neighbours of like size, so that a passage is rewritten only a few times."""
        merged: list[IndexPart] = []
        allowed = _MOST_MERGED
        for part in parts:
            while allowed and merged and _worth_joining(merged[-1].segment, part.segment):
                first = merged.pop()
                earlier, later = self.vectors([first, part])
                joined = vectors.join(earlier, len(first.segment), later, len(part.segment))
                part = self.part(first.segment.followed_by(part.segment), joined)
                allowed -= 1
            merged.append(part)
        return merged

    def _adopt(self, snapshot: Snapshot) -> Snapshot:
        used = {part.vectors for part in snapshot.parts}
        self._vectors = {name: some for name, some in self._vectors.items() if name in used}
        self.snapshot = snapshot
        self.texts.follow(snapshot)
        return snapshot

    def _read(self, row_keys: Sequence[bytes]) -> list[bytes | None]:
        assert self.namespace
        with _derived():
            return self.namespace.db.get_many([(self.namespace.partition, key) for key in row_keys])

    def _require(self, prefix: bytes, names: Sequence[bytes], version: bytes | None) -> list[bytes]:
        found = [data for data in self._read([prefix + name for name in names]) if data]
        if len(found) < len(names):
            raise self._lacking(version)
        return found

    def _lacking(self, version: bytes | None) -> Exception:
        if self._read([rows.VERSION])[0] != version:
            return MovedOnError()
        return IndexDamagedError(str(damaged("The search index is missing a row")))


@contextmanager
def _derived() -> Iterator[None]:
    try:
        yield
    except CorruptionError as error:
        raise IndexDamagedError(str(error)) from error


def _rows(parts: Sequence[IndexPart]) -> dict[bytes, Segment]:
    found = {rows.SEGMENT + part.segment.name: part.segment for part in parts}
    return found | {rows.VECTORS + part.vectors: part.segment for part in parts if part.vectors}


def _worth_joining(first: Segment, second: Segment) -> bool:
    earlier, later = (len(segment) + len(segment.cursors) for segment in (first, second))
    return earlier <= 2 * later and earlier + later <= MOST_PASSAGES


class IndexCache:
    """The indexes that this process keeps in memory, the least recently used going first."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._indexes: dict[bytes, tuple[Index, int]] = {}
        self._bytes = 0

    def get(self, namespace: Namespace, mask: str, make: Callable[[], Index]) -> Index:
        if self._process != os.getpid():
            self._reset()  # a thread that held a lock did not survive fork()
        with self._lock:
            index, size = self._indexes.pop(namespace.owner, (None, 0))
            # An erased owner has a new namespace.
            if index is None or (index.namespace, index.mask) != (namespace, mask):
                index = make()
            self._indexes[namespace.owner] = index, size
            return index

    def weigh(self, owner: bytes) -> None:
        """Measure an index that may have grown, and drop others to stay within the limit."""
        with self._lock:
            if owner not in self._indexes:
                return
            index, before = self._indexes.pop(owner)
            size = index.size + 10_000
            self._indexes[owner] = index, size
            self._bytes += size - before
            while self._bytes > self._most_bytes and len(self._indexes) > 1:
                self._bytes -= self._indexes.pop(next(iter(self._indexes)))[1]

    def evict(self, owner: bytes) -> None:
        with self._lock:
            self._bytes -= self._indexes.pop(owner, (None, 0))[1]
        forget_words()

    def clear(self) -> None:
        if self._process != os.getpid():
            self._reset()
        with self._lock:
            self._indexes, self._bytes = {}, 0
