"""What a session's model calls used and cost."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from threadkeep._context.inputs import Inputs, last_inputs, read_inputs
from threadkeep._context.pricing import Pricer
from threadkeep._context.profile import Prices
from threadkeep._formats.parts import Usage
from threadkeep._formats.record import Record
from threadkeep._log import clock, delegations, spending
from threadkeep._log.entries import Kind
from threadkeep._log.log import Log
from threadkeep._log.reader import Reader
from threadkeep._models.completion import total_usage


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One call of a model on a session's behalf."""

    purpose: str
    """Such as "reply" or "summary"."""
    model: str | None
    at: datetime
    usage: Usage
    cost: float | None
    """US dollars, or None if the model's prices are unknown."""


@dataclass(frozen=True, slots=True)
class Spending:
    """What `Session.usage` gives: each model call, oldest first, and their totals."""

    calls: Sequence[ModelCall]
    usage: Usage
    cost: float | None
    """US dollars in all, or None if any call's is unknown."""


def read_spending(log: Log, prices: dict[str, Prices]) -> Spending:
    pricer = Pricer(prices)

    def priced(purpose: str, model: str | None, at: int, usage: Usage, long: bool) -> ModelCall:
        cost = pricer.cost(model, usage, long_cache=long) if model else None
        return ModelCall(purpose, model, clock.to_datetime(at), usage, cost)

    calls = [priced("reply", *reply) for reply in log.read(lambda r: list(_replies(r)))]
    calls += [priced(c.purpose, c.model, c.at, c.usage, False) for c in spending.side_calls(log)]
    calls.sort(key=lambda call: call.at)
    total = total_usage(call.usage for call in calls)
    costs = [call.cost for call in calls if call.cost is not None]
    return Spending(calls, total, sum(costs) if len(costs) == len(calls) else None)


class Tally:
    """Counts sessions' tokens, in and out alike. Asked again, it reads only what is new."""

    def __init__(self) -> None:
        self._counted: dict[bytes, tuple[int, int]] = {}  # the last entry read, and the tokens

    def total(self, log: Log) -> int:
        """With its subagents', and with the replies that a fork inherited."""
        upto, tokens = self._counted.get(log.key, (0, 0))

        def count(reader: Reader) -> tuple[int, int]:
            new = (entry for entry in reader.entries(upto + 1) if entry.kind is Kind.MESSAGE)
            outcomes = (Record.from_body(reader.body(entry)).outcome for entry in new)
            return reader.upto, tokens + _tokens(o.usage for o in outcomes if o and o.usage)

        counted = self._counted[log.key] = log.read(count)
        beside = _tokens(call.usage for call in spending.side_calls(log))
        return counted[1] + beside + sum(map(self.total, delegations.children(log)))


def _tokens(usages: Iterable[Usage]) -> int:
    return sum(usage.input + usage.output for usage in usages)


def _replies(reader: Reader) -> Iterator[tuple[str | None, int, Usage, bool]]:
    """A fork pays only for its own. A reply that was withdrawn was paid for all the same."""
    start = reader.meta.base + 1
    inputs: Inputs | None = last_inputs(reader.before(start))
    for entry in reader.entries(start):
        if entry.kind is Kind.INPUTS:
            inputs = read_inputs(reader, entry)
        elif entry.kind is Kind.MESSAGE:
            record = Record.from_body(reader.body(entry))
            if (outcome := record.outcome) and outcome.usage:
                asked = inputs if inputs and inputs.format is record.format else None
                long = bool(asked and asked.settings.get("cache") == "long")
                # The name that was asked for tells Bedrock's price from the maker's.
                model = asked.model if asked and asked.model else outcome.model
                yield model, entry.at, outcome.usage, long and record.format.strict_turns
