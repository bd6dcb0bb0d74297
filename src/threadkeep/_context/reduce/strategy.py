"""Decides what a request leaves out: rarely, deeply, and with the least loss first."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import islice, takewhile
from math import ceil

from threadkeep._context.entries import MessageVersion, Reduction
from threadkeep._context.reduce import depth, record, tool_results, turns
from threadkeep._context.reduce.sizer import Sizer
from threadkeep._context.reduce.tool_results import candidates, cut_to, of_kind, shorten
from threadkeep._context.render.previews import full_text
from threadkeep._context.window import Window
from threadkeep._providers.parts import Call, Compaction, Result, Thinking

# Shares of the room, which is the budget less the system prompt and tools.
_LEAST_RECORD = 0.15
_CROWDED = 0.75
_BEFORE_THINKING = 0.85
_BACKLOG_TURNS = 64


def fit(sizer: Sizer, reduction: Reduction, *, force: bool = False) -> Reduction:
    """A reduction within the budget: the same one if it will do, and over it if nothing would.

    `force` makes room even though the request still fits.
    """
    reduction = _from_compaction(sizer, reduction)
    sizer, policy, budget = sizer.calibrated(reduction), sizer.policy, sizer.budget
    if policy.window:
        reduction = turns.keep_last(sizer, reduction, policy.window)
    if policy.offload and policy.offload_over:
        parts = candidates(sizer, reduction)
        reduction = tool_results.offload(sizer, reduction, parts, policy.offload_over)
    size = sizer.size(reduction)
    if size <= _trigger(sizer, reduction) and not force:
        return reduction
    reason = f"the request had reached {size:,} tokens of its budget of {budget:,}"
    if size == ceil((load := sizer.layout(reduction).load).share * budget):
        reason = f"the request's images and files had reached the provider's limit {load.limit}"
    if policy.offload:
        reduction = tool_results.offload_unseen(sizer, reduction)
    if force or sizer.size(reduction) > _trigger(sizer, reduction):
        reduction = _make_room(sizer, reduction)
    return reduction.changed(reason=reason)


def spare(sizer: Sizer, reduction: Reduction) -> int:
    """How many more tokens the request could hold, as the counter counts them."""
    return int((sizer.budget - sizer.size(reduction) - 1) / sizer.sized(reduction).size.scale)


def spare_at_best(sizer: Sizer, reduction: Reduction) -> int:
    """How many more it could hold once the earlier turns were reduced as far as they go."""
    sizer = sizer.calibrated(reduction)
    size = sizer.size(reduction)
    least = sizer.size(_deepest(sizer, reduction, sizer.turn_start, sizer.policy.keep_results))
    return int((sizer.budget - min(size, least + record.allowance(sizer) // 2) - 1) / sizer.scale)


def start_at(sizer: Sizer, reduction: Reduction, start: int) -> Reduction:
    """Leave out what lies before `start`, and record the task that it held."""
    sizer = sizer.calibrated(reduction)
    reduction = _reopened(sizer, reduction)
    if start > reduction.start:
        reduction = turns.cut(sizer, reduction, start)
    return record.with_record(sizer, reduction)


def _from_compaction(sizer: Sizer, reduction: Reduction) -> Reduction:
    """Start at the provider's newest compaction, if it is new, as it ignores what stands before."""
    window = sizer.window
    for item in reversed(window.items.values()):
        if item.seq <= max(reduction.compaction, reduction.start - 1):
            break
        if not item.compacts:
            continue
        parts = sizer.target.clean(item)[0].parts
        if any(isinstance(part, Compaction) for part in parts):
            is_alone = all(isinstance(p, Compaction) and p.stands_first for p in parts)
            # The provider ignores what stands before it, so no thinking depends on that.
            return reduction.changed(
                start=item.seq,
                compaction=item.seq,
                kept=_unanswered_before(window, item.seq) if is_alone else (),
                shortened=tuple(short for short in reduction.shortened if short.seq >= item.seq),
                moved_at=sizer.seq,
                reason=f"the provider compacted the conversation at entry {item.seq}",
            )
    return reduction


def _unanswered_before(window: Window, seq: int) -> tuple[MessageVersion, ...]:
    """The user's words that a compaction took in before they had a reply. They follow it."""
    earlier = (item for item in reversed(window.items.values()) if item.seq < seq)
    return tuple(item.version for item in takewhile(lambda i: i.starts_turn, earlier))[::-1]


def _trigger(sizer: Sizer, reduction: Reduction) -> int:
    # Reducing in mid-turn would cost that turn its thinking, so make room before it starts.
    if sizer.binds_thinking and sizer.policy.drop_turns and sizer.turn_start > sizer.last_reply:
        parts = (part for piece in sizer.layout(reduction).pieces for part in piece.message.parts)
        if any(isinstance(part, Thinking) for part in parts):
            return min(sizer.fixed + sizer.room(_BEFORE_THINKING), sizer.budget)
    return sizer.budget


def _make_room(sizer: Sizer, reduction: Reduction) -> Reduction:
    """Shorten tool results, then drop turns. The open turn is touched only if it has to be."""
    policy, budget = sizer.policy, sizer.budget
    boundary, spared = sizer.turn_start, policy.keep_results
    least = sizer.size(deepest := _deepest(sizer, reduction, boundary, spared))
    growth = _growth(sizer)
    needed = record.needed(sizer, deepest) if least <= budget else 0
    # If the next step would bring another reduction, one now saves writing the cache twice.
    is_running = sizer.last_reply > boundary and policy.drop_turns
    is_running &= not any(item.thinks for item in sizer.window.shown_items(deepest))
    if least + needed + growth * is_running > budget:
        if least > budget:
            reduction = _without_recalls(sizer, reduction, sizer.seq)
        boundary, spared = max(sizer.last_reply, sizer.turn_start), 0
        reduction = _drop_notes(sizer, _shrink_last_step(sizer, reduction, boundary), boundary)
        least = sizer.size(deepest := _deepest(sizer, reduction, boundary, spared))
        if least > budget:
            return deepest
        needed = record.needed(sizer, deepest)
    # Old turns kept beside a turn that nearly fills the budget would only go a step later.
    crowded = boundary == sizer.turn_start and least > sizer.fixed + sizer.room(_CROWDED)
    share = depth.share_to_keep(sizer, least + needed, growth)
    share = 0 if crowded and policy.drop_turns else share
    goal = least + int(max(budget - least - needed, 0) * share)

    whole = _reopened(sizer, reduction)
    steps = tool_results.shortenings(sizer, whole, boundary, spared)
    short = _without_backlog(sizer, goal, shorten(sizer, whole, steps), boundary) or _until(
        sizer, goal, len(steps), lambda n: shorten(sizer, whole, steps[:n])
    )
    cuts = _cuts(sizer, short, boundary)
    reduction = _until(
        sizer, goal, len(cuts), lambda n: turns.cut(sizer, short, cuts[n - 1]) if n else short
    )
    return record.with_record(sizer, reduction)


def _without_backlog(sizer: Sizer, goal: int, short: Reduction, boundary: int) -> Reduction | None:
    """If the history's end is over the goal even when shortened, the rest goes unmeasured."""
    cuts, kept = _cuts(sizer, short, boundary), _BACKLOG_TURNS
    while kept < len(cuts):
        if sizer.size(end := turns.cut(sizer, short, cuts[-kept])) > goal:
            return end
        kept *= 4
    return None


def _until(sizer: Sizer, goal: int, steps: int, take: Callable[[int], Reduction]) -> Reduction:
    """Take as few of the steps as reach the goal, or all of them."""
    if sizer.size(furthest := take(steps)) > goal:
        return furthest
    return take(bisect_left(range(steps), True, key=lambda n: sizer.size(take(n)) <= goal))


def _deepest(sizer: Sizer, reduction: Reduction, boundary: int, spared: int) -> Reduction:
    """The reduction with every step taken on what lies before `boundary`."""
    reduction = _reopened(sizer, reduction)
    if cuts := _cuts(sizer, reduction, boundary):
        reduction = turns.cut(sizer, reduction, cuts[-1])
    return shorten(sizer, reduction, tool_results.shortenings(sizer, reduction, boundary, spared))


def _cuts(sizer: Sizer, reduction: Reduction, boundary: int) -> list[int]:
    return turns.starts(sizer, reduction, boundary) if sizer.policy.drop_turns else []


def _growth(sizer: Sizer) -> float:
    """The tokens that a model call has lately added to the request."""
    items = list(islice(reversed(sizer.window.items.values()), _BACKLOG_TURNS))
    counter, calls = sizer.target.counter, len({item.reply for item in items if item.reply})
    parts = (p for item in items if not item.leading for p in sizer.target.clean(item)[0].parts)
    return max(sum(map(counter.part, parts)) * sizer.scale / max(calls, 1), 1)


def _reopened(sizer: Sizer, reduction: Reduction) -> Reduction:
    """The reduction without what can be made again: the record, and what earlier turns recalled."""
    reduction = _without_recalls(sizer, reduction, sizer.turn_start)
    return sizer.moved(reduction, briefing="")


def _without_recalls(sizer: Sizer, reduction: Reduction, before: int) -> Reduction:
    if any(recall.seq < before for recall in sizer.window.shown_recalls(reduction)):
        return sizer.moved(reduction, recalls_from=before)
    return reduction


def _shrink_last_step(sizer: Sizer, reduction: Reduction, boundary: int) -> Reduction:
    """Shorten the newest reply's calls and results, if they do not fit even alone."""

    def least(candidate: Reduction) -> int:
        return sizer.size(_deepest(sizer, candidate, boundary, 0))

    # A result that leaves no room to say what the task is cannot be acted on.
    deepest = _deepest(sizer, reduction, boundary, 0)
    needed = min(record.needed(sizer, deepest), sizer.room(_LEAST_RECORD))
    if least(reduction) + (needed if record.holds_words(sizer, deepest) else 0) <= sizer.budget:
        return reduction
    parts = [one for one in candidates(sizer, reduction) if one.seq >= boundary]
    if sizer.policy.clear_inputs:
        reduction = shorten(sizer, reduction, cut_to(of_kind(parts, Call), 0))
    results = of_kind(parts, Result) if sizer.policy.offload else []
    chars = max((len(full_text(one.part)) for one in results), default=0)
    goal = sizer.budget - needed
    while chars and least(reduction) > (goal if chars > 400 else sizer.budget):
        chars = min(chars * 3 // 4, sizer.budget * 4) if chars > 100 else 0
        reduction = shorten(sizer, reduction, cut_to(results, chars))
    return reduction


def _drop_notes(sizer: Sizer, reduction: Reduction, boundary: int) -> Reduction:
    """Drop notes as a last resort. The oldest go first, and pins never do."""
    notes = [seq for seq, posted in sizer.window.pins_and_notes.items() if not posted.pinned]
    deepest = _deepest(sizer, reduction, boundary, 0)
    if not notes or sizer.size(deepest) <= sizer.budget:
        return reduction
    bare = sizer.size(deepest.changed(notes_from=sizer.seq))
    goal = bare + max(sizer.budget - bare, 0) // 2
    chosen = _until(
        sizer, goal, len(notes), lambda n: deepest.changed(notes_from=notes[n - 1] + 1 if n else 0)
    )
    return sizer.moved(reduction, within_turn=True, notes_from=chosen.notes_from)
