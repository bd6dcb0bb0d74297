"""A handle's way into the pipeline, and what all handles of one session share between calls."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from threadkeep._context.explain import Context, facts_of
from threadkeep._context.inputs import RequestSpec, first_moved
from threadkeep._context.past import compared
from threadkeep._context.pipeline import Carried, Sources, build_request
from threadkeep._log.calls.billing import Asked
from threadkeep._log.entries import Kind
from threadkeep._log.writer import Log
from threadkeep._models.profile import ModelProfile
from threadkeep._models.tracing import store_span
from threadkeep._search import setbacks

_LONGEST_WAIT = 2  # seconds, after which a call does without what another is using


class SharedWindow:
    """What a session's last request left for its next. One call uses it at a time."""

    def __init__(self, sources: Sources) -> None:
        self.size = 0
        self._carried = Carried(sources)
        self._lock = threading.Lock()
        self._holder: int | None = None

    @contextmanager
    def borrowed(self) -> Iterator[Carried | None]:
        """None if another call is stuck with it, or is the caller's own, further up the stack."""
        if self._holder == threading.get_ident() or not self._lock.acquire(timeout=_LONGEST_WAIT):
            yield None
            return
        try:
            self._holder = threading.get_ident()
            yield self._carried
        finally:
            window, target = self._carried.window, self._carried.target
            self.size = (window.size if window else 0) + (target.size if target else 0)
            self._holder = None
            self._lock.release()


class RequestBuilder:
    """Builds one handle's requests. `shared` lends a session's window from the store's cache."""

    def __init__(
        self,
        sources: Callable[[Log], Sources],
        shared: Callable[[Log], AbstractContextManager[SharedWindow]],
    ) -> None:
        self._sources, self._shared = sources, shared
        # The last spec, if it had a counter. That is this caller's, and no other handle may use it.
        self._counted: RequestSpec | None = None

    def build(self, log: Log, spec: RequestSpec | None) -> Context:
        """Build the next request, and log what was decided."""
        return _traced(log, lambda: self._next(log, spec, write=True), preview=False)

    def preview(self, log: Log, spec: RequestSpec | None, at: int | None) -> Context:
        """Build a request and write nothing. A past one is built from the log alone."""
        if at is None:
            return _traced(log, lambda: self._next(log, spec, write=False), preview=True)
        return _traced(log, lambda: self._past(log, spec, at), preview=True)

    def _past(self, log: Log, spec: RequestSpec | None, at: int) -> Context:
        nothing = Carried(self._sources(log)._replace(summaries=None))
        context = build_request(log, spec, nothing, write=False, at=at)
        return log.read(lambda reader: compared(reader, context))

    def _next(self, log: Log, spec: RequestSpec | None, *, write: bool) -> Context:
        with self._shared(log) as shared, shared.borrowed() as borrowed, setbacks.gathered():
            carried = borrowed or Carried(self._sources(log))
            context = build_request(log, spec, carried, write=write, counted=self._counted)
            if write:
                log.awaited.built(context.id, _asked(context))
            if spec and spec.policy.count_tokens:
                self._counted = replace(spec, inputs=facts_of(context).target.inputs)
            elif spec:
                self._counted = None
            return context


def _traced(log: Log, build: Callable[[], Context], *, preview: bool) -> Context:
    with store_span("context", log.meta.id) as span:
        context = build()
        if span:
            facts = facts_of(context)
            span.set(
                {
                    "gen_ai.request.model": facts.target.inputs.model,
                    "threadkeep.format": facts.target.inputs.format.name,
                    "threadkeep.head": context.head,
                    "threadkeep.tokens": context.tokens,
                    "threadkeep.budget": facts.target.inputs.budget,
                    "threadkeep.prefix_moved_by": [move.kind.name.lower() for move in facts.moves],
                    "threadkeep.preview": preview,
                }
            )
        return context


def _asked(context: Context) -> Asked:
    facts = facts_of(context)
    inputs = facts.target.inputs
    model = facts.profile or (ModelProfile(inputs.model) if inputs.model else None)
    moved_by = None
    if facts.moves:
        move = facts.moves[0]
        what = first_moved(move.reason) if move.kind is Kind.INPUTS else move.kind.name.lower()
        moved_by = what, move.seq
    return Asked(inputs.format, model, inputs.settings.get("cache"), moved_by, inputs.cache_minutes)
