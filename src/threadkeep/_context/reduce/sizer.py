"""Measures candidate reductions of one window against the budget."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cache, cached_property
from math import ceil
from typing import NamedTuple

from threadkeep._context.entries import Reduction
from threadkeep._context.policy import Policy
from threadkeep._context.render.layout import Layout, Target, lay_out
from threadkeep._context.tokens.calibration import RequestSize, measure
from threadkeep._context.window import ShownRecall, Window
from threadkeep._models.profile import ModelProfile


class Sized(NamedTuple):
    """A reduction, with the layout that it gives and the size of that layout."""

    reduction: Reduction
    layout: Layout
    size: RequestSize


class Sizer:
    """What every step of a reduction needs to know. `seq` is the entry that it would become.

    `scale` and `room` hold for the reduction that was given to `calibrated`.
    """

    def __init__(
        self,
        window: Window,
        target: Target,
        policy: Policy,
        binds_thinking: bool,
        seq: int,
        known: Sized | None = None,
        profile: ModelProfile | None = None,
    ) -> None:
        self.window = window
        self.target = target
        self.policy = policy
        self.binds_thinking = binds_thinking
        self.seq = seq
        self.profile = profile
        self.budget = target.inputs.budget
        self.last_reply = window.last_reply
        self.turn_start = window.turn_start
        self.scale = 1.0  # real tokens for each estimated one
        self.fixed = 0  # the tokens of the system prompt and tools
        self._last = [known]  # shared with calibrated copies

    @cached_property
    def count(self) -> Callable[[str], int]:
        """Counts a text once, since the record is drafted several times from the same lines."""
        return cache(self.target.counter.text)

    def sized(self, reduction: Reduction) -> Sized:
        if (last := self._last[0]) is None or last.reduction is not reduction:
            layout = lay_out(self.window, reduction, self.target)
            size = measure(self.window, reduction, layout, self.target)
            last = self._last[0] = Sized(reduction, layout, size)
        return last

    def layout(self, reduction: Reduction) -> Layout:
        return self.sized(reduction).layout

    def size(self, reduction: Reduction) -> int:
        """In tokens, or its media's load as a share of the budget, if that is more."""
        _, layout, size = self.sized(reduction)
        return max(size.tokens, ceil(layout.load.share * self.budget))

    def room(self, share: float) -> int:
        """A share of the room, which is the budget less the system prompt and tools."""
        return int(max(self.budget - self.fixed, 0) * share)

    def calibrated(self, reduction: Reduction) -> "Sizer":
        (_, layout, size), sizer = self.sized(reduction), copy(self)
        sizer.scale, sizer.fixed = size.scale, ceil(layout.fixed_tokens * size.scale)
        return sizer

    def with_budget(self, budget: int) -> "Sizer":
        target = Target(replace(self.target.inputs, budget=budget), self.target.counter)
        return Sizer(
            self.window, target, self.policy, self.binds_thinking, self.seq, None, self.profile
        )

    def with_recall(self, recall: ShownRecall) -> "Sizer":
        """One that also counts a recall which is not logged yet, or this one if that is empty."""
        if not recall.mentions:
            return self
        window = copy(self.window)
        window.recalls = [*window.recalls, recall]
        return Sizer(
            window, self.target, self.policy, self.binds_thinking, self.seq, None, self.profile
        )

    def moved(self, reduction: Reduction, within_turn: bool = False, **fields: object) -> Reduction:
        """The reduction with a change that moves the prefix, and without the thinking it costs."""
        thinking_from = reduction.thinking_from
        rules = self.target.inputs.rules
        within_turn = within_turn and not rules.keeps_thinking
        clears = (within_turn or self.policy.clear_thinking) and not rules.needs_thinking
        if self.binds_thinking or clears:
            cut = self.window.thinking_cut(self.binds_thinking or within_turn)
            thinking_from = max(thinking_from, cut)
        return reduction.changed(
            moved_at=self.seq, scale=self.scale, thinking_from=thinking_from, **fields
        )
