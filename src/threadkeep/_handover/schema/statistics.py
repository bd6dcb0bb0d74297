"""Merges a packet's statistics, exactly, and puts them into words."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise

from threadkeep._handover.schema.parts import Measure, Statistic, changed
from threadkeep._log.pins import Citation

OTHERS = "(various)"
Group = tuple[Statistic, ...]


def groups(statistics: Iterable[Statistic]) -> list[Group]:
    """Group statistics by line: a subject's outcomes, or one outcome of subjects met once."""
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
    """Whether a group says more than the record's line for each call does."""
    if _is_pooled(group):
        return False
    varies = any(m.least != m.most for one in group for m in one.measures.values())
    return group[0].custom or varies or any(one.failed and one.count > 1 for one in group)


def describe(group: Group) -> str:
    if _is_pooled(group):
        pooled: dict[object, Statistic] = {}
        for one in group:  # a mean over different subjects says nothing
            merge_into(pooled, changed(one, subject=OTHERS, measures={}))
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
    text = f"{'returned' if one.outcome == 'ok' and not one.custom else one.outcome} {times}"
    if one.failed:
        text = f'failed {times} with "{one.outcome}"'
    for name, measure in one.measures.items():
        spread = f" to {measure.most}, mean {measure.mean:.6g}" * (measure.least != measure.most)
        text += f", {name} {measure.least}{spread}"
    return text + (f" [{one.last}]" if one.count == 1 else f" [first {one.first}, last {one.last}]")


def merge_into(found: dict[object, Statistic], new: Statistic) -> None:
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
