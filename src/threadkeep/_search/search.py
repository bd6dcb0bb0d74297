"""The way in to search. A store makes one `Search` and shares it between threads."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Final

from threadkeep._errors import InputError, StorageError
from threadkeep._jobs import queue
from threadkeep._jobs.worker import Handler
from threadkeep._log.writer import Effects, Log
from threadkeep._namespaces.namespaces import ErasedError, Namespace, find_namespace, open_namespace
from threadkeep._privacy.ends import masked_ends
from threadkeep._search.embeddings.embedders import Embed, to_embedder
from threadkeep._search.index import rows
from threadkeep._search.query import IndexStatus, Mask, Matches, PassageText, Query, Reranker
from threadkeep._storage import clock, keys
from threadkeep._storage.database import Database
from threadkeep._storage.port import Operation, Put
from threadkeep._storage.urgency import optional_writes

if TYPE_CHECKING:
    from threadkeep._search.engine import Engine

EMBED_JOB: Final = "embed"
_LONGEST_QUERY: Final = 16_000
_QUERY_CHARS_AT_EACH_END: Final = 1_000
_NEGLECTED_AFTER: Final = 60 * clock.SECOND


class Search:
    """Keyword and vector search over a store's messages and documents.

    An owner is a session's `Meta.home` or `keys.shared_scope(name)`. Each has its own index.

    All text passes `mask` before it is indexed, embedded, reranked or returned. `wake` is called
    when a search has queued embedding. `hurry` is given a queued job of indexing, and says whether
    this process will run it. `cache_bytes` bounds the indexes kept in memory, except that the one
    in use always stays. Making a `Search` loads and contacts nothing. An index that was made under
    another `fingerprint` of the mask is made again.
    """

    def __init__(
        self,
        db: Database,
        *,
        mask: Mask,
        fingerprint: Callable[[], str] = str,
        embedder: str | Embed | None = None,
        reranker: Reranker | None = None,
        wake: Callable[[], None] = lambda: None,
        hurry: Callable[[queue.JobSlot], bool] = lambda slot: False,
        cache_bytes: int = 512 << 20,
    ) -> None:
        if reranker is not None and not callable(reranker):
            raise InputError("reranker takes a function from a query and texts to their scores.")
        self._db = db
        self._mask = mask
        self._fingerprint = fingerprint
        self._embedder = None if embedder is None else to_embedder(embedder)
        self._reranker = reranker
        self._wake = wake
        self._hurry = hurry
        self._cache_bytes = cache_bytes

    def find(self, owners: Sequence[bytes], query: Query, *, write: bool = True) -> Matches:
        """Search these owners' messages and documents, including every write that has returned.

        A turn's search, which asks for `relevant_only`, leaves a backlog to a job, and sees only
        the newest of it. Any other indexes it first.

        Catching the index up swaps the head of each session that was behind. With `write=False`,
        or if the store cannot be written just now, it is done in memory. A damaged source is
        logged, and named in `Matches.damaged`; the rest are searched. If the embedder or the
        reranker fails or is slow, the search goes on without it, and notes that in `setbacks`.
        """
        return self._engine.find(owners, self._bounded(query), write, self._embed_later_if_possible)

    def has_more_than(self, owner: bytes, log: bytes) -> bool:
        """Whether the owner has a document, or any session but this one. It loads no index."""
        if any(key != log for key, _ in self._db.scan(owner, keys.MEMBER, page=2)):
            return True
        namespace = find_namespace(self._db, owner)
        return bool(
            namespace and next(self._db.scan(namespace.partition, rows.DOCUMENT, page=1), None)
        )

    def find_in_session(self, log: Log, query: Query, *, at: int | None = None) -> Matches:
        """Search one session by keyword, with an index made for the call. It writes nothing.

        For a session with no user. With one, `Query(sessions=[id])` costs less.
        """
        return self._engine.find_in_session(log, self._bounded(query), at)

    def read(self, log: Log, seq: int, version: int, passage: int) -> PassageText | None:
        """A message hit again. None once it is replaced, withdrawn, pruned or suppressed."""
        return self._engine.read(log, seq, version, passage)

    def catch_up(self, owner: bytes) -> None:
        """Index all that is new, and remove from storage what was deleted, pruned or suppressed."""
        self._engine.catch_up(owner, self._embed_later)

    def index_later(self, owner: bytes) -> None:
        """Have a job index what is new. It is only a head start, so a failure is not raised."""
        with suppress(StorageError, ErasedError), optional_writes():
            self._index_later(open_namespace(self._db, owner))

    def run_index_job(self, claim: queue.ClaimedJob) -> None:
        owner = self._db.get(claim.slot.home, rows.OWNER)
        namespace = find_namespace(self._db, owner) if owner else None
        if namespace and namespace.partition == claim.slot.home:
            with suppress(ErasedError):
                self._engine.indexes.build(namespace)
                self.catch_up(namespace.owner)

    def rebuild(self, owner: bytes) -> None:
        """Make the index again. If stopped, a search resumes it."""
        self._engine.reset(owner)
        self.catch_up(owner)

    def status(self, owner: bytes) -> IndexStatus:
        """Report on an owner's index, without writing."""
        return self._engine.status(owner)

    def evict(self, owner: bytes) -> None:
        """Drop an owner's index from this process's memory. Call it after an erasure."""
        if "_engine" in vars(self):
            self._engine.indexes.cache.evict(owner)

    def close(self) -> None:
        """Drop every index from this process's memory."""
        if "_engine" in vars(self):
            self._engine.indexes.cache.clear()

    @property
    def handlers(self) -> dict[str, Handler]:
        """For the store's `Worker`. Empty without an embedder."""
        return {EMBED_JOB: lambda claim: self._engine.embed(claim)} if self._embedder else {}

    def effects(self, log: Log) -> Effects | None:
        """For `Log.append` and edits: queues any embedding in the same commit."""
        if self._embedder is None or log.meta.user is None:
            return None

        def enqueue(_: object) -> list[Operation]:
            namespace = open_namespace(self._db, log.meta.home)
            return [*self.embedding_operations(namespace), namespace.guard]

        return enqueue

    def embedding_operations(self, namespace: Namespace) -> list[Operation]:
        """Up to four operations that queue embedding. If their commit fails, ask afresh."""
        if self._embedder is None:
            return []
        job = queue.JobSlot(self._db, EMBED_JOB, namespace.partition).enqueue()
        return [*job, Put(namespace.partition, rows.OWNER, namespace.owner)]

    def _bounded(self, query: Query) -> Query:
        """Of a paste, what the user asks stands at its start or its end."""
        if len(query.text) <= _LONGEST_QUERY:
            return query
        from threadkeep._search.text.passages import clean

        mask = partial(clean, mask=self._mask)
        return replace(query, text=masked_ends(query.text, mask, _QUERY_CHARS_AT_EACH_END))

    def _embed_later(self, namespace: Namespace) -> None:
        # A job that exists keeps its back-off, and one that has failed for good waits for a write.
        if queue.JobSlot(self._db, EMBED_JOB, namespace.partition).read() is None:
            namespace.commit(self.embedding_operations(namespace))
            self._wake()

    def _embed_later_if_possible(self, namespace: Namespace) -> None:
        with suppress(StorageError), optional_writes():  # the next search tries again
            self._embed_later(namespace)

    def _index_later(self, namespace: Namespace) -> bool:
        """Queue a backlog's job. False if, by the look of it, no worker is going to finish it."""
        slot = queue.JobSlot(self._db, queue.INDEX_JOB, namespace.partition)
        job = slot.read()
        if job is None or job.failed:
            owner = Put(namespace.partition, rows.OWNER, namespace.owner)
            namespace.commit([*slot.enqueue(), owner])
        is_ours = self._hurry(slot)
        if job is None or job.state == "running":
            return True
        has_lost_its_worker = bool(job.claim) or job.failed
        return not has_lost_its_worker and (is_ours or clock.now() < job.due + _NEGLECTED_AFTER)

    @cached_property
    def _engine(self) -> "Engine":
        from threadkeep._search.engine import Engine
        from threadkeep._search.index.indexes import Indexes
        from threadkeep._search.outages import guarded

        embeds = self._embedder is not None
        indexes = Indexes(
            self._db, self._mask, self._fingerprint, embeds, self._cache_bytes, self._index_later
        )
        reranker = None if self._reranker is None else guarded(self._reranker)
        return Engine(self._db, self._mask, indexes, self._embedder, reranker)
