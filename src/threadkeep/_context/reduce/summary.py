"""Summaries as a step of a reduction: when to ask for one, and when to show it."""

from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from threadkeep._context.entries import Reduction
from threadkeep._context.policy import Policy
from threadkeep._context.reduce.strategy import Reducer
from threadkeep._context.render.layout import Layout, Target
from threadkeep._context.window import Window
from threadkeep._context.wording import claim_line
from threadkeep._log.entries import Draft
from threadkeep._log.reader import Reader
from threadkeep._log.summaries import Claim, FoldEntry, Summary, current_claims, last_fold

# Shares of the room, which is the budget less the system prompt and tools.
_ASK_AT = 0.7
_LEFT_VERBATIM = 0.1  # by the time that the budget is reached, the newer turns have joined these
_SUMMARY = 0.2
LARGEST_SUMMARY_TOKENS = 3000


class SummarySpec(msgspec.Struct, frozen=True):
    end: int  # the first entry to leave verbatim
    tokens: int
    sections: tuple[str, ...]


class Summaries(Protocol):
    """Where summaries come from, when the store has a model."""

    def candidate(self, reader: Reader) -> Summary | None:
        """A finished summary that covers more than the one in force."""

    def ask(self, reader: Reader, occasion: str, order: Callable[[], SummarySpec]) -> None:
        """Have one prepared, once for each occasion."""

    def failure(self) -> str:
        """Why the last one failed, if it did."""


Condense = Callable[[Reader, int, int, Callable[[str], int], str | None], tuple[str, str]]
"""Hands over the messages before an entry, in so many tokens, building on the last packet."""


class Folder:
    """Wraps one use of a Reducer. `seq` is the entry that the reduction would become."""

    def __init__(
        self,
        reader: Reader,
        window: Window,
        reducer: Reducer,
        target: Target,
        policy: Policy,
        seq: int,
    ) -> None:
        self._reader = reader
        self._window = window
        self._reducer = reducer
        self._target = target
        self._policy = policy
        self._seq = seq

    def reduce(self, plan: Reduction, summaries: Summaries | None) -> tuple[Reduction, list[Draft]]:
        """The reduction, and the fold to log just after it if it adopts a summary."""
        if self._window.last_fold > plan.fold:
            seq, fold = last_fold(self._reader)
            plan = plan.changed(fold=seq)
            if fold.summary:
                afresh = plan.reason if plan.moved_at == self._seq else None
                plan = self._showing(plan, fold.summary, afresh)
        reduced = self._reducer.reduce(plan)
        # Less is lost by the steps that need no model, so a summary waits until turns have to go.
        drops_turns = reduced.start > plan.start and reduced.compaction == plan.compaction
        if summaries and drops_turns and (candidate := summaries.candidate(self._reader)):
            folded = self._showing(plan.changed(fold=self._seq + 1), candidate, None)
            folded = self._reducer.reduce(folded, force=self._fullness(folded) > _ASK_AT)
            if self._fullness(folded) <= 1:
                reason = f"{reduced.reason}, and older turns were folded into a summary"
                return folded.changed(reason=reason), [FoldEntry(candidate).draft()]
        if reduced.claims and self._fullness(reduced) > 1:
            bare = self._reducer.start_at(plan.changed(claims=()), plan.start)
            reason = f"{reduced.reason}, and the summary no longer fitted"
            reduced = self._reducer.reduce(bare, force=True).changed(reason=reason)
        return reduced, []

    def hand_over(self, plan: Reduction, condense: Condense) -> Reduction:
        dropped = plan.start > max(plan.compaction, 1) or (plan.packet and not plan.compaction)
        if plan.briefing is not None or not dropped:
            return plan

        def brief(tokens: int) -> tuple[str, str]:
            count = self._target.counter.text
            return condense(self._reader, plan.start, tokens, count, plan.packet)

        reason = plan.reason if plan.moved_at == self._seq else "older turns were handed over"
        return self._reducer.briefed(plan, self._allowance(plan), brief).changed(reason=reason)

    def ask_ahead(self, reader: Reader, plan: Reduction, summaries: Summaries) -> None:
        """Order the next summary in good time."""
        filling = self._fullness(plan) >= _ASK_AT
        if not filling and plan.start <= max(plan.summary_end, 1):
            return

        def order() -> SummarySpec:
            end = self._verbatim_from(plan) if filling else plan.start
            return SummarySpec(end, self._allowance(plan), tuple(self._policy.summary_sections))

        occasion = f"{plan.start}/{plan.fold}/{len(plan.shortened)}/{filling}"
        summaries.ask(reader, occasion, order)

    def _showing(self, plan: Reduction, summary: Summary, reason: str | None) -> Reduction:
        claims = claims_within(
            current_claims(self._reader, summary), self._allowance(plan), self._target.counter.text
        )
        # If all that followed it was withdrawn, the last turn that is left is shown again.
        is_followed = next(reversed(self._window.items), 0) >= summary.end
        shown = self._reducer.start_at(
            plan.changed(claims=claims, summary_end=summary.end),
            summary.end if is_followed else self._window.turn_start,
        )
        return shown.changed(
            reason=reason or f"entries before {summary.end} were folded into a summary"
        )

    def _room(self, layout: Layout, plan: Reduction) -> float:
        return max(self._target.inputs.budget / plan.scale - layout.fixed_tokens, 1)

    def _allowance(self, plan: Reduction) -> int:
        share = int(self._room(self._reducer.layout(plan), plan) * _SUMMARY)
        return self._policy.summary_tokens or min(share, LARGEST_SUMMARY_TOKENS)

    def _fullness(self, plan: Reduction) -> float:
        layout, tokens = self._reducer.layout(plan), self._reducer.size(plan)
        fixed = layout.fixed_tokens * tokens / layout.tokens
        room = self._target.inputs.budget - fixed
        return (tokens - fixed) / room if room > 0 else float("inf")

    def _verbatim_from(self, plan: Reduction) -> int:
        layout = self._reducer.layout(plan)
        room, turn_start = self._room(layout, plan), self._window.turn_start
        starts = set(self._reducer.starts(plan))
        end, tail = plan.start, 0
        for piece, size in zip(reversed(layout.pieces), reversed(layout.sizes), strict=True):
            tail += size
            if piece.seq in starts:
                # The open turn is folded into only when it is itself most of the request.
                reaches_turn = piece.seq == turn_start and tail < room / 2
                if end == plan.start or reaches_turn or tail <= room * _LEFT_VERBATIM:
                    end = piece.seq
        return end


def claims_within(
    claims: Sequence[Claim], tokens: int, count: Callable[[str], int]
) -> tuple[Claim, ...]:
    """Those that fit, in their order. Each section in turn keeps its newest."""
    places: dict[str, int] = {}
    ranked = []
    for claim in sorted(claims, key=lambda claim: -max(claim.entries)):
        places[claim.section] = place = places.get(claim.section, 0) + 1
        # The user's word is the hardest to get back, so it is given twice the share.
        ranked.append((place if claim.by == "user" else place * 2, claim))
    kept = set()
    for _, claim in sorted(ranked, key=lambda pair: pair[0]):
        if (size := count(claim_line(claim)) + 2) <= tokens:
            kept.add(claim)
            tokens -= size
    return tuple(claim for claim in claims if claim in kept)
