"""Fits a packet to its budget. The exact part always stays, and what goes is listed."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any, Final

from threadkeep._context.entries import Fact
from threadkeep._context.task.excerpts import Value, listed, values_of
from threadkeep._context.task.selection import Selection
from threadkeep._errors import BudgetError
from threadkeep._handover.build import observations
from threadkeep._handover.build.record import TaskRecord
from threadkeep._handover.schema import statistics
from threadkeep._handover.schema.notes import (
    FRAMING,
    CountTokens,
    is_recorded,
    ours,
    posting,
    postings,
    record_line,
    record_note,
    shown_text,
    size_of,
)
from threadkeep._handover.schema.packet import Packet, from_value, to_value
from threadkeep._handover.schema.parts import Identifier, Item, Omission, changed, items_of
from threadkeep._log.pins import Citation

# The next question is unknown, so after what goes first, each kind gets a share of the room.
# One that needs less leaves its share to the others.
_FIRST: Final = (
    "constraints",
    "decisions",
    "grounds",
    "rejected",
    "next_action",
    "proposed",
    "marked",
)
_SHARES: Final = {"noted": 4, "statistics": 2, "results": 2}
# Of the room: the most that notes and that quoted results keep from the record's essentials.
_FOR_NOTES, _FOR_RESULTS = 0.4, 0.1
_FOR_GOAL, _FOR_OUTPUT = 0.55, 0.65
_MOST_RANGES = 50
_MOST_MISSES = 200
_REFILLS = 3
_WORD = re.compile(r"[a-z0-9]{3,}|[^\W\x00-\x7f]{2}")


@dataclass(frozen=True, eq=False)
class _Candidate:
    field: str
    value: Any  # an Item, or a group of statistics
    queue: str

    @cached_property
    def text(self) -> str:
        return self.value.text if isinstance(self.value, Item) else statistics.describe(self.value)

    @property
    def source(self) -> Citation | None:
        if isinstance(self.value, Item):
            return next((one for one in self.value.sources if one.session), None)
        cited: Citation = self.value[-1].last
        return cited


class PacketSelection:
    """Chooses among the parts of a packet that holds everything."""

    def __init__(self, everything: Packet, record: TaskRecord, count: CountTokens) -> None:
        self._everything = everything
        self._record = record
        self._count = cache(count)
        self._candidates = list(_candidates(everything))

    def exact(self) -> Packet:
        return self._packet([], {}, {})

    def within(self, budget: int, task: str | None) -> Packet:
        """The exact part, and as much of the rest as fits. `task` steers the choice."""
        room = budget - size_of(postings(self.exact()), self._count)
        # A tokenizer's counts do not add up exactly, so the whole has the last word.
        packet, size = self._sized(room, task)
        while size > budget and room > 0:
            room -= size - budget + room // 100
            packet, size = self._sized(room, task)
        # Each piece's count is rounded up, so many small ones leave room that only seemed used.
        more = budget - size
        for _ in range(_REFILLS):
            if room <= 0 or not budget / 50 < more < budget / 2:
                break
            fuller, grown = self._sized(room + more, task)
            if grown > budget:
                more //= 2
            elif grown > size:
                packet, size, room, more = fuller, grown, room + more, budget - grown
            else:
                break
        return changed(packet, budget=budget, tokens=size)

    def _sized(self, room: int, task: str | None) -> tuple[Packet, int]:
        packet = self._filling(room, task) if room > 0 else self.exact()
        return packet, size_of(postings(packet), self._count)

    def _filling(self, room: int, task: str | None) -> Packet:
        """Fill the room: what goes first, the record's essentials, notes, and then its details."""
        queues, chosen = _queues(self._candidates, task), list[_Candidate]()
        for candidate in chain.from_iterable(queues[name] for name in _FIRST):
            if self._cost(candidate) <= room:
                chosen.append(candidate)
                room -= self._cost(candidate)
        held = min(sum(map(self._cost, queues["noted"])), room * _FOR_NOTES)
        held += min(sum(map(self._cost, queues["statistics"])), room * _FOR_RESULTS)
        record, goal = self._record, self._everything.goal
        selection = Selection(
            record.facts,
            self._line_cost,
            self._count,
            in_view=record.in_goal if goal in record.goals else (),
            known=(value for _, value in values_of(goal.text if goal else "")),
        )
        frame = size_of([record_note("")], self._count) * bool(record.facts)
        if wanted := _words(task):
            selection.take_matching(lambda text: len(wanted & _words(text)), (room - held) / 3)
        selection.take_output((room - held - frame) * _FOR_OUTPUT, among=1)
        selection.take_essentials(room - held - frame, with_results=True)
        left = room - selection.spent - frame * bool(selection.spent)
        spent, misses = dict.fromkeys(_SHARES, 0.0), 0
        while misses < _MOST_MISSES and (name := self._next_queue(queues, spent)):
            if (cost := self._cost(candidate := queues[name].popleft())) <= left:
                chosen.append(candidate)
                left -= cost
                spent[name] += cost
            else:
                misses += 1
        selection.take_more(room - sum(spent.values()) - frame)
        return self._packet(chosen, selection.chosen, selection.loose)

    def _next_queue(
        self, queues: dict[str, deque[_Candidate]], spent: dict[str, float]
    ) -> str | None:
        """The one that would be furthest behind its share, were its next candidate taken."""

        def used(name: str) -> float:
            return (spent[name] + self._cost(queues[name][0])) / _SHARES[name]

        return min((name for name in _SHARES if queues[name]), key=used, default=None)

    def _cost(self, candidate: _Candidate) -> int:
        value = candidate.value
        is_item = isinstance(value, Item)
        note = posting(candidate.field, value) if is_item else ours("statistics", candidate.text)
        return self._count(shown_text(note)) + FRAMING

    def _line_cost(self, fact: Fact, text: str) -> int:
        if text and (item := self._record.item(fact, text)):
            return self._count(record_line(item, len(self._everything.lineage) - 1) + "\n")
        return self._count(f"#{fact.seq}\n")

    def _packet(
        self,
        chosen: Sequence[_Candidate],
        lines: Mapping[int, str],
        loose: Mapping[int, Sequence[Value]],
    ) -> Packet:
        everything, kept = self._everything, set(chosen)
        left = [one for one in self._candidates if one not in kept]
        gone = {(one.field, one.value) for one in left if isinstance(one.value, Item)}
        fields: dict[str, Any] = {}
        for name in {name for name, _ in gone}:
            held = getattr(everything, name)
            is_list = isinstance(held, tuple)
            fields[name] = (
                tuple(one for one in held if (name, one) not in gone) if is_list else None
            )
        record, identifiers = self._record, dict[str, Identifier]()
        recorded: dict[str, list[Item]] = {"verbatim": [], "steps": []}
        for n, fact in enumerate(record.facts):
            name, text = "steps" if fact.kind == "call" else "verbatim", lines.get(n)
            item = record.item(fact, text or fact.forms[0])
            for one in record.identifiers(fact, f"{text or ''} {listed(loose.get(n, ()))}"):
                if one.value not in identifiers or (one.field and not identifiers[one.value].field):
                    identifiers[one.value] = one
            if item and text:
                recorded[name].append(item)
            elif item and fact.kind != "assistant" and fact.seq not in record.in_goal:
                left.append(_Candidate(name, item, "record"))
        for name, items in recorded.items():
            held = fields.get(name, getattr(everything, name))
            others = [item for item in held if not is_recorded(item)]
            fields[name] = (*others, *items) if name == "steps" else (*items, *others)
        shown = {statistics.key_of(s) for c in chosen if c.field == "statistics" for s in c.value}
        return changed(
            everything,
            identifiers=tuple(identifiers.values()),
            statistics=tuple(
                changed(one, shown=True) if statistics.key_of(one) in shown else one
                for one in everything.statistics
            ),
            omitted=_omissions(everything, left),
            **fields,
        )


def within_budget(
    everything: Packet, record: TaskRecord, budget: int, count: CountTokens, task: str | None
) -> Packet:
    """The packet cut to its budget. Raises BudgetError if the exact part does not fit."""
    record.add_handed(everything)
    everything = _with_short_goal(everything, record, budget, count)
    selection = PacketSelection(everything, record, count)
    exact = list(postings(selection.exact()))
    if (needed := size_of(exact, count)) > budget:
        parts: dict[str, int] = {}
        for posted in exact:
            parts[posted.note.kind] = parts.get(posted.note.kind, 0) + size_of([posted], count)
        sizes = ", ".join(
            f"{kind} {parts[kind]:,}" for kind in sorted(parts, key=lambda k: -parts[k])
        )
        raise BudgetError(
            f"The packet's exact part needs {needed:,} tokens, and the budget is {budget:,}: "
            f"{sizes}. Raise the budget, give a shorter goal=, or withdraw what no longer holds.",
            budget=budget,
            parts=parts,
        )
    # Through the reader's checks, so that no packet is written that could not be resumed.
    return from_value(to_value(selection.within(budget, task)))


def _with_short_goal(packet: Packet, record: TaskRecord, budget: int, count: CountTokens) -> Packet:
    """A goal in the user's own words is shortened until it leaves room for the rest."""
    if packet.goal not in record.goals:
        return packet
    others = PacketSelection(changed(packet, goal=None), record, count).exact()
    room = (budget - size_of(postings(others), count)) * _FOR_GOAL
    fitting = (g for g in reversed(record.goals) if size_of([posting("goal", g)], count) <= room)
    return changed(packet, goal=next(fitting, record.goals[0]))


def is_exact(field: str, item: Item) -> bool:
    """Whether an item always stays. One that a model only proposed may go, whatever its kind."""
    return field == "goal" or (field in ("constraints", "decisions") and item.quote is None)


def _candidates(packet: Packet) -> Iterator[_Candidate]:
    for field, item in items_of(packet):
        if not is_exact(field, item) and not is_recorded(item):
            yield _Candidate(field, item, _queue_for(field, item))
    for group in filter(statistics.is_telling, statistics.groups(packet.statistics)):
        yield _Candidate("statistics", group, "statistics")


def _queue_for(field: str, item: Item) -> str:
    kind = (item.kind or "").removesuffix(observations.PART)
    if field in _FIRST:
        return field
    if item.quote is not None:
        return "proposed"
    if field != "verbatim":
        return "noted"
    return "grounds" if kind == observations.GROUNDS else "results" if kind else "marked"


def _words(text: str | None) -> set[str]:
    return set(_WORD.findall((text or "").casefold()))


def _queues(candidates: Sequence[_Candidate], task: str | None) -> dict[str, deque[_Candidate]]:
    wanted = _words(task)

    def worth(one: _Candidate) -> tuple[object, ...]:
        relevance = len(wanted & _words(one.text)) if wanted else 0
        if one.field == "statistics":
            urgent = any(statistic.failed for statistic in one.value)
        else:
            costly = (one.value.kind or "").startswith(observations.COSTLY)
            urgent = costly or one.field == "questions"
        return relevance, urgent, statistics.place(one.source or Citation())

    return {
        name: deque(sorted((c for c in candidates if c.queue == name), key=worth, reverse=True))
        for name in (*_FIRST, *_SHARES)
    }


def _omissions(packet: Packet, left: Sequence[_Candidate]) -> tuple[Omission, ...]:
    here = Citation(session=packet.source.session, hop=len(packet.lineage) - 1)
    counts = {(one.what, one.session, one.hop): one.count for one in packet.omitted}
    ranges = {(one.what, one.session, one.hop): list(one.entries) for one in packet.omitted}
    # A statistic that is not shown is still in the packet, so it is no omission.
    for one in (one for one in left if one.field != "statistics"):
        source = one.source or here
        key = (one.field, source.session or "", source.hop)
        counts[key] = counts.get(key, 0) + 1
        ranges.setdefault(key, []).extend([(source.seq, source.seq)] if source.seq else [])
    return tuple(
        Omission(what=key[0], count=count, session=key[1], hop=key[2], entries=_joined(ranges[key]))
        for key, count in counts.items()
    )


def _joined(ranges: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    joined: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if joined and low <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(high, joined[-1][1]))
        else:
            joined.append((low, high))
    if len(joined) > _MOST_RANGES:
        joined[: -_MOST_RANGES + 1] = [(joined[0][0], joined[-_MOST_RANGES][1])]
    return tuple(joined)
