"""Turns scores into hits: filters, rank order, reranking, and the limit and budget."""

import heapq
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Final

import numpy as np

from threadkeep._errors import CorruptionError
from threadkeep._search.index.segments import Array, Column
from threadkeep._search.index.snapshot import Snapshot
from threadkeep._search.index.source_text import SourceText
from threadkeep._search.index.texts import Texts
from threadkeep._search.index.units import Units
from threadkeep._search.query import MESSAGE, Match, Matches, Query, Reranker
from threadkeep._search.ranking import small_talk
from threadkeep._search.ranking.relevance import RELEVANT, Scores

_logger = logging.getLogger("threadkeep.search")
_RERANKED: Final = 30
_MOST_REFUSED: Final = 64
_MOST_PASSED_OVER: Final = 12
_MOST_BETWEEN: Final = 3  # a question and its answer may have other entries between them
_READ_AT_ONCE: Final = 8
_DENSER: Final = 2  # a token of one text may hold this many times the characters of another's


def allowed(layout: Units, query: Query, now: int) -> Array:
    """Marks the units that the query's filters let through."""
    snapshot, is_document = layout.snapshot, layout.is_document
    marked: Array = layout.reach <= query.reach
    branch = _logs(snapshot, [query.branch] if query.branch else [])
    for log in () if marked.all() else branch:
        marked |= layout.shown_by(log)
    if is_document.any():
        moment = now if query.as_of is None else query.as_of
        valid = (layout[Column.VALID_FROM] <= moment) & (moment < layout[Column.VALID_UNTIL])
        marked &= ~is_document | (valid & (now < layout[Column.EXPIRES]))
    if query.as_of is not None:
        marked &= is_document | (layout[Column.AT] <= query.as_of)
    if query.since is not None:
        marked &= layout[Column.AT] >= query.since
    if query.until is not None:
        marked &= layout[Column.AT] < query.until
    if query.kinds is not None:
        documents = is_document.nonzero()[0]
        numbers = [snapshot.names.numbers.get(kind, -1) for kind in query.kinds]
        marked[documents] &= np.isin(layout[Column.LABEL][documents], numbers)
        if MESSAGE not in query.kinds:
            marked &= is_document
    if query.sessions is not None:
        shown = np.zeros(len(snapshot), bool)
        for log in _logs(snapshot, query.sessions):
            shown |= snapshot.shown_by(log, snapshot.cursors[log])
        marked &= shown[layout.firsts]
    for span in query.exclude:
        for log in _logs(snapshot, [span.session]):
            seqs = layout[Column.SEQ]
            inside = (seqs >= span.first) & (True if span.last is None else seqs <= span.last)
            marked &= ~(inside & layout.shown_by(log))
    for log in branch:
        cursor = snapshot.cursors[log]
        root = cursor.holder(log, 0)
        forks = (one for one in snapshot.cursors.items() if one[1].ancestry)
        kin = {root, *(other for other, its in forks if its.holder(other, 0) == root)}
        if len(kin) > 1:
            kin.update(
                holder for one in kin - {root} for holder, _ in snapshot.cursors[one].ancestry
            )
            unseen = snapshot.named(Column.HOLDER, kin) & ~snapshot.shown_by(log, cursor)
            marked &= ~unseen[layout.firsts]
    return marked


class Selection:
    """Takes one search's hits, and reads no more of them from storage than it must."""

    def __init__(self, query: Query, damaged: Iterable[str] = ()) -> None:
        self._query = query
        self._damaged = list(damaged)
        self._chosen: list[Match] = []
        self._left = math.inf if query.budget is None else query.budget
        self._too_long = math.inf  # characters
        self._passed_over = 0
        self._refused = 0

    def choose(
        self, streams: Sequence[Iterator[Match]], text: str, reranker: Reranker | None
    ) -> Matches:
        query = self._query
        hits: Iterator[Match] = heapq.merge(*streams, key=lambda hit: -hit.score)
        if reranker and not self._is_done:
            best = list(islice(hits, max(_RERANKED, query.limit or 0)))
            hits = chain(_reranked(best, text, reranker), hits)
        while not self._is_done and (hit := next(hits, None)):
            self._consider(hit)
        # What made the others worth giving may itself have been refused.
        is_moot = query.relevant_only and all(hit.relevance < RELEVANT for hit in self._chosen)
        return Matches([] if is_moot else self._chosen, dict.fromkeys(self._damaged))

    def ranked(self, owner: bytes, texts: Texts, rounds: Iterable[Scores]) -> Iterator[Match]:
        """One owner's hits, the best first, read only as far as they are asked for."""
        seen: set[object] = set()
        lowest = math.inf
        for scores in rounds:
            for hit in self._hits(owner, texts, scores, seen):
                yield hit if hit.score <= lowest else replace(hit, score=lowest)
                lowest = min(lowest, hit.score)

    @property
    def _is_done(self) -> bool:
        return (
            len(self._chosen) == self._query.limit
            or not self._left
            or (bool(self._chosen) and self._passed_over > _MOST_PASSED_OVER)
            or (self._query.relevant_only and self._refused >= _MOST_REFUSED)
        )

    def _consider(self, hit: Match) -> None:
        query = self._query
        if (query.relevant_only and self._is_empty(hit)) or (
            query.accept and not query.accept(hit)
        ):
            self._refused += 1
        elif (cost := 0 if query.budget is None else query.cost(hit)) <= self._left:
            self._chosen.append(hit)
            self._left -= cost
        else:
            self._passed_over += 1
            if query.relevant_only and hit.document is None:
                fitting = len(hit.text) * self._left / cost
                self._too_long = min(self._too_long, _DENSER * fitting)

    def _is_empty(self, hit: Match) -> bool:
        """A bare "Yes." says something only straight after the question that it answers."""
        if hit.document or not small_talk.is_bare(hit.text):
            return False
        last = self._chosen[-1] if self._chosen else None
        return not (
            last
            and (last.log, last.role, hit.role) == (hit.log, "assistant", "user")
            and 0 < (hit.seq or 0) - (last.seq or 0) <= _MOST_BETWEEN
            and last.text.endswith(("?", "？"))
            and small_talk.is_yes_or_no(hit.text)
        )

    def _hits(
        self, owner: bytes, texts: Texts, scores: Scores, seen: set[object]
    ) -> Iterator[Match]:
        layout, snapshot, query = scores.layout, scores.layout.snapshot, self._query
        among = None if query.sessions is None else _logs(snapshot, query.sessions)
        for units in _best_first(scores.by_unit, min(query.limit or _READ_AT_ONCE, 64)):
            choices = map(layout.passages, units)
            slots = [int(layout.slots[some][scores.by_passage[some].argmax()]) for some in choices]
            records = [snapshot.record(slot) for slot in slots]
            wanted = {
                self._name(record): snapshot.item_of(record)
                for record in reversed(records)
                if not self._cannot_fit(record)
            }
            texts.fetch([item for name, item in wanted.items() if name not in seen])
            for unit, record in zip(units, records, strict=True):
                if (name := self._name(record)) in seen:
                    continue
                if self._cannot_fit(record):
                    seen.add(name)
                    self._passed_over += 1
                    if self._is_done:
                        return
                elif source := self._read(texts, snapshot, record):
                    seen.add(name)
                    ranks = float(scores.by_unit[unit]), float(scores.relevance[unit])
                    if hit := _hit(owner, snapshot, record, source, ranks, among):
                        yield hit

    def _name(self, record: Sequence[int]) -> object:
        """Hits with one name count as one. A turn has no use for the same words twice."""
        if self._query.relevant_only and record[Column.SEQ]:
            return record[Column.DIGEST]
        return record[Column.HOLDER], record[Column.SEQ], record[Column.VERSION]

    def _cannot_fit(self, record: Sequence[int]) -> bool:
        return bool(record[Column.SEQ]) and record[Column.LENGTH] > self._too_long

    def _read(self, texts: Texts, snapshot: Snapshot, record: Sequence[int]) -> SourceText | None:
        try:
            return texts.read(snapshot, snapshot.item_of(record))
        except CorruptionError as error:
            _logger.warning("A hit cannot be read. %s", error)
            self._damaged.append(str(error))
            return None


def _hit(
    owner: bytes,
    snapshot: Snapshot,
    record: Sequence[int],
    source: SourceText,
    ranks: tuple[float, float],
    among: Sequence[bytes] | None,
) -> Match | None:
    item = snapshot.item_of(record)
    if (passage := source.passage(item.passage)) is None:
        return None
    hit = partial(
        Match,
        passage.text,
        MESSAGE if item.seq else snapshot.names.names[record[Column.LABEL]],
        record[Column.AT],
        record[Column.OFFSET],
        *ranks,
        owner,
        item.passage,
        source.document,
    )
    if not item.seq:
        return hit()
    if cursor := snapshot.cursors.get(log := snapshot.showing(item, among)):
        return hit(cursor.id, log, item.seq, item.version, passage.role, passage.speaker)
    return None


def _reranked(hits: list[Match], text: str, reranker: Reranker) -> list[Match]:
    if len(hits) < 2:
        return hits
    try:
        given = [float(score) for score in reranker(text, [hit.text for hit in hits])]
        if len(given) != len(hits) or not all(map(math.isfinite, given)):
            raise ValueError
    except Exception as error:  # noqa: BLE001 - the caller's code; its message may quote a text
        _logger.warning(
            "The reranker failed with %s, and was skipped. It must give a number for each text.",
            type(error).__name__,
        )
        return hits
    order = sorted(range(len(hits)), key=lambda at: -given[at])
    # The scores stay in their places, so that they still descend into the hits not reranked.
    return [replace(hits[at], score=hit.score) for at, hit in zip(order, hits, strict=True)]


def _best_first(scores: Array, first: int) -> Iterator[list[int]]:
    units = np.flatnonzero(scores > 0)
    while len(units):
        values = scores[units]
        count = min(first, len(units))
        taken = values >= np.partition(values, -count)[-count]
        best = units[taken][::-1]  # of equals, the later one
        ordered = best[np.argsort(-scores[best], kind="stable")].tolist()
        yield from (ordered[at : at + 64] for at in range(0, len(ordered), 64))
        units, first = units[~taken], first * 4


def _logs(snapshot: Snapshot, sessions: Iterable[str]) -> list[bytes]:
    return [snapshot.logs[session] for session in sessions if session in snapshot.logs]
