"""Whether a unit bears on a query at all, which its rank among the others cannot tell."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

import numpy as np

from threadkeep._search.index.segments import ASSISTANT, USER, Array, Column
from threadkeep._search.index.units import Units
from threadkeep._search.ranking import small_talk
from threadkeep._search.ranking.intent import Intent
from threadkeep._search.ranking.keywords import Lookup, TermMatches
from threadkeep._search.text.passages import Trait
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
_POINTED_AT: Final = 1.2
_ONE_WORD: Final = 1.01  # a missed recall costs more than a stray one
_FEW_SUBJECTS, _FEW_UNITS, _RARE_SHARE = 5, 6, 0.01

# The least share of the best score that is worth a place in a request.
_LEAST_RELEVANT: Final = 0.3
_LEAST_FELLOW: Final = 0.2
_LEAST_FELLOW_BY_MEANING: Final = 0.27  # similarity gives more units a middling score
_A_SUBJECT: Final = 0.5  # the specificity that lies between everyday words' and verbs'
_A_PART: Final = 0.2  # an everyday word is a subject too, if it is this much of a question
_SETTLES: Final = 0.75  # the share of a question that one message has to hold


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
    fellows: Array
    """Marks the units that may help to answer the query, though they are not relevant alone."""
    sequels: Array
    """Marks what the user said later on the best unit's subject, which may have overtaken it."""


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
        self._sentences = reading.sentences
        self._pointed = small_talk.pointed_at(reading.text)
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

    def fellows(self, relevance: Array) -> Array:
        """Only a question about the past has any, since its answer may share no word with it."""
        layout, matches = self._layout, self._matches
        relevant = (relevance >= RELEVANT) & ~layout.is_document
        if not (self._reading.looks_back and relevant.any()):
            return np.zeros(len(layout), bool)
        marked: Array = ~(layout.is_document | self._wary)
        if self._reading.speakers:
            return marked
        # With an assistant the subject changes from turn to turn, so nearness alone shows little.
        asks, alone = layout.having(Trait.ASKS), matches.cover(self._weights, alone=True)
        if (alone[relevant] >= _SETTLES).any():
            # One message has it all. Only an answer adds to it, or one to what was asked about it.
            asked = np.maximum(alone * ~self._wary, layout.before(alone))
            return marked & (layout.before(asked * asks) >= _SETTLES)
        much = _A_PART * sum(self._weights.values())
        subjects = {
            text: 1.0
            for text, weight in self._weights.items()
            if self._specificity[text] >= _A_SUBJECT or weight >= much
        }
        on_subject = (matches.cover(subjects, alone=True) * len(subjects) > 0.5).astype(np.float32)
        answers = layout.before(np.maximum(on_subject, layout.before(on_subject)) * asks)
        goes_on = layout.before(layout.before(relevant.astype(np.float32)))
        return marked & (on_subject + answers + goes_on > 0)

    def sequels(self, scores: Array, relevance: Array) -> Array:
        """The user's later messages that share a rare word of the query with the best unit."""
        layout, matches = self._layout, self._matches
        relevant = (relevance >= RELEVANT) & ~layout.is_document
        best, marked = (scores * relevant).argmax(), np.zeros(len(layout), bool)
        for text in self._telling if relevant[best] else ():
            whole = matches.whole[row := matches.rows[text]]
            if whole[best] == 1 and matches.holders[row] <= _FEW_UNITS:
                marked |= whole == 1
        at = layout[Column.AT]
        is_later = (at > at[best]) | ((at == at[best]) & (np.arange(len(layout)) > best))
        marked &= is_later & relevant & (layout[Column.ROLE] == USER)
        return marked

    @cached_property
    def _telling(self) -> list[str]:
        """The words of the query of which one in common is enough to show a subject."""
        return [
            text
            for text in sorted({*self._distinctive(), *self._pointed} & self._matches.rows.keys())
            if self._specificity[text] == 1 and small_talk.is_telling(text)
        ]

    def _by_words(self) -> Iterator[Array]:
        """For the whole query, for each of its sentences, and for single words that stand out."""
        sentences = sorted(self._sentences, key=lambda sentence: not sentence.of_self)
        yield self._covering(self._weights, len(sentences) == 1 and sentences[0].of_self, 0)
        for sentence in sentences if len(sentences) > 1 else ():
            weights = {text: w for text, w in self._weights.items() if text in sentence.words}
            if sentence.of_self or sum(self._specificity[text] == 1 for text in weights) > 1:
                yield self._covering(weights, sentence.of_self, _OF_A_SENTENCE)
        is_theirs = self._layout.is_document | (self._layout[Column.ROLE] == USER)
        for text in self._telling:
            whole = self._matches.whole[self._matches.rows[text]]
            yield (_POINTED_AT if text in self._pointed else _ONE_WORD) * whole * is_theirs

    def _distinctive(self) -> Iterator[str]:
        """Words that few units hold, from sentences that have few other subjects."""
        most = max(_FEW_UNITS, _RARE_SHARE * self._layout.total)
        holders = self._matches.holders
        for sentence in self._sentences:
            subjects = sorted(text for text in sentence.words if self._specificity.get(text) == 1)
            for text in subjects if len(subjects) <= _FEW_SUBJECTS else ():
                row = self._matches.rows.get(text)
                if row is not None and holders[row] <= most:
                    yield text

    def _covering(self, weights: dict[str, float], of_self: bool, least: float) -> Array:
        total = sum(weights.values()) or 1.0
        is_personal = of_self or bool(self._reading.speakers)
        covered = self._matches.cover(weights, alone=True)
        if is_personal:
            covered = np.where(self._wary, covered, self._matches.cover(weights))
        ease = _OF_A_SPEAKER if is_personal else 1
        rare_word = (1 + math.log(1 + self._layout.total / 3)) / total
        of_messages, of_documents = (
            min(ease * max(_bar(size, _COVERAGE), least), _bar(size, _RARE_WORDS) * rare_word)
            for size in (self._size, 0)
        )
        covered *= self._anchored(weights, is_personal or self._reading.asks_of_assistant)
        of_replies = min(_OF_A_LONG_REPLY, 2 * _RARE_WORDS[1] * rare_word)
        return self._against(covered, of_messages, of_documents, of_replies)

    def _anchored(self, weights: dict[str, float], looks_back: bool) -> Array:
        """Marks the units whose own words are more than a chance match."""
        found = [text for text in weights if text in self._matches.rows]
        subjects = [text for text in found if self._specificity[text] == 1]
        if looks_back:  # "Which company do I work for?" may share only "work" with its answer
            anchors = dict.fromkeys(found if self._reading.speakers else subjects or found, 2.0)
        else:
            telling = self._pointed.union(filter(small_talk.is_telling, subjects))
            anchors = {text: 2.0 if text in telling else 0.6 for text in subjects}
        marked: Array = self._matches.cover(anchors, alone=True) * sum(anchors.values()) >= 1
        return marked

    def _against(self, values: Array, messages: float, documents: float, replies: float) -> Array:
        ratios = values / messages
        ratios[self._layout.is_document] *= messages / documents
        ratios[self._wary] *= messages / max(replies, messages)
        return ratios


def is_long_reply(layout: Units) -> Array:
    """A speaker with a name is taken for a person."""
    unnamed = (layout[Column.ROLE] == ASSISTANT) & (layout[Column.LABEL] == 0)
    marked: Array = unnamed & (layout.having(Trait.LONG) > 0)
    return marked


def narrow(scores: Scores, *, by_meaning: bool) -> Scores:
    """Keep what is strong beside the best, however much room there is."""
    layout, by_unit = scores.layout, scores.by_unit
    relevant = scores.relevance >= RELEVANT
    if not (best := (by_unit * relevant).max()):
        return replace(scores, by_unit=by_unit * relevant)
    # A rank also goes by who spoke, so a closer match than the best stays whatever its rank.
    is_closer = scores.relevance > scores.relevance[(by_unit * relevant).argmax()]
    kept = relevant & (scores.sequels | is_closer | (by_unit >= _LEAST_RELEVANT * best))
    least = _LEAST_FELLOW_BY_MEANING if by_meaning else _LEAST_FELLOW
    kept |= scores.fellows & (by_unit >= least * best)
    ranks, top = by_unit * kept, by_unit.max()
    # Each subject gets its best hit before any gets a second.
    for rank, unit in enumerate(reversed(scores.leaders), 1):
        ranks[unit] = top * (1 + rank / 1000)
    # The answer to what the user was asked comes straight after the question.
    asked = ranks * relevant * layout.having(Trait.ASKS) * (layout[Column.ROLE] == ASSISTANT)
    answers = layout.before(asked) * np.float32(0.9999) * (by_unit > 0)
    return replace(scores, by_unit=np.maximum(ranks, answers))


def _bar(size: float, ends: tuple[float, float]) -> float:
    along = min(max((size - _SIZES[0]) / (_SIZES[1] - _SIZES[0]), 0), 1)
    return ends[0] + along * (ends[1] - ends[0])
