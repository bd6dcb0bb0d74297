"""BM25 for each passage and each session, and how much of each word of a query a unit holds."""

import math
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
class Lookup:
    """What a whole index holds of a query."""

    by_slot: Array
    by_thread: Array
    weights: dict[str, float]
    """Of every word. One that was never seen weighs the most."""
    found: Sequence[tuple[Word, list[Array]]]
    """The words that occur, with the slots of each of their terms."""


@dataclass(frozen=True, slots=True)
class Matches:
    held: Array
    """The share of the query's weight that stands in a unit."""
    covered: Array
    """The same of whole words, counting the units beside it too."""
    words: dict[str, tuple[Array, Array]]
    """For each word that occurs, the units that have it and how fully, from 0 to 1."""


def look_up(layout: Layout, words: Sequence[Word], allowed: Array | None) -> Lookup:
    """Slots that are not `allowed` count in the statistics, but match nothing."""
    snapshot = layout.snapshot
    terms = list({term for word in words for term in word.terms})
    postings = dict(zip(terms, snapshot.postings(np.array(terms, np.int64)), strict=True))
    rarity = {term: _rarity(len(slots), len(snapshot)) for term, (slots, _) in postings.items()}
    weights = {word.text: _weight(word, rarity) for word in words}
    occurring = [word for word in words if any(len(postings[term][0]) for term in word.terms)]
    by_slot = np.zeros(len(snapshot), np.float32)
    by_thread = np.zeros(len(layout.thread_lengths))
    per_character = _SATURATION * _LENGTH_EFFECT / layout.mean_passage
    found = []
    for word in sorted(occurring, key=lambda word: -weights[word.text])[:_MOST_WORDS]:
        places = []
        for term, share in word.terms.items():
            slots, counts = postings[term]
            if allowed is not None:
                open_ = allowed[slots]
                slots, counts = slots[open_], counts[open_]
            weight = share * word.importance
            damping = snapshot[Column.LENGTH][slots].astype(np.float32) * per_character
            damping += _SATURATION * (1 - _LENGTH_EFFECT)
            by_slot[slots] += counts / (counts + damping) * (weight * rarity[term])
            by_thread += weight * _by_thread(layout, slots)
            places.append(slots)
        found.append((word, places))
    return Lookup(by_slot, by_thread.astype(np.float32), weights, found)


def match(layout: Layout, lookup: Lookup) -> Matches:
    """`layout` may be a part of the one that was looked up."""
    held, words = np.zeros(len(layout), np.float32), {}
    for word, places in lookup.found:
        shares = np.zeros(len(layout) + 1, np.float32)  # the last takes what lies outside
        for share, slots in zip(word.terms.values(), places, strict=True):
            shares[layout.unit_of[slots]] += share / sum(word.terms.values())
        units = (shares[:-1] > 0).nonzero()[0]
        held[units] += lookup.weights[word.text] * shares[units]
        # A syllable or a prefix in common is not the word.
        low, high = word.whole
        words[word.text] = units, ((shares[units] - low) / (high - low)).clip(0, 1)
    total = sum(lookup.weights.values()) or 1.0
    return Matches(held / total, cover(layout, words, lookup.weights) / total, words)


def cover(
    layout: Layout, words: dict[str, tuple[Array, Array]], weights: dict[str, float]
) -> Array:
    """The weight of these words in each unit, or beside it."""
    covered = np.zeros(len(layout), np.float32)
    for text in (text for text in words if text in weights):
        units, whole = words[text]
        shares = np.zeros(len(layout), np.float32)
        shares[units] = whole
        for beside in layout.either_side(units):
            shares[beside] = np.maximum(shares[beside], _BESIDE * whole)
        covered += weights[text] * shares
    return covered


def _rarity(holding: int, among: int) -> float:
    return math.log(1 + (among - holding + 0.5) / (holding + 0.5))


def _weight(word: Word, rarity: dict[int, float]) -> float:
    mean = sum(rarity[term] * share for term, share in word.terms.items()) / sum(
        word.terms.values()
    )
    # The 1 keeps a small index, where no word is rare, from making unseen words outweigh all.
    return (1 + mean) * word.importance


def _by_thread(layout: Layout, slots: Array) -> Array:
    counts = np.bincount(layout.thread_of_slot[slots], minlength=len(layout.thread_lengths))
    rarity = _rarity(int(np.count_nonzero(counts)), len(counts))
    lengths = layout.thread_lengths * (len(counts) / len(layout))
    scores: Array = rarity * counts / (counts + 0.6 + 0.6 * lengths)
    return scores
