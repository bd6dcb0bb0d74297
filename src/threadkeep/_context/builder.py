"""Builds a session's next request, and logs what it decided so that it decides only once."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from threadkeep._context.calibration import measure
from threadkeep._context.counting import Counter
from threadkeep._context.explanation import Context, Facts, tokens_by_part
from threadkeep._context.inputs import Change, Inputs, allows_more, draft_inputs, why_moved
from threadkeep._context.layout import Layout, Target, lay_out, shown_items
from threadkeep._context.policy import Policy
from threadkeep._context.profile import ModelProfile, known_rules
from threadkeep._context.reducer import Reducer
from threadkeep._context.reduction import Reduction
from threadkeep._context.window import Move, Window, apply_change
from threadkeep._context.wire import write_request
from threadkeep._errors import BudgetError, InputError
from threadkeep._formats.parts import Thinking
from threadkeep._log.entries import Draft, Kind
from threadkeep._log.log import Log
from threadkeep._log.reader import Reader


@dataclass(frozen=True, slots=True)
class Order:
    """What the caller asked for."""

    inputs: Inputs
    policy: Policy
    profile: ModelProfile | None


class Builder:
    """Keeps one session's window between calls. That is only a cache: the log decides."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._window: Window | None = None
        self._target: Target | None = None

    def build(self, log: Log, order: Order | None, *, at: int | None, preview: bool) -> Context:
        """With no order, the inputs of the last request are used again."""
        if at is not None:
            past = Builder()
            return log.read(lambda reader: past._decide(reader, order, True), at)[1]
        with self._lock:
            if preview:
                return log.read(lambda reader: self._decide(reader, order, True))[1]
            return log.decide(lambda reader: self._decide(reader, order, False))

    def _decide(
        self, reader: Reader, order: Order | None, preview: bool
    ) -> tuple[list[Draft], Context]:
        window = self._load(reader)
        order = order or _last_order(window)
        old, plan, moves = window.inputs, window.plan, list(window.moves)
        drafts: list[Draft] = []
        # The logged inputs are sent when they are equal, since they may order their keys otherwise.
        inputs = old if old and old == order.inputs else order.inputs
        binds = _binds_thinking(window, inputs, order.profile)
        if inputs is not old:
            change = self._change(window, inputs, binds)
            drafts.append(draft_inputs(inputs, change))
            plan = apply_change(plan, change, window.upto + 1)
            moves += [Move(window.upto + 1, change.moved, Kind.INPUTS)] if change.moved else []

        seq = window.upto + len(drafts) + 1
        logged = plan
        if reason := _why_choose_afresh(window, inputs):
            thinking_from = max(plan.thinking_from, window.thinking_cut(binds))
            plan = Reduction(
                thinking_from=thinking_from, scale=plan.scale, moved_at=seq, reason=reason
            )
            window = Window(reader, plan)

        target = self._target_for(inputs, order.policy.count_tokens)
        reducer = Reducer(window, target, order.policy, binds, seq)
        # A caller's counter cannot be logged. Without it, the reduction that it led to stands.
        can_count = inputs.own_counter == (order.policy.count_tokens is not None)
        plan = reducer.reduce(plan) if can_count else plan
        layout = reducer.layout(plan)
        measured = measure(window, plan, layout, target)
        if can_count and measured.tokens > inputs.budget:
            raise _over_budget(layout, target, measured.tokens, order.policy)
        if plan is not logged:
            drafts.append(_sealed(plan, window).draft())
            moves += [Move(seq, plan.reason, Kind.REDUCTION)] if plan.moved_at == seq else []

        request = write_request(layout, target, measured.tokens, order.policy.cache)
        facts = Facts(
            plan,
            layout,
            target,
            measured,
            moves,
            order.profile,
            dropped=plan.start > 1,
            thinking_dropped=_drops_thinking(window, plan),
            first=old is None or window.is_first_request,
        )
        head = window.upto + (0 if preview else len(drafts))
        return drafts, Context(request, measured.tokens, head, facts)

    def _load(self, reader: Reader) -> Window:
        # Taken out while it changes, so that a failed read cannot leave half an update behind.
        window, self._window = self._window, None
        if window is None or not window.catch_up(reader):
            window = Window(reader)
        self._window = window
        return window

    def _target_for(self, inputs: Inputs, count_tokens: Callable[[str], int] | None) -> Target:
        target = self._target
        counter = target.counter if target else None
        if not counter or counter.format is not inputs.format or counter.given != count_tokens:
            counter = Counter(inputs.format, count_tokens)
        if not target or target.inputs is not inputs or target.counter is not counter:
            target = self._target = Target(inputs, counter)
        return target

    def _change(self, window: Window, new: Inputs, binds: bool) -> Change:
        old, plan = window.inputs, window.plan
        if old is None:
            # A logged history was made under its own system prompt.
            record = new.system_record()
            logged = [item.record.message.text for item in window.leading]
            replaced = record is not None and logged not in ([], [record.message.text])
            return Change(None, window.thinking_cut(binds) if replaced else 0, 1.0, first=True)
        scale = 1.0
        if (old.format, old.model, old.own_counter) == (new.format, new.model, False):
            target = self._target_for(old, None)
            scale = measure(window, plan, lay_out(window, plan, target), target).scale
        moved = why_moved(old, new)
        cut = window.thinking_cut(binds or old.format is not new.format)
        return Change(moved, cut if moved else plan.thinking_from, scale)


def _last_order(window: Window) -> Order:
    inputs = window.inputs
    if inputs is None:
        raise InputError(
            "No request had been built at that point, so there is no format to repeat. "
            "Name one, as in context('anthropic')."
        )
    return Order(inputs, inputs.policy(), ModelProfile(inputs.model) if inputs.model else None)


def _why_choose_afresh(window: Window, inputs: Inputs) -> str | None:
    """A reason to go back to the whole history, rather than on from the last reduction."""
    plan, old = window.plan, window.inputs
    if old is None or not (plan.start > 1 or plan.shortened or plan.notes_from):
        return None
    if plan.compaction and (old.format is not inputs.format or plan.compaction not in window.items):
        return "the provider's compaction no longer applies"
    if old is not inputs and allows_more(old, inputs):
        return "the policy changed"
    if plan.start > 1 and not shown_items(window, plan):
        return "every message in view was withdrawn"
    return None


def _binds_thinking(window: Window, inputs: Inputs, profile: ModelProfile | None) -> bool:
    if inputs.model or profile:
        return inputs.rules.binds_thinking
    outcomes = (item.record.outcome for item in reversed(window.items.values()) if item.reply)
    outcome = next(outcomes, None)
    return known_rules(inputs.format.name, outcome.model if outcome else None).binds_thinking


def _drops_thinking(window: Window, plan: Reduction) -> bool:
    return any(
        isinstance(part, Thinking)
        for item in window.items.values()
        if item.reply and plan.start <= item.seq < plan.thinking_from
        for part in item.record.message.parts
    )


def _sealed(plan: Reduction, window: Window) -> Reduction:
    """With the present versions of the messages that it reads from before its start."""
    kept = (window.items[version.seq] for version in plan.kept if version.seq in window.items)
    return plan.changed(
        leading=tuple(item.version for item in window.leading if item.seq < plan.start),
        kept=tuple(item.version for item in kept),
    )


def _over_budget(layout: Layout, target: Target, tokens: int, policy: Policy) -> BudgetError:
    parts = tokens_by_part(layout, target, tokens)
    largest = sorted(parts.items(), key=lambda part: -part[1])
    sizes = ", ".join(f"{name.replace('_', ' ')} {size:,}" for name, size in largest)
    steps = ("offload", "clear_results", "clear_inputs", "drop_turns")
    off = [step for step in steps if not getattr(policy, step)]
    allow = f", or allow {' and '.join(off)} in the policy" if off else ""
    return BudgetError(
        f"The request needs {tokens:,} tokens after every reduction, and the budget is "
        f"{target.inputs.budget:,}. What has to be sent: {sizes}. "
        f"Raise the budget or shorten the largest part{allow}. The log is unchanged.",
        budget=target.inputs.budget,
        parts=parts,
    )
