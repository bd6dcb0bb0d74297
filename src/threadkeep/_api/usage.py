"""Reports on the ledger of model calls. They open no session."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cache
from typing import Any, NamedTuple

from threadkeep._errors import InputError
from threadkeep._log import catalog
from threadkeep._log.calls import ledger
from threadkeep._log.calls.misses import miss_of
from threadkeep._log.catalog import Whose
from threadkeep._models.completion import total_usage
from threadkeep._models.pricing import Pricer, all_cached, without_cache
from threadkeep._models.profile import Prices
from threadkeep._providers.parts import Usage
from threadkeep._storage import clock
from threadkeep._storage.database import Database

_SUMMED_AT_ONCE = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageRow:
    """The sum of some model calls. Of the first ten fields, those named in `by` are set.

    `user` and `session` are None for the calls of a user who was erased.
    """

    day: str | None = None
    """Such as "2026-12-01"."""
    month: str | None = None
    """Such as "2026-12"."""
    user: str | None = None
    app: str | None = None
    model: str | None = None
    session: str | None = None
    purpose: str | None = None
    """Such as "reply", "summary" or "memory"."""
    seq: int | None = None
    """The reply's entry in its session."""
    miss: str | None = None
    """Why these replies missed the cache: "expired", "system", "tools", "model", "settings",
    "reduction", "edit", "recall", "off" or "unknown". None for the calls that did not."""
    deleted: bool | None = None
    """Whether their session is gone. Another may have taken its id since."""
    calls: int
    usage: Usage
    cost: float | None
    """US dollars in all, or None if any call's is unknown."""
    unknown_calls: int
    """How many calls have no known cost."""
    known_cost: float
    """US dollars for all the other calls."""
    savings: float
    """How much more those would have cost with no prompt cache. Unused writes make it negative."""
    miss_cost: float | None = None
    """How much of `known_cost` a cache hit would have saved. None unless `by` has "miss"."""


class PricedCall(NamedTuple):
    """A call of the ledger, with whose it was and what it cost."""

    id: str  # the same at every reading
    log: bytes
    row: ledger.Row
    call: ledger.Call
    usage: Usage
    cost: float | None
    savings: float
    miss: str | None = None
    miss_cost: float = 0.0


class Costing:
    """Prices the ledger's calls: by the prices given, by those given for the call, or as listed."""

    def __init__(self, prices: Mapping[str, Prices] | None) -> None:
        self._pricer = Pricer(prices)
        self._given = prices or {}

    def cost_and_savings(self, call: ledger.Call, usage: Usage) -> tuple[float | None, float]:
        if call.priced and call.model not in self._given:
            return call.priced
        model, at = call.model, clock.to_datetime(call.at)
        cost = self._pricer.cost(model, usage, at, long_cache=call.long_cache)
        if cost is None or not (usage.cache_read or usage.cache_write):
            return cost, 0.0
        plain = self._pricer.cost(model, without_cache(usage), at)
        return cost, 0.0 if plain is None else plain - cost

    def miss_and_cost(
        self, before: ledger.Call | None, call: ledger.Call
    ) -> tuple[str | None, float]:
        """Why a reply missed the cache, if it did, and what a hit would have saved."""
        if (miss := miss_of(before, call)) is None:
            return None, 0.0
        usage, uncached = call.usage, call.uncached_cost
        hit = all_cached(usage)
        if uncached is None or call.model in self._given:
            at, listed = clock.to_datetime(call.at), replace(usage, billed=None)
            paid = self._pricer.cost(call.model, listed, at, long_cache=call.long_cache)
            least = self._pricer.cost(call.model, hit, at)
            uncached = 0.0 if paid is None or least is None else paid - least
        return miss.cause, uncached * miss.tokens / (hit.input - usage.cache_read)


def priced_calls(
    db: Database, whose: Whose, since: int | None, until: int | None, costing: Costing
) -> Iterator[PricedCall]:
    user = whose.user if isinstance(whose.user, str) else None
    for place, row in ledger.rows(db, user, since or 0, until):
        if whose.user in (..., row.user) and whose.app in (..., row.app):
            for position, call in enumerate(row.calls):
                if (since is None or since <= call.at) and (until is None or call.at < until):
                    usage, id = call.usage, f"{place.key.hex()}-{position}"
                    cost, savings = costing.cost_and_savings(call, usage)
                    yield PricedCall(id, ledger.log_of(place), row, call, usage, cost, savings)


def _with_misses(
    db: Database, calls: Iterable[PricedCall], since: int | None, costing: Costing
) -> Iterator[PricedCall]:
    """Compare each reply with the one before it, which may be older than the period."""
    replies: dict[bytes, list[PricedCall]] = defaultdict(list)
    for one in calls:
        if one.call.purpose == ledger.REPLY:
            replies[one.log].append(one)
        else:
            yield one
    for log, own in replies.items():
        own.sort(key=lambda one: _order(one.call))
        first, earlier = own[0], [*own[0].row.calls]
        if since is not None:
            earlier += ledger.replies_before(db, log, first.row.user, since)
        start = max(
            (c for c in earlier if _order(c) < _order(first.call)), key=_order, default=None
        )
        for before, one in zip([start, *(o.call for o in own)], own, strict=False):
            miss, cost = costing.miss_and_cost(before, one.call)
            yield one._replace(miss=miss, miss_cost=cost) if miss else one


def _order(call: ledger.Call) -> tuple[int, int]:
    return call.seq or 0, call.at


@dataclass(slots=True)
class _Sum:
    calls: int = 0
    unknown: int = 0
    cost: float = 0.0
    savings: float = 0.0
    miss_cost: float = 0.0
    usages: list[Usage] = field(default_factory=list)

    def add(self, one: PricedCall) -> None:
        self.calls += 1
        self.unknown += one.cost is None
        self.cost += one.cost or 0.0
        self.savings += one.savings
        self.miss_cost += one.miss_cost
        self.usages.append(one.usage)
        if len(self.usages) > _SUMMED_AT_ONCE:
            self.usages = [total_usage(self.usages)]

    def row(self, group: Mapping[str, Any]) -> UsageRow:
        return UsageRow(
            **group,
            calls=self.calls,
            usage=total_usage(self.usages),
            cost=None if self.unknown else self.cost,
            unknown_calls=self.unknown,
            known_cost=self.cost,
            savings=self.savings,
            miss_cost=self.miss_cost if "miss" in group else None,
        )


def report(
    db: Database,
    whose: Whose,
    since: clock.Time | date | None,
    until: clock.Time | date | None,
    by: str | Sequence[str],
    prices: Mapping[str, Prices] | None,
) -> list[UsageRow]:
    start, end = _read_bound(since, "since"), _read_bound(until, "until")
    if start and end and start[0] > end[0]:
        raise InputError("since is later than until. Swap them.")
    readers = _group_readers(db, (start or end or (0, 0))[1])
    names = [by] if isinstance(by, str) else by
    if not isinstance(names, Sequence) or not all(str(name) in readers for name in names):
        raise InputError(f"by is {by!r:.60}. Give any of these: {', '.join(readers)}.")
    sums: dict[tuple[str | int | None, ...], _Sum] = {} if names else {(): _Sum()}
    low, high = (bound[0] if bound else None for bound in (start, end))
    costing = Costing(prices)
    calls = priced_calls(db, whose, low, high, costing)
    for one in _with_misses(db, calls, low, costing) if "miss" in names else calls:
        group = tuple(readers[name](one) for name in names)
        if group not in sums:
            sums[group] = _Sum()
        sums[group].add(one)
    ordered = sorted(sums, key=lambda group: [(value is None, value) for value in group])
    return [sums[group].row(dict(zip(names, group, strict=True))) for group in ordered]


def _read_bound(value: clock.Time | date | None, place: str) -> tuple[int, int] | None:
    if isinstance(value, date) and not isinstance(value, datetime):
        value = value.isoformat()
    if isinstance(value, str) and re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", value):
        value += "-01"  # a month, as a report names it
    return None if value is None else clock.read_time(value, place)


def _group_readers(
    db: Database, offset: int
) -> dict[str, Callable[[PricedCall], str | int | None]]:
    @cache
    def name_of(day: int) -> str:
        return clock.to_datetime(day * clock.DAY).date().isoformat()

    @cache
    def is_gone(log: bytes) -> bool:
        return all(head.deleted for _, head in catalog.load(db, [log]))

    def day(one: PricedCall) -> str:
        return name_of((one.call.at + offset * clock.SECOND) // clock.DAY)

    return {
        "day": day,
        "month": lambda one: day(one)[:-3],
        "user": lambda one: one.row.user,
        "app": lambda one: one.row.app,
        "model": lambda one: one.call.model,
        "session": lambda one: one.row.session,
        "purpose": lambda one: one.call.purpose,
        "seq": lambda one: one.call.seq,
        "miss": lambda one: one.miss,
        "deleted": lambda one: one.row.session is not None and is_gone(one.log),
    }
