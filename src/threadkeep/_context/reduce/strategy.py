"""Decides what a request leaves out: rarely, deeply, and with the least loss first."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import ceil

from threadkeep._context import wording
from threadkeep._context.entries import Reduction, Shortening
from threadkeep._context.policy import Policy
from threadkeep._context.reduce.compaction import from_compaction
from threadkeep._context.reduce.tool_results import (
    ToolPart,
    attachments,
    clearings,
    cut_to,
    of_kind,
    previews,
    spots_in,
)
from threadkeep._context.reduce.turns import choose_identifiers
from threadkeep._context.render.layout import Layout, Target, lay_out, shown_items, shown_recalls
from threadkeep._context.render.previews import full_text
from threadkeep._context.tokens.calibration import measure
from threadkeep._context.window import Window
from threadkeep._providers.parts import Call, Result, Thinking

# Shares of the room, which is the budget less the system prompt and tools.
_OVERSIZED_UNSEEN = 0.75  # the model asked for it and has yet to read it
_OVERSIZED_SEEN = 0.25
_PREVIEW = 0.2
_NOTE = 0.2
_CROWDED = 0.75
_LONGEST_PREVIEW_TOKENS = 2000
_BACKLOG_TURNS = 64

Brief = Callable[[int], tuple[str, str]]
"""From a number of tokens to a packet and its text."""


class Reducer:
    """Works on candidate reductions of one window. It changes nothing."""

    def __init__(
        self, window: Window, target: Target, policy: Policy, binds_thinking: bool, seq: int
    ) -> None:
        """`seq` is the entry that the reduction would become."""
        self._window = window
        self._target = target
        self._policy = policy
        self._binds = binds_thinking
        self._seq = seq
        self._budget = target.inputs.budget
        self._last_reply = window.last_reply
        self._turn_start = window.turn_start
        self._laid_out: tuple[Reduction, Layout] | None = None
        self._scale = 1.0
        self._fixed = 0

    def layout(self, plan: Reduction) -> Layout:
        if self._laid_out is None or self._laid_out[0] is not plan:
            self._laid_out = plan, lay_out(self._window, plan, self._target)
        return self._laid_out[1]

    def reduce(self, plan: Reduction, *, force: bool = False) -> Reduction:
        """`plan` itself if it will do. The result is over budget only if nothing would fit.

        `force` makes room even though the request still fits.
        """
        plan = from_compaction(self._window, plan, self._target, self._seq)
        self._calibrate(plan)
        if self._policy.window:
            plan = self._last_messages(plan, self._policy.window)
        if self._policy.offload and self._policy.offload_over:
            plan = self._offload(plan, self._spots(plan), self._policy.offload_over)
        size = self.size(plan)
        if size <= self._trigger(plan) and not force:
            return plan
        reason = f"the request had reached {size:,} tokens of its budget of {self._budget:,}"
        if size == ceil(self.layout(plan).weight * self._budget):
            reason = "the request's images and files had reached the provider's limit in bytes"
        if self._policy.offload:
            # A preview shows nothing of an image, so old turns go before one that is yet unseen.
            unseen = [
                s for s in self._spots(plan) if s.seq > self._last_reply and not s.holds_image
            ]
            plan = self._offload(plan, unseen, self._room(_OVERSIZED_UNSEEN))
        if force or self.size(plan) > self._trigger(plan):
            plan = self._make_room(plan)
        return plan.changed(reason=reason)

    def spare(self, plan: Reduction, *, reducing: bool) -> int:
        """How much more the open turn could hold, as the counter counts: as is, or at best."""
        self._calibrate(plan)
        size = self.size(plan)
        if reducing:
            least = self.size(self._deepest(plan, self._turn_start, self._policy.keep_results))
            size = min(size, least + min(self._policy.identifiers, self._room(_NOTE)) // 2)
        return int((self._budget - size - 1) / self._scale)

    def starts(self, plan: Reduction) -> list[int]:
        """Every entry that a request may start at, in order."""
        return self._starts(plan, self._seq)

    def start_at(self, plan: Reduction, start: int) -> Reduction:
        """Leave out what lies before `start`, and note the identifiers that it held."""
        self._calibrate(plan)
        plan = self._reopened(plan)
        if start > plan.start:
            plan = self._cut(plan, start)
        return self._with_note(plan, min(self._policy.identifiers, self._room(_NOTE)))

    def briefed(self, plan: Reduction, tokens: int, brief: Brief) -> Reduction:
        """With a handover of at most `tokens` in place of the note, if one fits."""
        self._calibrate(plan)
        bare = self._moved(plan, noted=False, identifiers=(), briefing="")
        packet, text = brief(max(min(tokens, self.spare(bare, reducing=False) - 4), 0))
        if text and self.size(shown := bare.changed(packet=packet, briefing=text)) <= self._budget:
            return shown
        return plan.changed(packet=packet, briefing="")

    def _calibrate(self, plan: Reduction) -> None:
        layout = self.layout(plan)
        self._scale = measure(self._window, plan, layout, self._target).scale
        self._fixed = ceil(layout.fixed_tokens * self._scale)

    def size(self, plan: Reduction) -> int:
        """In tokens, or the share of the budget that its images weigh in bytes, if that is more."""
        layout = self.layout(plan)
        tokens = measure(self._window, plan, layout, self._target).tokens
        return max(tokens, ceil(layout.weight * self._budget))

    def _room(self, share: float) -> int:
        return int(max(self._budget - self._fixed, 0) * share)

    def _trigger(self, plan: Reduction) -> int:
        # Reducing in mid-turn would cost that turn its thinking, so make room before it starts.
        if self._binds and self._policy.drop_turns and self._turn_start > self._last_reply:
            parts = (part for piece in self.layout(plan).pieces for part in piece.message.parts)
            if any(isinstance(part, Thinking) for part in parts):
                return min(self._fixed + self._room(0.85), self._budget)
        return self._budget

    def _make_room(self, plan: Reduction) -> Reduction:
        policy, budget = self._policy, self._budget
        boundary, spared = self._turn_start, policy.keep_results
        least = self.size(self._deepest(plan, boundary, spared))
        if least > budget:
            plan = self._without_recalls(plan, self._seq)
            boundary, spared = max(self._last_reply, self._turn_start), 0
            plan = self._shrink_last_step(plan, boundary)
            plan = self._drop_notes(plan, boundary)
            least = self.size(self._deepest(plan, boundary, spared))
        if least > budget:
            return self._deepest(plan, boundary, spared)
        # Old turns kept beside a turn that nearly fills the budget would only go a step later.
        crowded = boundary == self._turn_start and least > self._fixed + self._room(_CROWDED)
        share = 0 if crowded and policy.drop_turns else policy.reduce_to
        note = min(policy.identifiers, self._room(_NOTE), (budget - least) * 3 // 4)
        goal = max(least + int((budget - least) * share) - note, least)

        plan = self._reopened(plan)
        shortenings = self._shortenings(plan, boundary, spared)
        plan = self._without_backlog(goal, plan, shortenings, boundary) or self._until(
            goal, len(shortenings), lambda n: self._shorten(plan, shortenings[:n])
        )
        cuts = self._cuts(plan, boundary)
        plan = self._until(goal, len(cuts), lambda n: self._cut(plan, cuts[n - 1]) if n else plan)
        return self._with_note(plan, note)

    def _without_backlog(
        self, goal: int, plan: Reduction, shortenings: list[Shortening], boundary: int
    ) -> Reduction | None:
        """If the history's end is over the goal even when shortened, the rest goes unmeasured."""
        cuts, turns = self._cuts(plan, boundary), _BACKLOG_TURNS
        while turns < len(cuts):
            if self.size(end := self._cut(self._shorten(plan, shortenings), cuts[-turns])) > goal:
                return end
            turns *= 4
        return None

    def _until(self, goal: int, steps: int, take: Callable[[int], Reduction]) -> Reduction:
        """Take as few of the steps as reach the goal, or all of them."""
        if self.size(furthest := take(steps)) > goal:
            return furthest
        return take(bisect_left(range(steps), True, key=lambda n: self.size(take(n)) <= goal))

    def _deepest(self, plan: Reduction, boundary: int, spared: int) -> Reduction:
        """With every step taken on what lies before `boundary`."""
        plan = self._reopened(plan)
        if cuts := self._cuts(plan, boundary):
            plan = self._cut(plan, cuts[-1])
        return self._shorten(plan, self._shortenings(plan, boundary, spared))

    def _reopened(self, plan: Reduction) -> Reduction:
        """Without what can be made again: the note, and what earlier turns recalled."""
        plan = self._without_recalls(plan, self._turn_start)
        return self._moved(plan, noted=False, identifiers=(), briefing=None)

    def _without_recalls(self, plan: Reduction, before: int) -> Reduction:
        if any(recall.seq < before for recall in shown_recalls(self._window, plan)):
            return self._moved(plan, recalls_from=before)
        return plan

    def _moved(self, plan: Reduction, within_turn: bool = False, **fields: object) -> Reduction:
        thinking_from = plan.thinking_from
        if self._binds or within_turn or self._policy.clear_thinking:
            cut = self._window.thinking_cut(self._binds or within_turn)
            thinking_from = max(thinking_from, cut)
        return plan.changed(
            moved_at=self._seq, scale=self._scale, thinking_from=thinking_from, **fields
        )

    # Shortening calls and results

    def _spots(self, plan: Reduction) -> list[ToolPart]:
        return spots_in(shown_items(self._window, plan), self._target, self._policy)

    def _shorten(self, plan: Reduction, wanted: Sequence[Shortening]) -> Reduction:
        chars = {(short.seq, short.position): short.chars for short in plan.shortened}
        places = []
        for seq, position, length in wanted:
            if length < chars.get((seq, position), length + 1):
                chars[seq, position] = length
                places.append(seq)
        if not places:
            return plan
        plan = plan.changed(shortened=tuple(Shortening(*k, n) for k, n in sorted(chars.items())))
        seen = [seq for seq in places if seq <= self._last_reply]
        return self._moved(plan, within_turn=max(seen) >= self._turn_start) if seen else plan

    def _previews(self, spots: Sequence[ToolPart], over: int) -> list[Shortening]:
        preview = min(self._room(_PREVIEW), over // 2, _LONGEST_PREVIEW_TOKENS)
        return previews(spots, self._target, self._scale, over, preview)

    def _offload(self, plan: Reduction, spots: Sequence[ToolPart], over: int) -> Reduction:
        done = {short[:2] for short in plan.shortened}
        fresh = [spot for spot in spots if (spot.seq, spot.position) not in done]
        offloaded = self._shorten(plan, self._previews(fresh, over))
        return (
            plan if offloaded is plan else offloaded.changed(reason="a tool result was oversized")
        )

    def _shortenings(self, plan: Reduction, boundary: int, spared: int) -> list[Shortening]:
        """All that may be done before `boundary`, in the order to do it."""
        policy, spots = self._policy, self._spots(plan)
        older = [spot for spot in spots if spot.seq < boundary]
        steps = self._previews(older, self._room(_OVERSIZED_SEEN)) if policy.offload else []
        steps += clearings(spots, policy, boundary, spared)
        if policy.clear_results:
            items = shown_items(self._window, plan)
            steps += attachments(items, self._target, min(boundary, self._last_reply))
        return steps

    def _shrink_last_step(self, plan: Reduction, boundary: int) -> Reduction:
        """When the newest reply and its results do not fit even alone."""

        def least(candidate: Reduction) -> int:
            return self.size(self._deepest(candidate, boundary, 0))

        if least(plan) <= self._budget:
            return plan
        spots = [spot for spot in self._spots(plan) if spot.seq >= boundary]
        comfortable = self._fixed + self._room(_CROWDED)
        if self._policy.clear_inputs:
            plan = self._shorten(plan, cut_to(of_kind(spots, Call), 0))
        results = of_kind(spots, Result) if self._policy.offload else []
        chars = max((len(full_text(spot.part)) for spot in results), default=0)
        while chars and least(plan) > (comfortable if chars > 400 else self._budget):
            chars = min(chars // 2, self._budget * 4) if chars > 100 else 0
            plan = self._shorten(plan, cut_to(results, chars))
        return plan

    # Leaving messages out

    def _cuts(self, plan: Reduction, boundary: int) -> list[int]:
        """Where a request may start: at a turn, or at a later reply of the open turn."""
        return self._starts(plan, boundary) if self._policy.drop_turns else []

    def _starts(self, plan: Reduction, boundary: int) -> list[int]:
        items = [item for item in shown_items(self._window, plan) if item.seq >= plan.start]
        return [
            item.seq
            for before, item in pairwise(items)
            if item.seq <= boundary
            and (item.starts_turn or (item.seq == item.reply and before.seq > self._turn_start))
        ]

    def _cut(self, plan: Reduction, start: int) -> Reduction:
        items = self._window.items
        kept = sorted(s for s in {plan.compaction, self._turn_start} if s < start and s in items)
        left = (item for item in items.values() if item.seq < start)
        return self._moved(
            plan,
            within_turn=start > self._turn_start,
            start=start,
            kept=tuple(items[seq].version for seq in kept),
            shortened=tuple(short for short in plan.shortened if short.seq >= start),
            had_tools=plan.had_tools or any(item.record.message.calls for item in left),
        )

    def _last_messages(self, plan: Reduction, most: int) -> Reduction:
        seqs = [item.seq for item in shown_items(self._window, plan)]
        starts = self._starts(plan, self._seq)
        if len(seqs) <= most or not starts:
            return plan

        def count_from(start: int) -> int:
            return len(seqs) - bisect_left(seqs, start) + (start > self._turn_start > 0)

        start = next((start for start in starts if count_from(start) <= most), starts[-1])
        return self._cut(plan, start).changed(reason=f"the window holds the last {most} messages")

    def _drop_notes(self, plan: Reduction, boundary: int) -> Reduction:
        """The last resort. The oldest notes go first, and pins never do."""
        notes = [seq for seq, posted in self._window.board.items() if not posted.pinned]
        deepest = self._deepest(plan, boundary, 0)
        if not notes or self.size(deepest) <= self._budget:
            return plan
        bare = self.size(deepest.changed(notes_from=self._seq))
        goal = bare + max(self._budget - bare, 0) // 2
        chosen = self._until(
            goal, len(notes), lambda n: deepest.changed(notes_from=notes[n - 1] + 1 if n else 0)
        )
        return self._moved(plan, within_turn=True, notes_from=chosen.notes_from)

    def _with_note(self, plan: Reduction, tokens: int) -> Reduction:
        tokens = min(tokens, self._budget - self.size(plan))

        def fits(listing: str) -> bool:
            return self._target.counter.part(wording.left_out(listing)) * self._scale <= tokens - 1

        if not fits(""):
            return plan
        found = choose_identifiers(self._window, plan, self.layout(plan), fits)
        return plan.changed(noted=bool(found) or plan.start > 1, identifiers=found)
