"""BM25 for each unit and for its whole session, and how much of the query a unit accounts for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from threadkeep._search.layout import Layout
from threadkeep._search.segments import Array, Column
from threadkeep._search.terms import Word

_SATURATION: Final = 0.9
_LENGTH_EFFECT: Final = 0.8
_MOST_WORDS: Final = 48
_BESIDE: Final = 0.7


@dataclass(frozen=True, slots=True)
class Matches:
    by_slot: Array
    own: Array
    thread: Array
    held: Array
    """The share of the query's weight that stands in a unit."""
    covered: Array
    """The same, counting the units beside it too."""
    weight: float
    """Of the whole query. A word that was never seen weighs the most."""


def match(layout: Layout, words: Sequence[Word], allowed: Array) -> Matches:
    """Units that are not `allowed` count in the statistics, but match nothing."""
    snapshot = layout.snapshot
    terms = list({term for word in words for term in word.terms})
    postings = dict(zip(terms, snapshot.postings(np.array(terms, np.int64)), strict=True))
    rarity = {term: _rarity(len(slots), len(snapshot)) for term, (slots, _) in postings.items()}
    by_slot = np.zeros(len(snapshot), np.float32)
    covered, alone = np.zeros((2, len(layout)), np.float32)
    thread = np.zeros(len(layout.thread_starts))
    weights = [_weight(word, rarity) for word in words]
    found = [at for at, word in enumerate(words) if any(len(postings[t][0]) for t in word.terms)]
    for at in sorted(found, key=lambda at: -weights[at])[:_MOST_WORDS]:
        word = words[at]
        shares = np.zeros(len(layout), np.float32)
        for term, share in word.terms.items():
            slots, counts = postings[term]
            units = layout.unit_of[slots]
            if not (open_ := allowed[units]).all():
                slots, counts, units = slots[open_], counts[open_], units[open_]
            weight = share * word.importance
            lengths = snapshot[Column.LENGTH][slots].astype(np.float32) / layout.mean_passage
            damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * lengths)
            by_slot[slots] += counts / (counts + damping) * (weight * rarity[term])
            shares[units] += share / sum(word.terms.values())
            thread += weight * _by_thread(layout, units)
        units = np.flatnonzero(shares > 0)
        alone[units] += weights[at] * shares[units]
        # A syllable or a prefix in common is not the word.
        low, high = word.whole
        whole = weights[at] * ((shares[units] - low) / (high - low)).clip(0, 1)
        shares[units] = whole
        for beside in layout.either_side(units):
            shares[beside] = np.maximum(shares[beside], _BESIDE * whole)
        covered += shares
    total = sum(weights) or 1.0
    by_unit = layout.across_thread(thread.astype(np.float32))
    return Matches(by_slot, layout.best(by_slot), by_unit, alone / total, covered / total, total)


def _rarity(holding: int, among: int) -> float:
    return float(np.log(1 + (among - holding + 0.5) / (holding + 0.5)))


def _weight(word: Word, rarity: dict[int, float]) -> float:
    mean = sum(rarity[term] * share for term, share in word.terms.items()) / sum(
        word.terms.values()
    )
    # The 1 keeps a small index, where no word is rare, from making unseen words outweigh all.
    return (1 + mean) * word.importance


def _by_thread(layout: Layout, units: Array) -> Array:
    counts = np.bincount(layout.thread_of[units], minlength=len(layout.thread_starts))
    rarity = _rarity(int(np.count_nonzero(counts)), len(counts))
    lengths = layout.thread_lengths * (len(counts) / len(layout))
    scores: Array = rarity * counts / (counts + 0.6 + 0.6 * lengths)
    return scores
