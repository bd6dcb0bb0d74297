"""What a session's model calls used and cost."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

import msgspec

from threadkeep._api.sessions.replies import LoggedReply, read_replies
from threadkeep._api.usage import Costing
from threadkeep._log import catalog, delegations
from threadkeep._log.calls import ledger, spending
from threadkeep._log.calls.billing import response_in
from threadkeep._log.calls.misses import EXPIRED, has_expired
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._models.completion import total_usage
from threadkeep._models.profile import Prices
from threadkeep._providers.parts import Usage
from threadkeep._storage import clock

_UNREPORTED = Usage(0, 0, unreported=1)


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One call of a model on a session's behalf."""

    purpose: str
    """Such as "reply" or "summary"."""
    model: str | None
    at: datetime
    usage: Usage
    cost: float | None
    """US dollars, or None if its usage or one of its prices is unknown."""
    seq: int | None = None
    """The reply's entry. None for a call whose reply is not in the log, such as a summary's."""
    miss_reasons: Sequence[str] = ()
    """Why it missed the cache, as far as the log tells: moves of the prefix, or a long pause."""
    miss: str | None = None
    """If its usage shows a miss, the cause in a word, as in `UsageRow.miss`."""
    miss_cost: float = 0.0
    """How much of its cost a cache hit would have saved."""


@dataclass(frozen=True, slots=True)
class Spending:
    """What `Session.usage` gives: each model call, oldest first, and their totals."""

    calls: Sequence[ModelCall]
    usage: Usage
    cost: float | None
    """US dollars in all, or None if any call's is unknown."""
    unknown_calls: int = 0
    """How many calls have no known cost."""
    known_cost: float = 0.0
    """US dollars for all the other calls."""


def read_spending(log: Log, prices: Mapping[str, Prices] | None) -> Spending:
    replies = log.read(read_replies)
    entered = list(ledger.of_session(log.db, log.key, log.meta))
    calls = sorted(_described(entered, replies, Costing(prices)), key=lambda call: call.at)
    total = total_usage(call.usage for call in calls)
    costs = [call.cost for call in calls if call.cost is not None]
    unknown = len(calls) - len(costs)
    return Spending(calls, total, None if unknown else sum(costs), unknown, sum(costs))


def read_turns(log: Log, prices: Mapping[str, Prices] | None) -> list[ModelCall]:
    replies = log.read(read_replies)
    ancestors = catalog.load(log.db, [key for key, _ in log.meta.ancestry])
    reach, entered = dict(log.meta.ancestry), {}
    for one in (*(ancestor for ancestor, _ in ancestors), log):
        for call in ledger.of_session(one.db, one.key, one.meta):
            if call.seq and call.seq <= reach.get(one.key, call.seq):
                entered[call.seq] = call
    for reply in replies:
        if reply.is_replacement:
            entered.pop(reply.seq, None)
        elif reply.seq not in entered:
            call = ledger.Call.of(ledger.REPLY, reply.model, reply.at, reply.usage or _UNREPORTED)
            entered[reply.seq] = msgspec.structs.replace(call, seq=reply.seq)
    return list(_described(entered.values(), replies, Costing(prices)))


def _described(
    calls: Iterable[ledger.Call], replies: Sequence[LoggedReply], costing: Costing
) -> Iterator[ModelCall]:
    """The calls in the order of their entries, each compared with the reply before it."""
    reasons: dict[int | None, Sequence[str]] = {
        reply.seq: (*map(str, reply.moves), *_expiry(before, reply))
        for before, reply in pairwise([None, *replies])
        if reply
    }
    ordered = sorted(calls, key=lambda call: call.seq or 0)
    for before, call in zip([None, *ordered], ordered, strict=False):
        is_second = before is not None and before.purpose == call.purpose == ledger.REPLY
        miss, miss_cost = costing.miss_and_cost(before if is_second else None, call)
        why = reasons.get(call.seq, ())
        if before and miss == EXPIRED and before.cache_minutes is None:
            why = (*why, f"{_passed(call.at - before.at)}, and a cache may not last that long")
        yield ModelCall(
            call.purpose,
            call.model,
            clock.to_datetime(call.at),
            call.usage,
            costing.cost_and_savings(call, call.usage)[0],
            call.seq,
            why,
            miss,
            miss_cost,
        )


class TokenTally:
    """Counts sessions' tokens, in and out alike. Asked again, it reads only what is new."""

    def __init__(self) -> None:
        self._counted: dict[bytes, tuple[int, int]] = {}  # the last entry read, and the tokens

    def total(self, log: Log) -> int:
        """With its subagents', and with the replies that a fork inherited."""
        upto, tokens = self._counted.get(log.key, (0, 0))

        def count(reader: Reader) -> tuple[int, int]:
            records = (response_in(reader, entry) for entry in reader.entries(upto + 1))
            return reader.upto, tokens + _tokens(r.usage for r in records if r and r.usage)

        counted = self._counted[log.key] = log.read(count)
        beside = _tokens(call.usage for call in spending.side_calls(log))
        return counted[1] + beside + sum(map(self.total, delegations.children(log)))


def _tokens(usages: Iterable[Usage]) -> int:
    return sum(usage.input + usage.output for usage in usages)


def _expiry(before: LoggedReply | None, reply: LoggedReply) -> Iterator[str]:
    """Name an expired cache as the cause of a miss, if the replies' times and usage bear it out."""
    if not (before and before.usage and before.asked and reply.usage) or reply.usage.unreported:
        return
    lifetime, pause = before.asked.cache_minutes, reply.at - before.at
    missed = reply.usage.cache_read < before.usage.cache_read + before.usage.cache_write
    if missed and has_expired(lifetime, pause):
        yield f"{_passed(pause)}, and the cache lasts {lifetime}"


def _passed(pause: int) -> str:
    return f"{pause / clock.SECOND / 60:,.1f} minutes passed since the reply before"
