"""Fits a packet to its budget. The exact part always stays, and what goes is listed."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

from threadkeep._errors import BudgetError
from threadkeep._handover.build import observations
from threadkeep._handover.schema import statistics
from threadkeep._handover.schema.notes import (
    FRAMING,
    CountTokens,
    ours,
    posting,
    postings,
    shown_text,
    size_of,
)
from threadkeep._handover.schema.packet import Packet, from_value, to_value
from threadkeep._handover.schema.parts import Identifier, Item, Omission, changed, items_of
from threadkeep._log.pins import Citation, Posted

# The next question is unknown, so after what goes first, each kind gets a share of the room.
# One that needs less leaves its share to the others.
_SHARES: Final = {
    "identifiers": 6,
    "noted": 4,
    "said": 2,
    "statistics": 2,
    "results": 2,
    "calls": 1,
}
_FIRST: Final = (
    "constraints",
    "decisions",
    "grounds",
    "rejected",
    "next_action",
    "proposed",
    "marked",
)
_MOST_RANGES = 50
_MOST_MISSES = 200
_WORD = re.compile(r"[a-z0-9]{3,}|[^\W\x00-\x7f]{2}")


@dataclass(frozen=True, eq=False)
class _Candidate:
    field: str
    value: Any  # an Item, an Identifier, or a group of statistics
    queue: str

    @cached_property
    def text(self) -> str:
        if isinstance(self.value, Identifier):
            return f"{self.value.field} {self.value.value}"
        return self.value.text if isinstance(self.value, Item) else statistics.describe(self.value)

    @property
    def source(self) -> Citation | None:
        if isinstance(self.value, Item):
            return next((one for one in self.value.sources if one.session), None)
        cited: Citation = self.value.source if self.field == "identifiers" else self.value[-1].last
        return cited


class PacketSelection:
    """Chooses among the parts of a packet that holds everything."""

    def __init__(
        self,
        everything: Packet,
        count: CountTokens,
        size: Callable[[Packet], int],
        render: Callable[[Posted], str],
    ) -> None:
        self._render = render
        self._everything = everything
        self._count = count
        self._size = size
        self._candidates = list(_candidates(everything))
        self._headings: set[object] = set()
        self._item_costs: dict[_Candidate, int] = {}

    def exact(self) -> Packet:
        return self._packet([])

    def within(self, budget: int, task: str | None = None) -> Packet:
        """The exact part, and as much of the rest as fits. `task` steers the choice."""
        room = budget - self._size(self.exact())
        queues = _queues(self._candidates, task)
        chosen: list[_Candidate] = []
        spent = dict.fromkeys(_SHARES, 0.0)
        misses = dict.fromkeys(queues, 0)
        while name := self._next_queue(queues, spent):
            candidate = queues[name].popleft()
            cost, headings = self._cost(candidate)
            if cost <= room:
                chosen.append(candidate)
                self._headings |= headings
                room -= cost
                spent[name] = spent.get(name, 0) + cost
            elif name in _SHARES:
                misses[name] += 1
                if misses[name] > _MOST_MISSES:
                    queues[name].clear()
        # A tokenizer's counts do not add up exactly, so the whole has the last word.
        while (size := self._size(packet := self._packet(chosen))) > budget and chosen:
            del chosen[-max(len(chosen) * (size - budget) // size // 2, 1) :]
        return changed(packet, budget=budget, tokens=size)

    def _next_queue(
        self, queues: dict[str, deque[_Candidate]], spent: dict[str, float]
    ) -> str | None:
        """The one that would be furthest behind its share, were its next candidate taken."""

        def used(name: str) -> float:
            return (spent[name] + self._cost(queues[name][0])[0]) / _SHARES[name]

        first = next((name for name in _FIRST if queues[name]), None)
        return first or min((name for name in _SHARES if queues[name]), key=used, default=None)

    def _cost(self, candidate: _Candidate) -> tuple[int, set[object]]:
        value = candidate.value
        if isinstance(value, Item):
            if candidate not in self._item_costs:
                text = self._render(posting(candidate.field, value))
                self._item_costs[candidate] = self._count(text) + FRAMING
            return self._item_costs[candidate], set()
        # The first of a kind pays for the note that they share, and so on for its line and field.
        parts: dict[object, str] = {candidate.field: self._render(ours(candidate.field, ""))}
        if isinstance(value, Identifier):
            here = value.source.hop == len(self._everything.lineage) - 1
            parts[value.source] = f"\n#{value.source.seq}" if here else f"\n{value.source}"
            parts[value.source, value.field] = f"{value.field}: " * bool(value.field)
        text = f"{value.value}, " if isinstance(value, Identifier) else f"{candidate.text}\n"
        new = "".join(part for key, part in parts.items() if key not in self._headings)
        framing = FRAMING * (candidate.field not in self._headings)
        return self._count(f"{new}{text} ") + framing, set(parts)

    def _packet(self, chosen: Sequence[_Candidate]) -> Packet:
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
        shown = {statistics.key_of(s) for c in chosen if c.field == "statistics" for s in c.value}
        return changed(
            everything,
            identifiers=tuple(one.value for one in chosen if one.field == "identifiers"),
            statistics=tuple(
                changed(one, shown=True) if statistics.key_of(one) in shown else one
                for one in everything.statistics
            ),
            omitted=_omissions(everything, left),
            **fields,
        )


def within_budget(everything: Packet, budget: int, count: CountTokens, task: str | None) -> Packet:
    """The packet cut to its budget. Raises BudgetError if the exact part does not fit."""
    selection = PacketSelection(
        everything, count, lambda packet: size_of(postings(packet), count), shown_text
    )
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


def is_exact(field: str, item: Item) -> bool:
    """Whether an item always stays. One that a model only proposed may go, whatever its kind."""
    return field == "goal" or (field in ("constraints", "decisions") and item.quote is None)


def _candidates(packet: Packet) -> Iterator[_Candidate]:
    for field, item in items_of(packet):
        if not is_exact(field, item):
            yield _Candidate(field, item, _queue_for(field, item))
    goal = packet.goal.text if packet.goal else ""
    for one in packet.identifiers:
        if one.field or one.value not in goal:
            yield _Candidate("identifiers", one, "identifiers")
    for group in filter(statistics.is_telling, statistics.groups(packet.statistics)):
        yield _Candidate("statistics", group, "statistics")


def _queue_for(field: str, item: Item) -> str:
    kind = (item.kind or "").removesuffix(observations.PART)
    if field in _FIRST:
        return field
    if item.quote is not None:
        return "proposed"
    if field != "verbatim":
        return "calls" if kind == observations.CALL else "noted"
    if kind in (observations.USER_WORDS, observations.LAST_REPLY):
        return "said"
    return "grounds" if kind == observations.GROUNDS else "results" if kind else "marked"


def _queues(candidates: Sequence[_Candidate], task: str | None) -> dict[str, deque[_Candidate]]:
    wanted = set(_WORD.findall((task or "").casefold()))

    def worth(one: _Candidate) -> tuple[object, ...]:
        relevance = len(wanted.intersection(_WORD.findall(one.text.casefold()))) if wanted else 0
        if one.field == "identifiers":
            return (relevance,)  # they come ranked
        if one.field == "statistics":
            urgent = any(statistic.failed for statistic in one.value)
        else:
            costly = (one.value.kind or "").startswith(observations.COSTLY)
            urgent = costly or one.field == "questions" or observations.sounds_binding(one.value)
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
