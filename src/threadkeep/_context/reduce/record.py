"""Puts the record of the task in the place of dropped turns and cleared results."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import ceil

from threadkeep._context import identifiers, wording
from threadkeep._context.entries import Fact, Reduction
from threadkeep._context.reduce.sizer import Sizer
from threadkeep._context.render.layout import record_place
from threadkeep._context.task.excerpts import listed, values_of
from threadkeep._context.task.facts import counted, facts_of, opens_task, without_pruned
from threadkeep._context.task.selection import Selection, for_storing, worth_keeping
from threadkeep._context.window import LoggedMessage

# Of the room, which is the budget less the system prompt and tools. Each cached token is paid for
# in every request, so a large budget gives a smaller share.
_SHARE, _SHARE_OF_LARGE = 0.55, 0.06
_USUAL_TOKENS, _MOST_TOKENS = 1300, 3000
# Of what the turns in view leave free. A result that is fetched again costs more than one kept.
_RESULTS, _DETAIL = 0.85, 0.2
_WITH_RESULTS = 1.5  # times its allowance is what the record may take to show results whole


def allowance(sizer: Sizer) -> int:
    """The most tokens that the record may take, but for the results that it shows whole."""
    policy = sizer.policy
    if policy.handover and policy.summary_tokens:
        return policy.summary_tokens
    if not policy.identifiers and not policy.handover:
        return 0
    return min(sizer.room(_SHARE), max(_USUAL_TOKENS, sizer.room(_SHARE_OF_LARGE)), _MOST_TOKENS)


def needed(sizer: Sizer, reduction: Reduction) -> int:
    """The tokens that the essentials of what this reduction leaves out would take."""
    if not (tokens := allowance(sizer)):
        return 0
    selection, frame = _selection(sizer, reduction, _facts(sizer, reduction)), _frame(sizer)
    selection.take_essentials(tokens - frame)
    return ceil(selection.spent + frame) if selection.spent else 0


def holds_words(sizer: Sizer, reduction: Reduction) -> bool:
    """Whether the record is the only place for something that the user said about this task."""
    selection = _selection(sizer, reduction, _facts(sizer, reduction))
    selection.take_essentials(allowance(sizer))
    return any(selection.facts[n].kind == "user" for n in selection.chosen)


def with_record(sizer: Sizer, reduction: Reduction) -> Reduction:
    """Add the record of what is out of view, in the room that is left. It reads only the window."""
    bare = reduction.changed(briefing="")
    if not (most := allowance(sizer)):
        return bare.changed(facts=())
    facts, free = _facts(sizer, bare), sizer.budget - sizer.size(bare)
    is_fixed = sizer.policy.handover and sizer.policy.summary_tokens
    widest = most if is_fixed else int(most * _WITH_RESULTS)
    held, tokens = worth_keeping(facts, max(most, _USUAL_TOKENS)), min(widest, free - 1)
    frame, in_use = _frame(sizer), _in_use(sizer, bare)
    while tokens >= frame:
        selection = _selection(sizer, bare, facts)
        selection.take_essentials(min(tokens, most) - frame)
        selection.take_results(min(tokens, free * _RESULTS) - frame, in_use)
        selection.take_more(min(tokens, most, free * _DETAIL) - frame)
        chosen = _lines(selection)
        if not chosen and bare.start == 1:
            break
        shown = bare.changed(
            briefing=_text(sizer, bare, facts, chosen), facts=_held(facts, held, chosen)
        )
        # A tokenizer's counts do not add up exactly, so the whole has the last word.
        if (over := sizer.size(shown) - sizer.budget) <= 0:
            return shown
        tokens -= over + 8
    return bare.changed(facts=_held(facts, held, {}))


def rewritten(sizer: Sizer, reduction: Reduction) -> Reduction:
    """The reduction with its record written again, if an edit or a prune has outdated that."""
    if reduction.briefing is not None or not reduction.facts or sizer.policy.window:
        return reduction
    reason = reduction.reason if reduction.moved_at == sizer.seq else "the record was written again"
    sizer = sizer.calibrated(reduction)
    return with_record(sizer, sizer.moved(reduction, within_turn=True, reason=reason))


def _facts(sizer: Sizer, reduction: Reduction) -> list[Fact]:
    """Those that the last reduction carries, and those of what has gone out of view since."""
    window, start = sizer.window, reduction.start
    since = window.reduction.start
    carried = without_pruned(window.reduction.facts or (), window.watermark)
    carried = [fact for fact in carried if fact.seq < max(since, window.watermark)]
    items = [item for item in window.items.values() if item.seq >= since and not item.leading]
    is_start = window.watermark <= 1 and not any(fact.kind == "user" for fact in carried)
    is_start &= not window.reduction.compaction
    messages = [(item.seq, item.record.message) for item in items]
    found = facts_of(messages, is_start=is_start, before=_last_words(carried))
    cleared = {short.seq for short in reduction.shortened if not short.chars}
    gone = counted([*carried, *(fact for fact in found if fact.seq < start)])
    # A call that is still in view needs no line of its own, but for the values that it lost.
    lost = (f for f in found if f.seq >= start and f.kind == "call" and cleared & {*f.entries})
    return [*gone, *(fact.changed(acts=False, failed=False) for fact in lost if fact.values)]


def _in_use(sizer: Sizer, reduction: Reduction) -> set[str]:
    """The values that the messages in view speak of or pass to a tool."""
    messages = (item.record.message for item in sizer.window.shown_items(reduction))
    said = ([message.text, *(call.input for call in message.calls)] for message in messages)
    return {value for one in said for _, value in values_of(one)}


def _is_users(item: LoggedMessage) -> bool:
    return item.starts_turn and item.record.message.author == "user"


def _last_words(facts: Iterable[Fact]) -> str:
    return ["", *(fact.forms[-1] for fact in facts if fact.kind == "user")][-1]


def _selection(sizer: Sizer, reduction: Reduction, facts: Sequence[Fact]) -> Selection:
    items, count = sizer.window.shown_items(reduction), sizer.count
    pieces = sizer.layout(reduction).pieces
    said = [(i.seq, i.record.message.text) for i in items if _is_users(i)]
    gone = (fact for fact in facts if fact.kind == "user" and said and fact.seq < said[0][0])
    pairs = pairwise([(0, _last_words(gone)), *said])
    openings = (turn for (_, before), turn in pairs if opens_task(turn[1], before))
    task_start, request = max(openings, default=(0, ""))
    # Beside a summary, which says what the assistant said, its replies are not quoted too.
    summarised = {fact.seq for fact in facts if fact.kind == "assistant" and reduction.claims}
    return Selection(
        facts,
        lambda fact, text: (count(wording.record_line(fact, text)) + 1) * sizer.scale,
        lambda text: count(text) * sizer.scale,
        in_view=summarised | {item.seq for item in items},
        known=(value for piece in pieces for value in identifiers.values_in(piece.message)),
        value_tokens=sizer.policy.identifiers,
        task_start=task_start,
        request=request,
    )


def _frame(sizer: Sizer) -> int:
    empty = wording.record(f"{wording.RECORD_LEAD}\n{wording.RECORD_TURN_ABOVE}")
    return ceil(sizer.target.counter.part(empty) * sizer.scale)


def _lines(selection: Selection) -> dict[int, str]:
    texts, loose = selection.chosen, selection.loose
    return {
        n: wording.record_line(selection.facts[n], texts.get(n, ""), listed(loose.get(n, ())))
        for n in sorted({*texts, *loose})
    }


def _text(sizer: Sizer, reduction: Reduction, facts: Sequence[Fact], chosen: dict[int, str]) -> str:
    lines = [(facts[n].seq, line) for n, line in chosen.items()]
    place, items = record_place(sizer.window, reduction), sizer.window.shown_items(reduction)
    for seq in (item.seq for item in items if item.starts_turn and item.seq < place):
        if lines and lines[0][0] < seq:
            lines.append((seq, wording.RECORD_TURN_ABOVE))
    lines.sort(key=lambda line: line[0])
    return "\n".join([wording.RECORD_LEAD, *(line for _, line in lines)])


def _held(facts: Sequence[Fact], kept: Sequence[Fact], chosen: dict[int, str]) -> tuple[Fact, ...]:
    """What the reduction stores: the facts that it shows, and those that the next one may."""
    spare = {(fact.kind, fact.entries, fact.key): fact for fact in kept}
    held = (
        for_storing(fact, shown=True)
        if n in chosen
        else (one := spare.get((fact.kind, fact.entries, fact.key)))
        and for_storing(one, shown=False)
        for n, fact in enumerate(facts)
    )
    return tuple(filter(None, held))
