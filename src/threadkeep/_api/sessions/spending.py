"""What a session's model calls used and cost."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from threadkeep._api.sessions.replies import LoggedReply, ReplyWalk
from threadkeep._api.usage import Costing
from threadkeep._context.inputs import Inputs
from threadkeep._log import delegations
from threadkeep._log.calls import ledger, spending
from threadkeep._log.calls.billing import response_in
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._models.completion import total_usage
from threadkeep._models.profile import Prices
from threadkeep._providers.parts import Usage
from threadkeep._storage import clock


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
    costing = Costing(prices)
    replies = log.read(lambda reader: ReplyWalk(reader).go_on(reader))
    reasons: dict[int | None, Sequence[str]] = {
        reply.seq: (*map(str, reply.moves), *_expiry(before, reply))
        for before, reply in pairwise([None, *replies])
        if reply
    }
    calls = [
        ModelCall(
            call.purpose,
            call.model,
            clock.to_datetime(call.at),
            call.usage,
            costing.cost_and_savings(call, call.usage)[0],
            call.seq,
            reasons.get(call.seq, ()),
        )
        for call in ledger.of_session(log.db, log.key, log.meta)
    ]
    calls.sort(key=lambda call: call.at)
    total = total_usage(call.usage for call in calls)
    costs = [call.cost for call in calls if call.cost is not None]
    unknown = len(calls) - len(costs)
    return Spending(calls, total, None if unknown else sum(costs), unknown, sum(costs))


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
    lifetime = _cache_minutes(before.asked)
    pause = (reply.at - before.at) / clock.SECOND / 60
    missed = reply.usage.cache_read < before.usage.cache_read + before.usage.cache_write
    if missed and lifetime and pause > lifetime:
        yield f"{pause:,.1f} minutes passed since the reply before, and the cache lasts {lifetime}"


def _cache_minutes(inputs: Inputs) -> int | None:
    """The cache's lifetime, or None where the provider keeps it for as long as it sees fit."""
    cache = inputs.settings.get("cache")
    if cache == "off" or not inputs.rules.cache_markers:
        return None
    short, long = (5, 60) if inputs.format.strict_turns else (30, 12 * 60)
    return long if cache == "long" and inputs.rules.cache_long else short
