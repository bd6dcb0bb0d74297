"""What the sessions of one store share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet

from threadkeep._log.database import Database
from threadkeep._log.entries import Draft
from threadkeep._log.log import Effects, Log
from threadkeep._log.worker import Handler, Worker
from threadkeep._memory.settings import Learning, to_learning
from threadkeep._memory.stored_filter import StoredFilter
from threadkeep._privacy.filter import Filter
from threadkeep._search.embedders import Embed
from threadkeep._search.query import Reranker
from threadkeep._search.search import Search

if TYPE_CHECKING:
    from threadkeep._context.builder import Builder
    from threadkeep._memory.book import Services
    from threadkeep._models.model import Model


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
    ) -> None:
        self.db = db
        self.model = model
        self._caches: WeakSet[Cache] = WeakSet()
        self._caches_lock = threading.Lock()
        self._background = background
        self.filter = StoredFilter(db, filter)
        self.search = Search(
            db,
            mask=self.filter.mask,
            fingerprint=self.filter.fingerprint,
            embedder=embedder,
            reranker=reranker,
            wake=self.jobs_were_queued,
        )
        handlers: dict[str, Handler] = dict(self.search.handlers)
        if model:
            from threadkeep._summaries import background as summaries

            handlers[summaries.JOB] = partial(summaries.run_job, model)
        self.learning = to_learning(learning)
        self._learn_later: Callable[[Log], Effects | None] = lambda log: None
        if learning is not False and (model or self.learning.extractor):
            from threadkeep._memory import learning as learner

            self._learn_later = partial(learner.effects, self.learning)
            handlers[learner.JOB] = partial(learner.run_job, self.memory, self.learning, model)
        self.worker = Worker(db, handlers)
        self.filter.save()

    @cached_property
    def memory(self) -> Services:
        from threadkeep._memory.book import Services

        return Services(self.db, self.search, self.filter, self.jobs_were_queued)

    def effects(self, log: Log) -> Effects | None:
        """The jobs that a commit of messages queues. Call `jobs_were_queued` after it."""
        learn = self._learn_later(log)
        embed = self.search.effects(log)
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
    ) -> int:
        effects = self.effects(log)
        seq = log.append(drafts, expect=expect, key=key, effects=effects)
        if effects:
            self.jobs_were_queued()
        return seq

    def edited(self, log: Log, seq: int) -> None:
        """Call it after the caller has replaced or withdrawn a message."""
        from threadkeep._memory import retracting

        retracting.retract_edited(self.memory, log, seq)

    def add_cache(self, cache: Cache) -> None:
        """So that text which leaves the database leaves this process's memory too."""
        with self._caches_lock:
            self._caches.add(cache)

    def evict(self, owner: bytes) -> None:
        with self._caches_lock:
            caches = list(self._caches)
        for cache in caches:
            cache.evict(owner)

    def builder(self, log: Log) -> Builder:
        from threadkeep._context.builder import Builder
        from threadkeep._handover.condensing import condense
        from threadkeep._memory.injection import SessionRecaller
        from threadkeep._summaries.background import BackgroundSummaries

        folds = BackgroundSummaries(log, self.jobs_were_queued) if self.model else None
        return Builder(folds, SessionRecaller(self.memory, log), condense)

    def jobs_were_queued(self) -> None:
        if self._background and self.worker.handlers:
            self.worker.wake()
