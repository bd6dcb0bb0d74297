"""A snapshot's passages grouped into units, in the order of their conversations.

A unit is a document, or what one message said, or what it gave to and got from tools. The latter
stand apart, so that a question and its answer are neighbours whatever ran between them.
"""

from functools import cached_property

import numpy as np

from threadkeep._log import clock
from threadkeep._search.dates import DAY
from threadkeep._search.passages import Trait
from threadkeep._search.segments import DOCUMENT, TOOL, Array, Column
from threadkeep._search.snapshot import Snapshot
from threadkeep._search.terms import query_words


class Layout:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        thread = snapshot[Column.SOURCE] << 1 | (snapshot[Column.ROLE] == TOOL)
        place = thread << 32 | snapshot[Column.SEQ]
        self._order = place.argsort(kind="stable")
        place, versions = place[self._order], snapshot[Column.VERSION][self._order]
        versions |= snapshot[Column.HOLDER][self._order] << 32
        opens = np.ones(len(place), bool)
        opens[1:] = (place[1:] != place[:-1]) | (versions[1:] != versions[:-1])
        self._starts = np.flatnonzero(opens)
        self.firsts = self._order[self._starts]
        """Each unit's first slot."""
        self._later = np.flatnonzero(~opens)
        threads = place[self._starts] >> 32
        self.follows = np.zeros(len(threads), bool)
        """Whether a unit is in the same conversation as the one before it."""
        self.follows[1:] = threads[1:] == threads[:-1]
        self._links = self.follows[1:].astype(np.float32)
        self.thread_starts = np.flatnonzero(~self.follows)
        self.thread_lengths = np.diff(self.thread_starts, append=len(threads))
        self._columns: dict[Column, Array] = {}
        self._traits: dict[Trait, Array] = {}
        self.priors: dict[bool, Array] = {}
        """Kept here for `ranking`."""

    def __len__(self) -> int:
        return len(self.firsts)

    def __getitem__(self, column: Column) -> Array:
        if column not in self._columns:
            self._columns[column] = self.snapshot[column][self.firsts]
        return self._columns[column]

    def fits(self, snapshot: Snapshot) -> bool:
        """New vectors leave a layout as it was."""
        ours, theirs = ([part.segment for part in one.parts] for one in (self.snapshot, snapshot))
        return ours == theirs

    def slots(self, unit: int) -> Array:
        end = self._starts[unit + 1] if unit + 1 < len(self) else None
        slots: Array = self._order[self._starts[unit] : end]
        return slots

    def best(self, by_slot: Array) -> Array:
        """For each unit, the highest value among its passages."""
        best: Array = by_slot[self.firsts]
        if len(self._later):
            np.maximum.at(
                best, self.unit_of[self._order[self._later]], by_slot[self._order[self._later]]
            )
        return best

    def before(self, values: Array) -> Array:
        """For each unit, the value of the one before it, or zero."""
        shifted = np.empty_like(values)
        shifted[0] = 0
        np.multiply(values[:-1], self._links, out=shifted[1:])
        return shifted

    def after(self, values: Array) -> Array:
        shifted = np.empty_like(values)
        shifted[-1] = 0
        np.multiply(values[1:], self._links, out=shifted[:-1])
        return shifted

    def either_side(self, units: Array) -> tuple[Array, Array]:
        """The unit before each of these, and the one after. With none, a unit stands for itself."""
        return units - self.follows[units], units + self.follows.take(units + 1, mode="wrap")

    def across_thread(self, by_thread: Array) -> Array:
        return np.repeat(by_thread, self.thread_lengths)

    @cached_property
    def unit_of(self) -> Array:
        units = np.empty(len(self._order), np.intp)
        units[self._order] = np.repeat(
            np.arange(len(self)), np.diff(self._starts, append=len(units))
        )
        return units

    @cached_property
    def thread_of(self) -> Array:
        return self.across_thread(np.arange(len(self.thread_starts)))

    @cached_property
    def mean_passage(self) -> float:
        return float(self.snapshot[Column.LENGTH].mean())

    @cached_property
    def lengths(self) -> Array:
        """Each unit's characters."""
        by_slot = self.snapshot[Column.LENGTH]
        lengths: Array = np.bincount(self.unit_of, by_slot, len(self)).astype(np.float32)
        return lengths

    def having(self, trait: Trait) -> Array:
        """1 for each unit that has it, and 0 for the rest."""
        if trait not in self._traits:
            self._traits[trait] = self.best(self.snapshot[Column.TRAITS] & trait > 0).astype(
                np.float32
            )
        return self._traits[trait]

    @cached_property
    def days(self) -> tuple[Array, Array]:
        """The distinct days, by each writer's own clock, and each unit's place among them."""
        local = (self[Column.AT] + self[Column.OFFSET] * clock.SECOND) // DAY
        changes = np.flatnonzero(np.diff(local, prepend=local[0] - 1))
        known, places = np.unique(local[changes], return_inverse=True)
        return known, np.repeat(places, np.diff(changes, append=len(local)))

    @cached_property
    def is_document(self) -> Array:
        marked: Array = self[Column.ROLE] == DOCUMENT
        return marked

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
