"""Builds a session's next request, and logs what it decided so that it decides only once."""

import os
import threading
import warnings
from collections.abc import Callable

from threadkeep._context.decision import Decision, Mode, RequestSpec, Sources, last_order
from threadkeep._context.explain import Context
from threadkeep._context.inputs import Inputs
from threadkeep._context.policy import Policy
from threadkeep._context.recall import Recaller
from threadkeep._context.reduce.summary import Condense, Summaries
from threadkeep._context.render.layout import Target
from threadkeep._context.tokens.counter import TokenCounter
from threadkeep._context.window import Window
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._storage.database import attempts


class RequestBuilder:
    """Keeps one session's window between calls. That is only a cache: the log decides."""

    def __init__(
        self,
        summaries: Summaries | None = None,
        recaller: Recaller | None = None,
        condense: Condense | None = None,
    ) -> None:
        self._sources = Sources(summaries, recaller, condense)
        self._owner = os.getpid(), threading.Lock()
        self._window: Window | None = None
        self._target: Target | None = None

    @property
    def _lock(self) -> threading.Lock:
        # After a fork, the thread that held it, and was changing the window, does not exist.
        if self._owner[0] != os.getpid():
            self._owner, self._window = (os.getpid(), threading.Lock()), None
        return self._owner[1]

    def build(self, log: Log, order: RequestSpec | None) -> Context:
        """With no order, the inputs of the last request are used again."""
        with self._lock:
            for _ in attempts(log.name):
                reader, decision = log.read(lambda r: (r, self._decide(r, order, "build")))
                if not decision.drafts or _commit(log, reader, decision):
                    break
            head = reader.upto + len(decision.drafts)
            for warning in decision.provider_warnings() if decision.changes_inputs else ():
                warnings.warn(warning, stacklevel=3)
            decision.ask_for_summary(log)
            return decision.context(head)

    def preview(self, log: Log, order: RequestSpec | None, at: int | None) -> Context:
        """Writes nothing. The past is built apart, from the log alone."""
        builder = self if at is None else RequestBuilder(*self._sources._replace(summaries=None))
        mode: Mode = "preview" if at is None else "past"
        with builder._lock:
            return log.read(lambda r: builder._decide(r, order, mode).context(r.upto), at)

    def _decide(self, reader: Reader, order: RequestSpec | None, mode: Mode) -> Decision:
        # Taken out while it changes, so that a failed read cannot leave half an update behind.
        window, self._window = self._window, None
        if window and not reader.holds(window.mark):
            window = None
        if window is None or not window.catch_up(reader):
            window = Window(reader, earlier=window)
        self._window = window
        order = order or last_order(window, self._counter_of(window.inputs))
        return Decision(reader, window, order, self._target_for, self._sources, mode)

    def _counter_of(self, inputs: Inputs | None) -> Callable[[str], int] | None:
        """The caller's own, which the log cannot hold, if it came here with these inputs."""
        target = self._target
        return target.counter.given if target and target.inputs == inputs else None

    def _target_for(self, inputs: Inputs, policy: Policy | None) -> Target:
        target, count_tokens = self._target, policy.count_tokens if policy else None
        counter = target.counter if target else None
        if not counter or counter.format is not inputs.format or counter.given != count_tokens:
            counter = TokenCounter(inputs.format, count_tokens)
        if not target or target.inputs is not inputs or target.counter is not counter:
            target = self._target = Target(inputs, counter)
        return target


def _commit(log: Log, reader: Reader, decision: Decision) -> bool:
    head = reader.head
    if decision.searched:
        # A search marks the head as indexed, which changes nothing that the decision read.
        fresh = log.reader()
        head = fresh.head if fresh.upto == head.seq and fresh.holds(reader.mark) else head
    return log.try_append(head, decision.drafts)
