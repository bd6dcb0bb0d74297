"""Reduces a request by dropping its oldest turns."""

from bisect import bisect_left
from itertools import pairwise

from threadkeep._context.entries import Reduction
from threadkeep._context.reduce.sizer import Sizer


def starts(sizer: Sizer, reduction: Reduction, upto: int) -> list[int]:
    """The entries that a request may start at: a turn, or a later reply of the open turn."""
    items = [item for item in sizer.window.shown_items(reduction) if item.seq >= reduction.start]
    return [
        item.seq
        for before, item in pairwise(items)
        if item.seq <= upto
        and (item.starts_turn or (item.seq == item.reply and before.seq > sizer.turn_start))
    ]


def _kept_before(sizer: Sizer, reduction: Reduction, start: int) -> list[int]:
    seqs = {reduction.compaction, sizer.turn_start}
    return sorted(seq for seq in seqs if seq < start and seq in sizer.window.items)


def cut(sizer: Sizer, reduction: Reduction, start: int) -> Reduction:
    """Drop the messages before `start`, but for the open turn's own and a provider's compaction."""
    items, kept = sizer.window.items, _kept_before(sizer, reduction, start)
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
        return len(seqs) - bisect_left(seqs, start) + len(_kept_before(sizer, reduction, start))

    start = next((start for start in choices if count_from(start) <= most), choices[-1])
    return cut(sizer, reduction, start).changed(reason=f"the window holds the last {most} messages")
