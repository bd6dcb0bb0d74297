"""Scores every unit of one owner against a query, from that owner's statistics alone."""

from dataclasses import dataclass

import numpy as np

from threadkeep._search.layout import Layout
from threadkeep._search.segments import Array, Column
from threadkeep._search.terms import query_words

W = dict(
    k1=1.0,
    b=0.5,
    prev=0.25,
    ask=0.3,
    nxt=0.25,
    prev2=0.2,
    nxt2=0.1,
    thread=0.4,
    speaker=0.6,
    name=0.1,
    date=0.6,
    vec=0.6,
    length=0.1,
    asks=0.0,
    cover=0.3,
    opener=0.0,
)


@dataclass(frozen=True, slots=True)
class Scores:
    by_unit: Array
    """Zero for a unit that nothing connects with the query."""
    by_slot: Array
    relevance: Array


def score(layout: Layout, text: str, cosines: Array | None, now: int) -> Scores:
    snapshot = layout.snapshot
    words = query_words(text)
    terms = {t: w * (word.importance or 1) for word in words for t, w in word.terms.items()}
    by_slot = np.zeros(len(snapshot), np.float32)
    covered = np.zeros(len(snapshot), np.float32)
    lengths, total = snapshot[Column.LENGTH], 1e-9
    for weight, (slots, counts) in zip(
        terms.values(), snapshot.postings(np.array(list(terms), np.int64))
    ):
        idf = weight * np.log(1 + (len(snapshot) - len(slots) + 0.5) / (len(slots) + 0.5))
        by_slot[slots] += idf * counts / (counts + 0.5 + 0.5 * lengths[slots] / lengths.mean())
        covered[slots] += weight
        total += weight
    own = layout.best(by_slot)
    return Scores(own, by_slot, layout.best(covered) / total)
