"""Counts what tools returned, so that a packet can say "failed 12 times" in one line."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from fractions import Fraction
from typing import Any

from threadkeep._errors import InputError
from threadkeep._handover.build.transcript import AnsweredCall, failure_of
from threadkeep._handover.schema.parts import Measure, Statistic, changed
from threadkeep._handover.schema.statistics import OTHERS, key_of, merge_into
from threadkeep._plain import fingerprint
from threadkeep._privacy.filter import mask_credentials
from threadkeep._privacy.structures import masked

MOST_STATISTICS = 2000
_SUBJECT_CHARS = 160
_MOST_MEASURES = 8


@dataclass(frozen=True, slots=True)
class Reading:
    """What a reducer makes of a result. Those with one subject and outcome are counted together."""

    subject: str
    outcome: str = "ok"
    _: KW_ONLY
    failed: bool = False
    measures: Mapping[str, float] = field(default_factory=dict)
    """Numbers by name, of which a statistic keeps the range and the mean."""

    def __post_init__(self) -> None:
        if not isinstance(self.subject, str) or not isinstance(self.outcome, str):
            raise InputError("A Reading's subject and outcome must be strings.")
        if not isinstance(self.measures, Mapping) or not all(
            isinstance(name, str) and _is_number(number) for name, number in self.measures.items()
        ):
            raise InputError("A Reading's measures must be a dict of finite numbers by name.")


Reducer = Callable[[dict[str, Any], str], Reading | Iterable[Reading] | None]
"""Takes a call's arguments and its result's text."""


def tally(
    earlier: Sequence[Statistic],
    exchanges: Iterable[AnsweredCall],
    reducers: Mapping[str, Reducer],
    most: int | None = None,
) -> tuple[Statistic, ...]:
    """The earlier counts with these results added, in the order of their last results."""
    found: dict[object, Statistic] = {}
    for statistic in earlier:
        merge_into(found, changed(statistic, shown=False))
    for exchange in exchanges:
        reducer = reducers.get(exchange.tool)
        for reading in _reduced(reducer, exchange) if reducer else [_read(exchange)]:
            merge_into(found, _counted_once(reading, exchange, custom=reducer is not None))
    return _bounded(list(found.values()), most or MOST_STATISTICS)


def subject_of(exchange: AnsweredCall) -> str:
    arguments = masked(exchange.call.input) if exchange.call else {}
    text = json.dumps(arguments, ensure_ascii=False, sort_keys=True, default=repr)
    if len(text) > _SUBJECT_CHARS:
        return f"{text[:_SUBJECT_CHARS]}… ({fingerprint(text)[:8]})"
    return text


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _read(exchange: AnsweredCall) -> Reading:
    value, failure = exchange.value, failure_of(exchange)
    members = value.items() if isinstance(value, dict) else [("value", value)]
    numbers = [
        (name, number)
        for name, number in members
        if _is_number(number) and name != "id" and not name.endswith(("_id", "Id"))
    ]
    outcome = "ok" if failure is None else failure
    measures = dict(numbers[:_MOST_MEASURES])
    return Reading(subject_of(exchange), outcome, failed=failure is not None, measures=measures)


def _reduced(reducer: Reducer, exchange: AnsweredCall) -> list[Reading]:
    where = f"The reducer for {exchange.tool!r:.60}, given entry {exchange.source.seq},"
    try:
        given = reducer(masked(exchange.call.input) if exchange.call else {}, exchange.text)
        readings = list(given) if isinstance(given, Iterable) else [] if given is None else [given]
    except Exception as error:
        raise InputError(
            f"{where} raised {error!r:.200}. Have it return None for a result that it cannot read."
        ) from error
    if not all(isinstance(reading, Reading) for reading in readings):
        raise InputError(f"{where} must return a Reading, a list of them, or None.")
    return readings


def _counted_once(reading: Reading, exchange: AnsweredCall, *, custom: bool) -> Statistic:
    measures = {}
    for name, given in reading.measures.items():
        number = int(given) if isinstance(given, int) else float(given)
        total = str(Fraction(str(number)))
        measures[name] = Measure(count=1, least=number, most=number, total=total)
    return Statistic(
        tool=exchange.tool,
        subject=mask_credentials(reading.subject) if custom else reading.subject,
        outcome=mask_credentials(reading.outcome) if custom else reading.outcome,
        failed=bool(reading.failed),
        count=1,
        first=exchange.source,
        last=exchange.source,
        measures=measures,
        custom=custom,
    )


def _bounded(statistics: list[Statistic], most: int) -> tuple[Statistic, ...]:
    """Past the limit, the rarest give up their subjects. Each tool's totals stay exact."""
    named = [one for one in statistics if one.subject != OTHERS]
    rarest = sorted(named, key=lambda one: (one.count, one.failed))
    pooled = set(map(key_of, rarest[: max(len(named) - most, 0)]))
    found: dict[object, Statistic] = {}
    for one in statistics:
        if key_of(one) in pooled:
            one = changed(one, subject=OTHERS, outcome=OTHERS if one.failed else "ok")
        merge_into(found, one)
    return tuple(found.values())
