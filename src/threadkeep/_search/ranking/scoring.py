"""Scores every unit of one owner against a query, from that owner's statistics alone.

A score is evidence times priors. The evidence is what matches in the unit, in the turns around it
and in its session. The priors say who spoke and when, and cannot lift a unit that has no evidence.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from threadkeep._search.index.segments import ASSISTANT, TOOL, Array, Column
from threadkeep._search.index.units import Units
from threadkeep._search.index.vectors import Nearness
from threadkeep._search.query import Query
from threadkeep._search.ranking.intent import Intent, read
from threadkeep._search.ranking.keywords import Lookup
from threadkeep._search.ranking.relevance import Judge, Scores
from threadkeep._search.text.passages import Trait


@dataclass(frozen=True, slots=True)
class _Spread:
    """The shares of a unit's match that go to others."""

    next: float
    answer: float  # added to `next` if the unit asks something
    previous: float
    second_next: float  # most often the same speaker, going on


_WORDS: Final = _Spread(0.05, 0.5, 0.05, 0.1)
_MEANING: Final = _Spread(0.1, 0.6, 0.2, 0.1)
_MEANING_WEIGHT: Final = 0.9
_SESSION_WEIGHT: Final = 0.25
_COVERED_WEIGHT: Final = 2.5
_WHOLE_QUERY_WEIGHT: Final = 1.0
_DATE_WEIGHT: Final = 0.03

# Priors, as factors.
_NAMED_SPEAKER: Final = 4.0
_NAMED_DATE: Final = 7.0
_ASKED_FOR: Final = 2.0
_TRAITS: Final = {Trait.ASKS: 0.75, Trait.PERSONAL: 1.2, Trait.DATED: 1.25, Trait.RECOUNTS: 1.25}
_DOCUMENT: Final = 1.5  # makes up for having no neighbours
_TOOL: Final = 0.5
_UNNAMED_ASSISTANT: Final = 0.85
_LONG_REPLY: Final = ((400, 1_000), (1.0, 0.6))  # by characters
_ROUGH_PRIORS: Final = np.array([_DOCUMENT, 1, _UNNAMED_ASSISTANT, _TOOL], np.float32)  # by role

_CANDIDATES: Final = 300  # of each signal
_FEWEST_FOR_A_TURN: Final = 100
_FOR_A_PLAIN_TURN: Final = 32  # which gets only its few closest matches
_TOKENS_OF_A_HIT: Final = 25
_DEPTH: Final = 4  # for each candidate of a turn, how many of a term's passages are scored
_COPIES: Final = 3  # of one text, since each has other turns around it
_CROWD: Final = 16  # with fewer units for each candidate, choosing them saves nothing


def score(
    layout: Units, text: str, near: Nearness | None, allowed: Array, now: int, query: Query
) -> Iterator[Scores]:
    """Score the units: in a large index first only the likeliest, then all if asked for more."""
    reading = read(text, layout.speakers, now)
    open_slots = None if allowed.all() else allowed.take(layout.unit_of)
    wanted = query.limit or (query.budget or 0) // _TOKENS_OF_A_HIT
    count = max(_FEWEST_FOR_A_TURN if query.relevant_only else _CANDIDATES, 4 * wanted)
    is_large = len(layout) > _CROWD * count
    if query.relevant_only and not reading.looks_back:
        count = _FOR_A_PLAIN_TURN
    depth = _DEPTH * count if is_large and query.relevant_only else None
    lookup = Lookup(layout, reading.words, open_slots, depth)
    closeness = reading.dates.closeness(layout.days[0]) if reading.dates else None
    if is_large:
        units = _candidates(layout, reading, lookup, near, closeness, allowed, count)
        if len(units):
            yield _score(layout.only(units), reading, lookup, near, closeness, allowed[units])
        if query.relevant_only:
            return
    yield _score(layout, reading, lookup, near, closeness, allowed)


def _candidates(
    layout: Units,
    reading: Intent,
    lookup: Lookup,
    near: Nearness | None,
    closeness: Array | None,
    allowed: Array,
    count: int,
) -> Array:
    """The best by words, by meaning and by date, with the turns around them."""
    signals = [(lookup.rough(), 0.0), *([(near.cosines, near.usual)] if near else [])]
    best = [layout.unit_of[lookup.rarest(count // 2)]]
    for values, floor in signals:
        slots = (values > floor).nonzero()[0]
        units = layout.unit_of[slots]
        if len(slots) > count:
            rough = (values[slots] - floor) * _ROUGH_PRIORS[layout[Column.ROLE][units]]
            if reading.speakers:
                rough[np.isin(layout[Column.LABEL][units], reading.speakers)] *= _NAMED_SPEAKER
            if closeness is not None:
                rough *= (_NAMED_DATE**closeness)[layout.days[1][units]]
            units = units[_varied(rough, slots, layout.snapshot[Column.DIGEST], count)]
        best.append(units)
    if closeness is not None and (is_named := closeness > 0.5).any():
        # A date alone can make a unit the best.
        units = (is_named[layout.days[1]] & allowed).nonzero()[0]
        rough = closeness[layout.days[1][units]] * _ROUGH_PRIORS[layout[Column.ROLE][units]]
        best.append(units[_highest(rough, count)])
    around = np.concatenate(best)[:, None] + np.arange(-2, 3)
    chosen = np.zeros(len(layout), bool)
    chosen[around.clip(0, len(layout) - 1)] = True
    return chosen.nonzero()[0]


def _varied(values: Array, slots: Array, digests: Array, count: int) -> Array:
    """The places of the highest values. A text that was said again and again gets only a few."""
    best = _highest(values, _CROWD * count)
    texts = digests[slots[best]]
    order = texts.argsort(kind="stable")
    is_spare = np.zeros(len(best), bool)
    is_spare[order[_COPIES:]] = texts[order[_COPIES:]] == texts[order[:-_COPIES]]
    return best[~is_spare][:count]


def _highest(values: Array, count: int) -> Array:
    """Their places, the highest first, and of equals the later one."""
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    best = np.concatenate([(values == least).nonzero()[0][-count:], (values > least).nonzero()[0]])
    ordered: Array = best[values[best].argsort(kind="stable")][::-1]
    return ordered[:count]


def _score(
    layout: Units,
    reading: Intent,
    lookup: Lookup,
    near: Nearness | None,
    by_day: Array | None,
    allowed: Array,
) -> Scores:
    matches = lookup.match(layout)
    by_passage, similarity = _scaled(matches.by_passage), None
    own = layout.best(by_passage)
    held = _WHOLE_QUERY_WEIGHT * matches.held**2
    evidence = _with_neighbours(layout, own, _WORDS) + held
    own += held
    covered = _scaled(matches.cover(lookup.weights, alone=not reading.asks))
    evidence += _COVERED_WEIGHT * np.square(np.square(covered))
    if near:
        standing_out, similarity = _meaning(layout, near)
        by_passage += standing_out
        meaning = _MEANING_WEIGHT * layout.best(standing_out)
        evidence += _with_neighbours(layout, meaning, _MEANING)
        own += meaning
    session = _SESSION_WEIGHT * _scaled(lookup.by_thread)[layout.thread_of]
    priors = _priors(layout, reading)
    closeness = None if by_day is None else by_day[layout.days[1]]
    if closeness is not None:
        evidence += _DATE_WEIGHT * closeness * (closeness > 0.5)
        priors = priors * _NAMED_DATE**closeness
    if reading.speakers:
        spoke = np.isin(layout[Column.LABEL], reading.speakers)
        evidence += spoke * np.float32(0.01)
        priors = priors * (1 + spoke * np.float32(_NAMED_SPEAKER - 1))
    priors *= allowed
    scores = (evidence + session * (evidence > 0)) * priors
    for trait, factor in _TRAITS.items():
        scores *= 1 + (factor - 1) * layout.having(trait)
    alone = own * priors
    if reading.looks_back:
        # What only stands near a match never comes before every match.
        if best := (scores * (alone > 0)).max():
            scores[(alone == 0) & (scores >= best)] = best * 0.999
    elif alone.any() and scores[first := alone.argmax()] < (best := scores.max()):
        # A query that seeks no answer seeks its like, whatever stands around that.
        # But keywords want the statement that holds them, before a question that does.
        is_keywords = not reading.text.rstrip().endswith(("?", "？"))
        only_asks = layout.having(Trait.ASKS)[first] and held[first] <= held[scores.argmax()]
        if not (is_keywords and only_asks):
            scores[alone == alone[first]] = best * 1.001
    judge = Judge(layout, reading, lookup, matches)
    bearing, leaders = judge.relevance(scores, similarity, closeness)
    # So that one owner's weak best does not rank beside another's strong one.
    scores = _scaled(scores) * (0.1 + bearing.max())
    fellows, sequels = judge.fellows(bearing), judge.sequels(scores, bearing)
    return Scores(layout, scores, by_passage, bearing, leaders, fellows, sequels)


def _meaning(layout: Units, near: Nearness) -> tuple[Array, Array]:
    """How far each passage stands out, and each unit's similarity: 0 if usual here, up to 1."""
    scale = max(1 - near.unrelated, 0.01)
    similarity = np.maximum(near.cosines[layout.slots] - near.unrelated, 0) / scale
    by_unit, usual = layout.best(similarity), (near.usual - near.unrelated) / scale
    # If nothing stands out by much, the best of it must not count as a full match.
    reach = max(float(by_unit.max()) - usual, 0.2)
    beyond = np.maximum(by_unit - usual, 0) / max(1 - usual, 0.2)
    return (np.maximum(similarity - usual, 0) / reach) ** 2, beyond


def _with_neighbours(layout: Units, own: Array, shares: _Spread) -> Array:
    before, after = layout.before(own), layout.after(own)
    total: Array = own + shares.next * before + shares.previous * after
    total += shares.answer * layout.before(own * layout.having(Trait.ASKS))
    total += shares.second_next * layout.before(before)
    return total


def _priors(layout: Units, reading: Intent) -> Array:
    roles = layout[Column.ROLE]
    priors = np.ones(len(layout), np.float32)
    priors[layout.is_document] *= _DOCUMENT
    priors[roles == TOOL] *= _TOOL
    replies = np.flatnonzero(roles == ASSISTANT)
    if reading.asks_of_assistant:
        priors[replies] *= _NAMED_SPEAKER**0.5
    else:
        # A reply repeats the user's words at length, and would crowd out what the user said.
        priors[replies] *= np.interp(layout.lengths[replies], *_LONG_REPLY)
        priors[replies[layout[Column.LABEL][replies] == 0]] *= _UNNAMED_ASSISTANT
    for trait in reading.asks_for:
        priors *= 1 + (_ASKED_FOR - 1) * layout.having(trait)
    return priors


def _scaled(values: Array) -> Array:
    scaled: Array = values / (values.max() or np.float32(1))
    return scaled
