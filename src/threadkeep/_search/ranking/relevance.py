"""Whether a unit bears on a query at all, which its rank among the others cannot tell."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from threadkeep._search.index.segments import ASSISTANT, USER, Array, Column
from threadkeep._search.index.units import Units
from threadkeep._search.ranking import small_talk
from threadkeep._search.ranking.intent import Intent
from threadkeep._search.ranking.keywords import Lookup, TermMatches
from threadkeep._search.text.terms import FAINT

RELEVANT: Final = 0.5

# What counts as relevant, among few messages and among many, where chance matches are common.
# A memory was picked out as worth keeping, so it is always held to the first.
_SIZES: Final = (math.log(10), math.log(400))
_COVERAGE: Final = (0.15, 0.4)
_SIMILARITY: Final = (0.25, 0.45)
_RARE_WORDS: Final = (0.9, 2.2)  # this many settle it, however long the query
_OF_A_SPEAKER: Final = 0.6  # a query about someone who spoke needs less else
_OF_A_SENTENCE: Final = 0.45  # each sentence of a long turn is one more chance to match
_OF_A_LONG_REPLY: Final = 0.7  # it holds most everyday words, and a few of any subject
_LONG_REPLY: Final = 250  # characters
_POINTED_AT: Final = 1.2
_ONE_WORD: Final = 1.01  # a missed recall costs more than a stray one
_FEW_SUBJECTS, _FEW_UNITS, _RARE_SHARE = 6, 6, 0.01
_BRINGS_FELLOWS: Final = 0.505  # a relevance that one shared word does not reach
_LEAST_OF_BEST: Final = 0.08


@dataclass(frozen=True, slots=True)
class Scores:
    """The rank and the relevance of each unit, and the score of each of its passages."""

    layout: Units
    by_unit: Array
    """Zero for a unit that is filtered out, or that nothing connects with the query."""
    by_passage: Array
    """Picks a unit's best passage."""
    relevance: Array
    leaders: list[int]
    """The best unit for each subject of the query that has a relevant one."""


class Judge:
    """Weighs whether units bear on a query. Each ratio is 1 where a unit just suffices."""

    def __init__(
        self, layout: Units, reading: Intent, lookup: Lookup, matches: TermMatches
    ) -> None:
        self._layout = layout
        self._reading = reading
        self._matches = matches
        self._specificity = {word.text: small_talk.specificity(word) for word in reading.words}
        self._weights = {
            word.text: lookup.weights[word.text] * self._specificity[word.text] / word.importance
            for word in reading.words
        }
        self._sentences = small_talk.sentences(reading.text)
        self._size = math.log(layout.total)
        self._wary = is_long_reply(layout) & (not reading.asks_of_assistant)

    def relevance(
        self, scores: Array, similarity: Array | None, closeness: Array | None
    ) -> tuple[Array, list[int]]:
        """From 0 to 1 for each unit that has a score, and the leaders."""
        ratios, leaders = np.zeros(len(self._layout), np.float32), []
        strongest = max((word.importance for word in self._reading.words), default=0.0)
        if strongest <= FAINT and not self._reading.speakers:
            return ratios, []
        for some in self._by_words():
            if (reaching := scores * (some >= 1)).any():
                leaders.append(int(reaching.argmax()))
            ratios = np.maximum(ratios, some)
        if similarity is not None:
            ease = _OF_A_SPEAKER if self._reading.speakers else 1
            of_messages, of_documents = (ease * _bar(size, _SIMILARITY) for size in (self._size, 0))
            by_meaning = self._against(similarity, of_messages, of_documents, _SIMILARITY[1])
            ratios = np.maximum(ratios, by_meaning)
        if closeness is not None and strongest < 1:  # "What did we talk about yesterday?"
            ratios = np.maximum(ratios, 1.2 * closeness)
        return ratios / (1 + ratios) * (scores > 0), leaders

    def _by_words(self) -> Iterator[Array]:
        """For the whole query, for each of its sentences, and for single words that stand out."""
        sentences = sorted(self._sentences, key=lambda sentence: not sentence.of_self)
        yield self._covering(self._weights, len(sentences) == 1 and sentences[0].of_self, 0)
        for sentence in sentences if len(sentences) > 1 else ():
            weights = {text: w for text, w in self._weights.items() if text in sentence.words}
            if sentence.of_self or sum(self._specificity[text] == 1 for text in weights) > 1:
                yield self._covering(weights, sentence.of_self, _OF_A_SENTENCE)
        is_theirs = self._layout.is_document | (self._layout[Column.ROLE] == USER)
        pointed = small_talk.pointed_at(self._reading.text)
        singled_out = dict.fromkeys(self._distinctive(), _ONE_WORD) | dict.fromkeys(
            sorted(pointed), _POINTED_AT
        )
        for text, ratio in singled_out.items():
            if text in self._matches.rows and self._specificity[text] == 1:
                yield ratio * self._matches.whole[self._matches.rows[text]] * is_theirs

    def _distinctive(self) -> Iterator[str]:
        """Words that few units hold, from sentences that have few other subjects."""
        most = max(_FEW_UNITS, _RARE_SHARE * self._layout.total)
        for sentence in self._sentences:
            subjects = sorted(text for text in sentence.words if self._specificity.get(text) == 1)
            for text in subjects if len(subjects) <= _FEW_SUBJECTS else ():
                row = self._matches.rows.get(text)
                if row is not None and len(text) > 1 and self._matches.holders[row] <= most:
                    yield text

    def _covering(self, weights: dict[str, float], of_self: bool, least: float) -> Array:
        total = sum(weights.values()) or 1.0
        covered = self._matches.cover(weights)
        is_personal = of_self or bool(self._reading.speakers)
        ease = _OF_A_SPEAKER if is_personal else 1
        rare_word = (1 + math.log(1 + self._layout.total / 3)) / total
        of_messages, of_documents = (
            min(ease * max(_bar(size, _COVERAGE), least), _bar(size, _RARE_WORDS) * rare_word)
            for size in (self._size, 0)
        )
        # Everyday words alone are a chance match, unless the query asks about someone.
        subjects = [text for text in weights if self._specificity[text] == 1]
        anchors = self._matches.rows.keys() & (weights if is_personal else subjects or weights)
        anchored = self._matches.whole[[self._matches.rows[text] for text in anchors]].any(axis=0)
        covered *= anchored & bool(subjects or is_personal or self._reading.asks_of_assistant)
        of_replies = min(_OF_A_LONG_REPLY, 2 * _RARE_WORDS[1] * rare_word)
        return self._against(covered, of_messages, of_documents, of_replies)

    def _against(self, values: Array, messages: float, documents: float, replies: float) -> Array:
        ratios = values / messages
        ratios[self._layout.is_document] *= messages / documents
        ratios[self._wary] *= messages / max(replies, messages)
        return ratios


def is_long_reply(layout: Units) -> Array:
    """A speaker with a name is taken for a person."""
    unnamed = (layout[Column.ROLE] == ASSISTANT) & (layout[Column.LABEL] == 0)
    marked: Array = unnamed & (layout.lengths > _LONG_REPLY)
    return marked


def narrow(scores: Scores) -> Scores:
    """Each memory has to be relevant itself. One relevant message brings its weaker fellows."""
    layout, by_unit = scores.layout, scores.by_unit.copy()
    best, relevant = by_unit.max(), scores.relevance >= RELEVANT
    # Each subject gets its best hit before any gets a second.
    for rank, unit in enumerate(reversed(scores.leaders), 1):
        by_unit[unit] = best * (1 + rank / 1000)
    kept = relevant.copy()
    if ((scores.relevance >= _BRINGS_FELLOWS) & ~layout.is_document).any():
        answers = layout.before(relevant.astype(np.float32)) > 0
        welcome = relevant | answers | ~(layout.is_document | is_long_reply(layout))
        kept |= welcome & (by_unit >= _LEAST_OF_BEST * best)
    return replace(scores, by_unit=by_unit * kept)


def _bar(size: float, ends: tuple[float, float]) -> float:
    along = min(max((size - _SIZES[0]) / (_SIZES[1] - _SIZES[0]), 0), 1)
    return ends[0] + along * (ends[1] - ends[0])
