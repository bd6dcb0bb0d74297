"""Puts a summary in the place of dropped turns, and asks for one in good time."""

from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from threadkeep._context.entries import Reduction
from threadkeep._context.reduce import strategy, turns
from threadkeep._context.reduce.sizer import Sizer
from threadkeep._context.wording import claim_line
from threadkeep._log.reader import Reader
from threadkeep._log.summaries import Claim, Summary, current_claims, last_fold

# Shares of the room, which is the budget less the system prompt and tools.
_ASK_AT = 0.7
_LEFT_VERBATIM = 0.1  # by the time that the budget is reached, the newer turns have joined these
_SUMMARY = 0.2
LARGEST_SUMMARY_TOKENS = 3000


class SummarySpec(msgspec.Struct, frozen=True):
    """What a summarizer is asked for. It is stored beside the job."""

    end: int  # the first entry to leave verbatim
    tokens: int
    sections: tuple[str, ...]


class Summaries(Protocol):
    """Where summaries come from, when the store has a model."""

    def candidate(self, reader: Reader) -> Summary | None:
        """A finished summary that covers more than the one in force."""

    def ask(self, reader: Reader, occasion: str, spec: Callable[[], SummarySpec]) -> None:
        """Have one prepared, once for each occasion."""

    def failure(self) -> str:
        """Why the last one failed, if it did."""


def adopt(
    reader: Reader, sizer: Sizer, whole: Reduction, reduced: Reduction, summaries: Summaries
) -> tuple[Reduction, Summary] | None:
    """Adopt the background's summary, if `reduced` drops turns of `whole` and the summary fits.

    Returns the reduction that shows it, and the summary, to be logged just after that.
    """
    # Less is lost by the steps that need no model, so a summary waits until turns have to go.
    drops_turns = reduced.start > whole.start and reduced.compaction == whole.compaction
    if not drops_turns or not (candidate := summaries.candidate(reader)):
        return None
    shown = _showing(reader, sizer, whole.changed(fold=sizer.seq + 1), candidate, None)
    shown = strategy.fit(sizer, shown, force=_fullness(sizer, shown) > _ASK_AT)
    if _fullness(sizer, shown) > 1:
        return None
    reason = f"{reduced.reason}, and older turns were folded into a summary"
    return shown.changed(reason=reason), candidate


def show_logged(reader: Reader, sizer: Sizer, reduction: Reduction) -> Reduction:
    """Take up the summary that `Session.fold` or `undo_fold` logged since the last reduction."""
    seq, fold = last_fold(reader)
    reduction = reduction.changed(fold=seq)
    reason = reduction.reason if reduction.moved_at == sizer.seq else None
    return _showing(reader, sizer, reduction, fold.summary, reason) if fold.summary else reduction


def drop_if_too_long(sizer: Sizer, whole: Reduction, reduced: Reduction) -> Reduction:
    """If the summary keeps `reduced` over the budget, reduce `whole` again without it."""
    if _fullness(sizer, reduced) <= 1:
        return reduced
    bare = strategy.start_at(sizer, whole.changed(claims=()), whole.start)
    reason = f"{reduced.reason}, and the summary no longer fitted"
    return strategy.fit(sizer, bare, force=True).changed(reason=reason)


def ask_ahead(
    read: Callable[[], Reader], sizer: Sizer, reduction: Reduction, summaries: Summaries
) -> None:
    """Ask for the next summary once the request is filling up, or turns went without one."""
    filling = _fullness(sizer, reduction) >= _ASK_AT
    if not filling and reduction.start <= max(reduction.summary_end, 1):
        return

    def spec() -> SummarySpec:
        end = _verbatim_from(sizer, reduction) if filling else reduction.start
        return SummarySpec(end, _allowance(sizer, reduction), tuple(sizer.policy.summary_sections))

    occasion = f"{reduction.start}/{reduction.fold}/{len(reduction.shortened)}/{filling}"
    summaries.ask(read(), occasion, spec)


def _showing(
    reader: Reader, sizer: Sizer, reduction: Reduction, summary: Summary, reason: str | None
) -> Reduction:
    claims = claims_within(
        current_claims(reader, summary), _allowance(sizer, reduction), sizer.target.counter.text
    )
    # If all that followed it was withdrawn, the last turn that is left is shown again.
    is_followed = next(reversed(sizer.window.items), 0) >= summary.end
    start = summary.end if is_followed else sizer.turn_start
    reduction = reduction.changed(claims=claims, summary_end=summary.end)
    reason = reason or f"entries before {summary.end} were folded into a summary"
    return strategy.start_at(sizer, reduction, start).changed(reason=reason)


def _room(sizer: Sizer, reduction: Reduction) -> float:
    return max(sizer.budget / reduction.scale - sizer.layout(reduction).fixed_tokens, 1)


def _allowance(sizer: Sizer, reduction: Reduction) -> int:
    share = int(_room(sizer, reduction) * _SUMMARY)
    return sizer.policy.summary_tokens or min(share, LARGEST_SUMMARY_TOKENS)


def _fullness(sizer: Sizer, reduction: Reduction) -> float:
    layout, tokens = sizer.layout(reduction), sizer.size(reduction)
    fixed = layout.fixed_tokens * tokens / layout.tokens
    room = sizer.budget - fixed
    return (tokens - fixed) / room if room > 0 else float("inf")


def _verbatim_from(sizer: Sizer, reduction: Reduction) -> int:
    layout, room = sizer.layout(reduction), _room(sizer, reduction)
    starts = set(turns.starts(sizer, reduction, sizer.seq))
    end, tail = reduction.start, 0
    for piece, size in zip(reversed(layout.pieces), reversed(layout.sizes), strict=True):
        tail += size
        if piece.seq in starts:
            # The open turn is summarised only when it is itself most of the request.
            reaches_turn = piece.seq == sizer.turn_start and tail < room / 2
            if end == reduction.start or reaches_turn or tail <= room * _LEFT_VERBATIM:
                end = piece.seq
    return end


def claims_within(
    claims: Sequence[Claim], tokens: int, count: Callable[[str], int]
) -> tuple[Claim, ...]:
    """The claims that fit, in their order. Each section in turn keeps its newest."""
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
