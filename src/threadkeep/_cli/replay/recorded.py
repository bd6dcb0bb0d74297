"""Prices the calls that transcripts record, and finds the price for a replay's own figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from threadkeep._models.pricing import Pricer
from threadkeep._providers.parts import Usage
from threadkeep._transcripts.conversation import Conversation, OtherCall, fingerprint

_PROMPT = 1_000  # short enough for a model's lowest price


@dataclass(frozen=True, slots=True)
class Recorded:
    """The files' own calls, and the US dollars for an uncached input token of `model`."""

    calls: int
    known_cost: float
    unknown_calls: int
    model: str | None
    input_price: float | None


def price(conversations: Sequence[Conversation], model: str | None) -> Recorded:
    """Without a `model`, take the one that answered most."""
    pricer, now, calls = Pricer(), datetime.now(UTC), list(_calls(conversations))
    costs = [pricer.cost(call.model, call.usage, call.at or now) for call in calls]
    used = Counter(call.model for call in calls if call.model)
    model = model or max(used, key=used.__getitem__, default=None)
    prompt = pricer.cost(model, Usage(_PROMPT, 0), now)
    known = sum(filter(None, costs), 0.0)
    return Recorded(len(calls), known, costs.count(None), model, prompt and prompt / _PROMPT)


def _calls(conversations: Sequence[Conversation]) -> Iterator[OtherCall]:
    """Each call once, though branches and resumed sessions repeat it."""
    seen: set[object] = set()
    for one in conversations:
        yield from one.other_calls
        for turn in (turn for line in (one.turns, *one.branches) for turn in line):
            if (usage := turn.record.usage) and (outcome := turn.record.outcome):
                start = fingerprint(turn, may_grow=True) if one.may_branch else id(turn)
                if (key := (start, usage.input)) not in seen:
                    seen.add(key)
                    yield OtherCall(outcome.model or one.model or "", usage, turn.at)
