"""Builds a session's next request. `build_request` lists the steps, and each is defined below it.

Only two things write, and neither does so inside `Log.read`: recall's search may store its index,
and the commit logs what was decided, so that it is decided only once.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from threadkeep._context import overtaking, recall
from threadkeep._context.entries import RecallEntry, Reduction
from threadkeep._context.explain import Context, Facts, require_fit
from threadkeep._context.inputs import (
    Inputs,
    InputsChange,
    RequestSpec,
    draft_inputs,
    repeat_spec,
    swapped_tokens,
    why_moved,
)
from threadkeep._context.policy import Policy
from threadkeep._context.recall import Recaller
from threadkeep._context.reduce import images, record, strategy, summary
from threadkeep._context.reduce.allowance import with_room_for_documents
from threadkeep._context.reduce.sizer import Sized, Sizer
from threadkeep._context.reduce.summary import Summaries
from threadkeep._context.reduction_entry import draft_reduction
from threadkeep._context.render.layout import (
    Target,
    counter_for,
    lay_out,
    target_for,
    waiting_calls,
)
from threadkeep._context.render.request import write_request
from threadkeep._context.revalidation import revalidated
from threadkeep._context.tokens.calibration import measure
from threadkeep._context.window import PrefixChange, ShownRecall, Window
from threadkeep._log.calls.answers import request_id
from threadkeep._log.entries import Draft, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.summaries import FoldEntry, Summary
from threadkeep._log.writer import Log
from threadkeep._models.profile import known_rules
from threadkeep._providers.reduction import compacts, trigger_warnings
from threadkeep._search import setbacks
from threadkeep._storage.database import attempts

_LARGE_WINDOW_BYTES = 8_000_000


class Sources(NamedTuple):
    """What a request may draw on beside its own log. Higher layers plug these in."""

    summaries: Summaries | None = None
    recaller: Recaller | None = None


@dataclass
class Carried:
    """What one call leaves for the next, which then reads and counts only what is new."""

    sources: Sources
    window: Window | None = None
    target: Target | None = None

    def shed(self) -> None:
        """Call it after a reduction. A long history that it left out would crowd out others."""
        if self.window and self.window.size > _LARGE_WINDOW_BYTES:
            self.window = None


class _Start(NamedTuple):
    """Where a request stands once it has caught up with the log and the caller's inputs."""

    spec: RequestSpec
    sources: Sources  # those that the policy allows
    window: Window
    target: Target
    binds_thinking: bool
    logged: Reduction  # the one in force once `entries` are committed
    entries: list[Draft]  # which record new inputs, and recalled texts that are gone
    changes: list[PrefixChange]
    has_new_inputs: bool
    is_first: bool

    @property
    def seq(self) -> int:
        """The entry that a new reduction would become."""
        return self.window.upto + len(self.entries) + 1

    @property
    def can_count(self) -> bool:
        """A caller's counter cannot be logged. Without it, the reduction that it led to stands."""
        return self.target.inputs.own_counter == (self.spec.policy.count_tokens is not None)


class _Plan(NamedTuple):
    """A request while it is worked out. A step takes one plan and returns the next."""

    start: _Start
    reader: Reader
    sizer: Sizer
    reduction: Reduction
    adopted: Summary | None = None
    recalled: ShownRecall | None = None


class _OvertakenError(Exception):
    """Another writer changed what the request is built from, between two reads of one attempt."""


def build_request(
    log: Log,
    spec: RequestSpec | None,
    cache: Carried,
    *,
    write: bool,
    at: int | None = None,
    counted: RequestSpec | None = None,
) -> Context:
    """The next request, or the one as of entry `at`.

    No spec repeats the last request's. The log cannot hold a caller's counter, so that one is taken
    from `counted` if it is of the same request.
    """

    def read(reader: Reader) -> _Plan:
        # 1. Catch up.
        start = _catch_up(reader, spec, counted, cache)
        target, policy, binds = start.target, start.spec.policy, start.binds_thinking
        window, reduction = revalidated(
            reader, start.window, start.logged, target.inputs, binds, start.seq
        )
        # 2. Lay out.
        layout = lay_out(window, reduction, target)
        # 3. Count.
        sized = Sized(reduction, layout, measure(window, reduction, layout, target))
        sizer = Sizer(window, target, policy, binds, start.seq, sized, start.spec.profile)
        plan = _Plan(start, reader, sizer, reduction)
        # 4. Reduce.
        if start.spec.thinking_refused:
            plan = _drop_thinking(plan)
        if start.spec.shrink_to is not None:
            plan = _shrink(plan, start.spec.shrink_to)
        return _reduce(plan) if start.can_count else plan

    for _ in attempts(log.name):
        plan = log.read(read, at)
        # 5. Recall.
        try:
            plan = _recall(log, plan, write) if at is None else plan
        except _OvertakenError:
            continue
        # 6. Render.
        entries = _entries(plan) if write else []
        context = _render(plan, plan.reader.upto + len(entries), is_past=at is not None)
        # 7. Commit.
        if (passed := _commit(log, plan, entries) if write else 0) is not None:
            if write and plan.reduction is not plan.start.logged:
                cache.shed()
            return overtaking.renumbered(context, plan.reader.upto, passed)
    raise AssertionError("attempts() ends by raising")


def _catch_up(
    reader: Reader, spec: RequestSpec | None, counted: RequestSpec | None, cache: Carried
) -> _Start:
    """Read the new entries, and notice what the caller and the user's memory have changed."""
    # Taken out while it changes, so that a failed read cannot leave half an update behind.
    window, cache.window = cache.window, None
    if window and not reader.holds(window.mark):
        window = None
    if window is None or not window.catch_up(reader):
        window = Window(reader, earlier=window)
    cache.window, old, target = window, window.inputs, cache.target
    sources = cache.sources

    if spec is None:
        given = counted.policy.count_tokens if counted and counted.inputs == old else None
        spec = repeat_spec(old, given)
    counter = counter_for(spec.inputs, spec.policy.count_tokens, target)
    spec = with_room_for_documents(spec, window, counter)
    # The logged inputs are sent when they are equal, since they may order their keys otherwise.
    inputs = old if old and old == spec.inputs else spec.inputs
    binds = _binds_thinking(window, inputs)
    logged, changes = window.reduction, list(window.moves)
    entries: list[Draft] = []
    # First, since a change of inputs measures the request with what it recalled.
    removal = recall.refresh(window, sources.recaller)
    if inputs is not old:
        if old and (old.format, old.model, old.own_counter) == (inputs.format, inputs.model, False):
            before = target = target_for(old, None, target)
        else:
            before = None
        change, seq = _inputs_change(window, inputs, binds, before), window.upto + 1
        logged = window.changing_inputs(logged, change, seq)
        changes += [PrefixChange(seq, change.moved, Kind.INPUTS)] if change.moved else []
        entries.append(draft_inputs(inputs, change))
    if removal:
        logged, removed = window.removing(logged, removal, window.upto + len(entries) + 1)
        changes.append(removed)
        entries.append(removal.draft())
    cache.target = target = target_for(inputs, spec.policy.count_tokens, target)
    sources, is_first = _allowed(sources, spec.policy), old is None or window.is_first_request
    return _Start(
        spec, sources, window, target, binds, logged, entries, changes, inputs is not old, is_first
    )


def _binds_thinking(window: Window, inputs: Inputs) -> bool:
    """Whether the model refuses thinking that was signed over another prefix."""
    if inputs.rules.binds_thinking or window.reduction.binds_thinking:
        return True
    if inputs.model and inputs.rules.names_model:
        return False
    # With no name, or only an alias, the replies say which model it is.
    outcomes = (item.record.outcome for item in reversed(window.items.values()) if item.reply)
    model = next((outcome.model for outcome in outcomes if outcome and outcome.model), None)
    return known_rules(inputs.format.name, model).binds_thinking


def _inputs_change(window: Window, new: Inputs, binds: bool, before: Target | None) -> InputsChange:
    """`before` is the old inputs' target, if what their replies reported still applies."""
    old, reduction = window.inputs, window.reduction
    if old is None:
        # A logged history was made under its own system prompt.
        system = new.system_record()
        logged = [item.record.message.text for item in window.leading]
        replaced = system is not None and logged not in ([], [system.message.text])
        cut = window.thinking_cut(binds) if replaced else reduction.thinking_from
        return InputsChange(None, cut, 1.0, first=True)
    scale, swapped = 1.0, None
    if before:
        scale = measure(window, reduction, lay_out(window, reduction, before), before).scale
        swapped = swapped_tokens(old, new)
    moved = why_moved(old, new)
    foreign = old.format is not new.format or new.format.vendors_differ(old.model, new.model)
    cut = window.thinking_cut(binds or foreign)
    if new.rules.needs_thinking and old.model == new.model and not foreign:
        cut = reduction.thinking_from
    return InputsChange(moved, cut if moved else reduction.thinking_from, scale, swapped=swapped)


def _allowed(sources: Sources, policy: Policy) -> Sources:
    """Dropped turns give way to a summary only under some policies."""
    drops = policy.drop_turns and not policy.window and not compacts(policy.provider)
    return Sources(
        sources.summaries if drops and policy.summarize and not policy.handover else None,
        sources.recaller if policy.recall != 0 else None,
    )


def _reduce(plan: _Plan) -> _Plan:
    """Bring the request within its budget, and put a summary and the record where turns went."""
    reader, sizer, sources = plan.reader, plan.sizer, plan.start.sources
    whole = plan.reduction
    if sizer.window.last_fold > whole.fold:
        whole = summary.show_logged(reader, sizer, whole)
    reduction, adopted = strategy.fit(sizer, whole), plan.adopted
    may_adopt = sources.summaries if adopted is None else None
    if may_adopt and (found := summary.adopt(reader, sizer, whole, reduction, may_adopt)):
        reduction, adopted = found
    elif reduction.claims:
        reduction = summary.drop_if_too_long(sizer, whole, reduction)
    reduction = record.rewritten(sizer, images.scale_if_many(sizer, reduction))
    return plan._replace(reduction=reduction, adopted=adopted)


def _drop_thinking(plan: _Plan) -> _Plan:
    """Leave out all thinking so far, as the provider refused some, and expect that from now on."""
    reduction = plan.reduction.changed(
        thinking_from=plan.sizer.window.upto + 1,
        binds_thinking=True,
        moved_at=plan.start.seq,
        reason="the provider refused thinking that was signed over another prefix",
    )
    return plan._replace(reduction=reduction)


def _shrink(plan: _Plan, share: float) -> _Plan:
    """Cut the history to this share of its size, as the provider found the request too long."""
    sizer = plan.sizer
    layout, tokens = sizer.layout(plan.reduction), min(sizer.size(plan.reduction), sizer.budget)
    fixed = layout.fixed_tokens * tokens // layout.tokens
    smaller = sizer.with_budget(fixed + int((tokens - fixed) * share))
    shrunk = _reduce(plan._replace(sizer=smaller))
    reduction = shrunk.reduction.changed(reason="the provider counted more tokens than would fit")
    return plan._replace(reduction=reduction, adopted=shrunk.adopted)


def _recall(log: Log, plan: _Plan, write: bool) -> _Plan:
    """Add what memory holds for a new turn, and make room for it.

    A search may store its index, which marks the session's head. So it runs between two reads.
    """
    start, bare, recaller = plan.start, plan.sizer, plan.start.sources.recaller
    if not (recaller and start.can_count and (log.meta.user is not None or bare.policy.scopes)):
        return plan
    window, query = bare.window, recall.open_query(bare.window)

    def in_view(reduction: Reduction) -> tuple[int, int]:
        return reduction.start, len(window.shown_recalls(reduction))

    def search(plan: _Plan, room: int) -> _Plan:
        found = recall.choose(recaller, bare, plan.reduction, query, room, write=write)
        return plan._replace(recalled=found, sizer=bare.with_recall(found))

    def resume(plan: _Plan, reader: Reader, *, make_room: bool = False) -> _Plan:
        if not reader.holds(window.mark) or (write and overtaking.matters(reader, window.upto)):
            raise _OvertakenError
        plan = plan._replace(reader=reader.before(window.upto + 1))
        return _reduce(plan) if make_room else plan

    before = in_view(plan.reduction)
    if query is None and before[1] == in_view(start.logged)[1]:
        return plan
    room = strategy.spare(bare, plan.reduction)
    if query is None:
        # The reduction took the profile and the rules out of view. Fetching them needs no index.
        again = search(plan, room // 2)
        return again if again.sizer is not bare else plan
    if room < recall.allowance(bare.policy, bare.budget)[0] and start.spec.shrink_to is None:
        room = strategy.spare_at_best(bare, plan.reduction)
    plan = search(plan, room)
    plan = log.read(partial(resume, plan, make_room=plan.sizer is not bare))
    if in_view(plan.reduction) != before:
        # Making room changed what is in view, and with that what is worth recalling.
        plan = log.read(partial(resume, search(plan, strategy.spare(bare, plan.reduction))))
    return plan


def _render(plan: _Plan, head: int, *, is_past: bool) -> Context:
    """Write the request in the provider's format. Raises BudgetError if it does not fit."""
    start, reduction, window = plan.start, plan.reduction, plan.sizer.window
    target, policy = start.target, start.spec.policy
    _, layout, size = plan.sizer.sized(reduction)
    if start.can_count:
        require_fit(layout, target, size.tokens, policy)
    request = write_request(layout, target, size.tokens, policy.cache)
    if policy.provider:
        target.format.add_reduction(request, policy.provider)

    changes = list(start.changes)
    if reduction.moved_at == start.seq:
        changes.append(PrefixChange(start.seq, reduction.reason, Kind.REDUCTION))
    notices = setbacks.so_far()
    if start.sources.summaries and (failure := start.sources.summaries.failure()):
        notices.append(failure)
    if size.tokens > target.inputs.budget and not is_past:
        notices.append(
            "The last request was counted by a count_tokens that is not at hand, so nothing more "
            "was left out, and this one may not fit. Pass the format and the policy again."
        )
    shown = (item for item in window.items.values() if item.seq >= reduction.start)
    facts = Facts(
        reduction,
        layout,
        target,
        size,
        changes,
        start.spec.profile,
        thinking_dropped=any(item.thinks and item.seq < reduction.thinking_from for item in shown),
        recalls_dropped=any(
            reduction.start <= one.seq < reduction.recalls_from for one in window.recalls
        ),
        warnings=notices + _provider_warnings(plan),
        first=start.is_first,
    )
    return Context(request, size.tokens, head, request_id(head, request), facts)


def _provider_warnings(plan: _Plan) -> list[str]:
    wanted, fixed = plan.sizer.policy.provider, plan.sizer.layout(plan.reduction).fixed_tokens
    return trigger_warnings(wanted, plan.sizer.budget, fixed) if wanted else []


def _entries(plan: _Plan, passed: int = 0) -> list[Draft]:
    """The entries that record what was decided, behind `passed` entries of other writers."""
    entries, reduction, window = list(plan.start.entries), plan.reduction, plan.sizer.window
    if reduction is not plan.start.logged:
        # It names the present versions of the messages that it reads from before its start.
        kept = (window.items[one.seq] for one in reduction.kept if one.seq in window.items)
        sealed = reduction.changed(
            leading=tuple(item.version for item in window.leading if item.seq < reduction.start),
            kept=tuple(item.version for item in kept),
            waiting=waiting_calls(window, reduction),
        )
        moved = overtaking.moved_on(sealed, window.upto, passed)
        entries.append(draft_reduction(moved, window.watermark))
    if plan.adopted:
        entries.append(FoldEntry(plan.adopted).draft())
    if plan.recalled:
        entries.append(RecallEntry(plan.recalled.turn, plan.recalled.mentions).draft())
    return entries


def _commit(log: Log, plan: _Plan, entries: list[Draft]) -> int | None:
    """Append what was decided, then order the next summary.

    Returns how many entries of other writers came in between, or None if they change the request.
    """
    start, upto, head = plan.start, plan.reader.upto, plan.reader.head
    for _ in attempts(log.name) if entries else ():
        if log.try_append(head, _entries(plan, head.seq - upto) if head.seq > upto else entries):
            break
        if (newer := log.read(partial(overtaking.head_to_follow, head))) is None:
            return None
        head = newer
    for warning in _provider_warnings(plan) if start.has_new_inputs else ():
        warnings.warn(warning, stacklevel=6)
    if start.can_count and (summaries := start.sources.summaries):
        summary.ask_ahead(log.reader, plan.sizer, plan.reduction, summaries)
    return head.seq - upto if entries else 0
