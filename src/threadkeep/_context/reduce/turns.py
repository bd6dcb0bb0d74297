"""Reduces a request by dropping its oldest turns, and notes the identifiers that they held."""

from bisect import bisect_left, bisect_right
from itertools import chain, islice, pairwise, zip_longest

from threadkeep._context import identifiers, wording
from threadkeep._context.entries import FoundIdentifier, Reduction
from threadkeep._context.reduce.sizer import Sizer

_MOST_CANDIDATES = 5000


def starts(sizer: Sizer, reduction: Reduction, upto: int) -> list[int]:
    """The entries that a request may start at: a turn, or a later reply of the open turn."""
    items = [item for item in sizer.window.shown_items(reduction) if item.seq >= reduction.start]
    return [
        item.seq
        for before, item in pairwise(items)
        if item.seq <= upto
        and (item.starts_turn or (item.seq == item.reply and before.seq > sizer.turn_start))
    ]


def cut(sizer: Sizer, reduction: Reduction, start: int) -> Reduction:
    """Drop the messages before `start`, but for the open turn's own and a provider's compaction."""
    items = sizer.window.items
    kept = sorted(s for s in {reduction.compaction, sizer.turn_start} if s < start and s in items)
    left = (item for item in items.values() if item.seq < start)
    return sizer.moved(
        reduction,
        within_turn=start > sizer.turn_start,
        start=start,
        kept=tuple(items[seq].version for seq in kept),
        shortened=tuple(short for short in reduction.shortened if short.seq >= start),
        had_tools=reduction.had_tools or any(item.record.message.calls for item in left),
    )


def keep_last(sizer: Sizer, reduction: Reduction, most: int) -> Reduction:
    """Drop turns until at most this many messages are left."""
    seqs = [item.seq for item in sizer.window.shown_items(reduction)]
    choices = starts(sizer, reduction, sizer.seq)
    if len(seqs) <= most or not choices:
        return reduction

    def count_from(start: int) -> int:
        return len(seqs) - bisect_left(seqs, start) + (start > sizer.turn_start > 0)

    start = next((start for start in choices if count_from(start) <= most), choices[-1])
    return cut(sizer, reduction, start).changed(reason=f"the window holds the last {most} messages")


def with_note(sizer: Sizer, reduction: Reduction, tokens: int) -> Reduction:
    """Add a note of at most `tokens` that lists the newest identifiers which are out of view."""
    tokens = min(tokens, sizer.budget - sizer.size(reduction))

    def fits(found: list[FoundIdentifier]) -> bool:
        note = wording.left_out(identifiers.listed(found))
        return sizer.target.counter.part(note) * sizer.scale <= tokens - 1

    if not fits([]):
        return reduction
    ranked = _hidden_identifiers(sizer, reduction)

    def first(count: int) -> list[FoundIdentifier]:
        return sorted(ranked[:count], key=lambda one: -one.seq)

    found = first(bisect_right(range(1, len(ranked) + 1), False, key=lambda n: not fits(first(n))))
    return reduction.changed(noted=bool(found) or reduction.start > 1, identifiers=tuple(found))


def _hidden_identifiers(sizer: Sizer, reduction: Reduction) -> list[FoundIdentifier]:
    window, pieces = sizer.window, sizer.layout(reduction).pieces
    whole = {item.seq for item in window.shown_items(reduction)}
    whole -= {short.seq for short in reduction.shortened}
    hidden = (i for i in reversed(window.items.values()) if not i.leading and i.seq not in whole)
    found = chain.from_iterable(identifiers.in_message(i.record.message, i.seq) for i in hidden)
    candidates = identifiers.distinct(
        chain(islice(found, _MOST_CANDIDATES), window.reduction.identifiers)
    )
    visible = {value for piece in pieces for value in identifiers.values_in(piece.message)}
    candidates = [one for one in candidates if one.value not in visible]
    # One search result can list hundreds, which must not crowd out those that were in use.
    used, seen = [c for c in candidates if c.used], [c for c in candidates if not c.used]
    return [one for pair in zip_longest(used, seen) for one in pair if one]
