"""Whether a unit bears on a query at all, which its rank among the others cannot tell."""

import math
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from threadkeep._search.keywords import Matches
from threadkeep._search.layout import Layout
from threadkeep._search.reading import Reading
from threadkeep._search.segments import Array
from threadkeep._search.terms import FAINT

RELEVANT: Final = 0.5

# What counts as relevant, among few messages and among many, where chance matches are common.
# A memory was picked out as worth keeping, so it is always held to the first.
_SIZES: Final = (math.log(10), math.log(400))
_COVERAGE: Final = (0.15, 0.4)
_SIMILARITY: Final = (0.25, 0.45)
_RARE_WORDS: Final = (0.9, 2.2)  # this many settle it, however long the query
_OF_A_SPEAKER: Final = 0.6  # a query that names someone who spoke needs less else
_LEAST_OF_BEST: Final = 0.08


@dataclass(frozen=True, slots=True)
class Scores:
    by_unit: Array
    """Zero for a unit that is filtered out, or that nothing connects with the query."""
    by_slot: Array
    """Picks a unit's best passage."""
    relevance: Array


def relevance(
    layout: Layout,
    reading: Reading,
    matches: Matches,
    similarity: Array | None,
    closeness: Array | None,
) -> Array:
    """From 0 to 1 for each unit, with RELEVANT where it just reaches what is asked of it."""
    strongest = max((word.importance for word in reading.words), default=0.0)
    if strongest <= FAINT and not reading.speakers:
        return np.zeros(len(layout), np.float32)  # "thanks", "ok"
    rare_word = (1 + math.log(1 + len(layout) / 3)) / matches.weight

    def bars(size: float) -> tuple[float, float]:
        coverage, rare_words, similar = (
            float(np.interp(size, _SIZES, ends)) for ends in (_COVERAGE, _RARE_WORDS, _SIMILARITY)
        )
        ease = _OF_A_SPEAKER if reading.speakers else 1
        return min(ease * coverage, rare_words * rare_word), ease * similar

    def against(values: Array, of_messages: float, of_documents: float) -> Array:
        ratios = values / of_messages
        ratios[layout.is_document] *= of_messages / of_documents
        return ratios

    by_words, by_meaning = zip(bars(math.log(len(layout))), bars(0), strict=True)
    ratios = against(matches.covered * (matches.held > 0), *by_words)
    ratios *= 1 if reading.speakers else strongest
    if similarity is not None:
        ratios = np.maximum(ratios, against(similarity, *by_meaning))
    if closeness is not None and strongest < 1:  # "What did we talk about yesterday?"
        ratios = np.maximum(ratios, 1.2 * closeness)
    bounded: Array = ratios / (1 + ratios)
    return bounded


def narrow(layout: Layout, scores: Scores) -> Scores:
    """Each memory has to be relevant itself. One relevant message brings its weaker fellows."""
    relevant = scores.relevance >= RELEVANT
    kept = relevant & layout.is_document
    if (relevant & ~layout.is_document).any():
        kept |= ~layout.is_document & (scores.by_unit >= _LEAST_OF_BEST * scores.by_unit.max())
    return replace(scores, by_unit=scores.by_unit * kept)
