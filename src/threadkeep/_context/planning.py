"""One request's reduction while it is being worked out."""

from dataclasses import replace
from typing import NamedTuple

from threadkeep._context.entries import Reduction
from threadkeep._context.policy import Policy
from threadkeep._context.reduce.strategy import Reducer
from threadkeep._context.reduce.summary import Condense, Folder, Summaries
from threadkeep._context.render.layout import Layout, Target
from threadkeep._context.window import Window
from threadkeep._log.entries import Draft
from threadkeep._log.reader import Reader
from threadkeep._providers.reduction import compacts


class StandIns(NamedTuple):
    """What may take the place of the turns that are dropped."""

    summaries: Summaries | None
    condense: Condense | None

    def allowed_by(self, policy: Policy) -> "StandIns":
        if compacts(policy.provider) or policy.window or not policy.drop_turns:
            return StandIns(None, None)
        if policy.handover:
            return StandIns(None, self.condense)
        return StandIns(self.summaries if policy.summarize else None, None)


class Planner:
    """Each step leaves its result in `plan`. `seq` is the entry that the reduction would become."""

    def __init__(
        self,
        reader: Reader,
        window: Window,
        plan: Reduction,
        target: Target,
        policy: Policy,
        stand_ins: StandIns,
        *,
        binds_thinking: bool,
        seq: int,
    ) -> None:
        self.plan = plan
        self.folds: list[Draft] = []  # to be logged just after the reduction
        self.is_shrunk = False
        self.summarizes = stand_ins.summaries is not None
        self._reader = reader
        self._target = target
        self._policy = policy
        self._stand_ins = stand_ins
        self._binds = binds_thinking
        self._seq = seq
        self.look_at(window)

    def look_at(self, window: Window) -> None:
        self.window = window
        self.reducer, self._folder = self._steps(self._target)

    @property
    def layout(self) -> Layout:
        return self.reducer.layout(self.plan)

    def reduce(self) -> None:
        summaries, condense = self._stand_ins
        self.plan, folds = self._folder.reduce(self.plan, None if self.folds else summaries)
        self.folds += folds
        if condense:
            self.plan = self._folder.hand_over(self.plan, condense)

    def shrink(self, share: float) -> None:
        """Cut the history to this share of its size, whatever our own count of it says."""
        layout, inputs = self.layout, self._target.inputs
        tokens = min(self.reducer.size(self.plan), inputs.budget)
        fixed = layout.fixed_tokens * tokens // layout.tokens
        smaller = replace(inputs, budget=fixed + int((tokens - fixed) * share))
        _, folder = self._steps(Target(smaller, self._target.counter))
        shrunk, self.folds = folder.reduce(self.plan, self._stand_ins.summaries)
        self.plan = shrunk.changed(reason="the provider counted more tokens than would fit")
        self.is_shrunk = True

    def ask_for_summary(self, reader: Reader) -> None:
        if summaries := self._stand_ins.summaries:
            self._folder.ask_ahead(reader, self.plan, summaries)

    def summary_failure(self) -> str:
        summaries = self._stand_ins.summaries
        return summaries.failure() if summaries else ""

    def _steps(self, target: Target) -> tuple[Reducer, Folder]:
        window, policy, seq = self.window, self._policy, self._seq
        reducer = Reducer(window, target, policy, self._binds, seq)
        return reducer, Folder(self._reader, window, reducer, target, policy, seq)
