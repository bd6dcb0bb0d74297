"""The vectors of one segment's passages, all from one embedder."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Final

import msgspec
import numpy as np

from threadkeep._search.index.segments import Array
from threadkeep._storage.codec import read_struct
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import damaged

WAITING, DONE, REFUSED = range(3)
_LEVELS: Final = 127
_LEAST_SKETCHED: Final = 128  # fewer numbers have too few signs to tell vectors apart


class Maker(msgspec.Struct, array_like=True, frozen=True):
    """Tells one embedder from another. A function has no name, so `sample` shows what it does."""

    name: str
    sample: bytes = b""

    def matches(self, other: "Maker") -> bool:
        if self == other or not any(self.sample) or len(self.sample) != len(other.sample):
            return self == other
        ours, theirs = (np.frombuffer(m.sample, np.int8).astype(float) for m in (self, other))
        return bool(ours @ theirs > 0.995 * np.linalg.norm(ours) * np.linalg.norm(theirs))


@dataclass(frozen=True, slots=True)
class Nearness:
    """How near a query's vector is to each passage's."""

    cosines: Array
    """Between the query and each slot. -1 where it has no vector, or was not compared."""
    unrelated: float
    """The query's cosine with texts that have nothing to do with it, which varies by model."""
    usual: float
    """Its cosine with a typical passage here."""


class _Stored(msgspec.Struct, array_like=True):
    maker: Maker
    width: Annotated[int, msgspec.Meta(ge=0, le=2**20)]
    states: bytes
    matrix: bytes


@dataclass(frozen=True, eq=False)
class Vectors:
    """The vectors of one segment's passages, all from one embedder."""

    maker: Maker
    states: Array
    matrix: Array  # quantized rows, or zeros; no columns until one is DONE
    name: bytes = field(default_factory=lambda: os.urandom(8))

    @classmethod
    def blank(cls, maker: Maker, length: int, width: int) -> "Vectors":
        return cls(maker, np.zeros(length, np.uint8), np.zeros((length, width), np.int8))

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    @cached_property
    def done(self) -> Array:
        """The rows that have a vector. Ask only once it is filled in."""
        rows: Array = (self.states == DONE).nonzero()[0]
        return rows

    def encode(self) -> bytes:
        states, matrix = compress(self.states.tobytes()), self.matrix.tobytes()
        return msgspec.msgpack.encode(_Stored(self.maker, self.width, states, matrix))

    @classmethod
    def decode(cls, name: bytes, data: bytes, length: int) -> "Vectors":
        stored = read_struct(data, _Stored)
        states = np.frombuffer(expand(stored.states), np.uint8)
        if (len(states), len(stored.matrix)) != (length, length * stored.width) or (
            states.max(initial=0) > REFUSED
        ):
            raise damaged("A row of vectors does not fit its segment")
        matrix = np.frombuffer(stored.matrix, np.int8).reshape(length, stored.width)
        return cls(stored.maker, states, matrix, name)

    def cosines(self, rows: Array, query: Array) -> Array:
        found = self.matrix.take(rows, axis=0).astype(np.float32)
        cosines: Array = found @ query / np.sqrt(np.vecdot(found, found)).clip(min=1)
        return cosines

    def likeliest(self, rows: Array, query: Array, count: int) -> Array:
        """Those of the rows that most often lie on the query's side of the centre."""
        if len(rows) <= count or self.width < _LEAST_SKETCHED:
            return rows
        centre, sides = self._sketch
        differing = np.bitwise_count(sides ^ _sides(query[None, :] > centre))
        distances = np.add.reduce(differing, axis=0, dtype=np.int16)
        if len(rows) < len(distances):
            distances = distances[rows]
        likeliest: Array = rows[(distances <= np.partition(distances, count)[count]).nonzero()[0]]
        return likeliest

    @cached_property
    def _sketch(self) -> tuple[Array, Array]:
        sample = self.matrix[self.states == DONE][:: len(self.matrix) // 256 + 1]
        levels = np.floor(sample.mean(axis=0)).astype(np.int8)
        return unit_rows(sample).mean(axis=0), _sides(self.matrix > levels)

    def keeping(self, kept: Array) -> "Vectors":
        return Vectors(self.maker, self.states[kept], self.matrix[kept])


def join(
    first: Vectors | None, first_length: int, second: Vectors | None, second_length: int
) -> Vectors | None:
    """Join two segments' vectors. If their embedders differ, only the later one's are kept."""
    if (lead := second or first) is None:
        return None
    alike = [v if v and v.maker.matches(lead.maker) else None for v in (first, second)]
    width = lead.width or max(vectors.width for vectors in alike if vectors)
    joined = Vectors.blank(lead.maker, first_length + second_length, width)
    for vectors, place in zip(alike, (slice(first_length), slice(first_length, None)), strict=True):
        if vectors and vectors.width in (0, width):
            joined.states[place] = vectors.states
            joined.matrix[place, : vectors.width] = vectors.matrix
    return joined


def _sides(above: Array) -> Array:
    """A column of 64-bit words for each row of truths."""
    packed = np.zeros((len(above), -(-above.shape[1] // 64) * 8), np.uint8)
    packed[:, : -(-above.shape[1] // 8)] = np.packbits(above, axis=1)
    return np.ascontiguousarray(packed.view(np.uint64).T)


def quantize(matrix: Array) -> Array:
    """A byte for each number, which moves a cosine by about 0.001."""
    largest = np.abs(matrix).max(axis=1, keepdims=True, initial=1e-30)
    levels: Array = np.rint(matrix * (_LEVELS / largest)).astype(np.int8)
    return levels


def unit_rows(matrix: Array) -> Array:
    rows = matrix.astype(np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(min=1e-20)[:, None]
    return rows
