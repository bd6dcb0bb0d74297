"""Counts of what tools returned. Merging them is exact, so a handover never changes a count."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from fractions import Fraction
from itertools import pairwise
from typing import Any

from threadkeep._errors import InputError
from threadkeep._handover.build.transcript import AnsweredCall
from threadkeep._handover.outcomes import failure_of
from threadkeep._handover.schema.packet import Measure, Statistic, changed
from threadkeep._handover.schema.state import masked
from threadkeep._log.pins import Citation
from threadkeep._plain import fingerprint
from threadkeep._privacy.filter import mask_credentials

MOST_STATISTICS = 2000
OTHERS = "(various)"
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
Group = tuple[Statistic, ...]


def tally(
    earlier: Sequence[Statistic],
    exchanges: Iterable[AnsweredCall],
    reducers: Mapping[str, Reducer],
    most: int | None = None,
) -> tuple[Statistic, ...]:
    """The earlier counts with these results added, in the order of their last results."""
    found: dict[object, Statistic] = {}
    for statistic in earlier:
        _add(found, changed(statistic, shown=False))
    for exchange in exchanges:
        reducer = reducers.get(exchange.tool)
        for reading in _reduced(reducer, exchange) if reducer else [_read(exchange)]:
            _add(found, _counted_once(reading, exchange, custom=reducer is not None))
    return _bounded(list(found.values()), most or MOST_STATISTICS)


def subject_of(exchange: AnsweredCall) -> str:
    arguments = masked(exchange.call.input) if exchange.call else {}
    text = json.dumps(arguments, ensure_ascii=False, sort_keys=True, default=repr)
    if len(text) > _SUBJECT_CHARS:
        return f"{text[:_SUBJECT_CHARS]}… ({fingerprint(text)[:8]})"
    return text


def groups(statistics: Iterable[Statistic]) -> list[Group]:
    """What makes one line: a subject's outcomes, or one outcome of subjects that were met once."""
    by_subject: dict[object, list[Statistic]] = {}
    for one in statistics:
        by_subject.setdefault((one.tool, one.subject, one.custom), []).append(one)
    lines: dict[object, list[Statistic]] = {}
    for key, members in by_subject.items():
        one = members[0]
        alone = len(members) == one.count == 1 and not one.custom
        lines.setdefault((one.tool, one.outcome) if alone else key, []).extend(members)
    return [tuple(members) for members in lines.values()]


def is_telling(group: Group) -> bool:
    first = group[0]
    if _is_pooled(group):
        return first.failed or any(one.measures for one in group)
    return first.custom or len(group) > 1 or first.count > 1


def describe(group: Group) -> str:
    if _is_pooled(group):
        pooled: dict[object, Statistic] = {}
        for one in group:
            _add(pooled, changed(one, subject=OTHERS))
        group = tuple(pooled.values())
    text = f"{group[0].tool} {group[0].subject}: {_outcome(group[0])}"
    for before, one in pairwise(group):
        text += f"; {'then' if place(one.first) >= place(before.last) else 'and'} {_outcome(one)}"
    return text


def place(source: Citation) -> tuple[int, int]:
    return source.hop, source.seq or 0


def key_of(statistic: Statistic) -> tuple[object, ...]:
    return statistic.tool, statistic.subject, statistic.outcome, statistic.failed, statistic.custom


def _is_pooled(group: Group) -> bool:
    return group[0].subject != group[-1].subject


def _outcome(one: Statistic) -> str:
    times = "once" if one.count == 1 else f"{one.count} times"
    text = f"{'passed' if one.outcome == 'ok' else one.outcome} {times}"
    if one.failed:
        text = f'failed {times} with "{one.outcome}"'
    for name, measure in one.measures.items():
        spread = f" to {measure.most}, mean {measure.mean:.6g}" * (measure.least != measure.most)
        text += f", {name} {measure.least}{spread}"
    return text + (f" [{one.last}]" if one.count == 1 else f" [first {one.first}, last {one.last}]")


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


def _add(found: dict[object, Statistic], new: Statistic) -> None:
    if (old := found.pop(key_of(new), None)) is not None:
        measures = dict(old.measures)
        for name, measure in new.measures.items():
            measures[name] = _joined(measures[name], measure) if name in measures else measure
        first, last = min(old.first, new.first, key=place), max(new.last, old.last, key=place)
        new = changed(new, count=old.count + new.count, first=first, last=last, measures=measures)
    found[key_of(new)] = new


def _joined(one: Measure, other: Measure) -> Measure:
    return Measure(
        count=one.count + other.count,
        least=min(one.least, other.least),
        most=max(one.most, other.most),
        total=str(Fraction(one.total) + Fraction(other.total)),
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
        _add(found, one)
    return tuple(found.values())
