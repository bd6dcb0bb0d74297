"""What the sessions of one store share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol, TypeVar
from weakref import WeakSet

from threadkeep._api.session_cache import DEFAULT_BYTES, SessionCache
from threadkeep._jobs.queue import INDEX_JOB, REWIND_JOB, ClaimedJob, JobSlot
from threadkeep._jobs.worker import Handler, Worker
from threadkeep._log.entries import Draft
from threadkeep._log.writer import Effects, Log
from threadkeep._storage import clock
from threadkeep._storage.database import Database

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from threadkeep._context.builder import RequestBuilder, SharedWindow
    from threadkeep._context.pipeline import Sources
    from threadkeep._memory.extraction.settings import Learning
    from threadkeep._memory.store.repository import Services
    from threadkeep._memory.store.stored_filter import StoredFilter
    from threadkeep._models.model import Model
    from threadkeep._privacy.filter import Filter
    from threadkeep._search.embeddings.embedders import Embed
    from threadkeep._search.query import Reranker
    from threadkeep._search.search import Search

T = TypeVar("T")

_LARGE_BYTES = 1 << 20
_MANY_ENTRIES = 4_096

_BACKFILL_AGE = 3_600 * clock.SECOND


class Cache(Protocol):
    def evict(self, owner: bytes) -> None:
        """Drop what is held of one user's sessions."""


class Resources:
    def __init__(
        self,
        db: Database,
        model: Model | None,
        background: bool,
        embedder: str | Embed | None,
        reranker: Reranker | None,
        filter: Filter | None,
        learning: Learning | bool = True,
        cache_bytes: int = DEFAULT_BYTES,
    ) -> None:
        self.db = db
        self.model = model
        self.sessions = SessionCache(cache_bytes)
        self._caches: WeakSet[Cache] = WeakSet([self.sessions])
        self._caches_lock = threading.Lock()
        self._background = background
        self._filter, self._embedder, self._reranker = filter, embedder, reranker
        self._learning = learning
        # What the caller has configured is made now, which checks it. The rest waits for its use.
        searches = embedder is not None or reranker is not None
        handlers: dict[str, Handler] = dict(self.search.handlers) if searches else {}
        if model:
            from threadkeep._summaries import background as summaries

            handlers[summaries.JOB] = partial(summaries.run_job, model)
        self._learn_later: Callable[[Log], Effects | None] = lambda log: None
        extracts = not isinstance(learning, bool) and self.learning.extractor
        if learning is not False and (model or extracts):
            from threadkeep._memory.extraction import learner as learner

            self._learn_later = partial(learner.effects, self.learning)
            handlers[learner.JOB] = partial(learner.run_job, self.memory, self.learning, model)
        chores: dict[str, Handler] = {
            INDEX_JOB: lambda claim: self.search.run_index_job(claim),
            REWIND_JOB: self._finish_rewinds,
        }
        self.worker = Worker(db, handlers, chores=chores)
        if filter is not None:
            self.filter.save()

    @cached_property
    def filter(self) -> StoredFilter:
        from threadkeep._memory.store.stored_filter import StoredFilter

        return self._first("filter", StoredFilter(self.db, self._filter))

    @cached_property
    def search(self) -> Search:
        from threadkeep._search.search import Search

        search = Search(
            self.db,
            mask=self.filter.mask,
            fingerprint=self.filter.fingerprint,
            embedder=self._embedder,
            reranker=self._reranker,
            wake=self.jobs_were_queued,
            hurry=self._hurry,
        )
        return self._first("search", search)

    @cached_property
    def learning(self) -> Learning:
        from threadkeep._memory.extraction.settings import to_learning

        return to_learning(self._learning)

    def _first(self, name: str, made: T) -> T:
        """Threads that make a part at once must agree on one, or erasure would miss a cache."""
        first: T = vars(self).setdefault(name, made)
        return first

    @cached_property
    def memory(self) -> Services:
        from threadkeep._memory.store.repository import Services

        return Services(self.db, self.search, self.filter, self.jobs_were_queued)

    def effects(self, log: Log) -> Effects | None:
        """The jobs that a commit of messages queues. Call `jobs_were_queued` after it."""
        learn = self._learn_later(log)
        embed = None if self._embedder is None else self.search.effects(log)
        if embed and learn:
            return lambda head: [*embed(head), *learn(head)]
        return embed or learn

    def append(
        self,
        log: Log,
        drafts: Sequence[Draft],
        *,
        expect: int | None = None,
        key: str | None = None,
        rows: Effects | None = None,
    ) -> int:
        """Add messages, in one commit with their jobs and any `rows` of the caller's own."""
        from threadkeep._models.tracing import store_span

        jobs = None if _is_backfill(drafts) else self.effects(log)
        effects = (lambda head: [*jobs(head), *rows(head)]) if jobs and rows else jobs or rows
        with store_span("append", log.meta.id) as span:
            seq = log.append(drafts, expect=expect, key=key, effects=effects)
            if span:
                span.set({"threadkeep.messages": len(drafts), "threadkeep.head": seq})
        if jobs:
            self.jobs_were_queued()
        if log.meta.user is not None and _may_leave_backlog(drafts, seq):
            self.search.index_later(log.meta.home)
        return seq

    def edited(self, log: Log, seq: int) -> None:
        """Call it after the caller has replaced or withdrawn a message."""
        from threadkeep._memory.store import retraction

        retraction.retract_edited(self.memory, log, seq)

    def _finish_rewinds(self, claim: ClaimedJob) -> None:
        from threadkeep._memory.store import rewinds

        rewinds.run_job(self.memory, claim)

    def add_cache(self, cache: Cache) -> None:
        """So that text which leaves the database leaves this process's memory too."""
        with self._caches_lock:
            self._caches.add(cache)

    def evict(self, owner: bytes) -> None:
        with self._caches_lock:
            caches = list(self._caches)
        for cache in caches:
            cache.evict(owner)

    def close(self) -> None:
        self.worker.close()
        self.sessions.clear()
        if "search" in vars(self):
            self.search.close()

    def builder(self, log: Log) -> RequestBuilder:
        """The builder of a newly opened handle."""
        from threadkeep._context.builder import RequestBuilder

        self.sessions.join(log)
        return RequestBuilder(self._sources, self._shared_window)

    def _shared_window(self, log: Log) -> AbstractContextManager[SharedWindow]:
        from threadkeep._context.builder import SharedWindow

        return self.sessions.using(log, SharedWindow, lambda: SharedWindow(self._sources(log)))

    def _sources(self, opened: Log) -> Sources:
        from threadkeep._context.pipeline import Sources
        from threadkeep._memory.recall.injection import SessionRecaller
        from threadkeep._summaries.background import BackgroundSummaries

        # They outlive the handle, and must not go on under its lease.
        log = Log(self.db, opened.key, opened.meta, opened.last_seen, trail=opened.trail)
        folds = BackgroundSummaries(log, self.jobs_were_queued) if self.model else None
        return Sources(folds, SessionRecaller(self.memory, log))

    def jobs_were_queued(self) -> None:
        if self._background and self.worker.handlers:
            self.worker.wake()

    def _hurry(self, slot: JobSlot) -> bool:
        if self._background:
            self.worker.hurry(slot)
        return self._background


def _is_backfill(drafts: Sequence[Draft]) -> bool:
    """Old messages come in by the thousand, so they queue no paid call of a model or embedder."""
    return all(draft.at and draft.at[0] < clock.now() - _BACKFILL_AGE for draft in drafts)


def _may_leave_backlog(drafts: Sequence[Draft], seq: int) -> bool:
    """Whether an append is so large, or one of so many, that indexing should not await a turn."""
    size = sum(len(blob) for draft in drafts for blob in draft.body.blobs.values())
    return size > _LARGE_BYTES or seq % _MANY_ENTRIES < len(drafts)
