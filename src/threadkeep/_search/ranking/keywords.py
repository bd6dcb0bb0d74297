"""BM25 for each passage and each session, and how much of each word of a query a unit holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from threadkeep._search.index.segments import Array
from threadkeep._search.index.snapshot import Postings
from threadkeep._search.index.units import Units
from threadkeep._search.text.passages import Trait
from threadkeep._search.text.terms import BY_CHANCE, WHOLE, Word

_SATURATION: Final = 0.6
_LENGTH_EFFECT: Final = 0.7
_MOST_WORDS: Final = 48
_FIRST, _LAST = 8, 16
# How fully a word counts for the turns after it, where the talk goes on about it, and before it.
_AFTERWARDS: Final = (0.7, 0.75, 0.5, 0.5, 0.3, 0.3)
_BEFOREHAND: Final = 0.75
_ASKED_ABOUT: Final = 0.9  # for the answer to a question that followed it


@dataclass(frozen=True)
class TermMatches:
    """What some units hold of a query. The matrices have a row for each word that occurs."""

    layout: Units
    rows: dict[str, int]
    by_passage: Array
    """BM25."""
    held: Array
    """The share of the query's weight that stands in a unit."""
    whole: Array
    """How fully a unit has the word, from 0 to 1."""
    holders: Array
    """About how many units of the whole index have the word."""

    @cached_property
    def near(self) -> Array:
        """As `whole`, counting the turns around a unit. An answer holds its question in full."""
        layout, whole = self.layout, self.whole
        near = np.maximum(whole, _BEFOREHAND * layout.after(whole))
        asked = np.maximum(whole, _ASKED_ABOUT * layout.before(whole)) * layout.having(Trait.ASKS)
        np.maximum(near, layout.before(asked), out=near)
        for share in _AFTERWARDS:
            whole = layout.before(whole)
            np.maximum(near, share * whole, out=near)
        return near

    def cover(self, weights: dict[str, float], *, alone: bool = False) -> Array:
        """The share of this weight that stands in each unit or, unless `alone`, around it."""
        by_row = np.array([weights.get(text, 0) for text in self.rows], np.float32)
        by_row /= sum(weights.values()) or 1.0
        covered: Array = np.einsum("w,wu->u", by_row, self.whole if alone else self.near)
        return covered


class Lookup:
    """What a whole index holds of a query.

    Slots that are not `allowed` count in the statistics, but match nothing. `rough` and
    `by_thread` go by the newest `depth` passages of each term, which bounds their cost.
    """

    def __init__(
        self, layout: Units, words: Sequence[Word], allowed: Array | None, depth: int | None
    ) -> None:
        self._layout = layout
        self._allowed = allowed
        snapshot = layout.snapshot
        terms = sorted({term for word in words for term in (*word.terms, *word.signs)})
        spans = snapshot.spans_of(np.array(terms, np.int64))
        holding = np.diff(spans).sum(axis=(0, 2))
        rarity = dict(zip(terms, _rarity(holding, len(snapshot)).tolist(), strict=True))
        present = {term for term, count in zip(terms, holding.tolist(), strict=True) if count}
        self.weights = {word.text: _weight(word, rarity) for word in words}
        """Of every word. One that was never seen weighs the most."""
        occurring = [word for word in words if present.intersection(word.terms)]
        # The question in a long turn stands at an end, and its words need not be the rarest.
        at_an_end = {word.text for word in (*occurring[:_FIRST], *occurring[-_LAST:])}
        occurring.sort(key=lambda word: (word.text not in at_an_end, -self.weights[word.text]))
        self._words = occurring[:_MOST_WORDS]
        used = present & {term for word in self._words for term in (*word.terms, *word.signs)}
        places = {term: at for at, term in enumerate(sorted(used))}
        is_used = np.array([term in used for term in terms], bool)

        # These have a row for each word, and a column for each term that is used.
        self._shares, self._signs = np.zeros((2, len(self._words), len(places)), np.float32)
        for row, word in enumerate(self._words):
            for matrix, some in ((self._shares, word.terms), (self._signs, word.signs)):
                for term in some.keys() & used:
                    matrix[row, places[term]] = some[term]
        importance = np.array([word.importance * word.share for word in self._words], np.float32)
        weights = importance @ self._shares
        self._holding, spans = holding[is_used], spans[:, is_used]
        self._worth = weights * _rarity(self._holding, len(snapshot))

        newer, self._older = _split(spans, depth or len(snapshot))
        self._newer = self._open(snapshot.postings(newer))
        self.by_thread = _by_thread(layout, self._newer, weights)

    def rough(self) -> Array:
        """BM25 for each slot."""
        return np.bincount(self._newer.slots, self._bm25(self._newer), len(self._layout.snapshot))

    def rarest(self, most: int) -> Array:
        """The slots of the rarest terms, for as many terms as fit."""
        order = self._holding.argsort(kind="stable")
        is_rare = np.zeros(len(order), bool)
        is_rare[order] = self._holding[order].cumsum() <= most
        slots: Array = self._newer.slots[is_rare[self._newer.terms]]
        return slots

    def match(self, layout: Units) -> TermMatches:
        """Score the units of `layout`, which may be some of those that were looked up."""
        older = layout.snapshot.postings_of(self._older, np.sort(layout.slots))
        newer = self._newer.keeping(layout.unit_of[self._newer.slots] >= 0)
        found = self._open(Postings(*map(np.concatenate, zip(newer, *older, strict=True))))
        terms, slots, _ = found = found.keeping(found.terms.argsort(kind="stable"))
        passage_of = np.empty(len(layout.snapshot), np.int32)
        passage_of[layout.slots] = np.arange(len(layout.slots), dtype=np.int32)
        by_passage = np.bincount(passage_of[slots], self._bm25(found), len(layout.slots))

        units = layout.unit_of[slots]
        bounds = terms.searchsorted(np.arange(len(self._holding) + 1)).tolist()
        held = np.zeros(len(layout), np.float32)
        whole = np.zeros((len(self._words), len(layout)), np.float32)
        weights = [self.weights[word.text] / sum(word.terms.values()) for word in self._words]
        for term, weight in enumerate((np.array(weights, np.float32) @ self._shares).tolist()):
            held[units[bounds[term] : bounds[term + 1]]] += weight
        for row, term in np.argwhere(self._signs).tolist():
            whole[row][units[bounds[term] : bounds[term + 1]]] += self._signs[row, term]
        whole -= BY_CHANCE
        whole /= WHOLE - BY_CHANCE
        whole.clip(0, 1, out=whole)
        held /= sum(self.weights.values()) or 1.0
        holders = np.count_nonzero(whole == 1, axis=1)
        if layout is not self._layout and len(self._words):
            holders = holders * self._unseen(np.diff(bounds))
        rows = {word.text: row for row, word in enumerate(self._words)}
        return TermMatches(layout, rows, by_passage.astype(np.float32), held, whole, holders)

    def _unseen(self, seen: Array) -> Array:
        """For each word, how many passages have its signs for each one that was looked at."""
        signs = self._signs > 0
        ratios: Array = (signs @ self._holding) / (signs @ seen).clip(min=1)
        return ratios

    def _open(self, found: Postings) -> Postings:
        return found if self._allowed is None else found.keeping(self._allowed[found.slots])

    def _bm25(self, found: Postings) -> Array:
        lengths = self._layout.relative_lengths.take(found.slots)
        damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * lengths)
        scores: Array = found.counts / (found.counts + damping) * self._worth[found.terms]
        return scores


def _split(spans: Array, depth: int) -> tuple[Array, Array]:
    """The spans of each term's newest `depth` postings, and those of the rest."""
    starts, ends = spans[:, :, 0], spans[:, :, 1]
    from_here_on = (ends - starts)[::-1].cumsum(axis=0)[::-1]
    cuts = np.minimum(starts + np.maximum(from_here_on - depth, 0), ends)
    return np.stack([cuts, ends], axis=2), np.stack([starts, cuts], axis=2)


def _rarity(holding: Array, among: int) -> Array:
    rarity: Array = np.log(1 + (among - holding + 0.5) / (holding + 0.5))
    return rarity


def _weight(word: Word, rarity: dict[int, float]) -> float:
    total = sum(rarity[term] * share for term, share in word.terms.items())
    # The 1 keeps a small index, where no word is rare, from making unseen words outweigh all.
    return (1 + total / sum(word.terms.values())) * word.importance * word.share


def _by_thread(layout: Units, found: Postings, weights: Array) -> Array:
    terms, slots, _ = found
    count = len(layout.thread_lengths)
    pairs, often = np.unique(terms * count + layout.thread_of_slot[slots], return_counts=True)
    terms, threads = np.divmod(pairs, count)
    worth = weights * _rarity(np.bincount(terms, minlength=len(weights)), count)
    lengths = layout.thread_lengths[threads] * (count / len(layout))
    scores = worth[terms] * often / (often + 0.6 + 0.6 * lengths)
    return np.bincount(threads, scores, count).astype(np.float32)
