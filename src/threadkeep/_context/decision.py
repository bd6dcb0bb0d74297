"""Decides one request: what changed, what to leave out, and which entries record that."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

from threadkeep._context import provider, recalling
from threadkeep._context.calibration import measure
from threadkeep._context.explanation import Context, Facts, tokens_by_part
from threadkeep._context.folding import Condense, Folder, Summaries
from threadkeep._context.inputs import Change, Inputs, allows_more, draft_inputs, why_moved
from threadkeep._context.layout import (
    Layout,
    Target,
    lay_out,
    shown_items,
    shown_recalls,
    waiting_calls,
)
from threadkeep._context.policy import Policy
from threadkeep._context.profile import ModelProfile, known_rules
from threadkeep._context.recall import RecallEntry, Recaller
from threadkeep._context.reducer import Reducer
from threadkeep._context.reduction import Reduction
from threadkeep._context.window import Move, Recall, Window, apply_change
from threadkeep._context.wire import write_request
from threadkeep._errors import BudgetError, InputError
from threadkeep._formats.parts import Thinking
from threadkeep._log.entries import Draft, Kind, Lane
from threadkeep._log.folds import read_fold
from threadkeep._log.reader import Reader


@dataclass(frozen=True, slots=True)
class Order:
    """What the caller asked for."""

    inputs: Inputs
    policy: Policy
    profile: ModelProfile | None
    # The provider found the request too long: cut its history to this share, whatever we count.
    shrink_to: float | None = None


Mode = Literal["build", "preview", "past"]


class Sources(NamedTuple):
    """What a request may draw on beside its own log."""

    summaries: Summaries | None = None
    recaller: Recaller | None = None
    condense: Condense | None = None


class Targets(Protocol):
    def __call__(self, inputs: Inputs, policy: Policy | None) -> Target: ...


class Decision:
    """Reads the window and changes nothing in it. The caller commits `drafts`, or discards them."""

    def __init__(
        self,
        reader: Reader,
        window: Window,
        order: Order | None,
        targets: Targets,
        sources: Sources,
        mode: Mode,
    ) -> None:
        self.drafts: list[Draft] = []
        self.searched = False
        self._sources = sources
        self._mode = mode
        self._reader = reader
        self._window = window
        self._order = order = order or _last_order(window)
        self._old = old = window.inputs
        # The logged inputs are sent when they are equal, since they may order their keys otherwise.
        self._inputs = old if old and old == order.inputs else order.inputs
        self._binds = _binds_thinking(window, self._inputs, order.profile)
        self._plan = window.plan
        self._moves = list(window.moves)
        self._first = old is None or window.is_first_request
        policy = order.policy
        compacts = policy.provider is not None and policy.provider.compacts
        stands_in = policy.drop_turns and not compacts and not policy.window
        summarizes = stands_in and policy.summarize and not policy.handover
        self._condense = sources.condense if stands_in and policy.handover else None
        self._summaries = sources.summaries if summarizes else None

        if self._inputs is not old:
            self._record_inputs(targets)
        self._target = targets(self._inputs, policy)
        self._record_removals()
        self._settle()

    @property
    def _next_seq(self) -> int:
        return self._window.upto + len(self.drafts) + 1

    def _record_inputs(self, targets: Targets) -> None:
        window, old, new, plan = self._window, self._old, self._inputs, self._plan
        if old is None:
            # A logged history was made under its own system prompt.
            record = new.system_record()
            logged = [item.record.message.text for item in window.leading]
            replaced = record is not None and logged not in ([], [record.message.text])
            cut = window.thinking_cut(self._binds) if replaced else plan.thinking_from
            change = Change(None, cut, 1.0, first=True)
        else:
            scale = 1.0
            if (old.format, old.model, old.own_counter) == (new.format, new.model, False):
                target = targets(old, None)
                scale = measure(window, plan, lay_out(window, plan, target), target).scale
            moved = why_moved(old, new)
            cut = window.thinking_cut(self._binds or old.format is not new.format)
            change = Change(moved, cut if moved else plan.thinking_from, scale)
        self._plan = apply_change(plan, change, self._next_seq)
        if change.moved:
            self._moves.append(Move(self._next_seq, change.moved, Kind.INPUTS))
        self.drafts.append(draft_inputs(new, change))

    def _choose_afresh(self) -> None:
        window, plan, seq = self._window, self._plan, self._next_seq
        if reason := _why_choose_afresh(self._reader, window, self._inputs):
            self._plan = Reduction(
                thinking_from=max(plan.thinking_from, window.thinking_cut(self._binds)),
                recalls_from=min((r.seq for r in shown_recalls(window, plan)), default=seq),
                scale=plan.scale,
                moved_at=seq,
                reason=reason,
            )
            recalls, self._window = window.recalls, Window(self._reader, self._plan, window)
            self._window.recalls = recalls  # these have their texts

    def _record_removals(self) -> None:
        if removal := recalling.refresh(self._window, self._sources.recaller):
            self._plan, move = self._window.removing(self._plan, removal, self._next_seq)
            self._moves.append(move)
            self.drafts.append(removal.draft())

    def _settle(self) -> None:
        policy, target, seq = self._order.policy, self._target, self._next_seq
        logged = self._plan
        self._choose_afresh()
        # A caller's counter cannot be logged. Without it, the reduction that it led to stands.
        self._can_count = self._inputs.own_counter == (policy.count_tokens is not None)
        self._folds: list[Draft] = []
        self._look_at(self._window)
        if self._order.shrink_to is not None:
            self._plan, self._folds = self._shrunk(self._plan, self._reducer, self._order.shrink_to)
        if self._can_count:
            self._reduce()
        recall = self._recall(logged)

        window, plan = self._window, self._plan
        self._layout = self._reducer.layout(plan)
        self._measured = measure(window, plan, self._layout, target)
        if self._can_count and self._measured.tokens > self._inputs.budget:
            raise _over_budget(self._layout, target, self._measured.tokens, policy)
        if plan is not logged:
            self.drafts += [_sealed(plan, window).draft(), *self._folds]
            if plan.moved_at == seq:
                self._moves.append(Move(seq, plan.reason, Kind.REDUCTION))
        if recall:
            self.drafts.append(RecallEntry(recall.turn, recall.mentions).draft())

    def _look_at(self, window: Window) -> None:
        policy, target, seq = self._order.policy, self._target, self._next_seq
        self._reducer = Reducer(window, target, policy, self._binds, seq)
        self._folder = Folder(self._reader, window, self._reducer, target, policy, seq)

    def _reduce(self) -> None:
        summaries = None if self._folds else self._summaries
        self._plan, folds = self._folder.reduce(self._plan, summaries)
        self._folds += folds
        if self._condense:
            self._plan = self._folder.hand_over(self._plan, self._condense)

    def _recall(self, logged: Reduction) -> Recall | None:
        """Recall for a new turn, and bring back what lasts if a reduction took it out of view."""
        window, policy, mode = self._window, self._order.policy, self._mode
        recaller = self._sources.recaller
        has_memory = self._reader.meta.user is not None or policy.scopes
        if (
            not (recaller and has_memory and self._can_count)
            or policy.recall == 0
            or mode == "past"
        ):
            return None

        def view() -> tuple[int, int]:
            return self._plan.start, len(shown_recalls(window, self._plan))

        query = recalling.open_query(window)
        if query is None and view()[1] == len(shown_recalls(window, logged)):
            return None
        self.searched = True
        chooser = recalling.Chooser(recaller, window, self._target, policy, mode == "build")
        bare = self._reducer

        def add(room: int) -> Recall:
            layout = bare.layout(self._plan)
            recall = chooser.choose(query, self._plan, layout, room, self._next_seq + 2)
            if recall.mentions or self._reducer is not bare:
                self._look_at(window.with_recall(recall))
            return recall

        room = bare.spare(self._plan, reducing=False)
        if query is None:
            recall = add(room // 2)
            return recall if recall.mentions else None
        if room < chooser.most and self._order.shrink_to is None:
            room = bare.spare(self._plan, reducing=True)
        recall, before = add(room), view()
        if recall.mentions:
            self._reduce()
        # Making room for it changed what is in view, and with that what is worth recalling.
        return recall if view() == before else add(bare.spare(self._plan, reducing=False))

    def _shrunk(
        self, plan: Reduction, reducer: Reducer, share: float
    ) -> tuple[Reduction, list[Draft]]:
        layout, policy, seq = reducer.layout(plan), self._order.policy, self._next_seq
        tokens = min(reducer.size(plan), self._inputs.budget)
        fixed = layout.fixed_tokens * tokens // layout.tokens
        smaller = replace(self._inputs, budget=fixed + int((tokens - fixed) * share))
        target = Target(smaller, self._target.counter)
        tighter = Reducer(self._window, target, policy, self._binds, seq)
        folder = Folder(self._reader, self._window, tighter, target, policy, seq)
        shrunk, folds = folder.reduce(plan, self._summaries)
        return shrunk.changed(reason="the provider counted more tokens than would fit"), folds

    def ask_for_summary(self, reader: Reader) -> None:
        """Call it once the drafts are committed."""
        if self._summaries:
            self._folder.ask_ahead(reader, self._plan, self._summaries)

    def provider_warnings(self) -> list[str]:
        wanted, fixed = self._order.policy.provider, self._layout.fixed_tokens
        return provider.trigger_warnings(wanted, self._inputs.budget, fixed) if wanted else []

    @property
    def changes_inputs(self) -> bool:
        return self._inputs is not self._old

    def context(self, head: int) -> Context:
        failure = self._summaries and self._summaries.failure()
        policy, plan, tokens = self._order.policy, self._plan, self._measured.tokens
        request = write_request(self._layout, self._target, tokens, policy.cache)
        if policy.provider:
            provider.add_arguments(request, policy.provider, self._inputs.format)
        facts = Facts(
            plan,
            self._layout,
            self._target,
            self._measured,
            self._moves,
            self._order.profile,
            dropped=plan.start > 1,
            thinking_dropped=_drops_thinking(self._window, plan),
            recalls_dropped=any(
                plan.start <= r.seq < plan.recalls_from for r in self._window.recalls
            ),
            warnings=([failure] if failure else []) + self.provider_warnings(),
            first=self._first,
        )
        return Context(request, tokens, head, facts)


def _last_order(window: Window) -> Order:
    inputs = window.inputs
    if inputs is None:
        raise InputError(
            "No request had been built at that point, so there is no format to repeat. "
            "Name one, as in context('anthropic')."
        )
    return Order(inputs, inputs.policy(), ModelProfile(inputs.model) if inputs.model else None)


def _why_choose_afresh(reader: Reader, window: Window, inputs: Inputs) -> str | None:
    """A reason to go back to the whole history, rather than on from the last reduction."""
    plan, old = window.plan, window.inputs
    if window.last_fold > plan.fold and (undone := _undone_since(reader, plan.fold)):
        return f"the fold at entry {undone} was undone"
    if old is None or not (plan.start > 1 or plan.shortened or plan.notes_from):
        return None
    if plan.compaction and (old.format is not inputs.format or plan.compaction not in window.items):
        return "the provider's compaction no longer applies"
    if old is not inputs and allows_more(old, inputs):
        return "the policy changed"
    if plan.start > 1 and not shown_items(window, plan):
        return "every message in view was withdrawn"
    return None


def _undone_since(reader: Reader, seq: int) -> int:
    return max(read_fold(reader, entry).undoes for entry in reader.lane(Lane.FOLDS, seq + 1))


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
        waiting=waiting_calls(window, plan),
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
