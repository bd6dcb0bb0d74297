"""Joins the parts of a search. `Search` documents these methods."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from threadkeep._errors import ModelError, NotFoundError
from threadkeep._jobs.queue import ClaimedJob
from threadkeep._log import delegations, edits
from threadkeep._log.entries import Kind
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._messages.record import Record
from threadkeep._namespaces.namespaces import ErasedError, Namespace, find_namespace
from threadkeep._search.embeddings.embedders import Embedder
from threadkeep._search.embeddings.job import Embedding, pending_states
from threadkeep._search.index import documents, rows
from threadkeep._search.index.changes import IndexChange
from threadkeep._search.index.index import MovedOnError
from threadkeep._search.index.indexes import Indexes, View
from threadkeep._search.index.segments import DOCUMENT, Array, Column
from threadkeep._search.index.snapshot import Snapshot
from threadkeep._search.index.source_text import SourceText
from threadkeep._search.index.units import Units
from threadkeep._search.index.vectors import DONE, REFUSED, Vectors
from threadkeep._search.query import (
    IndexStatus,
    Mask,
    Match,
    Matches,
    PassageText,
    Query,
    Reach,
    Reranker,
)
from threadkeep._search.ranking import relevance, scoring, small_talk
from threadkeep._search.ranking import selection as selecting
from threadkeep._search.ranking.selection import Selection
from threadkeep._search.text import passages
from threadkeep._storage import clock, keys
from threadkeep._storage.database import Database, attempts

EmbedLater = Callable[[Namespace], None]


class Engine:
    """The working part of `Search`, loaded at the first search since it needs numpy."""

    def __init__(
        self,
        db: Database,
        mask: Mask,
        indexes: Indexes,
        embedder: Embedder | None,
        reranker: Reranker | None,
    ) -> None:
        self._db = db
        self._mask = mask
        self._embedding = embedder and Embedding(embedder)
        self._reranker = reranker
        self.indexes = indexes

    def find(
        self, owners: Sequence[bytes], query: Query, write: bool, embed_later: EmbedLater
    ) -> Matches:
        text = passages.clean(query.text, self._mask)
        if query.relevant_only and not (text := small_talk.without_small_talk(text)):
            return Matches()
        query = replace(query, text=text)
        for _ in attempts("the search index"):
            with suppress(MovedOnError):
                return self._find(owners, query, write, embed_later)
        raise AssertionError("attempts() ends by raising")

    def _find(
        self, owners: Sequence[bytes], query: Query, write: bool, embed_later: EmbedLater
    ) -> Matches:
        views = [self.indexes.view(owner, write, query) for owner in dict.fromkeys(owners)]
        selection = Selection(query, (message for view in views for message in view.damaged))
        views = [view for view in views if len(view.snapshot)]
        text, vector = query.text, None
        if self._embedding and text.strip() and any(any(view.vectors) for view in views):
            vector = self._embedding.of_query(text)
        streams = []
        for view in views:
            if self._embedding and (vector is not None or not any(view.vectors)):
                view = replace(view, vectors=self._embedding.own(view.vectors))
                if write:
                    self._queue_pending(view, view.vectors, embed_later)
            streams.append(self._ranked(view, query, text, vector, selection))
        found = selection.choose(streams, text, self._reranker)
        found.forked = any(view.snapshot.has_forks for view in views)
        return found

    def find_in_session(self, log: Log, query: Query, at: int | None) -> Matches:
        owner = log.meta.home
        namespace = None if log.meta.user is None else find_namespace(self._db, owner)

        def build(reader: Reader) -> View:
            index = self.indexes.new(namespace)
            snapshot, done = index.snapshot, False
            while not done:
                change = IndexChange(snapshot, namespace, self._mask, index.texts)
                done = change.read_session(log.key, reader)
                snapshot = Snapshot(snapshot.names, index.changed(change, in_one_commit=False)[0])
            return View(owner, index, snapshot)

        view, text = log.read(build, at), passages.clean(query.text, self._mask)
        selection = Selection(query)
        streams = [self._ranked(view, query, text, None, selection)] if len(view.snapshot) else []
        return selection.choose(streams, text, self._reranker)

    def read(self, log: Log, seq: int, version: int, passage: int) -> PassageText | None:
        def read(reader: Reader) -> PassageText | None:
            found = edits.find_standing(reader, seq)
            if found.original.kind is not Kind.MESSAGE or found.version.seq != version:
                return None
            message = Record.from_body(found.body(reader)).message
            if (one := SourceText.of_message(message, self._mask).passage(passage)) is None:
                return None
            reach = Reach.PRIVATE if delegations.is_private(reader) else one.reach
            return PassageText(
                one.text, one.speaker, found.original.at, found.original.offset, reach
            )

        if namespace := None if log.meta.user is None else find_namespace(self._db, log.meta.home):
            mark = rows.SUPPRESSED + documents.origin(log.key, log.meta, seq) + keys.number(seq)
            if self._db.get(namespace.partition, mark):
                return None
        try:
            return log.read(read)
        except NotFoundError:
            return None

    def catch_up(self, owner: bytes, embed_later: EmbedLater) -> None:
        view = self.indexes.view(owner, True)
        view.index.texts.expire(index_is_unchanged=False)  # what has left storage leaves memory
        if self._embedding:
            self._queue_pending(view, self._own(view), embed_later)

    def reset(self, owner: bytes) -> None:
        if namespace := find_namespace(self._db, owner):
            self.indexes.cache.evict(owner)
            self.indexes.new(namespace).reset()

    def status(self, owner: bytes) -> IndexStatus:
        view = self.indexes.view(owner, False)
        snapshot = view.snapshot
        if self._embedding is None:
            return IndexStatus(len(snapshot), 0, 0, frozenset(), tuple(view.damaged))
        states = pending_states(snapshot, self._own(view))
        slots = np.flatnonzero((states != DONE) & (snapshot[Column.ROLE] == DOCUMENT))
        items = [snapshot.item(slot) for slot in slots.tolist()]
        view.index.texts.fetch(items)
        sources = (view.index.texts.read(snapshot, item) for item in items)
        waiting = frozenset(source.document for source in sources if source and source.document)
        pending, failed = int((states != DONE).sum()), int((states == REFUSED).sum())
        return IndexStatus(len(snapshot), pending, failed, waiting, tuple(view.damaged))

    def embed(self, claim: ClaimedJob) -> None:
        assert self._embedding
        owner = self._db.get(claim.slot.home, rows.OWNER)
        namespace = find_namespace(self._db, owner) if owner else None
        if namespace is None or namespace.partition != claim.slot.home:
            return
        with suppress(ErasedError):
            view = self.indexes.view(namespace.owner, True)
            self._embedding.fill(view.index, view.snapshot, view.vectors)
            with suppress(MovedOnError):  # the next search queues what is left
                view.index.send_vectors()
        self.indexes.cache.weigh(namespace.owner)

    def _ranked(
        self, view: View, query: Query, text: str, vector: Array | None, selection: Selection
    ) -> Iterator[Match]:
        index, now = view.index, clock.now()
        layout = index.layout
        if layout is None or not layout.fits(view.snapshot):
            layout = index.layout = Units.of(view.snapshot)
        allowed = selecting.allowed(layout, query, now)
        near = None
        if self._embedding and vector is not None:
            by_slot = None if allowed.all() else allowed.take(layout.unit_of)
            near = self._embedding.nearness(
                view.snapshot, view.vectors, vector, by_slot, index.remote
            )
        rounds = scoring.score(layout, text, near, allowed, query.as_of or now, query)
        if query.relevant_only:
            rounds = (relevance.narrow(one, by_meaning=near is not None) for one in rounds)
        return selection.ranked(view.owner, index.texts, rounds)

    def _own(self, view: View) -> Sequence[Vectors | None]:
        """If a function fails to show what it does, no vector is known to be its own."""
        assert self._embedding
        try:
            return self._embedding.own(view.vectors)
        except ModelError:
            return [None] * len(view.vectors)

    def _queue_pending(
        self, view: View, own: Sequence[Vectors | None], embed_later: EmbedLater
    ) -> None:
        remote = view.index.remote
        waits = (pending_states(view.snapshot, own) != DONE).any()
        if view.index.namespace and (waits or (remote and remote.newly_lacks(view.snapshot.parts))):
            with suppress(ErasedError):
                embed_later(view.index.namespace)
