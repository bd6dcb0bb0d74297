"""Corrects the built-in estimate from the usage that providers reported in this log."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING

from threadkeep._context.entries import LARGEST_SCALE, Drift, Reduction
from threadkeep._providers.parts import Compaction, Opaque

if TYPE_CHECKING:
    from threadkeep._context.render.layout import Layout, Target
    from threadkeep._context.window import Window

_MARGIN = 1.1
_LEAST_PLAUSIBLE_RATIO = 0.2


@dataclass(frozen=True, slots=True)
class RequestSize:
    """The tokens of a request, and how many real ones an estimated one is taken for."""

    tokens: int
    scale: float
    reported: int = 0  # how many of the tokens a provider has counted


def measure(window: Window, reduction: Reduction, layout: Layout, target: Target) -> RequestSize:
    """Take the last measured prefix at its reported size, and estimate only what follows.

    New text may be unlike the old, so its estimate is scaled up but never down. After a change to
    the prefix, what was taken out is not known to have saved anything.
    """
    if target.inputs.own_counter:
        return RequestSize(layout.tokens, 1.0)
    drift = reduction.drift
    if drift is None or drift.at != reduction.moved_at:
        drift = Drift(reduction.moved_at, reduction.moved_at, 0, 0)
    reports = _reports(window, drift.since, layout, target)
    seq, estimated, reported = next(reports, (0, 0, 0))
    # A count that does not grow with the prompt is a placeholder, not a measurement.
    if not reported or reported == next(reports, (0, 0, 0))[2]:
        return RequestSize(ceil(layout.tokens * reduction.scale), reduction.scale)
    if seq >= reduction.moved_at:
        scale = _scale(reported, estimated)
        return RequestSize(reported + ceil((layout.tokens - estimated) * scale), scale, reported)
    scale = max(_scale(reported, max(estimated - drift.added + drift.removed, 1)), reduction.scale)
    most = reported + ceil((layout.tokens - estimated + drift.added) * scale)
    return RequestSize(min(most, ceil(layout.tokens * scale)), scale)


def _scale(reported: int, estimated: int) -> float:
    return round(min(max(reported / estimated * _MARGIN, 1.0), LARGEST_SCALE), 3)


def _reports(
    window: Window, since: int, layout: Layout, target: Target
) -> Iterator[tuple[int, int, int]]:
    """Replies, newest first, with the estimated and the reported size of what stands ahead."""
    for seq, estimated in layout.replies():
        if not since or seq < since:
            return
        item = window.items.get(seq)
        if item is None or item.held_by != seq or item.record.format is not target.format:
            continue
        outcome = item.record.outcome
        if not (reported := outcome and outcome.prompt_size):
            continue
        # A provider that ran tools or compacted adds up several prompts in one figure.
        is_one_prompt = not any(
            isinstance(p, Opaque | Compaction) for p in item.record.message.parts
        )
        if is_one_prompt and reported >= estimated * _LEAST_PLAUSIBLE_RATIO > 0:
            yield seq, estimated, reported
