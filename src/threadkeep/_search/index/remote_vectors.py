"""Leaves a large index's vectors in a database that can search them, until they are worth loading.

A process that answers only once is spared the loading. One that goes on is faster with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import msgspec
import numpy as np

from threadkeep._errors import CorruptionError
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._search.index import rows
from threadkeep._search.index.segments import Array
from threadkeep._search.index.snapshot import IndexPart
from threadkeep._search.index.vectors import Maker, Vectors
from threadkeep._storage.codec import read_struct
from threadkeep._storage.port import CandidateSearch

LEAST_PASSAGES = 20_000
LEAST_IN_SEGMENT = 1_024  # smaller ones are soon merged, and quick to load
_SAMPLED: Final = 8


@dataclass(frozen=True, eq=False)
class Outline(Vectors):
    """Stands for vectors that are not loaded. `matrix` holds only a sample of them."""

    @property
    def key(self) -> bytes:
        return rows.VECTORS + self.name


class _Label(msgspec.Struct, array_like=True):
    maker: Maker
    width: int
    states: bytes
    sample: bytes


class Remote:
    """The copies of one index's vectors that a database can search by itself."""

    def __init__(self, search: CandidateSearch, namespace: Namespace) -> None:
        self._search = search
        self._partition = namespace.partition
        self._outlines: dict[bytes, Outline] | None = None
        self._sent: set[bytes] = set()
        self._asked: set[bytes | None] = set()
        self._has_searched = False
        self._is_offered = True

    def outlines(self, parts: Sequence[IndexPart]) -> dict[bytes, Outline]:
        """Describe the vectors that the database holds, by their name, without loading them."""
        return self._listed() if not self._has_searched and _large(parts) else {}

    def lacking(self, parts: Sequence[IndexPart]) -> list[IndexPart]:
        large = [part for part in _large(parts) if part.vectors not in self._sent]
        if large and not self._asked.issuperset(part.vectors for part in large):
            self._outlines = None  # another process may have sent them
        lacking = [part for part in large if part.vectors not in self._listed()]
        return lacking if self._is_offered else []

    def newly_lacks(self, parts: Sequence[IndexPart]) -> bool:
        """Whether a copy is missing. Each is reported once, so that a job is queued only once."""
        names = {part.vectors for part in _large(parts)}
        if names <= self._asked:
            return False
        lacks = bool(self.lacking(parts))
        self._asked = names
        return lacks

    def send(self, vectors: Vectors) -> None:
        if len(done := vectors.done):
            sample = vectors.matrix[done[:: len(done) // _SAMPLED + 1]].tobytes()
            label = _Label(vectors.maker, vectors.width, vectors.states.tobytes(), sample)
            halves = vectors.matrix.astype(">f2")
            copies = [(row, halves[row].tobytes()) for row in done.tolist()]
            key = rows.VECTORS + vectors.name
            self._search.put(self._partition, key, msgspec.msgpack.encode(label), copies)
        self._sent.add(vectors.name)

    def nearest(
        self, keys: Sequence[bytes], query: Array, count: int
    ) -> list[tuple[bytes, int, float]] | None:
        self.stop()
        return self._search.nearest(self._partition, keys, query.astype(">f2").tobytes(), count)

    def stop(self) -> None:
        self._has_searched = True

    def _listed(self) -> dict[bytes, Outline]:
        if self._outlines is None:
            labels = self._search.labels(self._partition)
            self._is_offered = labels is not None
            try:
                found = [_outline(key, label) for key, label in (labels or {}).items()]
            except (CorruptionError, ValueError):
                found = []  # they are only copies
            self._outlines = {outline.name: outline for outline in found}
        return self._outlines


def _large(parts: Sequence[IndexPart]) -> list[IndexPart]:
    large = [part for part in parts if part.vectors and len(part.segment) >= LEAST_IN_SEGMENT]
    return large if sum(len(part.segment) for part in large) >= LEAST_PASSAGES else []


def _outline(key: bytes, stored: bytes) -> Outline:
    label = read_struct(stored, _Label)
    sample = np.frombuffer(label.sample, np.int8).reshape(-1, label.width)
    states = np.frombuffer(label.states, np.uint8)
    return Outline(label.maker, states, sample, key.removeprefix(rows.VECTORS))
