"""A snapshot's passages grouped into units, in the order of their conversations.

A unit is a document, or what one message said, or what it gave to and got from tools. The latter
stand apart, so that a question and its answer are neighbours whatever ran between them.
"""

from functools import cached_property

import numpy as np

from threadkeep._search.index.segments import DOCUMENT, TOOL, Array, Column
from threadkeep._search.index.snapshot import Snapshot
from threadkeep._search.query import Reach
from threadkeep._search.text.passages import Trait
from threadkeep._search.text.terms import query_words
from threadkeep._storage import clock


class Units:
    """All of a snapshot's units, or some of them. Values "by passage" follow `slots`."""

    def __init__(
        self, snapshot: Snapshot, slots: Array, opens: Array, whole: "tuple[Units, Array] | None"
    ) -> None:
        self.snapshot = snapshot
        self.slots = slots
        self._starts, self._later = opens.nonzero()[0], (~opens).nonzero()[0]
        self.firsts = slots[self._starts]
        """Each unit's first slot."""
        self._columns: dict[Column, Array] = {}
        self._whole = whole
        self._traits: dict[Trait, Array] = {}
        self._shown: tuple[bytes, Array] | None = None
        self.follows = np.zeros(len(self), bool)
        """Whether a unit comes just after the one before it, in one conversation."""
        if whole:
            parent, units = whole
            self.follows[1:] = parent.follows[units[1:]] & (np.diff(units) == 1)
            self.thread_of: Array = parent.thread_of[units]
            self.thread_lengths: Array = parent.thread_lengths
        else:
            threads = _threads(snapshot)[self.firsts]
            self.follows[1:] = threads[1:] == threads[:-1]
            self.thread_lengths = np.diff((~self.follows).nonzero()[0], append=len(self))
            self.thread_of = np.arange(len(self.thread_lengths)).repeat(self.thread_lengths)
        self.total: int = whole[0].total if whole else len(self)
        """The snapshot's units."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Units":
        place = _threads(snapshot) << 32 | snapshot[Column.SEQ]
        slots = place.argsort(kind="stable")
        place, versions = (
            place[slots],
            (snapshot[Column.HOLDER] << 32 | snapshot[Column.VERSION])[slots],
        )
        opens = np.ones(len(place), bool)
        opens[1:] = (place[1:] != place[:-1]) | (versions[1:] != versions[:-1])
        return cls(snapshot, slots, opens, None)

    def only(self, units: Array) -> "Units":
        """Select some of the units, whose numbers are given in ascending order."""
        starts = self._starts[units]
        ends = np.where(
            units + 1 < len(self), self._starts.take(units + 1, mode="clip"), len(self.slots)
        )
        sizes = ends - starts
        within = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
        slots = self.slots[starts.repeat(sizes) + within]
        return Units(self.snapshot, slots, within == 0, (self, units))

    def __len__(self) -> int:
        return len(self.firsts)

    def __getitem__(self, column: Column) -> Array:
        if column not in self._columns:
            self._columns[column] = self.snapshot[column][self.firsts]
        return self._columns[column]

    def fits(self, snapshot: Snapshot) -> bool:
        """Whether these are still the units of `snapshot`. New vectors do not change them."""
        ours, theirs = ([part.segment for part in one.parts] for one in (self.snapshot, snapshot))
        return ours == theirs

    def shown_by(self, log: bytes) -> Array:
        """Marks the units that a session shows. The last is kept, since its next turn asks too."""
        if (known := self._shown) is None or known[0] != log:
            by_slot = self.snapshot.shown_by(log, self.snapshot.cursors[log])
            known = self._shown = log, by_slot[self.firsts]
        return known[1]

    def passages(self, unit: int) -> slice:
        return slice(self._starts[unit], self._starts[unit + 1] if unit + 1 < len(self) else None)

    def best(self, by_passage: Array) -> Array:
        """For each unit, the highest value among its passages."""
        best: Array = by_passage[self._starts]
        np.maximum.at(best, self._later_units, by_passage[self._later])
        return best

    def before(self, values: Array) -> Array:
        """For each unit, the value of the one before it, or zero."""
        shifted = np.empty_like(values)
        shifted[..., 0] = 0
        np.multiply(values[..., :-1], self._links, out=shifted[..., 1:])
        return shifted

    def after(self, values: Array) -> Array:
        shifted = np.empty_like(values)
        shifted[..., -1] = 0
        np.multiply(values[..., 1:], self._links, out=shifted[..., :-1])
        return shifted

    @cached_property
    def _links(self) -> Array:
        return self.follows[1:].astype(np.float32)

    @cached_property
    def _later_units(self) -> Array:
        units: Array = self._later - np.arange(1, len(self._later) + 1)
        return units

    @cached_property
    def unit_of(self) -> Array:
        """For each slot, its unit's number, or -1 if that unit is not among these."""
        units = np.full(len(self.snapshot), -1, np.int32)
        units[self.firsts] = np.arange(len(self), dtype=np.int32)
        units[self.slots[self._later]] = self._later_units
        return units

    @cached_property
    def thread_of_slot(self) -> Array:
        threads: Array = self.thread_of.take(self.unit_of)
        return threads

    @cached_property
    def relative_lengths(self) -> Array:
        """For each slot, its passage's length over the mean length."""
        lengths = self.snapshot[Column.LENGTH].astype(np.float32)
        lengths /= lengths.mean()
        return lengths

    @cached_property
    def lengths(self) -> Array:
        """Each unit's characters."""
        by_passage = self.snapshot[Column.LENGTH][self.slots]
        lengths: Array = np.add.reduceat(by_passage, self._starts).astype(np.float32)
        return lengths

    def having(self, trait: Trait) -> Array:
        """1 for each unit that has it, and 0 for the rest."""
        if trait not in self._traits:
            marked = self.snapshot[Column.TRAITS][self.slots] & trait > 0
            self._traits[trait] = self.best(marked.astype(np.float32))
        return self._traits[trait]

    @cached_property
    def days(self) -> tuple[Array, Array]:
        """The distinct days, by each writer's own clock, and each unit's place among them."""
        if self._whole:
            parent, units = self._whole
            return parent.days[0], parent.days[1][units]
        local = (self[Column.AT] + self[Column.OFFSET] * clock.SECOND) // clock.DAY
        changes = np.flatnonzero(np.diff(local, prepend=local[0] - 1))
        known, places = np.unique(local[changes], return_inverse=True)
        return known, np.repeat(places, np.diff(changes, append=len(local)))

    @cached_property
    def is_document(self) -> Array:
        marked: Array = self[Column.ROLE] == DOCUMENT
        return marked

    @cached_property
    def reach(self) -> Array:
        """For each unit, the least that lets another session see it. Documents need none."""
        by_role = np.array([Reach.NOTHING, Reach.USER, Reach.SPEECH, Reach.TOOLS], np.int8)
        needed: Array = by_role[self[Column.ROLE]]
        needed[self[Column.TRAITS] & Trait.ATTACHED > 0] = Reach.SPEECH
        needed[self[Column.TRAITS] & Trait.PRIVATE > 0] = Reach.PRIVATE
        return needed

    @cached_property
    def speakers(self) -> dict[int, set[str]]:
        """The words of each speaker's name, by its number."""
        numbers = np.flatnonzero(np.bincount(self[Column.LABEL][~self.is_document])).tolist()
        names = self.snapshot.names.names
        return {
            number: {word.text for word in query_words(names[number].replace("_", " "))}
            for number in numbers
            if number
        }


def _threads(snapshot: Snapshot) -> Array:
    threads: Array = snapshot[Column.SOURCE] << 1 | (snapshot[Column.ROLE] == TOOL)
    return threads
