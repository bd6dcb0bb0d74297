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
from threadkeep._search.layout import Layout
from threadkeep._search.query import MESSAGE, Hit, Query, Reranker
from threadkeep._search.relevance import RELEVANT, Scores
from threadkeep._search.segments import ROLES, Array, Column
from threadkeep._search.snapshot import Snapshot
from threadkeep._search.texts import Texts

_logger = logging.getLogger("threadkeep.search")
_RERANKED: Final = 30
_MOST_REFUSED: Final = 64
_MOST_PASSED_OVER: Final = 12


def allowed(layout: Layout, query: Query, now: int) -> Array:
    """Marks the units that the query's filters let through."""
    snapshot, is_document = layout.snapshot, layout.is_document
    marked = np.ones(len(layout), bool)
    if is_document.any():
        moment = now if query.as_of is None else query.as_of
        valid = (layout[Column.VALID_FROM] <= moment) & (moment < layout[Column.VALID_UNTIL])
        marked = ~is_document | (valid & (now < layout[Column.EXPIRES]))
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
    if query.roles is not None:
        codes = [code for code, role in enumerate(ROLES) if role is None or role in query.roles]
        marked &= np.isin(layout[Column.ROLE], codes)
    if query.sessions is not None:
        shown = np.zeros(len(snapshot), bool)
        for log in _logs(snapshot, query.sessions):
            shown |= snapshot.shown_by(log, snapshot.cursors[log])
        marked &= shown[layout.firsts]
    for span in query.exclude:
        for log in _logs(snapshot, [span.session]):
            seqs = layout[Column.SEQ]
            inside = (seqs >= span.first) & (True if span.last is None else seqs <= span.last)
            marked &= ~(inside & snapshot.shown_by(log, snapshot.cursors[log])[layout.firsts])
    for log in _logs(snapshot, [query.branch] if query.branch else []):
        cursor = snapshot.cursors[log]
        root = cursor.holder(log, 0)
        kin = {other for other, its in snapshot.cursors.items() if its.holder(other, 0) == root}
        if len(kin) > 1:
            kin.update(holder for one in list(kin) for holder, _ in snapshot.cursors[one].ancestry)
            unseen = snapshot.named(Column.HOLDER, kin) & ~snapshot.shown_by(log, cursor)
            marked &= ~unseen[layout.firsts]
    return marked


def ranked_hits(
    owner: bytes, texts: Texts, rounds: Iterable[Scores], query: Query, damaged: list[str]
) -> Iterator[Hit]:
    """The best first, read from storage only as far as they are asked for."""
    seen: set[tuple[bytes, int, int]] = set()
    lowest = math.inf
    for scores in rounds:
        for hit in _hits(owner, texts, scores, query, seen, damaged):
            yield hit if hit.score <= lowest else replace(hit, score=lowest)
            lowest = min(lowest, hit.score)


def _hits(
    owner: bytes,
    texts: Texts,
    scores: Scores,
    query: Query,
    seen: set[tuple[bytes, int, int]],
    damaged: list[str],
) -> Iterator[Hit]:
    layout, snapshot = scores.layout, scores.layout.snapshot
    among = None if query.sessions is None else _logs(snapshot, query.sessions)
    for units in _best_first(scores.by_unit, min(query.limit or 32, 64)):
        choices = map(layout.passages, units)
        slots = [int(layout.slots[some][scores.by_passage[some].argmax()]) for some in choices]
        items = [snapshot.item(slot) for slot in slots]
        texts.fetch(items)
        for unit, slot, item in zip(units, slots, items, strict=True):
            if item[:3] in seen:
                continue
            seen.add(item[:3])
            try:
                source = texts.read(snapshot, item)
            except CorruptionError as error:
                _logger.warning("A hit cannot be read. %s", error)
                damaged.append(str(error))
                continue
            if source is None:
                continue
            passage, record = source.passage(item.passage), snapshot.record(slot)
            hit = partial(
                Hit,
                passage.text,
                MESSAGE if item.seq else snapshot.names.names[record[Column.LABEL]],
                record[Column.AT],
                record[Column.OFFSET],
                float(scores.by_unit[unit]),
                float(scores.relevance[unit]),
                owner,
                item.passage,
                len(source.passages) > 1,
                source.document,
            )
            if not item.seq:
                yield hit()
            elif cursor := snapshot.cursors.get(log := snapshot.showing(item, among)):
                yield hit(cursor.id, log, item.seq, item.version, passage.role, passage.speaker)


def choose(
    streams: Sequence[Iterator[Hit]], query: Query, text: str, reranker: Reranker | None
) -> list[Hit]:
    if query.limit == 0 or query.budget == 0:
        return []
    hits: Iterable[Hit] = heapq.merge(*streams, key=lambda hit: -hit.score)
    if reranker:
        best = list(islice(hits, max(_RERANKED, query.limit or 0)))
        hits = chain(_reranked(best, text, reranker), hits)
    chosen: list[Hit] = []
    left, passed_over = math.inf if query.budget is None else query.budget, 0
    refused = 0
    for hit in hits:
        if query.accept and not query.accept(hit):
            # Each was read from storage, and a turn must not cost more as repeats pile up.
            if query.relevant_only and (refused := refused + 1) >= _MOST_REFUSED:
                break
            continue
        cost = 0 if query.budget is None else query.cost(hit)
        if cost <= left:
            chosen.append(hit)
            left -= cost
        else:
            passed_over += 1
        if len(chosen) == query.limit or not left or (chosen and passed_over > _MOST_PASSED_OVER):
            break
    # What made the others worth giving may itself have been refused.
    is_moot = query.relevant_only and all(hit.relevance < RELEVANT for hit in chosen)
    return [] if is_moot else chosen


def _reranked(hits: list[Hit], text: str, reranker: Reranker) -> list[Hit]:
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
