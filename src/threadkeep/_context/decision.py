"""Decides one request: what changed, what to leave out, and which entries record that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

from threadkeep._context import recalling
from threadkeep._context.entries import Reduction
from threadkeep._context.explain import Context, Facts, over_budget, too_heavy
from threadkeep._context.inputs import (
    BUILDER_VERSION,
    Inputs,
    InputsChange,
    draft_inputs,
    swapped_tokens,
    why_moved,
)
from threadkeep._context.planning import Planner, StandIns
from threadkeep._context.policy import Policy
from threadkeep._context.recall import RecallEntry, Recaller
from threadkeep._context.reduce.invalidation import revised
from threadkeep._context.reduce.summary import Condense, Summaries
from threadkeep._context.render.layout import Target, lay_out, waiting_calls
from threadkeep._context.render.request import write_request
from threadkeep._context.tokens.calibration import measure
from threadkeep._context.window import PrefixChange, ShownRecall, Window
from threadkeep._errors import InputError
from threadkeep._log.entries import Draft, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._models.profile import ModelProfile, known_rules
from threadkeep._providers import reduction


@dataclass(frozen=True, slots=True)
class RequestSpec:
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
        order: RequestSpec,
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
        self._order = order
        self._old = old = window.inputs
        # The logged inputs are sent when they are equal, since they may order their keys otherwise.
        self._inputs = old if old and old == order.inputs else order.inputs
        self._binds = _binds_thinking(window, self._inputs, order.profile)
        self._plan = window.plan
        self._moves = list(window.moves)
        self._first = old is None or window.is_first_request

        # First, since a change of inputs measures the request with what it recalled.
        removal = recalling.refresh(window, sources.recaller)
        if self._inputs is not old:
            self._record_inputs(targets)
        self._target = targets(self._inputs, order.policy)
        if removal:
            self._record_removal(removal)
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
            change = InputsChange(None, cut, 1.0, first=True)
        else:
            scale, swapped = 1.0, None
            if (old.format, old.model, old.own_counter) == (new.format, new.model, False):
                target = targets(old, None)
                scale = measure(window, plan, lay_out(window, plan, target), target).scale
                swapped = swapped_tokens(old, new)
            moved = why_moved(old, new)
            cut = window.thinking_cut(self._binds or old.format is not new.format)
            change = InputsChange(
                moved, cut if moved else plan.thinking_from, scale, swapped=swapped
            )
        self._plan = window.changing_inputs(plan, change, self._next_seq)
        if change.moved:
            self._moves.append(PrefixChange(self._next_seq, change.moved, Kind.INPUTS))
        self.drafts.append(draft_inputs(new, change))

    def _record_removal(self, removal: RecallEntry) -> None:
        self._plan, move = self._window.removing(self._plan, removal, self._next_seq)
        self._moves.append(move)
        self.drafts.append(removal.draft())

    def _settle(self) -> None:
        policy, target, seq = self._order.policy, self._target, self._next_seq
        reader, logged, binds = self._reader, self._plan, self._binds
        window, plan = revised(reader, self._window, logged, self._inputs, binds, seq)
        stand_ins = StandIns(self._sources.summaries, self._sources.condense).allowed_by(policy)
        self._planner = planner = Planner(
            reader, window, plan, target, policy, stand_ins, binds_thinking=binds, seq=seq
        )
        # A caller's counter cannot be logged. Without it, the reduction that it led to stands.
        self._can_count = self._inputs.own_counter == (policy.count_tokens is not None)
        if self._order.shrink_to is not None:
            planner.shrink(self._order.shrink_to)
        self._window, recall = window, None
        if self._can_count:
            planner.reduce()
            recall = self._recall(logged)

        self._plan = plan = planner.plan
        self._layout = planner.layout
        self._measured = measure(window, plan, self._layout, target)
        if self._can_count and self._measured.tokens > self._inputs.budget:
            raise over_budget(self._layout, target, self._measured.tokens, policy)
        if self._can_count and self._layout.weight > 1:
            raise too_heavy(self._layout, target, self._measured.tokens)
        if plan is not logged:
            self.drafts += [_sealed(plan, window).draft(), *planner.folds]
            if plan.moved_at == seq:
                self._moves.append(PrefixChange(seq, plan.reason, Kind.REDUCTION))
        if recall:
            self.drafts.append(RecallEntry(recall.turn, recall.mentions).draft())

    def _recall(self, logged: Reduction) -> ShownRecall | None:
        window, policy, recaller = self._window, self._order.policy, self._sources.recaller
        has_memory = self._reader.meta.user is not None or policy.scopes
        if not (recaller and has_memory) or policy.recall == 0 or self._mode == "past":
            return None
        if not recalling.is_due(window, self._planner.plan, logged):
            return None
        self.searched = True
        chooser = recalling.Chooser(recaller, window, self._target, policy, self._mode == "build")
        return recalling.settle(self._planner, chooser, self._next_seq + 2)

    def ask_for_summary(self, log: Log) -> None:
        """Call it once the drafts are committed."""
        if self._can_count and self._planner.summarizes:
            self._planner.ask_for_summary(log.reader() if self.drafts else self._reader)

    def provider_warnings(self) -> list[str]:
        wanted, fixed = self._order.policy.provider, self._layout.fixed_tokens
        return reduction.trigger_warnings(wanted, self._inputs.budget, fixed) if wanted else []

    @property
    def changes_inputs(self) -> bool:
        return self._inputs is not self._old

    def context(self, head: int) -> Context:
        policy, plan, tokens = self._order.policy, self._plan, self._measured.tokens
        request = write_request(self._layout, self._target, tokens, policy.cache)
        if policy.provider:
            self._inputs.format.add_reduction(request, policy.provider)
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
            warnings=self._warnings(),
            first=self._first,
        )
        return Context(request, tokens, head, facts)

    def _warnings(self) -> list[str]:
        failure = self._planner.summary_failure()
        return [*filter(None, [failure, self._unchecked_fit()]), *self.provider_warnings()]

    def _unchecked_fit(self) -> str:
        if self._mode == "past" or self._measured.tokens <= self._inputs.budget:
            return ""
        return (
            "The last request was counted by a count_tokens that is not at hand, so nothing more "
            "was left out, and this one may not fit. Pass the format and the policy again."
        )


def last_order(window: Window, count_tokens: Callable[[str], int] | None) -> RequestSpec:
    inputs = window.inputs
    if inputs is None:
        raise InputError(
            "No request had been built at that point, so there is no format to repeat. "
            "Name one, as in context('anthropic')."
        )
    policy = replace(inputs.policy(), count_tokens=count_tokens)
    if inputs.builder != BUILDER_VERSION:
        inputs = replace(inputs, builder=BUILDER_VERSION)
    return RequestSpec(inputs, policy, ModelProfile(inputs.model) if inputs.model else None)


def _binds_thinking(window: Window, inputs: Inputs, profile: ModelProfile | None) -> bool:
    if inputs.model or profile:
        return inputs.rules.binds_thinking
    outcomes = (item.record.outcome for item in reversed(window.items.values()) if item.reply)
    outcome = next(outcomes, None)
    return known_rules(inputs.format.name, outcome.model if outcome else None).binds_thinking


def _drops_thinking(window: Window, plan: Reduction) -> bool:
    items = window.items.values()
    return any(item.thinks and plan.start <= item.seq < plan.thinking_from for item in items)


def _sealed(plan: Reduction, window: Window) -> Reduction:
    """With the present versions of the messages that it reads from before its start."""
    kept = (window.items[version.seq] for version in plan.kept if version.seq in window.items)
    return plan.changed(
        leading=tuple(item.version for item in window.leading if item.seq < plan.start),
        kept=tuple(item.version for item in kept),
        waiting=waiting_calls(window, plan),
    )
